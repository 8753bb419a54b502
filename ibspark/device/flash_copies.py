"""The copies of firmware in a flash: finding them, and choosing which of them boots."""

from collections.abc import Iterable
from typing import TypeVar

from ibspark.device.device import Device
from ibspark.device.flash import Flash
from ibspark.device.storage import Memory, Report, unreported
from ibspark.errors import Code, IbsparkError
from ibspark.image.formats import FLASH_FORMATS
from ibspark.image.model import MAGIC_SIZE, Edit, Extent, Reading, Span, StoredCopy
from ibspark.image.reading import overlap, pieces
from ibspark.image.sparse import Sparse
from ibspark.mad.client import finishing

T = TypeVar("T")

_PIECE = 16 << 10  # read between two progress reports
_SIGNATURE = 4
_REWRITES = 3


class FlashCopies:
    """A copy is valid while it has the magic, and retired once its first dword is zeroed."""

    def __init__(self, device: Device, flash: Flash, memory: Memory) -> None:
        assert device.chip.image_format and device.chip.boot_address
        self.device = device
        self.flash = flash
        self.valid: list[StoredCopy] = []
        self._boot_address = device.chip.boot_address
        self._format = FLASH_FORMATS[device.chip.image_format]
        self.magic = self._format.magic
        self._retired_magic = bytes(_SIGNATURE) + self.magic[_SIGNATURE:]
        self._heads: dict[int, bytes] = {}
        self._rescued: Extent | None = None
        if memory.running_copy is not None and memory.first_sector:
            self._rescued = Extent(memory.running_copy, memory.first_sector)

    async def find(self) -> None:
        """Fill `valid`, the copy that a software reset would start first."""
        await self.flash.open()
        last = min(self.device.chip.last_magic, self.flash.size - 1)
        starts = [0, *(1 << bit for bit in range(16, last.bit_length()))]
        self._heads = {start: await self.flash.read(Span(start, MAGIC_SIZE)) for start in starts}
        if self._rescued and self.has_magic(self._rescued.address):
            self._rescued = None
        elif self._rescued:
            self._heads[self._rescued.address] = self._retired_magic
        self.valid = await self._copies_headed(self.magic)
        if len(self.valid) > 1:
            word = await (await self.device.cr()).word(self._boot_address.address)
            self.valid.sort(key=lambda copy: copy.start != word >> self._boot_address.shift)

    async def retired(self) -> list[StoredCopy]:
        return await self._copies_headed(self._retired_magic)

    def has_magic(self, start: int) -> bool:
        return self._heads.get(start) == self.magic

    def boots_alone(self, copy: StoredCopy) -> bool:
        return [start for start in self._heads if self.has_magic(start)] == [copy.start]

    async def read(self, span: Span) -> bytes:
        """The journal's copy stands in for a first sector whose rewriting was cut short."""
        data = await self.flash.read(span)
        if self._rescued and overlap(span, self._rescued):
            flash = Sparse([Extent(span.address, data)], self.flash.size)
            return bytes(flash.patched(self._rescued).read(span))
        return data

    async def read_copy(self, start: int) -> StoredCopy | None:
        try:
            return await self.parse(self._format.read_copy(start, self.flash.size))
        except IbsparkError as error:
            if error.code is not Code.FLASH_DAMAGED:
                raise
            return None

    async def parse(self, reading: Reading[T], report: Report = unreported, total: int = 0) -> T:
        """Run an image parser on the flash."""
        done = 0
        try:
            span = next(reading)
            while True:
                data = bytearray()
                for piece in pieces(span, _PIECE):
                    data += await self.read(piece)
                    report(min(done + len(data), total), total)
                done += span.size
                span = reading.send(bytes(data))
        except StopIteration as end:
            result: T = end.value
            return result
        except IbsparkError as error:
            if error.code is not Code.IMAGE_DAMAGED:
                raise
            raise IbsparkError(Code.FLASH_DAMAGED, f"In the flash: {error.message}") from error

    async def holds(self, extents: Iterable[Extent]) -> bool:
        """Whether the flash has these bytes. It stops at the first difference."""
        size = 256
        for address, data in extents:
            offset = 0
            while offset < len(data):
                piece = data[offset : offset + size - (address + offset) % 128]
                if await self.flash.read(Span(address + offset, len(piece))) != piece:
                    return False
                offset, size = offset + len(piece), min(2 * size, _PIECE)
        return True

    async def commit(self, start: int) -> None:
        """Make the verified copy at `start` the one that boots, and then the only one."""
        await self.flash.link.confirm()
        with finishing():
            if not self.has_magic(start):
                await self.flash.program(Extent(start, self.magic), spare=False)
                if await self.flash.read(Span(start, MAGIC_SIZE)) != self.magic:
                    raise _unwritable(start)
                self._heads[start] = self.magic
            cr = await self.device.cr()
            await cr.write_word(self._boot_address.address, self._boot_address.word(start))
            for other in self._heads:
                if other != start and self.has_magic(other):
                    await self.flash.program(Extent(other, bytes(_SIGNATURE)), spare=False)
                    self._heads[other] = self._retired_magic

    async def reinstate(self, copy: StoredCopy, report: Report) -> None:
        """Make a copy that is already in the flash the only one that boots."""
        await self.parse(copy.verify(), report, size_of(copy))
        with finishing():
            if not self.has_magic(copy.start):
                await self.apply(Edit(Extent(copy.start, self.magic), erase=True))
                self._heads[copy.start] = self.magic
            await self.commit(copy.start)

    async def erase(self, sector: Span) -> None:
        await self.flash.erase(sector)
        for start in self._heads:
            if sector.address <= start < sector.end:
                self._heads[start] = b""

    def sectors_of(self, extent: Extent) -> list[Span]:
        size = self.flash.erase_sizes[0]
        return [Span(a, size) for a in range(extent.address // size * size, extent.end, size)]

    async def apply(self, edit: Edit) -> None:
        """Change flash in place. All else is read back before the edit's signature is written."""
        address, data = edit.extent
        if edit.erase:
            sectors = self.sectors_of(edit.extent)
            whole = Span(sectors[0].address, sectors[-1].end - sectors[0].address)
            content = bytearray(await self.read(whole))
            offset = address - whole.address
            content[offset : offset + len(data)] = b"\xff" * _SIGNATURE + data[_SIGNATURE:]
            await self._rewrite(sectors, Extent(whole.address, content))
            data = data[:_SIGNATURE]
        await self.flash.link.confirm()
        await self.flash.program(Extent(address, data), spare=False)
        if not await self.holds([edit.extent]):
            raise _unwritable(address)

    async def _rewrite(self, sectors: list[Span], content: Extent) -> None:
        for _ in range(_REWRITES):
            for sector in sectors:
                await self.erase(sector)
            await self.flash.program(content, spare=False)
            if await self.holds([content]):
                return
        raise _unwritable(content.address)

    async def _copies_headed(self, head: bytes) -> list[StoredCopy]:
        copies = [
            await self.read_copy(start) for start, seen in self._heads.items() if seen == head
        ]
        return [copy for copy in copies if copy]


def size_of(copy: StoredCopy) -> int:
    return sum(span.size for span in copy.occupied())


def _unwritable(address: int) -> IbsparkError:
    return IbsparkError(Code.VERIFY_FAILED, f"The flash at {address:#x} does not take its data.")
