"""The node name map of infiniband-diags: lines of `GUID "name"`."""

import re
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.files import content_lines, read_text
from ibspark.values import match_guid

_LINE = re.compile(
    r'(?P<guid>[^\s"#]+)\s+(?:"(?P<quoted>[^"]*)"|(?P<bare>[^\s"#\'“”]+))\s*(?:#.*)?'
)


def read_name_map(path: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    for number, line in content_lines(read_text(path)):
        place = f"{path}, line {number}"
        found = _LINE.fullmatch(line)
        guid = found and match_guid(found["guid"])
        if found is None or guid is None:
            raise IbsparkError(Code.BAD_FILE, f'{place}: expected a GUID and a "name" in quotes.')
        name = found["bare"] or found["quoted"]
        if names.setdefault(guid, name) != name:
            raise IbsparkError(Code.BAD_FILE, f"{place}: an earlier line gives another name.")
    return names
