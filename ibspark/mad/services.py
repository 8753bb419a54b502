"""Subnet administration and device management attributes (InfiniBand vol. 1, 15.2 and 16.3)."""

from ibspark.layout import Bits, Int, Raw, Record, Secret, Text
from ibspark.mad.attributes import Attribute
from ibspark.mad.packet import Class, Header

SA_NO_RECORDS = 0x0300


class SaHeader(Header):
    """What precedes an SA message's records, RMPP header included."""

    SIZE = 56
    rmpp_version = Int(24, 1)
    rmpp_type = Int(25, 1)
    rmpp_flags = Bits(26, 2, 0, size=1)  # 1 active, 2 first, 4 last
    segment = Int(28)
    payload_length = Int(32)
    sm_key = Secret(36)
    record_words = Int(44, 2)  # the distance between records, in 8-byte words
    component_mask = Int(48, 8)


class ServiceRecord(Attribute):
    """The service's key is not a field, so that nothing can show it."""

    ID = 0x0031
    CLASS = Class.SA
    SIZE = 176
    KEY = slice(32, 48)
    service_id = Int(0, 8)
    gid_prefix = Int(8, 8)
    port_guid = Int(16, 8)
    p_key = Int(24, 2)
    lease = Int(28)
    name = Text(48, 64)
    data8 = Raw(112, 16)
    data16 = Raw(128, 16)
    data32 = Raw(144, 16)
    data64 = Raw(160, 16)


class IoUnitInfo(Attribute):
    ID = 0x0010
    CLASS = Class.DEVICE
    SIZE = 132
    change_id = Int(0, 2)
    max_controllers = Int(2, 1)
    diag_device_id = Bits(0, 1)
    option_rom = Bits(0, 0)
    controllers = Raw(4, 128)  # a nibble a slot, high first: 0 empty, 1 present, 15 no such slot


class IoControllerProfile(Attribute):
    """The modifier is the slot, from 1."""

    ID = 0x0011
    CLASS = Class.DEVICE
    SIZE = 128
    guid = Int(0, 8)
    vendor_id = Bits(8, 31, 8)
    device_id = Int(12)
    device_version = Int(16, 2)
    subsystem_vendor_id = Bits(20, 31, 8)
    subsystem_id = Int(24)
    io_class = Int(28, 2)
    io_subclass = Int(30, 2)
    protocol = Int(32, 2)
    protocol_version = Int(34, 2)
    send_queue_depth = Int(40, 2)
    rdma_read_queue_depth = Int(43, 1)
    send_message_size = Int(44)
    rdma_transfer_size = Int(48)
    operations = Int(52, 1)
    service_entries = Int(54, 1)
    description = Text(64, 64)


class ServiceEntry(Record):
    SIZE = 48
    name = Text(0, 40)
    service_id = Int(40, 8)


class ServiceEntries(Attribute):
    """Up to four entries. The modifier is slot << 16 | last << 8 | first."""

    ID = 0x0012
    CLASS = Class.DEVICE
    SIZE = 4 * ServiceEntry.SIZE
