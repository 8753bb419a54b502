"""Reading and writing access registers, by class 0x0a or by SMP."""

from functools import lru_cache
from typing import TypeVar

from ibspark.layout import Bytes
from ibspark.mad.link import TIMEOUT, TRIES, Link, Refused
from ibspark.mad.packet import PAYLOAD, Class, Method
from ibspark.mad.tasks import Patience
from ibspark.vsmad.registers import Register
from ibspark.vsmad.wire import VENDOR_PAYLOAD, RegisterStatus, RegisterTlvs, VendorAttribute

R = TypeVar("R", bound=Register)

_BUSY_SECONDS = 30
_REASONS = {status.value: status.name.lower().replace("_", " ") for status in RegisterStatus}


class RegisterRefused(Refused):
    def __init__(self, kind: type[Register], status: int, register: bytes) -> None:
        reason = _REASONS.get(status, f"status {status:#x}")
        super().__init__(f"The switch refused register {kind.__name__.upper()}: {reason}.", status)
        self.register = register


@lru_cache(maxsize=64)
def _tlvs(register: int, method: int, mad_class: int, size: int) -> bytes:
    return bytes(
        RegisterTlvs(
            operation_type=1,
            operation_dwords=4,
            register=register,
            method=method,
            mad_class=mad_class,
            register_type=3,
            register_dwords=1 + size // 4,
        )
    )


class Registers:
    def __init__(self, link: Link, *, by_smp: bool) -> None:
        self.link = link
        self.by_smp = by_smp
        self._class, self._offset, self._largest = (
            (Class.SMP, PAYLOAD, RegisterTlvs.MAX_BY_SMP)
            if by_smp
            else (Class.VENDOR_0A, VENDOR_PAYLOAD, RegisterTlvs.MAX_BY_VENDOR)
        )

    async def read(self, query: R, *, tries: int = TRIES) -> R:
        """An SMP carries only the first 44 bytes; the rest reads as zero."""
        kind, body = type(query), query.raw[: self._largest]
        return kind(await self.transfer(kind, RegisterTlvs.READ, body, tries))

    async def write(self, value: R, *, tries: int = TRIES, timeout: float = TIMEOUT) -> R:
        kind = type(value)
        return kind(await self.transfer(kind, RegisterTlvs.WRITE, value.raw, tries, timeout))

    async def transfer(
        self,
        kind: type[Register],
        method: int,
        body: Bytes,
        tries: int = TRIES,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """For registers that data follows: `body` out, and as many bytes back."""
        request = _tlvs(kind.ID, method, self._class, len(body)) + body
        offset, patience = self._offset, None
        while True:
            reply = await self.link.request(
                self._class,
                Method.SET,  # even to read
                VendorAttribute.REGISTER,
                0,
                request,
                offset,
                tries=tries,
                timeout=timeout,
            )
            status = RegisterTlvs.status.read(reply[offset:])
            register = reply[offset + RegisterTlvs.SIZE : offset + len(request)]
            if status == RegisterStatus.OK:
                return register
            if status != RegisterStatus.BUSY:
                raise RegisterRefused(kind, status, register)
            patience = patience or Patience(_BUSY_SECONDS, "The switch's firmware was busy")
            await patience.pause()
