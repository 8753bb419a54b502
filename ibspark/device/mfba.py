"""Flash through the firmware's registers MFPA, MFBA and MFBE: SwitchX and later."""

from functools import partial

from ibspark.device import spi
from ibspark.device.device import Device
from ibspark.device.flash import Flash
from ibspark.device.semaphore import FlashSemaphore
from ibspark.device.shortcuts import READ_WINDOW, Reader, Readers, Writer, Writers
from ibspark.image.model import Span
from ibspark.mad.link import TRIES
from ibspark.vsmad.access import Registers
from ibspark.vsmad.registers import Mfba, Mfbe, Mfpa, swap_dwords
from ibspark.vsmad.wire import RegisterTlvs

_PLAIN_BLOCK = 32
_LARGE_BLOCK = 128
_ERASE_TIMEOUT = 5.0  # the reply comes when the erase is done, and a worn part takes seconds


class RegisterFlash(Flash):
    name = "MFBA"

    def __init__(self, device: Device, registers: Registers) -> None:
        self.link = device.link
        self._semaphore = FlashSemaphore(device.link) if device.chip.semaphore else None
        self.locks = [self._semaphore] if self._semaphore else []
        # mstflint drives SwitchX by SMP alone.
        self._plain = registers if device.chip.mgir else Registers(device.link, by_smp=True)
        readers = [self._reader(self._plain, _PLAIN_BLOCK, 1)]
        writers = [Writer(_PLAIN_BLOCK, partial(self._write_block, self._plain))]
        if not device.conservative:
            readers.insert(0, self._reader(self._plain, _PLAIN_BLOCK, READ_WINDOW))
            if not registers.by_smp:
                readers.insert(0, self._reader(registers, _LARGE_BLOCK, READ_WINDOW))
                writers.insert(0, Writer(_LARGE_BLOCK, partial(self._write_block, registers)))
        self.readers, self.writers = Readers(*readers), Writers(*writers)

    async def open(self) -> None:
        part = await self._plain.read(Mfpa())
        self._learn_part(part.vendor, part.memory_type, part.capacity, max(part.banks, 1))
        if not part.erases_64k:
            self.erase_sizes = self.erase_sizes[:1]

    async def _keep_locks(self) -> None:
        if self._semaphore:
            await self._semaphore.keep()

    async def _erase(self, sector: Span) -> None:
        bank, address = divmod(sector.address, self.bank_size)
        large = sector.size == spi.LARGE_SECTOR != self.erase_sizes[0]
        erase = Mfbe(bank=bank, address=address, erase_64k=large)
        await self._plain.write(erase, timeout=_ERASE_TIMEOUT)

    def _reader(self, registers: Registers, size: int, window: int) -> Reader:
        return Reader(size, window, partial(self._read_block, registers, size))

    async def _read_block(self, registers: Registers, size: int, address: int) -> bytes:
        tries = self.readers.tries if size > _PLAIN_BLOCK else TRIES
        body = self._head(address, size) + bytes(size)
        reply = await registers.transfer(Mfba, RegisterTlvs.READ, body, tries)
        return swap_dwords(reply[Mfba.SIZE :])

    async def _write_block(self, registers: Registers, address: int, data: bytes) -> None:
        tries = self.writers.tries if len(data) > _PLAIN_BLOCK else TRIES
        body = self._head(address, len(data)) + swap_dwords(data)
        await registers.transfer(Mfba, RegisterTlvs.WRITE, body, tries)

    def _head(self, address: int, size: int) -> bytearray:
        bank, address = divmod(address, self.bank_size)
        return Mfba(bank=bank, length=size, address=address).raw
