"""The flash gateway in CR-space, and the SPI flash behind it, byte by byte as on the bus."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ibspark.device import spi
from ibspark.device.spi import Command, Opcode
from ibspark.sim.chips.part import Part
from ibspark.sim.chips.storage import wrap_in_page

if TYPE_CHECKING:
    from ibspark.sim.chips.flash import FlashChip

_LOCKED = int.from_bytes(bytes(Command(locked=1)))
_BUSY = int.from_bytes(bytes(Command(busy=1)))
_HEAD = 4  # an opcode and three bytes of address
_WRITE_DISABLE = 0x04
_ERASES: dict[int, int] = {Opcode.ERASE_4K: spi.SMALL_SECTOR, Opcode.ERASE_64K: spi.LARGE_SECTOR}


class _Phases(NamedTuple):
    opcode: bytes
    address: int
    size: int
    read: int
    hold_select: int
    bank: int
    enable: int


@lru_cache(maxsize=256)
def _phases(word: int) -> _Phases:
    command = Command(word.to_bytes(4))
    return _Phases(
        bytes([command.opcode]) if command.opcode_phase else b"",
        command.address_phase,
        min(1 << command.log2_bytes, spi.BLOCK) if command.data_phase else 0,
        command.read,
        command.hold_select,
        command.bank,
        command.enable,
    )


class Gateway(Part):
    STATE = (
        *("command", "address", "data", "older_data", "polls_left"),
        *("sent", "clocked", "bank", "write_enabled", "ready_at"),
    )
    command = 0
    address = 0
    data = older_data = bytes(spi.BLOCK)
    polls_left = 0
    # The transfer that chip select holds open
    sent = b""
    clocked = 0
    bank = 0
    # The flash parts; each of these has a bit or an entry for each bank
    write_enabled = 0
    ready_at: tuple[float, ...] = (0.0,) * 4

    def __init__(self, chip: "FlashChip") -> None:
        self._chip = chip

    @property
    def locked(self) -> bool:
        return bool(self.command & _LOCKED)

    def read_command(self) -> int:
        if self.polls_left:
            self.polls_left -= 1
        elif self.command & _BUSY:
            self._run()
        word = self.command
        self.command |= _LOCKED
        return word

    def write_command(self, word: int) -> None:
        if self.command & _BUSY and self.polls_left:
            self.command = self.command & ~_LOCKED | word & _LOCKED
            return
        if self.command & _BUSY:
            self._run()
        self.command = word
        if word & _BUSY:
            self.polls_left = self._chip.options.gateway_busy_polls
            if not self.polls_left:
                self._run()
        elif not word & _LOCKED and self._chip.options.unlock_deselects:
            self._deselect()

    def write_data(self, offset: int, data: bytes) -> None:
        self.data = self.data[:offset] + data + self.data[offset + len(data) :]

    def _run(self) -> None:
        self.command &= ~_BUSY
        out, has_address, size, read, hold_select, bank, enable = _phases(self.command)
        if not self.clocked:
            self.bank = self._chip.selected_bank(bank, enabled=bool(enable))
        if has_address:
            out += (self.address & 0xFFFFFF).to_bytes(3)
        if not read:
            out += self.data[:size]
        self.sent += out
        self.clocked += len(out)
        if read and size:
            self.older_data = self.data
            self.data = self._receive(size) + self.data[size:]
            self.clocked += size
        if not hold_select:
            self._deselect()

    def _receive(self, size: int) -> bytes:
        """What the part drives onto the bus; an undriven bus reads as ones."""
        chip, sent = self._chip, self.sent
        if self.bank < 0 or not sent:
            return b"\xff" * size
        busy = self._busy()
        if sent[0] == Opcode.STATUS:
            return bytes([3 if busy else (self.write_enabled >> self.bank & 1) << 1]) * size
        if not busy and sent[0] == Opcode.READ and len(sent) >= _HEAD:
            offset = (int.from_bytes(sent[1:_HEAD]) + self.clocked - _HEAD) % chip.bank_size
            base, before_end = self.bank * chip.bank_size, chip.bank_size - offset
            if size <= before_end:
                return chip.storage.read(base + offset, size)
            wrapped = chip.storage.read(base, size - before_end)
            return chip.storage.read(base + offset, before_end) + wrapped
        if not busy and sent[0] == Opcode.JEDEC_ID:
            return chip.jedec_id[self.clocked - 1 :].ljust(size, b"\0")[:size]
        return b"\xff" * size

    def _busy(self) -> bool:
        ready_at = self.ready_at[self.bank]
        return bool(ready_at) and self._chip.board.now() < ready_at

    def _deselect(self) -> None:
        sent, clocked = self.sent, self.clocked
        self.sent, self.clocked = b"", 0
        if not sent or sent[0] in (Opcode.READ, Opcode.STATUS) or self.bank < 0 or self._busy():
            return
        opcode, bank_bit, chip = sent[0], 1 << self.bank, self._chip
        if opcode == Opcode.WRITE_ENABLE and clocked == 1:
            self.write_enabled |= bank_bit
        elif self.write_enabled & bank_bit:
            address = self.bank * chip.bank_size + int.from_bytes(sent[1:_HEAD]) % chip.bank_size
            erased = _ERASES.get(opcode, 0)
            if opcode == Opcode.PROGRAM and len(sent) > _HEAD:
                self._begin(chip.options.program_ms)
                self._program(address, sent[_HEAD:])
            elif erased in chip.erase_sizes and clocked == _HEAD:
                self._begin(chip.options.erase_ms)
                chip.storage.erase(address - address % erased, erased)
            elif opcode in (Opcode.WRITE_STATUS, _WRITE_DISABLE):
                self._begin(0)

    def _begin(self, milliseconds: float) -> None:
        self.write_enabled &= ~(1 << self.bank)
        ready_at = list(self.ready_at)
        ready_at[self.bank] = milliseconds and self._chip.board.now() + milliseconds / 1000
        self.ready_at = tuple(ready_at)

    def _program(self, address: int, data: bytes) -> None:
        offset = address % spi.PAGE
        if offset + len(data) > spi.PAGE:
            address, data = address - offset, wrap_in_page(b"\xff" * spi.PAGE, offset, data)
        self._chip.storage.program(address, data)
