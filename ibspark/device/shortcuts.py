"""Faster ways than mstflint's, each checked against the plain way before it is trusted."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from ibspark.image.model import Extent, Span
from ibspark.mad.link import PROBE_TRIES, TRIES, Ignored, Refused
from ibspark.mad.tasks import each

READ_WINDOW = 4
_SAMPLE = 128
_ERASED = b"\xff" * 256


class Reader(NamedTuple):
    block: int
    window: int
    run: Callable[[int], Awaitable[bytes]]

    async def read(self, span: Span) -> bytes:
        skipped = span.address % self.block
        addresses = range(span.address - skipped, span.end, self.block)
        return b"".join(await each(addresses, self.run, self.window))[skipped : skipped + span.size]


class Writer(NamedTuple):
    block: int
    run: Callable[[int, bytes], Awaitable[None]]

    async def write(self, extent: Extent) -> None:
        for address, data in blocks(extent, self.block):
            await self.run(address, bytes(data))


W = TypeVar("W", Reader, Writer)


class Ways(Generic[W]):
    """Ways of doing one thing, fastest first. The last is the plain one."""

    def __init__(self, *ways: W) -> None:
        self._ways: list[W] = list(ways)
        self.best: W = ways[0]
        self.plain: W = ways[-1]
        self.proven = False

    @property
    def on_trial(self) -> bool:
        return not self.proven and self.best is not self.plain

    @property
    def tries(self) -> int:
        """Silence is a likely answer to a way on trial."""
        return PROBE_TRIES if self.on_trial else TRIES

    def drop_best(self) -> None:
        if self.best is not self.plain:
            del self._ways[0]
        self.best, self.proven = self._ways[0], False

    def drop_all(self) -> None:
        self._ways, self.best = [self.plain], self.plain


class Readers(Ways[Reader]):
    async def read(self, span: Span) -> bytes:
        """Plainly, until data goes by that can put a faster way to the test."""
        data = bytearray()
        while self.on_trial and len(data) < span.size:
            address = span.address + len(data)
            sample = Span(address, min(span.end - address, _SAMPLE - address % _SAMPLE))
            expected = await self.plain.read(sample)
            if sample.size == _SAMPLE and _telling(expected):
                await self._hold_trial(sample, expected)
            data += expected
        rest = Span(span.address + len(data), span.size - len(data))
        while rest.size:
            try:
                return bytes(data) + await self.best.read(rest)
            except (Ignored, Refused):
                if self.best is self.plain:
                    raise
                self.drop_all()
        return bytes(data)

    async def settle(self, area: Span) -> None:
        """Hold the trial now, on what `area` holds."""
        for address in range(area.address, area.end, _SAMPLE):
            if self.on_trial:
                await self.read(Span(address, _SAMPLE))

    async def _hold_trial(self, sample: Span, expected: bytes) -> None:
        while self.on_trial:
            with suppress(Ignored, Refused):
                self.proven = await self.best.read(sample) == expected
            if not self.proven:
                self.drop_best()


class Writers(Ways[Writer]):
    async def write(self, block: Extent, check: Reader) -> None:
        """Program one block of NOR flash, where writing the same data again does no harm."""
        while self.best is not self.plain and (self.proven or _telling(bytes(block.data))):
            with suppress(Ignored, Refused):
                await self.best.write(block)
                if self.on_trial:
                    self.proven = (
                        await check.read(Span(block.address, len(block.data))) == block.data
                    )
                if self.proven:
                    return
            self.drop_best()
        await self.plain.write(block)


def blocks(extent: Extent, size: int) -> Iterator[Extent]:
    """Aligned blocks, padded with 0xff, leaving out those that would change nothing."""
    lead = extent.address % size
    data = _ERASED[:lead] + extent.data
    for offset in range(0, len(data), size):
        block = data[offset : offset + size].ljust(size, b"\xff")
        if not _ERASED.startswith(block):
            yield Extent(extent.address - lead + offset, block)


def _telling(data: bytes) -> bool:
    """Whether a transfer that mangled all but its first 32 bytes would show in this data."""
    return len(set(data[32:_SAMPLE])) > 2
