"""Flash through the gateway in CR-space: InfiniScale IV, and SwitchX when firmware leaves it."""

from contextlib import suppress
from functools import partial

from ibspark.device import chips, spi
from ibspark.device.device import Device
from ibspark.device.flash import Flash
from ibspark.device.gateway import Gateway, command_word
from ibspark.device.shortcuts import Reader, Readers, Writer, Writers
from ibspark.device.spi import Opcode
from ibspark.image.model import Span
from ibspark.mad.link import Ignored, Refused
from ibspark.mad.tasks import Patience
from ibspark.vsmad.crspace import CrSpace, Scatter
from ibspark.vsmad.registers import Mfpa

_READY_SECONDS = 10
_DATA_WORDS = range(spi.DATA, spi.DATA + spi.BLOCK, 4)
_ADDRESS_THEN_COMMAND = Scatter([spi.ADDRESS, spi.COMMAND])
_DATA_THEN_COMMAND = Scatter([*_DATA_WORDS, spi.ADDRESS, spi.COMMAND])


class GatewayFlash(Flash):
    name = "the flash gateway"

    def __init__(self, device: Device, cr: CrSpace) -> None:
        self.link = device.link
        self._device = device
        self._gateway = Gateway(cr)
        self.locks = [self._gateway]
        self._scatters: bool | None = None
        self._scattered = Reader(spi.BLOCK, 1, self._read_scattered)
        readers = [Reader(spi.BLOCK, 1, partial(self._read_block, False))]
        writers = [Writer(spi.PAGE, partial(self._write_page, False))]
        if not device.conservative:
            readers.insert(0, Reader(spi.BLOCK, 1, partial(self._read_block, True)))
            writers.insert(0, Writer(spi.PAGE, partial(self._write_page, True)))
            if not device.link.directed:
                readers.insert(0, self._scattered)
        self.readers, self.writers = Readers(*readers), Writers(*writers)

    async def open(self) -> None:
        banks = 1
        if self._device.chip.registers:
            banks = 2
            with suppress(Ignored, Refused):
                banks = (await (await self._device.registers()).read(Mfpa())).banks or banks
            mask = await self._gateway.cr.word(spi.BANK_MASK) & ~0xF | (1 << banks) - 1
            await self._gateway.cr.write_word(spi.BANK_MASK, mask)
        parts = [await self._jedec_id(bank) for bank in range(banks)]
        vendor, memory_type, capacity = parts[0]
        self._learn_part(vendor, memory_type, capacity, parts.count(parts[0]))

    async def _keep_locks(self) -> None:
        """The gateway's lock has no lease."""

    async def _jedec_id(self, bank: int) -> bytes:
        if await self._ask(bank, Opcode.STATUS) != b"\xff" * 4:  # an empty socket reads as ones
            await self._wait_ready(bank)  # a killed burner's erase may be going on
        return (await self._ask(bank, Opcode.JEDEC_ID))[:3]

    async def _erase(self, sector: Span) -> None:
        bank, address = divmod(sector.address, self.bank_size)
        opcode = Opcode.ERASE_64K if sector.size == spi.LARGE_SECTOR else Opcode.ERASE_4K
        await self._gateway.run(command_word(bank, Opcode.WRITE_ENABLE))
        await self._gateway.run(command_word(bank, opcode, address=True), address)
        await self._wait_ready(bank)

    async def _read_block(self, combined: bool, address: int) -> bytes:
        bank, address = divmod(address, self.bank_size)
        await self._gateway.start(_read_command(bank), address)
        return await self._gateway.result(spi.BLOCK, combined=combined)

    async def _read_scattered(self, address: int) -> bytes:
        """Address and command in one MAD. Its trial also shows that records run in order."""
        cr = self._gateway.cr
        if self._scatters is None:
            # Firmware that took a scattered Set for a plain one would write to address 0.
            self._scatters = False
            word = await cr.read_scattered(chips.HARDWARE_ID)
            self._scatters = word & 0xFFFF == self._device.chip.hardware_id
        if not self._scatters:
            return b""
        bank, address = divmod(address, self.bank_size)
        words = address.to_bytes(4) + _read_command(bank).to_bytes(4)
        await cr.write_scattered(_ADDRESS_THEN_COMMAND, words, tries=self.readers.tries)
        return await self._gateway.result(spi.BLOCK, combined=True)

    async def _write_page(self, fast: bool, address: int, page: bytes) -> None:
        bank, address = divmod(address, self.bank_size)
        blocks = [page[offset : offset + spi.BLOCK] for offset in range(0, spi.PAGE, spi.BLOCK)]
        used = [index for index, block in enumerate(blocks) if block.strip(b"\xff")]
        address, blocks = address + used[0] * spi.BLOCK, blocks[used[0] : used[-1] + 1]
        try:
            await self._stream(bank, address, blocks, fast)
        except Ignored:
            # A block sent twice would shift the rest, so redo the page in repeatable pieces.
            await self._gateway.end_transfer()
            await self._wait_ready(bank)
            single = command_word(bank, Opcode.PROGRAM, address=True, size=spi.BLOCK)
            for index, block in enumerate(blocks):
                await self._gateway.run(command_word(bank, Opcode.WRITE_ENABLE))
                await self._gateway.run(single, address + index * spi.BLOCK, block)
                await self._wait_ready(bank)
        except Refused:
            await self._gateway.end_transfer()
            await self._wait_ready(bank)
            raise

    async def _stream(self, bank: int, address: int, blocks: list[bytes], fast: bool) -> None:
        gateway, last = self._gateway, len(blocks) - 1
        scatter = fast and self.readers.proven and self.readers.best is self._scattered
        await gateway.run(command_word(bank, Opcode.WRITE_ENABLE))
        gateway.open_bank = bank
        for index, block in enumerate(blocks):
            opcode = None if index else Opcode.PROGRAM
            word = command_word(bank, opcode, address=not index, size=spi.BLOCK, hold=index < last)
            if scatter:
                words = block + address.to_bytes(4) + word.to_bytes(4)
                await gateway.cr.write_scattered(_DATA_THEN_COMMAND, words, tries=1)
            else:
                await gateway.start(word, None if index else address, block, tries=1)
            # Once the opcode and address are in, a block that the gateway misses can spoil only
            # this page; so a gateway never seen busy is polled at the page's ends alone.
            if not fast or gateway.seen_busy or index in (0, last - 1, last):
                await gateway.wait()
        gateway.open_bank = None
        await self._wait_ready(bank)

    async def _ask(self, bank: int, opcode: Opcode) -> bytes:
        await self._gateway.start(command_word(bank, opcode, size=4, read=True))
        combined = self.readers.proven and self.readers.best is not self.readers.plain
        return await self._gateway.result(4, combined=combined)

    async def _wait_ready(self, bank: int) -> None:
        patience = None
        while (await self._ask(bank, Opcode.STATUS))[0] & 1:
            if patience:
                await patience.pause()
            patience = patience or Patience(_READY_SECONDS, "The flash was busy", longest=0.01)


def _read_command(bank: int) -> int:
    return command_word(bank, Opcode.READ, address=True, size=spi.BLOCK, read=True)
