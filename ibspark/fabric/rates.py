"""Link widths and speeds: PortInfo's bit masks as values that compare and print."""

import re
from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import PortInfo

T = TypeVar("T")


class Width(IntEnum):
    """The value is the number of lanes."""

    UNKNOWN = 0
    X1 = 1
    X2 = 2
    X4 = 4
    X8 = 8
    X12 = 12

    def __str__(self) -> str:
        return f"{self.value}x" if self else "unknown"


class Speed(IntEnum):
    UNKNOWN = 0
    SDR = 1
    DDR = 2
    QDR = 3
    FDR = 4
    EDR = 5
    HDR = 6
    NDR = 7

    def __str__(self) -> str:
        return self.name if self else "unknown"

    @property
    def gbps(self) -> str:
        """One lane's signalling rate, as infiniband-diags prints it."""
        return ("0", "2.5", "5.0", "10.0", "14.0625", "25.78125", "53.125", "106.25")[self]


WIDTH_BITS = {1: Width.X1, 2: Width.X4, 4: Width.X8, 8: Width.X12, 16: Width.X2}
SPEED_BITS = {1: Speed.SDR, 2: Speed.DDR, 4: Speed.QDR}
EXTENDED_SPEED_BITS = {1: Speed.FDR, 2: Speed.EDR, 4: Speed.HDR, 8: Speed.NDR}
NO_EXTENDED_SPEEDS = 30  # in the `enabled` field, where 0 would mean "no change"


def active_width(port: PortInfo) -> Width:
    return WIDTH_BITS.get(port.width_active, Width.UNKNOWN)


def active_speed(port: PortInfo, extended: bool) -> Speed:
    """Without the `extended` capability, the extended fields are reserved and may hold junk."""
    if extended and port.extended_speed_active:
        return EXTENDED_SPEED_BITS.get(port.extended_speed_active, Speed.UNKNOWN)
    return SPEED_BITS.get(port.speed_active, Speed.UNKNOWN)


def decode(mask: int, bits: Mapping[int, T]) -> tuple[T, ...]:
    return tuple(value for bit, value in bits.items() if mask & bit)


def decode_speeds(mask: int, extended_mask: int, extended: bool) -> tuple[Speed, ...]:
    if not extended or extended_mask == NO_EXTENDED_SPEEDS:
        extended_mask = 0
    return decode(mask, SPEED_BITS) + decode(extended_mask, EXTENDED_SPEED_BITS)


def encode_speeds(speeds: Collection[Speed]) -> tuple[int, int]:
    """PortInfo's two `enabled` fields."""
    base, extended = (
        sum(bit for bit, speed in bits.items() if speed in speeds)
        for bits in (SPEED_BITS, EXTENDED_SPEED_BITS)
    )
    return base, extended or NO_EXTENDED_SPEEDS


def parse_speeds(choice: int | str) -> tuple[Speed, ...] | None:
    """Names with commas between them, or ibportstate's mask. None means all that a port has."""
    text = str(choice).strip().upper()
    if text in ("ALL", "15", "0XF"):
        return None
    if re.fullmatch("(0X0*)?[1-7]", text):
        return decode(int(text, 16), SPEED_BITS)
    speeds = {Speed.__members__.get(name.strip(), Speed.UNKNOWN) for name in text.split(",")}
    if Speed.UNKNOWN in speeds:
        raise IbsparkError(
            Code.BAD_PORT,
            f"{choice!r} is not a speed.",
            "Give sdr, ddr, qdr, fdr, edr, hdr or ndr; several with commas; all; or\n"
            "ibportstate's number, the sum of 1 (SDR), 2 (DDR) and 4 (QDR).",
        )
    return tuple(sorted(speeds))


def speeds_text(speeds: Collection[Speed]) -> str:
    """In the form that `parse_speeds` reads."""
    return ",".join(speed.name.lower() for speed in speeds)
