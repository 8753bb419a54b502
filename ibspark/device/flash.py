"""NOR flash, whichever way it is reached."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ibspark.device import spi
from ibspark.device.shortcuts import Readers, Writers, blocks
from ibspark.device.storage import Lock
from ibspark.errors import Code, IbsparkError
from ibspark.image.model import Extent, Span
from ibspark.mad.link import Link


class Flash(ABC):
    name: str
    link: Link
    readers: Readers
    writers: Writers
    locks: Sequence[Lock] = ()
    bank_size = 0
    size = 0
    erase_sizes: Sequence[int] = ()  # ascending

    @abstractmethod
    async def open(self) -> None:
        """Identify the flash parts. The locks are held."""

    @abstractmethod
    async def _erase(self, sector: Span) -> None: ...

    @abstractmethod
    async def _keep_locks(self) -> None: ...

    async def erase(self, sector: Span) -> None:
        await self._keep_locks()
        await self.link.confirm()
        await self._erase(sector)

    async def read(self, span: Span) -> bytes:
        await self._keep_locks()
        return await self.readers.read(span)

    async def program(self, extent: Extent, *, spare: bool) -> None:
        """Clear bits. Shortcuts are taken only in the `spare` copy, where a mistake is harmless."""
        for block in blocks(extent, self.writers.best.block):
            await self._keep_locks()
            if spare:
                await self.writers.write(block, self.readers.plain)
            else:
                await self.writers.plain.write(block)

    def _learn_part(self, vendor: int, memory_type: int, capacity: int, banks: int) -> None:
        sizes = spi.ERASE_SIZES.get((vendor, memory_type))
        if sizes is None or not 0x14 <= capacity <= 0x1A:
            part = f"{vendor:02x} {memory_type:02x} {capacity:02x}"
            raise IbsparkError(Code.UNSUPPORTED, f"The flash part with JEDEC id {part} is unknown.")
        self.erase_sizes = sizes
        self.bank_size = 1 << capacity
        self.size = self.bank_size * banks
