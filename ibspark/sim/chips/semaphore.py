"""Quantum-2's flash semaphore. It is advisory: mstflint 4.31 burns by LID without it."""

from ibspark.mad.packet import PAYLOAD, Status
from ibspark.sim.chips.base import GET, SimChip
from ibspark.sim.chips.part import Part
from ibspark.sim.reply import refuse, reply
from ibspark.vsmad.wire import Semaphore

_HIGHEST_ADDRESS = 0x1F
_LEASE_UNIT = 0.05


class FlashSemaphore(Part):
    STATE = ("token", "tokens_given", "expires_at")
    token = 0
    tokens_given = 0
    expires_at = 0.0

    def __init__(self, chip: SimChip) -> None:
        self._chip = chip

    @property
    def locked(self) -> bool:
        return bool(self.token) and self._chip.board.now() < self.expires_at

    def take(self) -> None:
        self.tokens_given += 1
        self.token = 0x5E000000 | self.tokens_given & 0xFFFFFF
        self._renew()

    def _renew(self) -> None:
        lease = _LEASE_UNIT * (1 << self._chip.options.lease_exponent)
        self.expires_at = self._chip.board.now() + lease

    def answer(self, mad: bytes) -> bytes:
        request = Semaphore(mad[PAYLOAD:])
        request.leased = 1
        request.lease_exponent = self._chip.options.lease_exponent
        request.highest_address = _HIGHEST_ADDRESS
        if mad[3] == GET:
            return reply(mad, PAYLOAD, bytes(request))
        if request.address != Semaphore.FLASH or not request.operation:
            return refuse(mad, Status.BAD_FIELD)
        if request.operation == Semaphore.LOCK:
            request.token = 0
            if not self.locked:
                self.take()
                request.token = self.token
        elif not self.locked or request.token != self.token:
            return refuse(mad, Status.BAD_FIELD)
        elif request.operation == Semaphore.EXTEND:
            self._renew()
        else:
            self.token = request.token = 0
        return reply(mad, PAYLOAD, bytes(request))
