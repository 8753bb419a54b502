"""Layouts of the vendor's MADs, as mstflint, ibutils and vendstat send them."""

from enum import IntEnum

from ibspark.layout import Bits, Int, Raw, Record, Text

VENDOR_PAYLOAD = 32  # classes 0x09 and 0x0a: the key at 24, then the attribute
SMP_CR_PAYLOAD = 72  # CR-space by SMP repeats the M_Key at 64


class VendorAttribute(IntEnum):
    RESET = 0x0012
    EXTERNAL_PORT = 0x0013
    GENERAL_INFO = 0x0017
    CR_SPACE = 0x0050
    REGISTER_BLOCKS = 0x0051
    SMP_GENERAL_INFO = 0xFF17
    SMP_CR_SPACE = 0xFF50
    REGISTER = 0xFF52
    SEMAPHORE = 0xFF53


class CrModifier(Record):
    SIZE = 4
    CONSECUTIVE = 0
    SCATTERED = 2
    address_high = Bits(0, 31, 24)
    mode = Bits(0, 23, 22)
    count = Bits(0, 21, 16)
    address_low = Bits(0, 15, 0)


class CrRecord(Record):
    """One of up to 18 dwords of a scattered access."""

    SIZE = 12
    address = Int(0)
    data = Int(4)
    mask = Int(8)


class I2cAccess(Record):
    SIZE = 224
    PORT_1 = 2  # the modifier
    length = Int(0)
    slave = Int(4)
    offset = Int(8)
    data = Raw(12, 212)


class GeneralInfo(Record):
    """It describes the running firmware. InfiniScale III fills only the short version."""

    SIZE = 132
    revision = Int(0, 2)
    device_id = Int(2, 2)
    uptime = Int(28)
    short_major = Int(33, 1)
    short_minor = Int(34, 1)
    short_subminor = Int(35, 1)
    psid = Text(48, 16)
    major = Int(68)
    minor = Int(72)
    subminor = Int(76)
    managed_reset = Bits(128, 25)
    register_access = Bits(128, 20)


class RegisterStatus(IntEnum):
    OK = 0
    BUSY = 1
    BAD_VERSION = 2
    UNKNOWN_TLV = 3
    NO_SUCH_REGISTER = 4
    BAD_CLASS = 5
    BAD_METHOD = 6
    BAD_PARAMETER = 7
    RESOURCE_UNAVAILABLE = 8
    RECEIPT_ACKNOWLEDGED = 9
    BAD_CONFIGURATION = 0x20
    ERASE_LIMIT = 0x21
    CONFIGURATION_CORRUPT = 0x22
    LENGTH_TOO_SMALL = 0x24
    INTERNAL_ERROR = 0x70


class RegisterTlvs(Record):
    """The operation TLV and the register TLV's head; the register follows."""

    SIZE = 20
    READ = 1
    WRITE = 2
    MAX_BY_SMP = 44
    MAX_BY_VENDOR = 204
    operation_type = Bits(0, 31, 27)  # 1
    operation_dwords = Bits(0, 26, 16)  # 4
    status = Bits(0, 14, 8)
    register = Int(4, 2)
    is_reply = Bits(4, 15)
    method = Bits(4, 14, 8)
    mad_class = Int(7, 1)  # 1 in any SMP, else 0x0a
    register_type = Bits(16, 31, 27)  # 3
    register_dwords = Bits(16, 26, 16)  # counting this dword


class Semaphore(Record):
    SIZE = 12
    LOCK = 1
    EXTEND = 2
    RELEASE = 3
    FLASH = 0x10
    leased = Bits(0, 31)
    lease_exponent = Bits(0, 23, 16)  # the lease is 50 ms << this
    highest_address = Bits(0, 7, 0)  # 0: no semaphores
    operation = Bits(4, 17, 16)
    address = Bits(4, 15, 0)
    token = Int(8)
