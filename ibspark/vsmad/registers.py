"""Access registers, under the vendor's names, as mstflint declares them."""

from array import array
from enum import IntEnum
from typing import ClassVar

from ibspark.layout import Bits, Bytes, Int, Raw, Record, Text


def swap_dwords(data: Bytes) -> bytes:
    """Flash data travels byte-reversed within each dword, in both MFBA and MCDA."""
    dwords = array("I")
    dwords.frombytes(data)
    dwords.byteswap()
    return dwords.tobytes()


class Register(Record):
    ID: ClassVar[int]


class Mfpa(Register):
    """Flash parameters."""

    ID = 0x9010
    SIZE = 32
    bank = Bits(0, 5, 4)
    boot_address = Int(4)
    erases_64k = Bits(16, 29)
    banks = Bits(16, 3, 0)
    capacity = Bits(20, 23, 16)
    memory_type = Bits(20, 15, 8)
    vendor = Bits(20, 7, 0)


class Mfba(Register):
    """Flash block access. `length` bytes of data follow."""

    ID = 0x9011
    SIZE = 12
    bank = Bits(0, 5, 4)
    length = Bits(4, 8, 0)
    address = Int(8)


class Mfbe(Register):
    """Flash block erase."""

    ID = 0x9012
    SIZE = 12
    bank = Bits(0, 5, 4)
    erase_64k = Bits(0, 29)
    address = Int(8)


class Mgir(Register):
    """General information about the running firmware."""

    ID = 0x9020
    SIZE = 160
    SMP_PARTS = (slice(0x00, 0x20), slice(0x20, 0x60), slice(0x60, 0x80))  # by modifier of 0xff17
    revision = Int(0x00, 2)
    device_id = Int(0x02, 2)
    hardware_id = Int(0x0A, 2)
    uptime = Int(0x1C)
    secured = Bits(0x20, 24)
    signed = Bits(0x20, 25)
    psid = Text(0x30, 16)
    major = Int(0x44)
    minor = Int(0x48)
    subminor = Int(0x4C)
    encrypted = Bits(0x54, 3)


class Msgi(Register):
    """The board's identity."""

    ID = 0x9021
    SIZE = 128
    serial = Text(0x00, 24)
    part_number = Text(0x20, 20)


class Mnvda(Register):
    """One item of non-volatile configuration; the fields from 0xc on are those of item 2."""

    ID = 0x9024
    SIZE = 28
    BASE_ADDRESSES = 2
    length = Bits(0, 8, 0)
    factory_default = Bits(0, 23)
    item = Int(4)
    base_mac = Int(12, 8)
    base_guid = Int(20, 8)


class Mcqs(Register):
    """A firmware component's status."""

    ID = 0x9060
    SIZE = 16
    BOOT_IMAGE = 1
    last = Bits(0, 31)
    index = Bits(0, 15, 0)
    kind = Bits(4, 15, 0)
    presence = Bits(8, 8, 4)
    update_state = Bits(8, 3, 0)  # 3 active, 4 active pending reset


class Mcqi(Register):
    """A firmware component's information; `info_type` decides what follows from 0x18."""

    ID = 0x9061
    SIZE = 148
    CAPABILITIES = 0
    VERSION = 1
    pending = Bits(0, 31)
    index = Bits(0, 15, 0)
    info_type = Bits(8, 4, 0)
    info_size = Int(0x0C)
    wanted = Bits(0x14, 15, 0)
    info = Raw(0x18, 0x7C)


class ComponentCapabilities(Record):
    SIZE = 0x14
    info_types = Int(0x00)
    current_size = Int(0x04)
    largest_size = Int(0x08)
    log2_word_size = Bits(0x0C, 31, 28)
    largest_write = Bits(0x0C, 15, 0)
    readable = Bits(0x10, 31)
    signed_only = Bits(0x10, 30)


class ComponentVersion(Record):
    """Switch minors exceed 8 bits, so `text` overrides the numbers."""

    SIZE = 0x7C
    text_length = Bits(0x00, 7, 0)
    major = Int(0x04, 1)
    minor = Int(0x05, 1)
    subminor = Int(0x06, 2)
    text = Text(0x20, 0x5C)


class Instruction(IntEnum):
    LOCK = 1
    RELEASE = 2
    UPDATE = 3
    VERIFY = 4
    ACTIVATE = 6
    READ = 7
    CANCEL = 8
    CHECK_HANDLE = 9
    FORCE_RELEASE = 0xA
    READ_PENDING = 0xB


class UpdateState(IntEnum):
    IDLE = 0
    LOCKED = 1
    INITIALIZE = 2
    DOWNLOAD = 3
    VERIFY = 4
    APPLY = 5
    ACTIVATE = 6
    UPLOAD = 7
    UPLOAD_PENDING = 8


class Mcc(Register):
    """Control of the firmware's own update state machine."""

    ID = 0x9062
    SIZE = 32
    owner_idle_seconds = Bits(0, 27, 16)
    instruction = Bits(0, 7, 0)
    index = Bits(4, 15, 0)
    handle = Bits(8, 23, 0)
    owner = Bits(12, 31, 28)
    percent = Bits(12, 22, 16)
    error = Bits(12, 15, 8)
    state = Bits(12, 3, 0)
    component_size = Int(16)


class Mcda(Register):
    """Update data. `length` bytes follow, in room for 128."""

    ID = 0x9063
    SIZE = 16
    handle = Bits(0, 23, 0)
    offset = Int(4)
    length = Bits(8, 15, 0)


class Mcam(Register):
    """Which registers exist: bit k of `present` stands for 0x9000 + 0x80 * group + k."""

    ID = 0x907F
    SIZE = 72
    group = Bits(0, 7, 0)
    present = Raw(8, 16)


class Mirc(Register):
    """A write makes the running image the boot image again."""

    ID = 0x9162
    SIZE = 8
    DONE = 0
    BUSY = 1
    ALREADY = 7
    status = Bits(0, 7, 0)
