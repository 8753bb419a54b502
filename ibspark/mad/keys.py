"""M_Keys and vendor-specific keys, from OpenSM's cache or from files that the user names."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.files import content_lines, read_text
from ibspark.values import match_guid

# Each wrong guess costs a timeout and counts as a violation on the port.
MAX_GUESSES = 32
_KEY = re.compile(r"0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19}", re.IGNORECASE | re.ASCII)


def opensm_cache() -> Path:
    return Path(os.environ.get("OSM_CACHE_DIR", "/var/cache/opensm"))


class KeyFile:
    """Lines of `GUID KEY`. A key alone on a line serves every port that is not listed."""

    def __init__(self, path: Path | None, *, optional: bool = False) -> None:
        self.path = path
        self._keys: dict[int | None, int] = {}
        self._stamp = self._current_stamp()
        if path is not None and (not optional or os.access(path, os.R_OK)):
            self._keys = _parse(path)
            if not (self._keys or optional):
                raise IbsparkError(Code.BAD_FILE, f"{path} holds no key.", "Copy the file again.")

    def __len__(self) -> int:
        return len(self._keys)

    def key(self, guid: int | None, default: int = 0) -> int:
        return self._keys.get(guid, self._keys.get(None, default))

    def commonest(self) -> list[int]:
        return [key for key, _ in Counter(self._keys.values()).most_common(MAX_GUESSES)]

    def refresh(self) -> None:
        """Follow a rotation. A file caught empty or malformed leaves the old keys in force."""
        stamp = self._current_stamp()
        if self.path is not None and stamp != self._stamp:
            with suppress(IbsparkError):
                self._keys = _parse(self.path) or self._keys
                self._stamp = stamp

    def _current_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat() if self.path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)


class Keys:
    def __init__(
        self, folder: Path | None = None, m_keys: Path | None = None, vs_keys: Path | None = None
    ) -> None:
        """`folder` is an OpenSM cache; a file that is named replaces its counterpart there."""
        self.m = KeyFile(m_keys or (folder and folder / "guid2mkey"), optional=m_keys is None)
        self.vs = KeyFile(vs_keys or (folder and folder / "guid2vskey"), optional=vs_keys is None)
        self._folder = folder
        self._owners: dict[int | tuple[int, int], int] | None = None

    def refresh(self) -> None:
        self.m.refresh()
        self.vs.refresh()

    def guesses(self, place: int | tuple[int, int] | None) -> Iterator[int]:
        """M_Keys for a node not yet identified, at a LID or behind a (port GUID, port number)."""
        if not self.m:
            yield 0
            return
        if self._owners is None:
            self._owners = dict(self._read_owners())
        owner = self._owners.get(place) if place else None
        likely = [] if owner is None else [self.m.key(owner)]
        yield from likely
        yield from (key for key in self.m.commonest() if key not in likely)

    def _read_owners(self) -> Iterator[tuple[int | tuple[int, int], int]]:
        """OpenSM's record of who is where. It only orders guesses, so flaws in it are ignored."""
        if self._folder is None:
            return
        for name in ("guid2lid", "neighbors"):
            with suppress(IbsparkError, ValueError):
                for _, line in content_lines(read_text(self._folder / name)):
                    guid, number, other, *_ = (int(n, 0) for n in line.replace(":", " ").split())
                    yield (number, guid) if name == "guid2lid" else ((guid, number), other)


def _parse(path: Path) -> dict[int | None, int]:
    keys: dict[int | None, int] = {}
    for number, line in content_lines(read_text(path)):
        # No message may quote the line: it holds a key.
        place = f"{path}, line {number}"
        *owner, key_text = re.split(r"[\s,;]+", line.partition("#")[0].strip())
        guid = match_guid(owner[0]) if owner else None
        if len(owner) > 1 or (owner and guid is None):
            raise IbsparkError(Code.BAD_FILE, f"{place}: expected a GUID and a key.")
        if not _KEY.fullmatch(key_text) or (key := int(key_text, 0)) >> 64:
            raise IbsparkError(Code.BAD_FILE, f"{place}: write the key as 0x and 1 to 16 digits.")
        if keys.setdefault(guid, key) != key:
            raise IbsparkError(Code.BAD_FILE, f"{place}: an earlier line gives another key.")
    return keys
