"""The vendor's .mfa and .mfa2 archives: an index by PSID, then images in one xz stream."""

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import IO, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.image import limits
from ibspark.image.model import Span
from ibspark.image.reading import damaged, first_overlap, pieces
from ibspark.layout import Bits, Int, Record, Text
from ibspark.values import Version, inert

MFA_MAGIC = b"MFAR\0\0\0\1"
MFA2_MAGIC = b"MLNX.MFA2.XZ.00!"
COMPONENT_MAGIC = b"#BIN.COMPONENT!#"
_STEP = 1 << 20


class Item(NamedTuple):
    psid: str
    span: Span  # in the expanded stream
    fw_version: Version | None  # None: only the image itself says


class _Stream:
    """Part of a file, read forwards, and expanded if it is xz."""

    def __init__(self, file: IO[bytes], part: Span, compressed: bool, source: str) -> None:
        import lzma

        self._source = source
        self._input = _chunks(file, part)
        self._xz = (
            lzma.LZMADecompressor(lzma.FORMAT_XZ, limits.XZ_MEMORY.most) if compressed else None
        )
        self._plain = io.BytesIO()
        self._position = 0

    def _some(self, most: int) -> bytes:
        """At least one byte, unless the stream has ended."""
        import lzma

        if self._xz is None:
            if data := self._plain.read(most):
                return data
            self._plain = io.BytesIO(next(self._input, b""))
            return self._plain.read(most)
        while not self._xz.eof:
            fed = next(self._input, None) if self._xz.needs_input else b""
            if fed is None:
                break
            try:
                if data := self._xz.decompress(fed, most):
                    return data
            except lzma.LZMAError as error:
                if "limit" in str(error):
                    limits.XZ_MEMORY.check(limits.XZ_MEMORY.most + 1, self._source)
                raise damaged(f"{self._source}: Its xz stream is corrupt.") from None
        return b""

    def _until(self, end: int) -> Iterator[bytes]:
        while self._position < end and (data := self._some(min(end - self._position, _STEP))):
            self._position += len(data)
            yield data

    def read(self, span: Span) -> bytes:
        for _ in self._until(span.address):
            pass
        data = b"".join(self._until(span.end))
        if len(data) < span.size:
            raise damaged(f"{self._source}: It holds less than its index lists.")
        return data

    def read_index(self) -> bytes:
        data = b"".join(self._until(limits.INDEX_SIZE.most + 1))
        limits.INDEX_SIZE.check(len(data), self._source)
        return data


def _chunks(file: IO[bytes], part: Span) -> Iterator[bytes]:
    for piece in pieces(part, _STEP):
        file.seek(piece.address)
        yield file.read(piece.size)


class Bundle(ABC):
    """An .mfa or .mfa2 whose own checksum holds. Nothing is expanded until it is asked for."""

    items: list[Item]
    data: Span
    compressed = True

    def __init__(self, file: IO[bytes], source: str) -> None:
        self.file = file
        self.source = source
        self.size = file.seek(0, io.SEEK_END)
        limits.ARCHIVE_SIZE.check(self.size, source)
        self.items = []
        for item in self._read_index():
            self.items.append(item)
            limits.IMAGES.check(len(self.items), source)
            limits.IMAGE_SIZE.check(item.span.size, source)
            limits.EXPANDED_SIZE.check(item.span.end, source)
        spans = {item.span for item in self.items}
        if first_overlap(spans) is not None or not all(span.size for span in spans):
            raise self._damaged("Its index lists images that overlap or are empty.")

    @abstractmethod
    def _read_index(self) -> Iterator[Item]: ...

    def _damaged(self, message: str) -> Exception:
        return damaged(f"{self.source}: {message}")

    def _bytes(self, address: int, size: int) -> bytes:
        return b"".join(_chunks(self.file, Span(address, size)))

    def expand(self, addresses: Iterable[int]) -> Iterator[tuple[Item, bytes]]:
        """The images at these addresses of the stream, in one pass that ends after the last."""
        stream = _Stream(self.file, self.data, self.compressed, self.source)
        first_at = {item.span.address: item for item in reversed(self.items)}
        for address in sorted(first_at.keys() & addresses):
            yield first_at[address], self._unwrap(stream, first_at[address].span)

    def _unwrap(self, stream: _Stream, span: Span) -> bytes:
        return stream.read(span)


class _Part(Record):
    SIZE = 8
    MAP, CONTENTS, DATA = 1, 2, 3
    kind = Int(0, 1)
    compressed = Bits(0, 0)
    size = Int(4)


class _Board(Record):
    SIZE = 36
    psid = Text(0, 32)
    images = Int(32, 1)
    metadata_size = Int(34, 2)


class _BoardImage(Record):
    SIZE = 40
    FIRMWARE = 1
    contents_offset = Int(0)
    kind = Int(4, 2)
    group = Int(7, 1)
    tag = Text(8, 32)


class _Content(Record):
    SIZE = 24
    offset_low = Int(0)
    size = Int(4)
    major = Int(12, 2)
    minor = Int(14, 2)
    subminor = Int(16, 2)
    offset_high = Int(20, 2)


class Mfa(Bundle):
    def _read_index(self) -> Iterator[Item]:
        crc = 0
        for chunk in _chunks(self.file, Span(0, self.size - 4)):
            crc = zlib.crc32(chunk, crc)
        if crc.to_bytes(4) != self._bytes(self.size - 4, 4):
            raise self._damaged("The file is truncated or corrupt: it fails its CRC-32.")
        parts, address = {}, 16
        for kind in (_Part.MAP, _Part.CONTENTS, _Part.DATA):
            part = _Part(self._bytes(address, _Part.SIZE))
            span = Span(address + _Part.SIZE, part.size)
            if part.kind != kind or span.end > self.size:
                raise self._damaged(f"Part {kind} of its three is missing.")
            parts[kind], address = (span, bool(part.compressed)), span.end
        self.data, self.compressed = parts[_Part.DATA]
        boards, contents = (
            _Stream(self.file, *parts[kind], self.source).read_index()
            for kind in (_Part.MAP, _Part.CONTENTS)
        )
        rest = io.BytesIO(boards)
        while head := rest.read(_Board.SIZE):
            board = _Board(head)
            rest.seek(board.metadata_size, io.SEEK_CUR)
            rows = [rest.read(_BoardImage.SIZE) for _ in range(board.images)]
            if any(len(row) < _BoardImage.SIZE for row in rows):
                raise self._damaged("Its index is malformed.")
            yield from self._firmware(inert(board.psid), map(_BoardImage, rows), contents)

    def _firmware(self, psid: str, images: Iterable[_BoardImage], contents: bytes) -> list[Item]:
        """A board's firmware, if it has any. A tag marks an optional part, such as a boot ROM."""
        parts = [image for image in images if image.kind == image.FIRMWARE and not image.tag]
        if len({part.group for part in parts}) > 1:
            raise IbsparkError(
                Code.IMAGE_UNKNOWN,
                f"{self.source} stores the firmware of {psid} in parts, which ibspark cannot join.",
                "Get the image as a .bin file.",
            )
        if not parts:
            return []
        at = parts[0].contents_offset
        row = contents[at : at + _Content.SIZE]
        if len(row) < _Content.SIZE:
            raise self._damaged("Its index is malformed.")
        content = _Content(row)
        span = Span(content.offset_high << 32 | content.offset_low, content.size)
        return [Item(psid, span, Version(content.major, content.minor, content.subminor))]


class _Tlv(Record):
    SIZE = 4
    kind = Int(1, 1)
    length = Int(2, 2)


class _Kind(IntEnum):
    PACKAGE = 2
    COMPONENT = 4
    POINTER = 0x22
    SHA256 = 0x27
    PSID = 0x2A


class _Package(Record):
    SIZE = 12
    stream_offset = Int(4)
    stream_size = Int(8)


class _Component(Record):
    SIZE = 16
    offset = Int(4, 8)
    size = Int(12)


class Mfa2(Bundle):
    """Its index keeps only 8 bits of each part of a version, so it gives no version."""

    def _read_index(self) -> Iterator[Item]:
        index = self._bytes(0, min(self.size, limits.INDEX_SIZE.most))
        self.data = Span(self.size, 0)
        psid, pointers, spans, digests = "", [], [], []
        address = len(MFA2_MAGIC)
        while address < self.data.address:
            limits.INDEX_SIZE.check(address + 1, self.source)
            tlv = _Tlv(index[address : address + _Tlv.SIZE])
            place = slice(address + _Tlv.SIZE, address + _Tlv.SIZE + tlv.length)
            value, address = index[place], place.stop + -tlv.length % 4
            match tlv.kind:
                case _Kind.PACKAGE:
                    self.data = Span(_Package(value).stream_offset, _Package(value).stream_size)
                case _Kind.SHA256:
                    digests.append(place)
                case _Kind.PSID:
                    psid = inert(Text(0, 32).read(value))
                case _Kind.POINTER:
                    pointers.append((psid, int.from_bytes(value[2:4])))
                case _Kind.COMPONENT:
                    component = _Component(value)
                    spans.append(Span(component.offset, len(COMPONENT_MAGIC) + component.size))
            if self.data.end > self.size:
                raise self._damaged("The file is truncated.")
        if not self.data.size or any(number >= len(spans) for _, number in pointers):
            raise self._damaged("Its index is malformed.")
        if digests:
            self._check_digest(index, digests[:2])
        return (Item(psid, spans[number], None) for psid, number in pointers)

    def _check_digest(self, index: bytes, places: list[slice]) -> None:
        """One digest is of the file and one of its index, each with both digests zeroed."""
        import hashlib

        zeroed = bytearray(index)
        for place in places:
            zeroed[place] = bytes(len(zeroed[place]))
        digest = hashlib.sha256(zeroed)
        for chunk in _chunks(self.file, Span(len(index), self.size - len(index))):
            digest.update(chunk)
        if digest.digest() not in (index[place] for place in places):
            raise self._damaged("The file is corrupt: it fails its SHA-256.")

    def _unwrap(self, stream: _Stream, span: Span) -> bytes:
        marker = Span(span.address, len(COMPONENT_MAGIC))
        if stream.read(marker) != COMPONENT_MAGIC:
            raise self._damaged("Its index does not match its contents.")
        return stream.read(Span(marker.end, span.size - marker.size))
