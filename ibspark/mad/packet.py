"""The 256-byte management datagram (InfiniBand Architecture vol. 1, 13.4 and 14.2)."""

from enum import IntEnum
from typing import NamedTuple

from ibspark.layout import Bits, Int, Raw, Record, Secret

MAD_SIZE = 256
PAYLOAD = 64  # where the attribute starts in subnet, performance and device management
PERMISSIVE_LID = 0xFFFF
MAX_UNICAST_LID = 0xBFFF
MAX_HOPS = 63

Route = tuple[int, ...]  # the port to leave by at each hop; () is this host's own port


class Class(IntEnum):
    SMP = 0x01
    SA = 0x03
    PERFORMANCE = 0x04
    DEVICE = 0x06
    VENDOR_09 = 0x09
    VENDOR_0A = 0x0A
    DIRECTED_SMP = 0x81


SMP_CLASSES = frozenset({Class.SMP, Class.DIRECTED_SMP})


def class_version(mad_class: int) -> int:
    return 2 if mad_class == Class.SA else 1


class Method(IntEnum):
    GET = 0x01
    SET = 0x02
    GET_TABLE = 0x12
    GET_REPLY = 0x81
    GET_TABLE_REPLY = 0x92


class Status(IntEnum):
    OK = 0x00
    BUSY = 0x01
    REDIRECT = 0x02
    BAD_VERSION = 0x04
    BAD_METHOD = 0x08
    BAD_ATTRIBUTE = 0x0C
    NO_REGISTER = 0x14
    BAD_FIELD = 0x1C


class Header(Record):
    SIZE = 24
    base_version = Int(0, 1)
    mad_class = Int(1, 1)
    class_version = Int(2, 1)
    method = Int(3, 1)
    is_reply = Bits(3, 7, size=1)
    returning = Bits(4, 15, size=2)  # directed routes only
    status = Bits(4, 14, 0, size=2)
    hop_pointer = Int(6, 1)
    hop_count = Int(7, 1)
    agent = Int(8)  # the kernel overwrites this half of the transaction id
    transaction = Int(12)
    attribute = Int(16, 2)
    modifier = Int(20)


class Mad(Header):
    """A whole datagram. All but `key`, which vendor MADs carry too, are fields of SMPs."""

    SIZE = MAD_SIZE
    key = Secret(24)
    directed_source = Int(32, 2)
    directed_destination = Int(34, 2)
    payload = Raw(PAYLOAD, 64)
    path = Raw(129, MAX_HOPS)
    return_path = Raw(193, MAX_HOPS)


class Address(NamedTuple):
    """Where MADs go: a LID, a directed route, or a LID and a route onward from there.

    A route carries SMPs only.
    """

    lid: int = PERMISSIVE_LID
    route: Route | None = None

    def __str__(self) -> str:
        if self.route is None:
            return f"LID {self.lid}"
        start = "" if self.lid == PERMISSIVE_LID else f" from LID {self.lid}"
        return f"route {route_text(self.route)}{start}"


def route_text(route: Route) -> str:
    return ",".join(map(str, (0, *route)))
