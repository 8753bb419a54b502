"""A burn that the host drives: erase, program and read back the spare half, then commit."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ibspark.device import spi
from ibspark.device.flash_copies import FlashCopies
from ibspark.device.storage import Report, Update
from ibspark.errors import Code, IbsparkError
from ibspark.image.model import MAGIC_SIZE, Extent, Span, StoredCopy
from ibspark.image.reading import overlap
from ibspark.mad.link import Refused

_TRIAL_AREA = 32 << 10


class Sector(NamedTuple):
    span: Span
    extents: list[Extent]

    @property
    def size(self) -> int:
        return sum(len(extent.data) for extent in self.extents)


def without_magic(extents: Sequence[Extent], start: int) -> list[Extent]:
    """The layout as it must read back before the commit: with the magic still erased."""
    return [Extent(start, b"\xff" * MAGIC_SIZE), *_clip(extents, Span(start + MAGIC_SIZE, 1 << 32))]


def plan_sectors(
    extents: Sequence[Extent], erase_sizes: Sequence[int], kept: Sequence[Span]
) -> list[Sector]:
    """Each 64 KiB block that the image touches, erased whole, but around what must be `kept`."""
    blocks: dict[int, list[Extent]] = defaultdict(list)
    for extent in extents:
        for block in range(extent.address & -spi.LARGE_SECTOR, extent.end, spi.LARGE_SECTOR):
            blocks[block] += _clip([extent], Span(block, spi.LARGE_SECTOR))
    sectors = []
    for block, inside in sorted(blocks.items()):
        size = erase_sizes[0 if touches(Span(block, spi.LARGE_SECTOR), kept) else -1]
        for address in range(block, block + spi.LARGE_SECTOR, size):
            sector = Sector(Span(address, size), _clip(inside, Span(address, size)))
            if not touches(sector.span, kept):
                sectors.append(sector)
            elif sector.extents:
                message = f"The image needs the sector at {address:#x}, which holds data to keep."
                raise IbsparkError(Code.DOES_NOT_FIT, message)
    return sectors


def touches(span: Span | Extent, others: Sequence[Span]) -> bool:
    return any(overlap(span, other) for other in others)


def _clip(extents: Sequence[Extent], span: Span) -> list[Extent]:
    """The parts inside `span`, as views."""
    return [
        Extent(first, memoryview(data)[first - address : span.end - address])
        for address, data in extents
        if (first := max(address, span.address)) < min(address + len(data), span.end)
    ]


class FlashUpdate(Update):
    def __init__(
        self,
        copies: FlashCopies,
        start: int,
        sectors: list[Sector],
        kept: StoredCopy | None,
        *,
        may_match: bool = False,
    ) -> None:
        """`may_match`: the spare has this version, so comparing sectors is worth their reading."""
        self.method = copies.flash.name
        self._copies = copies
        self._start = start
        self._kept = kept
        self._unverified = sectors
        self._may_match = may_match
        if kept and not copies.boots_alone(kept):
            self.repair = "Reinstating running image"

    async def prepare(self, report: Report) -> None:
        assert self._kept is not None
        self.changed = True
        try:
            await self._copies.reinstate(self._kept, report)
        except IbsparkError as error:
            if not isinstance(error, Refused) and error.code is not Code.FLASH_DAMAGED:
                raise
            message = f"The running copy cannot be made bootable again. {error.message}"
            raise IbsparkError(Code.RESET_FIRST, message) from error

    async def write_spare(self, report: Report) -> None:
        if self._kept:  # the writers build on what the readers' trial shows
            await self._copies.flash.readers.settle(Span(self._kept.start, _TRIAL_AREA))
        total, done = sum(sector.size for sector in self._unverified), 0
        written = []
        for sector in self._unverified:
            report(done, total)
            if not (self._may_match and await self._copies.holds(sector.extents)):
                written.append(sector)
                self.changed = True
                await self._copies.erase(sector.span)
                await self._copies.flash.program(_content(sector), spare=True)
            done += sector.size
        self._unverified = written

    async def verify_spare(self, report: Report) -> bool:
        total, done = sum(sector.size for sector in self._unverified), 0
        wrong = []
        for sector in self._unverified:
            report(done, total)
            if not await self._copies.holds(sector.extents):
                wrong.append(sector)
            done += sector.size
        if wrong:
            self.fault = f"flash sector {wrong[0].span.address:#x}"
            self._copies.flash.readers.drop_all()
            self._copies.flash.writers.drop_all()
        self._unverified, self._may_match = wrong, False
        return not wrong

    async def promote(self, report: Report) -> None:
        self.changed = True
        await self._copies.commit(self._start)

    async def verify_primary(self, report: Report) -> bool:
        await self._copies.find()
        self.fault = "the old copy's magic"
        return any(
            c.start == self._start and self._copies.boots_alone(c) for c in self._copies.valid
        )


def _content(sector: Sector) -> Extent:
    """The sector's bytes in one piece, so that no block is programmed twice."""
    content = bytearray(b"\xff") * sector.span.size
    for address, data in sector.extents:
        offset = address - sector.span.address
        content[offset : offset + len(data)] = data
    return Extent(sector.span.address, content)
