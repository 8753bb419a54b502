"""InfiniScale IV to Quantum-2: chips that boot from NOR flash."""

from typing import ClassVar

from ibspark.device import spi
from ibspark.device.chips import Chip
from ibspark.layout import Bits, Int
from ibspark.mad.packet import SMP_CLASSES
from ibspark.sim.chips import components
from ibspark.sim.chips.base import Firmware, Handlers, serving
from ibspark.sim.chips.bootrom import BootRom
from ibspark.sim.chips.gateway import Gateway
from ibspark.sim.chips.mcc import Updater
from ibspark.sim.chips.registers import LARGEST_BLOCK, Refused, RegisterChip, Served, served
from ibspark.sim.chips.semaphore import FlashSemaphore
from ibspark.sim.chips.spec import ChipSpec
from ibspark.sim.chips.storage import Storage
from ibspark.sim.node import Board
from ibspark.sim.samples import FLASH_SIZE
from ibspark.vsmad.registers import Mfba, Mfbe, Mfpa, swap_dwords
from ibspark.vsmad.wire import RegisterStatus, VendorAttribute

_GATEWAY_END = spi.DATA + spi.BLOCK
_OWNED = 0x01010000  # not zero in any chip's ownership fields
_SWITCHX_VERSION = 0x60040
_LIFE_CYCLE, _LIFE_CYCLE_SECURED = 0xF0000, 1 << 4  # Quantum-2
_BLOCK_SIZES = frozenset({4, 8, 16, 32, 64, LARGEST_BLOCK})
_ERASE_32K = Bits(0, 30)


class _FullMfpa(Mfpa):
    largest_read = Int(24, 1)
    log2_alignment = Int(25, 1)
    log2_sector = Bits(24, 9, 0)


class FlashChip(RegisterChip):
    def __init__(self, board: Board, chip: Chip, spec: ChipSpec, revision: int) -> None:
        super().__init__(board, chip, spec, revision)
        self.flash_size = self.options.flash_size or FLASH_SIZE[chip.name]
        self.bank_size = self.flash_size // self.options.banks
        self._has_gateway = chip.name != "quantum2"  # it has another kind, which is not modelled
        self._ownership_words = [field.offset for field in chip.flash_owned]
        self.rom = BootRom(self)
        self.gateway, self.semaphore = Gateway(self), FlashSemaphore(self)
        self.updater = Updater(self)
        self.parts = {"gateway": self.gateway, "semaphore": self.semaphore, "mcc": self.updater}

    @property
    def locked(self) -> bool:
        return self.gateway.locked or self.semaphore.locked or self.updater.locked

    def apply_option(self, name: str) -> None:
        super().apply_option(name)
        if name == "lock_held":
            if self.options.lock_held == "gateway":
                self.gateway.read_command()
            elif self.options.lock_held == "semaphore":
                self.semaphore.take()
            elif self.options.lock_held == "mcc":
                self.updater.lock()

    # Storage and booting

    def empty_storage(self) -> Storage:
        return Storage(self.flash_size)

    def manufacture(self, storage: Storage) -> None:
        self.rom.program_at_factory()

    def find_firmware(self, *, cold: bool) -> Firmware | None:
        copy = self.rom.select(cold=cold)
        if copy is None:
            return None
        return Firmware(copy.fw_version, copy.psid, self.rom.guids(copy), copy.start)

    def boot(self, *, cold: bool) -> None:
        copy = self.rom.select(cold=cold)
        super().boot(cold=cold)
        self.rom.started(copy)

    @property
    def in_recovery(self) -> bool:
        return self.options.blank and not any(self.fw_version)

    # The flash parts

    @property
    def jedec_id(self) -> bytes:
        return self.options.flash_part.to_bytes(2) + bytes([self.bank_size.bit_length() - 1])

    @property
    def erase_sizes(self) -> tuple[int, ...]:
        vendor, memory_type = divmod(self.options.flash_part, 0x100)
        return spi.ERASE_SIZES.get((vendor, memory_type), (spi.SMALL_SECTOR, spi.LARGE_SECTOR))

    def _bank(self, bank: int) -> int:
        """The part that a bank number reaches, or -1."""
        if self.options.bank_ignored:
            return 0
        return bank if bank < self.options.banks else -1

    def selected_bank(self, bank: int, *, enabled: bool) -> int:
        """The part that a gateway command reaches, or -1."""
        if self.secured or (self.chip.image_format == "fs2" and not enabled):
            return -1
        if self.chip.name == "switchx" and not self.words.get(spi.BANK_MASK, 0) >> bank & 1:
            return -1
        return self._bank(bank)

    @property
    def owns_flash(self) -> bool:
        gateway_only = self.in_recovery and self.chip.image_format == "fs2"
        return self.chip.runs_from_flash and self.options.firmware_owns_flash and not gateway_only

    # CR-space

    def read_words(self, address: int, count: int) -> bytes:
        end = address + 4 * count
        if not (self._has_gateway and address >= spi.COMMAND and end <= _GATEWAY_END):
            return super().read_words(address, count)
        gateway = self.gateway
        if address >= spi.DATA:
            return gateway.data[address - spi.DATA : end - spi.DATA]
        if count == 1:
            return self.read_word(address).to_bytes(4)
        head = super().read_words(address, (min(end, spi.DATA) - address) // 4)
        stale = self.options.gateway_stale_data and address == spi.COMMAND
        return head + (gateway.older_data if stale else gateway.data)[: max(0, end - spi.DATA)]

    def write_words(self, address: int, data: bytes) -> None:
        if self._has_gateway and spi.DATA <= address <= _GATEWAY_END - len(data):
            self.gateway.write_data(address - spi.DATA, data)
        else:
            super().write_words(address, data)

    def read_word(self, address: int) -> int:
        if self._has_gateway and spi.COMMAND <= address < _GATEWAY_END:
            if address == spi.COMMAND:
                return self.gateway.read_command()
            if address == spi.ADDRESS:
                return self.gateway.address
            if address >= spi.DATA:
                return int.from_bytes(self.gateway.data[address - spi.DATA :][:4])
        if address in self._ownership_words:
            return _OWNED if self.owns_flash else 0
        if self.chip.name == "switchx" and address in (_SWITCHX_VERSION, _SWITCHX_VERSION + 4):
            major, minor, subminor = self.fw_version
            return major << 16 if address == _SWITCHX_VERSION else minor << 16 | subminor
        if self.chip.name == "quantum2" and address == _LIFE_CYCLE:
            return _LIFE_CYCLE_SECURED if self.options.encrypted else 0
        return super().read_word(address)

    def write_word(self, address: int, word: int) -> None:
        if not (self._has_gateway and spi.COMMAND <= address < _GATEWAY_END):
            self.words[address] = word
        elif address >= spi.DATA:
            self.gateway.write_data(address - spi.DATA, word.to_bytes(4))
        elif address == spi.COMMAND:
            self.gateway.write_command(word)
        elif address == spi.ADDRESS:
            self.gateway.address = word

    def semaphore_access(self, mad: bytes) -> bytes | None:
        return self.semaphore.answer(mad) if self.chip.semaphore else self.unsupported(mad)

    # Flash registers

    def _flash_open(self) -> bool:
        return not (self.secured or self.options.cr_locked)

    def _flash_served(self) -> bool:
        return self._flash_open() and self.owns_flash

    def mfpa(self, request: bytes) -> bytes:
        bank = Mfpa.bank.read(request)
        if self._bank(bank) < 0:
            raise Refused(RegisterStatus.BAD_PARAMETER)
        parameters = _FullMfpa(
            bank=bank,
            boot_address=self.rom.boot_address,
            banks=self.options.banks,
            erases_64k=self._erases_64k,
            largest_read=LARGEST_BLOCK,
            log2_alignment=2,
            log2_sector=self.erase_sizes[0].bit_length() - 1,
        )
        parameters.vendor, parameters.memory_type, parameters.capacity = self.jedec_id
        return bytes(parameters)

    def set_mfpa(self, request: bytes) -> bytes:
        self.rom.boot_address = Mfpa.boot_address.read(request)
        return b""

    @property
    def _erases_64k(self) -> bool:
        return self.options.erase_64k and spi.LARGE_SECTOR in self.erase_sizes

    def _place(self, request: bytes, size: int) -> int:
        """Where an MFBA or MFBE points; the two keep bank and address in the same places."""
        bank, address = self._bank(Mfba.bank.read(request)), Mfba.address.read(request)
        if bank < 0 or address % size or address >= self.bank_size:
            raise Refused(RegisterStatus.BAD_PARAMETER)
        return bank * self.bank_size + address

    def _block(self, request: bytes, *, writing: bool) -> tuple[int, int]:
        length = Mfba.length.read(request)
        if length not in _BLOCK_SIZES or Mfba.SIZE + length > len(request):
            raise Refused(RegisterStatus.BAD_PARAMETER)
        return self._place(request, length), self.bytes_moved(length, writing=writing)

    def _check_writable(self) -> None:
        if self.updater.locked:
            raise Refused(RegisterStatus.RESOURCE_UNAVAILABLE)
        if self.options.pending_locks_flash and self.rom.running_copy_retired:
            raise Refused(RegisterStatus.BAD_PARAMETER)

    def read_mfba(self, request: bytes) -> bytes:
        address, size = self._block(request, writing=False)
        return request[: Mfba.SIZE] + swap_dwords(self.storage.read(address, size))

    def write_mfba(self, request: bytes) -> bytes:
        address, size = self._block(request, writing=True)
        self._check_writable()
        self.storage.program(address, swap_dwords(request[Mfba.SIZE : Mfba.SIZE + size]))
        return b""

    def write_mfbe(self, request: bytes) -> bytes:
        large = Mfbe.erase_64k.read(request)
        if _ERASE_32K.read(request) or (large and not self._erases_64k):
            raise Refused(RegisterStatus.BAD_PARAMETER)
        size = spi.LARGE_SECTOR if large else self.erase_sizes[0]
        address = self._place(request, size)
        self._check_writable()
        self.storage.erase(address, size)
        return b""

    REGISTERS: ClassVar[dict[int, Served]] = {
        **RegisterChip.REGISTERS,
        **components.REGISTERS,
        **served(
            Served(Mfpa, _flash_open, mfpa, set_mfpa),
            Served(Mfba, _flash_served, read_mfba, write_mfba),
            Served(Mfbe, _flash_served, write=write_mfbe),
        ),
    }
    HANDLERS: ClassVar[Handlers] = {
        **RegisterChip.HANDLERS,
        **serving(semaphore_access, VendorAttribute.SEMAPHORE, SMP_CLASSES),
    }
