"""Chips with access registers: the three ways to carry one, and those that only identify."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from ibspark.image.flash import mac_of
from ibspark.layout import Bits, Int, Record
from ibspark.mad.packet import PAYLOAD, SMP_CLASSES, Class, Header, Status
from ibspark.sim.chips.base import (
    GET,
    SET,
    VENDOR_HANDLERS,
    Handlers,
    SimChip,
    serving,
)
from ibspark.sim.reply import refuse, reply
from ibspark.vsmad.registers import Mcam, Mgir, Msgi, Register
from ibspark.vsmad.wire import VENDOR_PAYLOAD, RegisterStatus, RegisterTlvs, VendorAttribute

SMALL_BLOCK = 32  # the most flash data that mstflint moves in one MAD
LARGEST_BLOCK = 128
_BLOCK_DATA, _BLOCK_SIZE = 36, 220  # attribute 0x51: the block number is at 32
_BLOCK_NUMBER = Int(VENDOR_PAYLOAD, 2)
_AS_MAD_STATUS = {
    RegisterStatus.BUSY: Status.BUSY,
    RegisterStatus.BAD_METHOD: Status.BAD_ATTRIBUTE,
    RegisterStatus.NO_SUCH_REGISTER: Status.NO_REGISTER,
}


class Mlock(Register):
    ID = 0x402D
    SIZE = 16
    locked = Bits(0, 7, 0)


class _FullMgir(Mgir):
    factory_mac_high = Bits(0x10, 15, 0)
    factory_mac_low = Int(0x14)


class Refused(Exception):
    """A register access fails with this status; `register` is what the reply then holds."""

    def __init__(self, status: RegisterStatus, register: Record | bytes = b"") -> None:
        self.status, self.register = status, bytes(register)


class Served(NamedTuple):
    """One register. `read` and `write` take the chip and the request, and give the reply."""

    layout: type[Register]
    exists: Callable[[Any], bool]
    read: Callable[[Any, bytes], bytes] | None = None
    write: Callable[[Any, bytes], bytes] | None = None


def served(*registers: Served) -> dict[int, Served]:
    return {register.layout.ID: register for register in registers}


@lru_cache(maxsize=256)
def _operation(head: bytes, by_smp: bool) -> tuple[RegisterStatus, int, bool, int, bytes]:
    """From the TLVs less their id: a status, the register, whether to write, its size, and the
    start of the reply."""
    tlvs = RegisterTlvs(head[:8] + bytes(8) + head[8:])
    size = 4 * (tlvs.register_dwords - 1)
    status = RegisterStatus.OK
    if (tlvs.operation_type, tlvs.operation_dwords, tlvs.register_type) != (1, 4, 3):
        status = RegisterStatus.UNKNOWN_TLV
    elif tlvs.mad_class != (Class.SMP if by_smp else Class.VENDOR_0A):
        status = RegisterStatus.BAD_CLASS
    elif tlvs.is_reply or tlvs.method not in (tlvs.READ, tlvs.WRITE):
        status = RegisterStatus.BAD_METHOD
    elif not 0 < size <= (tlvs.MAX_BY_SMP if by_smp else tlvs.MAX_BY_VENDOR):
        status = RegisterStatus.BAD_PARAMETER
    tlvs.is_reply, tlvs.status = 1, 0
    return status, tlvs.register, tlvs.method == tlvs.WRITE, size, bytes(tlvs)[:8]


class RegisterChip(SimChip):
    """As it stands, Quantum-3: it says what it is, and no more."""

    def register_by_tlv(self, mad: bytes) -> bytes | None:
        by_smp = mad[1] in SMP_CLASSES
        if not (self.chip.registers and (by_smp or self.options.class_a_registers)):
            return self.unsupported(mad)
        if mad[20:24] != b"\0\0\0\0":
            return refuse(mad, Status.BAD_FIELD)
        at = PAYLOAD if by_smp else VENDOR_PAYLOAD
        body = at + RegisterTlvs.SIZE
        status, register, writing, size, head = _operation(
            mad[at : at + 8] + mad[at + 16 : body], by_smp
        )
        try:
            if status:
                raise Refused(status)
            result = self._access(register, writing, mad[body : body + size])
        except Refused as refused:
            head = bytes(RegisterTlvs(head, status=refused.status))[:8]
            result = refused.register[:size]
        return reply(mad, at, head + mad[at + 8 : body] + result)

    def register_by_blocks(self, mad: bytes) -> bytes | None:
        if not (self.chip.registers and self.options.class_a_registers):
            return self.unsupported(mad)
        try:
            request = mad[_BLOCK_DATA:]
            result = self._access(Header.modifier.read(mad), False, request)
        except Refused as refused:
            return refuse(mad, _AS_MAD_STATUS.get(refused.status, Status.BAD_FIELD))
        start = _BLOCK_SIZE * _BLOCK_NUMBER.read(mad)
        return reply(mad, _BLOCK_DATA, result[start:].ljust(_BLOCK_SIZE, b"\0"))

    def _access(self, register: int, writing: bool, request: bytes) -> bytes:
        entry = self.REGISTERS.get(register)
        if entry is None or not entry.exists(self):
            raise Refused(RegisterStatus.NO_SUCH_REGISTER)
        handler = entry.write if writing else entry.read
        if handler is None:
            raise Refused(RegisterStatus.BAD_METHOD)
        if len(request) >= entry.layout.SIZE:
            return handler(self, request)
        if not self.options.short_registers:
            raise Refused(RegisterStatus.LENGTH_TOO_SMALL)
        return handler(self, request.ljust(entry.layout.SIZE, b"\0"))[: len(request)]

    def mgir_by_smp(self, mad: bytes) -> bytes | None:
        if not self.chip.mgir:
            return self.unsupported(mad)
        part = Header.modifier.read(mad)
        if part >= len(Mgir.SMP_PARTS):
            return refuse(mad, Status.BAD_FIELD)
        return reply(mad, PAYLOAD, self.mgir(b"")[Mgir.SMP_PARTS[part]].ljust(64, b"\0"))

    @property
    def secured(self) -> bool:
        return self.options.secured or self.options.encrypted

    def mgir(self, request: bytes) -> bytes:
        mac = mac_of(self.spec.guids.node or 0)
        info = _FullMgir(
            revision=0xA0 + self.revision,
            device_id=self.device_id,
            hardware_id=self.chip.hardware_id,
            factory_mac_high=mac >> 32,
            factory_mac_low=mac & 0xFFFFFFFF,
            uptime=self.uptime,
            secured=self.secured,
            signed=self.secured or self.options.signed_only,
            encrypted=self.options.encrypted,
            psid=self.psid,
        )
        info.major, info.minor, info.subminor = self.fw_version
        return bytes(info)

    def msgi(self, request: bytes) -> bytes:
        return bytes(Msgi(serial=self.spec.serial or "", part_number=f"SIM-{self.chip.name}"))

    def mlock(self, request: bytes) -> bytes:
        return bytes(Mlock(locked=self.options.cr_locked))

    def mcam(self, request: bytes) -> bytes:
        group = Mcam.group.read(request)
        first = 0x9000 + 0x80 * group
        present = sum(
            1 << register - first
            for register, entry in self.REGISTERS.items()
            if first <= register < first + 0x80 and entry.exists(self)
        )
        return bytes(Mcam(group=group, present=present.to_bytes(Mcam.present.size)))

    REGISTERS: ClassVar[dict[int, Served]] = served(
        Served(Mgir, lambda chip: chip.chip.mgir, mgir),
        Served(Msgi, lambda chip: chip.options.msgi, msgi),
        Served(Mlock, lambda chip: True, mlock),
        Served(Mcam, lambda chip: chip.chip.mgir, mcam),
    )
    HANDLERS: ClassVar[Handlers] = {
        **VENDOR_HANDLERS,
        **serving(SimChip.cr_access, VendorAttribute.SMP_CR_SPACE, SMP_CLASSES),
        **serving(
            register_by_tlv, VendorAttribute.REGISTER, (Class.VENDOR_0A, *SMP_CLASSES), [SET]
        ),
        **serving(register_by_blocks, VendorAttribute.REGISTER_BLOCKS, methods=[GET]),
        **serving(mgir_by_smp, VendorAttribute.SMP_GENERAL_INFO, SMP_CLASSES, [GET]),
    }

    def bytes_moved(self, length: int, *, writing: bool) -> int:
        """How many of a block's bytes this firmware really reads or stores."""
        if length <= SMALL_BLOCK:
            return length
        manner = self.options.large_writes if writing else self.options.large_reads
        if manner == "refused" or length > LARGEST_BLOCK:
            raise Refused(RegisterStatus.BAD_PARAMETER)
        return length if manner in ("accepted", "ok") else SMALL_BLOCK
