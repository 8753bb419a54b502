"""The firmware's own update state machine (MCC): its handle, instructions and errors."""

from contextlib import suppress

from ibspark.errors import Code, IbsparkError
from ibspark.layout import Bytes
from ibspark.mad.link import TRIES, Ignored, Refused
from ibspark.mad.tasks import Patience
from ibspark.vsmad.access import RegisterRefused, Registers
from ibspark.vsmad.registers import Instruction, Mcc, Mcda, Mirc, UpdateState, swap_dwords
from ibspark.vsmad.wire import RegisterStatus, RegisterTlvs

PLAIN_BLOCK = 28
LARGE_BLOCK = 128
# mstflint waits this long in one state. Each change of state or percentage starts the wait anew.
_STALL_SECONDS = 720
_INSTRUCTION_TIMEOUT = 30.0
_MIRC_SECONDS = 60
_AWAITS_RESET = 9

_ERRORS = {
    0x01: "it reports a general error",
    0x02: "the image's digest is wrong",
    0x03: "the image does not apply to this switch",
    0x04: "the image is signed with an unknown key",
    0x05: "the image's signature does not hold",
    0x06: "the image is not signed",
    0x07: "the image's key does not apply to this switch",
    0x08: "the image's format is wrong",
    0x09: "an earlier update awaits a reset",
    0x0A: "the image is not secured firmware",
    0x0B: "this switch's MAC is not on the image's list",
    0x0C: "debug firmware needs a debug token",
    0x0D: "the versions do not match",
    0x0E: "the image's timestamp is refused",
    0x0F: "this version is forbidden",
    0x10: "erasing the flash failed",
    0x11: "it cannot boot from the spare slot; burn the running version first",
    **dict.fromkeys(range(0x12, 0x16), "it reports an error about cable firmware"),
    0x16: "the image does not support this switch's flash part",
}
_MIRC_ERRORS = {2: "it is forbidden", 8: "a reset is needed", 9: "a burn is needed"}


class Rejected(IbsparkError):
    def __init__(self, error: int) -> None:
        reason = _ERRORS.get(error, "it gives no known reason")
        code = Code.RESET_FIRST if error == _AWAITS_RESET else Code.FIRMWARE_REJECTED
        super().__init__(code, f"The switch rejected the update: {reason} (MCC error {error:#x}).")
        # Up to here, an error could come from data that was mangled on its way.
        self.may_be_transfer = error < _AWAITS_RESET


class UpdateMachine:
    name = "update handle"

    def __init__(self, registers: Registers, component: int) -> None:
        self.token: int | None = None
        self.registers = registers
        self._component = component

    async def take(self, *, left: int | None, force: bool) -> None:
        state = await self._state()
        if state.state != UpdateState.IDLE:
            if force:
                await self.registers.write(Mcc(instruction=Instruction.FORCE_RELEASE))
            elif left is not None:
                self.token = left
                await self.release()
            state = await self._state()
        if state.state != UpdateState.IDLE:
            raise _held(state)
        self.token = state.handle  # the switch chooses it
        try:
            await self.instruct(Instruction.LOCK, UpdateState.LOCKED, unless_in=UpdateState.IDLE)
        except (Refused, Rejected):
            self.token = None
            raise _held(await self._state()) from None

    async def release(self) -> None:
        if self.token is not None:
            # A refusal means that the handle has expired or was taken from us.
            with suppress(Refused):
                await self.cancel()
            with suppress(Refused):
                await self.registers.write(self._command(Instruction.RELEASE))
            self.token = None

    async def cancel(self) -> None:
        if (await self._state()).state not in (UpdateState.IDLE, UpdateState.LOCKED):
            with suppress(Refused):  # a repeat, after a lost reply
                await self.registers.write(self._command(Instruction.CANCEL))

    async def instruct(
        self,
        instruction: Instruction,
        wanted: UpdateState,
        *,
        unless_in: UpdateState | None,
        size: int = 0,
    ) -> None:
        """Give an instruction and wait for `wanted`, whether it comes at once or by stages.

        After a lost reply, the state `unless_in` shows that the instruction never arrived.
        """
        patience = Patience(_STALL_SECONDS, "The switch's update made no progress", longest=0.25)
        reply = await self._give(self._command(instruction, size), unless_in, patience)
        while not reply.error and reply.state != wanted:
            if reply.state == UpdateState.IDLE:
                raise IbsparkError(Code.SWITCH_REFUSED, "The switch withdrew our update handle.")
            await patience.pause()
            before, reply = reply, await self._state()
            if (reply.state, reply.percent) != (before.state, before.percent):
                patience.renew()
        if reply.error:
            raise Rejected(reply.error)

    async def write_block(self, offset: int, data: Bytes) -> None:
        body = self._block_head(offset, len(data)) + swap_dwords(data).ljust(LARGE_BLOCK, b"\0")
        try:
            await self.registers.transfer(Mcda, RegisterTlvs.WRITE, body, 1)
        except Ignored:
            # Some firmware refuses a block that it has already. If this refusal means something
            # else, the next block or the verification fails.
            with suppress(RegisterRefused):
                await self.registers.transfer(Mcda, RegisterTlvs.WRITE, body)

    async def read_block(self, offset: int, size: int) -> bytes:
        body = self._block_head(offset, size) + bytes(LARGE_BLOCK)
        reply = await self.registers.transfer(Mcda, RegisterTlvs.READ, body)
        return swap_dwords(reply[Mcda.SIZE : Mcda.SIZE + size])

    async def reinstate_running(self) -> None:
        """Make the running firmware the one that boots, dropping the pending update (MIRC)."""
        patience = Patience(_MIRC_SECONDS, "The switch was busy reinstating its firmware")
        try:
            await self.registers.link.confirm()
            await self.registers.write(Mirc())
            while (status := (await self.registers.read(Mirc())).status) == Mirc.BUSY:
                await patience.pause()
        except Refused as refusal:
            reason = refusal.message
        else:
            if status in (Mirc.DONE, Mirc.ALREADY):
                return
            reason = f"The switch says that {_MIRC_ERRORS.get(status, 'its flash failed')}."
        message = f"An update is pending, and the running firmware cannot be reinstated. {reason}"
        raise IbsparkError(Code.RESET_FIRST, message)

    async def _give(self, command: Mcc, unless_in: UpdateState | None, patience: Patience) -> Mcc:
        lost = 0
        while True:
            try:
                return await self.registers.write(command, tries=1, timeout=_INSTRUCTION_TIMEOUT)
            except Ignored:
                state, lost = await self._state(), lost + 1
                if state.state != unless_in:
                    return state
                if lost == TRIES:
                    raise
            except RegisterRefused as refusal:
                if error := Mcc(refusal.register).error:
                    raise Rejected(error) from None
                if refusal.status != RegisterStatus.RESOURCE_UNAVAILABLE:
                    raise
                await patience.pause()

    def _block_head(self, offset: int, size: int) -> bytearray:
        return Mcda(handle=self.token or 0, offset=offset, length=size).raw

    def _command(self, instruction: Instruction, size: int = 0) -> Mcc:
        handle = self.token or 0
        return Mcc(
            instruction=instruction, handle=handle, index=self._component, component_size=size
        )

    async def _state(self) -> Mcc:
        patience = Patience(_STALL_SECONDS, "The switch's update machine was unavailable")
        while True:
            try:
                return await self.registers.read(Mcc(handle=self.token or 0))
            except RegisterRefused as refusal:
                if refusal.status != RegisterStatus.RESOURCE_UNAVAILABLE:
                    raise
            await patience.pause()


class NoUpdateUnderWay(UpdateMachine):
    """For a burn that the host drives. Holding the handle would shut us out of the flash too."""

    async def take(self, *, left: int | None, force: bool) -> None:
        with suppress(Ignored, Refused):  # the firmware has no MCC
            await super().take(left=left, force=force)
            await self.release()


def _held(state: Mcc) -> IbsparkError:
    idle = f"its holder's last command was {state.owner_idle_seconds} s ago"
    return IbsparkError(Code.LOCKED, f"The switch's update handle is held; {idle}.")
