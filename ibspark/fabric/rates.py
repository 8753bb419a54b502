"""Link widths and speeds: PortInfo's bit masks as values that compare and print."""

from enum import IntEnum

from ibspark.mad.attributes import PortInfo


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


def active_width(port: PortInfo) -> Width:
    return WIDTH_BITS.get(port.width_active, Width.UNKNOWN)


def active_speed(port: PortInfo, extended: bool) -> Speed:
    """Without the `extended` capability, the extended fields are reserved and may hold junk."""
    if extended and port.extended_speed_active:
        return EXTENDED_SPEED_BITS.get(port.extended_speed_active, Speed.UNKNOWN)
    return SPEED_BITS.get(port.speed_active, Speed.UNKNOWN)
