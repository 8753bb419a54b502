"""The firmware's own update state machine: MCC, MCDA and MIRC."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from ibspark.errors import IbsparkError
from ibspark.image.flash import FlashFile
from ibspark.image.formats import DigestMismatch, parse_payload
from ibspark.image.model import MAGIC_SIZE, StoredCopy
from ibspark.sim.chips.part import Part
from ibspark.sim.chips.registers import Refused
from ibspark.sim.chips.storage import Memory
from ibspark.values import Guids
from ibspark.vsmad.registers import Instruction, Mcc, Mcda, Mirc, swap_dwords
from ibspark.vsmad.registers import UpdateState as State
from ibspark.vsmad.wire import RegisterStatus

if TYPE_CHECKING:
    from ibspark.sim.chips.flash import FlashChip

_GENERAL, _DIGEST, _NOT_APPLICABLE, _UNSIGNED, _BAD_FORMAT = 1, 2, 3, 6, 8
_PENDING_RESET, _FLASH_FAILED, _BAD_SLOT = 9, 0x10, 0x11
_MIRC_FORBIDDEN, _MIRC_BURN_NEEDED = 2, 9
_OWNED_BY_MAD = 2
_PASSING = (State.INITIALIZE, State.VERIFY, State.ACTIVATE)
_FIRST_HANDLE = 0x0A5100


@lru_cache(maxsize=2)
def _parsed(payload: bytes) -> FlashFile:
    return cast("FlashFile", parse_payload(payload, "the update"))


def copy_size(copy: StoredCopy) -> int:
    return max(span.end for span in copy.occupied()) - copy.start


class Updater(Part):
    STATE = (
        *("state", "handle", "error", "last_command_at", "polls", "entered_at"),
        *("size", "received", "last_block", "staged", "upload_start", "mirc_status", "mirc_polls"),
    )
    state: int = State.IDLE
    handle = _FIRST_HANDLE  # the one on offer, or in use
    error = 0
    last_command_at = 0.0
    polls = 0
    entered_at = 0.0
    size = 0
    received = 0
    last_block = -1
    staged = -1  # where a verified copy waits for its magic
    upload_start = 0
    mirc_status = Mirc.DONE
    mirc_polls = 0

    def __init__(self, chip: "FlashChip") -> None:
        self._chip = chip
        self._download = Memory(chip.flash_size)

    def save(self) -> dict[str, Any]:
        return super().save() | (self._download.save() if self.received else {})

    def load(self, state: dict[str, Any]) -> None:
        super().load({name: value for name, value in state.items() if name in self.STATE})
        if self.received:
            self._download.load(state)

    @property
    def locked(self) -> bool:
        if not self.state:
            return False
        expiry = self._chip.options.mcc_expiry
        return not expiry or self._idle_seconds() < expiry

    def _idle_seconds(self) -> float:
        return max(0.0, self._chip.board.now() - self.last_command_at)

    def lock(self) -> None:
        self.state, self.error = State.LOCKED, 0
        self.last_command_at = self._chip.board.now()

    def _release(self) -> None:
        self.state, self.staged, self.received = State.IDLE, -1, 0
        self.handle = self.handle % 0xFFFFFF + 1
        self._download.clear()

    # MCC

    def read_mcc(self, request: bytes) -> bytes:
        self._let_time_pass()
        return self._report(request)

    def write_mcc(self, request: bytes) -> bytes:
        command = Mcc(request)
        self._let_time_pass()
        if command.instruction == Instruction.FORCE_RELEASE:
            self._release()
            return self._report(request)
        if command.handle != self.handle or command.index != 0:
            raise Refused(RegisterStatus.BAD_PARAMETER)
        if self.state in _PASSING and command.instruction != Instruction.CANCEL:
            raise Refused(RegisterStatus.RESOURCE_UNAVAILABLE)
        if not self._allowed(command.instruction):
            raise Refused(RegisterStatus.BAD_PARAMETER)
        self.last_command_at, self.error = self._chip.board.now(), 0
        self._obey(command)
        if self.error:
            raise Refused(RegisterStatus.BAD_PARAMETER, self._report(request))
        return self._report(request)

    def _allowed(self, instruction: int) -> bool:
        match instruction:
            case Instruction.LOCK:
                return self.state == State.IDLE
            case Instruction.RELEASE:
                return self.state in (State.LOCKED, State.UPLOAD)
            case Instruction.UPDATE:
                return self.state == State.LOCKED
            case Instruction.VERIFY:
                return self.state == State.DOWNLOAD
            case Instruction.ACTIVATE:
                return self.state == State.LOCKED and self.staged >= 0
            case Instruction.READ | Instruction.READ_PENDING:
                return self.state == State.LOCKED and self.readable
            case Instruction.CANCEL | Instruction.CHECK_HANDLE:
                return self.state != State.IDLE
        return False

    def _obey(self, command: Mcc) -> None:
        match command.instruction:
            case Instruction.LOCK:
                self.lock()
            case Instruction.RELEASE:
                self._release()
            case Instruction.CANCEL:
                self.state, self.staged = State.LOCKED, -1
            case Instruction.UPDATE:
                self.size, self.staged = command.component_size, -1
                self._enter(State.INITIALIZE)
            case Instruction.VERIFY:
                self._enter(State.VERIFY)
            case Instruction.ACTIVATE:
                self._enter(State.ACTIVATE)
            case Instruction.READ | Instruction.READ_PENDING:
                # mstflint asks for the pending copy even when there is none.
                rom, wants_pending = self._chip.rom, command.instruction == Instruction.READ_PENDING
                copy = (rom.pending() if wants_pending else None) or rom.running()
                if copy is None:
                    self.error = _GENERAL
                else:
                    self.state, self.upload_start = State.UPLOAD, copy.start
                    self.size = copy_size(copy)

    @property
    def readable(self) -> bool:
        return self._chip.options.readable and not self._chip.options.encrypted

    def _report(self, request: bytes) -> bytes:
        report = Mcc(request, handle=self.handle, state=self.state, error=self.error)
        if self.state != State.IDLE:
            report.owner = _OWNED_BY_MAD
            report.owner_idle_seconds = min(int(self._idle_seconds()), 0xFFF)
        if self.state in _PASSING:
            report.percent = int(100 * self._progress())
        return bytes(report)

    # The states that pass by themselves

    def _enter(self, state: State) -> None:
        self.state, self.polls, self.entered_at = state, 0, self._chip.board.now()
        self._finish_if_due()

    def _let_time_pass(self) -> None:
        if self.state and not self.locked:
            self._release()
        if self.state in _PASSING:
            self.polls += 1
            self._finish_if_due()

    def _progress(self) -> float:
        options = self._chip.options
        by_polls = self.polls / (options.mcc_steps + 1) if options.mcc_steps else 1.0
        elapsed = max(0.0, self._chip.board.now() - self.entered_at)
        by_time = elapsed / options.mcc_seconds if options.mcc_seconds else 1.0
        stalled = options.mcc_stall == State(self.state).name.lower()
        return min(by_polls, by_time, 0.5 if stalled else 1.0)

    def _finish_if_due(self) -> None:
        if self._progress() < 1:
            return
        state, options = State(self.state), self._chip.options
        self.state = State.LOCKED
        if options.mcc_error and options.mcc_error_at == state.name.lower():
            self.error, self.staged = options.mcc_error, -1
        elif state == State.INITIALIZE:
            self.error = self._initialize()
        elif state == State.VERIFY:
            self.error = self._verify()
        else:
            start, self.staged = self.staged, -1
            self.error = 0 if self._chip.rom.promote(start) else _FLASH_FAILED

    def _initialize(self) -> int:
        chip = self._chip
        if self.size % 4 or not 0 < self.size <= chip.flash_size // 2:
            return _BAD_FORMAT
        if chip.rom.running_copy_retired and chip.options.mcc_refuses_pending:
            return _PENDING_RESET
        # The running copy must be the one that boots before the other is overwritten.
        if not chip.rom.promote(chip.firmware.start):
            return _BAD_SLOT
        self.state, self.received, self.last_block = State.DOWNLOAD, 0, -1
        self._download.clear()
        return 0

    def _verify(self) -> int:
        chip, options = self._chip, self._chip.options
        payload = self._download.read(0, self.size)
        if self.received < self.size or payload[:MAGIC_SIZE] != b"\xff" * MAGIC_SIZE:
            return _BAD_FORMAT
        try:
            image = _parsed(payload)
        except DigestMismatch:
            return _DIGEST
        except IbsparkError:
            return _BAD_FORMAT
        if image.format != chip.chip.image_format or image.encrypted != options.encrypted:
            return _BAD_FORMAT
        if image.psid != chip.psid or not image.supports(chip.chip.hardware_id, chip.revision):
            return _NOT_APPLICABLE
        if (options.signed_only or chip.secured) and not image.signed:
            return _UNSIGNED
        running = chip.rom.valid_copy(chip.firmware.start)
        if running is None:
            return _BAD_SLOT
        start = 0 if running.start else image.slot_size
        try:
            extents = image.lay_out(start, chip.flash_size, running, Guids())
        except IbsparkError:
            return _BAD_SLOT
        if not chip.rom.stage(extents):
            return _FLASH_FAILED
        self.staged = start
        return 0

    # MCDA

    def _block(self, request: bytes, state: State) -> tuple[int, int]:
        offset, length = Mcda.offset.read(request), Mcda.length.read(request)
        if (
            self.state != state
            or not self.locked
            or Mcda.handle.read(request) != self.handle
            or (offset | length) % 4
            or not 0 < length <= min(len(request) - Mcda.SIZE, self.size - offset)
        ):
            raise Refused(RegisterStatus.BAD_PARAMETER)
        self.last_command_at = self._chip.board.now()
        return offset, length

    def write_mcda(self, request: bytes) -> bytes:
        offset, length = self._block(request, State.DOWNLOAD)
        stored = self._chip.bytes_moved(length, writing=True)
        if offset != self.received:
            repeated = (offset, offset + length) == (self.last_block, self.received)
            if not (repeated and self._chip.options.mcda_repeats):
                raise Refused(RegisterStatus.BAD_PARAMETER)
        self._download.write(offset, swap_dwords(request[Mcda.SIZE : Mcda.SIZE + stored]))
        self.last_block, self.received = offset, offset + length
        return b""

    def read_mcda(self, request: bytes) -> bytes:
        offset, length = self._block(request, State.UPLOAD)
        filled = self._chip.bytes_moved(length, writing=False)
        data = self._chip.storage.read(self.upload_start + offset, filled)
        return request[: Mcda.SIZE] + swap_dwords(data)

    # MIRC

    def write_mirc(self, request: bytes) -> bytes:
        chip = self._chip
        self.mirc_polls = chip.options.mcc_steps
        if self.locked and (self.state != State.LOCKED or self.staged >= 0):
            self.mirc_status = _MIRC_FORBIDDEN
        elif not chip.rom.running_copy_retired and chip.rom.pending() is None:
            self.mirc_status = Mirc.ALREADY
        elif chip.rom.promote(chip.firmware.start):
            self.mirc_status = Mirc.DONE
        else:
            self.mirc_status = _MIRC_BURN_NEEDED
        return bytes(Mirc(status=Mirc.BUSY if self.mirc_polls else self.mirc_status))

    def read_mirc(self, request: bytes) -> bytes:
        if not self.mirc_polls:
            return bytes(Mirc(status=self.mirc_status))
        self.mirc_polls -= 1
        return bytes(Mirc(status=Mirc.BUSY))
