"""Checking an FS3 or FS4 copy in one pass over its bytes, keeping none of them."""

from typing import NamedTuple

from ibspark.image.model import MAGIC_SIZE, Extent, Reading, Span
from ibspark.image.reading import RunningCrc, Window, damaged
from ibspark.image.sparse import Sparse
from ibspark.image.toc import Crc, Section

BLANK_MAGIC = b"\xff" * MAGIC_SIZE
_FIRST_LINE_CRC = 64


class Block(NamedTuple):
    """A part of a copy that no table lists."""

    span: Span
    name: str = ""  # a named block ends in its CRC


class Digest:
    """The SHA-256 of the MCC payload, fed in address order. The rest is `tables` and 0xff."""

    def __init__(self, tables: list[Extent]) -> None:
        import hashlib

        self._hash = hashlib.sha256(BLANK_MAGIC)
        self._rest = Sparse(tables, 0)
        self._position = MAGIC_SIZE

    def add(self, piece: Extent) -> None:
        self._skip_to(piece.address)
        self._hash.update(piece.data[self._position - piece.address :])
        self._position = piece.end

    def _skip_to(self, address: int) -> None:
        for view in self._rest.views(Span(self._position, address - self._position)):
            self._hash.update(view.data)
            self._position = view.end

    def finish(self, size: int) -> bytes:
        self._skip_to(size)
        return self._hash.digest()


def check_part(window: Window, part: Block | Section, digest: Digest | None) -> Reading[bool]:
    """Check a part's CRC and add it to `digest`. False if it has no CRC."""
    if isinstance(part, Block):
        mode = Crc.IN_SECTION if part.name else Crc.NONE
    else:
        mode = Crc.NONE if (yield from _is_authenticated(window, part)) else part.crc
    crc = RunningCrc()
    if digest:
        yield from window.stream(part.span, crc.add, digest.add)
    elif mode != Crc.NONE:
        yield from window.stream(part.span, crc.add)
    if mode == Crc.NONE:
        return False
    if isinstance(part, Section) and mode == Crc.IN_ENTRY:
        holds = crc.of_all == part.entry.section_crc
    else:
        holds = crc.of_body == int.from_bytes(crc.last_word[2:])
    if not holds:
        raise damaged(f"Section {part.name} fails its CRC.")
    return True


def _is_authenticated(window: Window, section: Section) -> Reading[bool]:
    """Whether authentication tags have replaced the line CRCs, which voids the section's CRC."""
    if not section.entry.line_crcs or section.span.size <= _FIRST_LINE_CRC:
        return False
    return (yield from window.word(section.span.address + _FIRST_LINE_CRC)) > 0xFFFF
