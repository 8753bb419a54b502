"""InfiniScale III's EEPROMs, as slaves on its I2C bus."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from ibspark.device.shortcuts import READ_WINDOW, Reader, Readers
from ibspark.device.storage import Report
from ibspark.errors import Code, IbsparkError
from ibspark.image.img import Segment
from ibspark.image.model import Span
from ibspark.image.reading import pieces
from ibspark.mad.link import Link, Refused
from ibspark.mad.tasks import Patience
from ibspark.vsmad.attributes import i2c_read, i2c_write

T = TypeVar("T")

# From one test in ibutils: the slaves are confirmed, their size inferred.
KNOWN_SLAVES = (0x56, 0x57, 0x52, 0x53)
SLAVE_SIZE = 0x10000

# That test reads 32 bytes, writes 16 and then waits 200 ms. mstflint's sources name a chunk of
# 64, and 5 ms is the write time of common EEPROMs.
_PLAIN_READ, _PLAIN_WRITE, _PLAIN_PAUSE = 32, 16, 0.2
_BLOCK, _PAUSE = 64, 0.005
_BUSY_SECONDS = 1
_PIECE = 4 << 10
_CHECK_EVERY = 16  # blocks between two checks of the GUID: an EEPROM has no erase to tie them to


class Eeproms:
    def __init__(self, link: Link, *, conservative: bool) -> None:
        self.link = link
        self._fast = not conservative
        self._slave = 0  # the one being read
        plain = Reader(_PLAIN_READ, 1, lambda offset: self._read_block(offset, _PLAIN_READ))
        fast = Reader(_BLOCK, READ_WINDOW, lambda offset: self._read_block(offset, _BLOCK))
        self._readers = Readers(fast, plain) if self._fast else Readers(plain)

    def drop_shortcuts(self) -> None:
        self._fast = False
        self._readers.drop_all()

    async def read(self, like: Sequence[Segment], report: Report) -> list[bytes]:
        """What the EEPROMs hold in the place of each segment."""
        total, done = sum(len(segment.data) for segment in like), 0
        datas = []
        for slave, offset, sample in like:
            self._slave, data = slave, b""
            for piece in pieces(Span(offset, len(sample)), _PIECE):
                report(done + len(data), total)
                data += await self._readers.read(piece)
            datas.append(data)
            done += len(data)
        return datas

    async def dump(self, report: Report) -> dict[int, bytes]:
        """Every known slave that answers."""
        present = []
        for slave in KNOWN_SLAVES:
            try:
                await _when_ready(partial(i2c_read, self.link, slave, 0, _PLAIN_READ))
            except Refused:
                continue
            present.append(Segment(slave, 0, bytes(SLAVE_SIZE)))
        if not present:
            raise IbsparkError(Code.SWITCH_REFUSED, "None of the switch's EEPROMs answers.")
        datas = await self.read(present, report)
        return {segment.slave: data for segment, data in zip(present, datas, strict=True)}

    async def write(self, blocks: Sequence[Segment], report: Report) -> None:
        for index, block in enumerate(blocks):
            report(index * _BLOCK, len(blocks) * _BLOCK)
            if index % _CHECK_EVERY == 0:
                await self.link.confirm()
            try:
                await self._write_block(block)
            except Refused:
                if not self._fast:
                    raise
                self._fast = False
                await self._write_block(block)

    async def _write_block(self, block: Segment) -> None:
        # A write wraps at the end of its page, so a partial block goes in pieces that always fit.
        size = _BLOCK if self._fast and len(block.data) == _BLOCK else _PLAIN_WRITE
        for slave, offset, data in _split(block, size):
            await _when_ready(partial(i2c_write, self.link, slave, offset, data))
            await asyncio.sleep(_PAUSE if self._fast else _PLAIN_PAUSE)

    async def _read_block(self, offset: int, size: int) -> bytes:
        return await _when_ready(partial(i2c_read, self.link, self._slave, offset, size))


def differences(wanted: Sequence[Segment], stored: Sequence[bytes]) -> list[Segment]:
    """The blocks of `wanted` that the EEPROMs do not hold yet."""
    return [
        block
        for segment, data in zip(wanted, stored, strict=True)
        for block in _split(segment, _BLOCK)
        if not data.startswith(block.data, block.offset - segment.offset)
    ]


def _split(segment: Segment, size: int) -> Iterator[Segment]:
    slave, start, data = segment
    for piece in pieces(Span(start, len(data)), size):
        yield Segment(slave, piece.address, data[piece.address - start : piece.end - start])


async def _when_ready(access: Callable[[], Awaitable[T]]) -> T:
    """An EEPROM ignores the bus while it writes, which the switch reports as an error."""
    patience = Patience(_BUSY_SECONDS, "The EEPROM was busy", longest=0.05)
    while True:
        try:
            return await access()
        except Refused:
            if patience.spent:
                raise
        await patience.pause()
