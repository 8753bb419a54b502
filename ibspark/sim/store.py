"""Simulator folders: a fabric kept between commands."""

import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ibspark.errors import Code, IbsparkError
from ibspark.files import local_errors, new_file
from ibspark.sim import snapshot
from ibspark.sim.fabric import SimFabric

FORMAT = 1
FABRIC_FILE = "fabric.sim"
STATE_FOLDER = "state"  # the journal and locks of commands run on this fabric

_TITLE = b"ibspark simulator "
_SECTOR = 4096
_MAX_BYTES = 2 << 30


def check_unused(folder: Path) -> None:
    with local_errors(folder):
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise IbsparkError(
                Code.FILE_EXISTS,
                f"{folder} exists, and is not an empty folder.",
                "Choose another name, or remove it.",
            )


def create(folder: Path, fabric: SimFabric, *, as_in_note: bool = False) -> list[Path]:
    """Save `fabric` in a new folder, with an image to burn for each chip. Gives their paths."""
    from ibspark.sim.chips import next_sample

    check_unused(folder)
    specs = {s.chip.spec.name: s.chip.spec for s in fabric.switches if s.chip.chip.image_format}
    named = (next_sample(spec, as_in_note=as_in_note) for spec in specs.values())
    samples = {folder / name: image for name, image in named}
    with local_errors(folder):
        (folder / STATE_FOLDER).mkdir(parents=True)
    with _locked(folder):
        for path, image in samples.items():
            with new_file(path) as file:
                file.write(image)
        _save(folder, fabric)
    return list(samples)


@contextmanager
def opened(folder: Path, *, real_time: bool = False) -> Iterator[SimFabric]:
    """The folder's fabric, which is saved again on any exit.

    Restarts end before and after use, unless the fabric is to be served in `real_time`.
    """
    with _locked(folder):
        fabric = _load(folder)
        fabric.clock.time = max(fabric.clock.time, time.time())
        if not real_time:
            fabric.settle()
        try:
            yield fabric
        finally:
            if not real_time:
                fabric.settle()
            _save(folder, fabric)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise _bad(folder, f"cannot be opened: {error.strerror}") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "Wait for it. Under one `ibspark sim exec`, many programs can share a fabric."
            raise _bad(folder, "is in use by another command", advice) from None
        yield
    finally:
        os.close(descriptor)


def _save(folder: Path, fabric: SimFabric) -> None:
    """A title line, then compressed: the state as a line of JSON, sector sizes, sectors."""
    sectors: dict[bytes, int] = {}

    def by_reference(data: bytes | bytearray) -> dict[str, list[int]]:
        pieces = (bytes(data[at : at + _SECTOR]) for at in range(0, len(data), _SECTOR))
        return {"sectors of": [sectors.setdefault(piece, len(sectors)) for piece in pieces]}

    state = json.dumps(snapshot.take(fabric), default=by_reference, separators=(",", ":"))
    sizes = json.dumps([len(sector) for sector in sectors])
    body = b"".join([f"{state}\n{sizes}\n".encode(), *sectors])
    with new_file(folder / FABRIC_FILE, overwrite=True) as file:
        file.write(b"%s%d\n" % (_TITLE, FORMAT))
        file.write(zlib.compress(body, 1))


def _load(folder: Path) -> SimFabric:
    try:
        with (folder / FABRIC_FILE).open("rb") as file:
            title, packed = file.readline(64), file.read(_MAX_BYTES)
    except OSError as error:
        raise _bad(folder, f"has no readable {FABRIC_FILE}: {error.strerror}") from error
    try:
        if (version := int(title.removeprefix(_TITLE))) != FORMAT:
            raise _bad(folder, f"has format {version}, and this release reads format {FORMAT}")
        return snapshot.restore(_unpack(packed))
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise _bad(folder, "is damaged") from error


def _unpack(packed: bytes) -> Any:
    unpacker = zlib.decompressobj()
    state, sizes, data = unpacker.decompress(packed, _MAX_BYTES).split(b"\n", 2)
    if not unpacker.eof:
        raise ValueError("cut short, or too large")
    sectors, at = [], 0
    for size in json.loads(sizes):
        sectors.append(data[at : at + size])
        at += size

    def resolved(value: dict[str, Any]) -> Any:
        numbers = value.get("sectors of")
        return value if numbers is None else b"".join([sectors[number] for number in numbers])

    return json.loads(state, object_hook=resolved)


def _bad(folder: Path, problem: str, advice: str | None = None) -> IbsparkError:
    return IbsparkError(Code.BAD_SIMULATOR, f"The simulator folder {folder} {problem}.", advice)
