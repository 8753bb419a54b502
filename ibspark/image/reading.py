"""Reading one copy of firmware, from a file or from flash, a span at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.image.crc import CRC16_OF_NOTHING, crc16
from ibspark.image.model import MAGIC_SIZE, Extent, Reading, Span
from ibspark.layout import Bytes

T = TypeVar("T")
PIECE = 0x10000
BOOT_BLOCK_WORDS = range(4, (1 << 20) + 1)


class DigestMismatch(IbsparkError):
    """Every CRC holds, but the image's own SHA-256 does not."""


def damaged(message: str) -> IbsparkError:
    return IbsparkError(Code.IMAGE_DAMAGED, message)


def does_not_fit(message: str) -> IbsparkError:
    return IbsparkError(Code.DOES_NOT_FIT, message)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the file's name in front of any failure."""
    try:
        yield
    except IbsparkError as error:
        raise type(error)(error.code, f"{source}: {error.message}", error.next_step) from None


def read_from(reading: Reading[T], fetch: Callable[[Span], Bytes]) -> T:
    """Run a parser over bytes that are at hand."""
    try:
        span = next(reading)
        while True:
            span = reading.send(fetch(span))
    except StopIteration as done:
        result: T = done.value
        return result


def pieces(span: Span, step: int = PIECE) -> Iterator[Span]:
    """`span`, cut at every multiple of `step`. The default divides every FS2 chunk size."""
    address = span.address
    while address < span.end:
        end = min(span.end, address - address % step + step)
        yield Span(address, end - address)
        address = end


def overlap(one: Span | Extent, other: Span | Extent) -> bool:
    return max(one.address, other.address) < min(one.end, other.end)


def first_overlap(spans: Iterable[Span]) -> int | None:
    """The lowest address that two of `spans` share."""
    ordered = sorted(span for span in spans if span.size)
    return next((high.address for low, high in pairwise(ordered) if overlap(low, high)), None)


class Window:
    """A copy's own addresses, mapped onto the storage that holds it. Its magic reads as intact.

    With a `chunk`, the copy has every other chunk of the storage, as FS2 halves do.
    """

    def __init__(self, start: int, storage_size: int, magic: bytes = b"", chunk: int = 0) -> None:
        self.start = start
        self.storage_size = storage_size
        self.magic = magic
        self.chunk = chunk

    def physical(self, address: int) -> int:
        skipped = address - address % self.chunk if self.chunk else 0
        return self.start + skipped + address

    def place(self, span: Span) -> Iterator[Span]:
        """The physical spans that hold `span`."""
        for piece in pieces(span, self.chunk or span.end):
            yield Span(self.physical(piece.address), piece.size)

    def require(self, span: Span) -> None:
        if span.address < 0 or (span.size and self.physical(span.end - 1) >= self.storage_size):
            raise damaged(
                f"The image is truncated or corrupt: it refers to bytes up to {span.end:#x}, "
                f"past its end."
            )

    def read(self, address: int, size: int) -> Reading[Bytes]:
        self.require(Span(address, size))
        parts: list[Bytes] = []
        if self.magic and address < MAGIC_SIZE:
            parts.append(self.magic[address : address + size])
            address, size = address + len(parts[0]), size - len(parts[0])
        for piece in pieces(Span(address, size)):
            parts.append((yield Span(self.physical(piece.address), piece.size)))
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def word(self, address: int) -> Reading[int]:
        return int.from_bytes((yield from self.read(address, 4)))

    def stream(self, span: Span, *takers: Callable[[Extent], None]) -> Reading[None]:
        self.require(span)
        for piece in pieces(span):
            extent = Extent(piece.address, (yield from self.read(*piece)))
            for take in takers:
                take(extent)

    def boot_block(self, address: int) -> Reading[Span]:
        words = yield from self.word(address + 4)
        if words not in BOOT_BLOCK_WORDS:
            raise damaged(f"The boot code at {address:#x} has an impossible size.")
        return Span(address, (words + 4) * 4)


class RunningCrc:
    """The CRC of a block that arrives in pieces, with and without its last dword."""

    def __init__(self) -> None:
        self.of_body = CRC16_OF_NOTHING
        self.last_word = b""

    def add(self, piece: Extent) -> None:
        self.of_body = crc16(piece.data[:-4], crc16(self.last_word, self.of_body))
        self.last_word = bytes(piece.data[-4:])

    @property
    def of_all(self) -> int:
        return crc16(self.last_word, self.of_body)
