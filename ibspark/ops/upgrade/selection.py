"""`--only` and `--exclude`: targets in any form, or files of them."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Topology
from ibspark.files import content_lines, read_text
from ibspark.values import match_guid

_COMMENT = re.compile(r"\s#")


def switch_guids(
    topology: Topology, targets: Sequence[int | str], missing: Collection[int]
) -> set[int]:
    """Each target must be a switch of the fabric, or the GUID of one known to be `missing`."""

    def guid_of(target: int | str) -> int:
        guid = match_guid(target) if isinstance(target, str) else target
        if guid is not None and guid in missing:
            return guid
        node = topology.match(target)
        if not node.is_switch:
            raise IbsparkError(Code.NOT_A_SWITCH, f"{target} is the {node.kind} {node}.")
        return node.guid

    def guid_on_line(path: Path, number: int, line: str) -> int:
        with suppress(IbsparkError):  # a description may itself hold # or quotes
            return guid_of(line)
        try:
            return guid_of(_COMMENT.split(line)[0].strip().strip('"'))
        except IbsparkError as error:
            message = f"{path}, line {number}: {error.message}"
            raise IbsparkError(error.code, message, error.next_step) from None

    guids = set()
    for target in targets:
        if not isinstance(target, str) or not os.access(target, os.F_OK) or Path(target).is_dir():
            guids.add(guid_of(target))
            continue
        _refuse_two_readings(topology, target)
        path = Path(target)
        guids |= {guid_on_line(path, *line) for line in content_lines(read_text(path))}
    return guids


def _refuse_two_readings(topology: Topology, name: str) -> None:
    try:
        node = topology.match(name)
    except IbsparkError:
        return
    message = f"{name} is both a file and the {node.kind} {node}."
    raise IbsparkError(Code.BAD_TARGET, message, f"Write ./{name} for the file, or give the GUID.")
