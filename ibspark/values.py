"""Small values that every layer shares: versions, GUIDs and foreign text."""

import re
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError

ALL_ONES = (1 << 64) - 1

_GUID = re.compile(
    r"0x(?P<short>[0-9a-f]{1,16})"
    r"|(?:[shr]-)?(?P<plain>[0-9a-f]{16})"
    r"|(?P<bytes>[0-9a-f]{2}(?:[:-][0-9a-f]{2}){7})"
    r"|(?P<words>[0-9a-f]{4}(?:[:-][0-9a-f]{4}){3})",
    re.IGNORECASE | re.ASCII,
)


class Version(NamedTuple):
    major: int
    minor: int
    subminor: int

    @classmethod
    def parse(cls, text: str | None) -> "Version | None":
        found = re.fullmatch(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text or "", re.ASCII)
        return cls(*map(int, found.groups())) if found else None

    def __str__(self) -> str:
        # The vendor pads the long minors of Switch-IB and later: 11.0350.0394.
        width = 4 if self.minor > 99 else 1
        return f"{self.major}.{self.minor:0{width}}.{self.subminor:0{width}}"


class Guids(NamedTuple):
    """A switch's identity. None means not known or, in a request, "keep it"."""

    node: int | None = None
    system: int | None = None

    def over(self, base: "Guids") -> "Guids":
        """These GUIDs, with the gaps filled from `base`."""
        return Guids(
            base.node if self.node is None else self.node,
            base.system if self.system is None else self.system,
        )


def guid_text(guid: int) -> str:
    return f"0x{guid:016x}"


def match_guid(text: str) -> int | None:
    """The GUID that `text` spells, in any form that InfiniBand tools print."""
    found = _GUID.fullmatch(text.strip())
    if found is None:
        return None
    return int(re.sub("[:-]", "", found[found.lastgroup or 0]), 16)


def parse_guid(text: str) -> int:
    guid = match_guid(text)
    if guid is None:
        raise IbsparkError(Code.BAD_GUID, f"{text!r} is not a GUID.")
    return guid


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def inert(text: str) -> str:
    """`text` with control and other invisible characters spelt out, safe on a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
