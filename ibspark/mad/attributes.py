"""Standard attributes of subnet and performance management (InfiniBand vol. 1, 14.2.5, 16.1.3)."""

from enum import IntEnum
from typing import ClassVar

from ibspark.layout import Bits, Int, Record, Secret, Text
from ibspark.mad.packet import Class

CLASS_PORT_INFO = 0x0001


class Attribute(Record):
    ID: ClassVar[int]
    CLASS: ClassVar[Class] = Class.SMP
    SIZE = 64


class NodeType(IntEnum):
    ADAPTER = 1
    SWITCH = 2
    ROUTER = 3


class PortState(IntEnum):
    DOWN = 1
    INITIALIZE = 2
    ARMED = 3
    ACTIVE = 4


class PhysicalState(IntEnum):
    SLEEP = 1
    POLLING = 2
    DISABLED = 3
    TRAINING = 4
    LINK_UP = 5
    RECOVERY = 6
    PHY_TEST = 7


class Capability(IntEnum):
    """Masks within PortInfo's capabilities."""

    IS_SM = 1 << 1
    SM_DISABLED = 1 << 10
    EXTENDED_SPEEDS = 1 << 14
    DEVICE_MANAGEMENT = 1 << 19


class NodeDescription(Attribute):
    ID = 0x0010
    text = Text(0, 64)


class NodeInfo(Attribute):
    ID = 0x0011
    base_version = Int(0, 1)
    class_version = Int(1, 1)
    node_type = Int(2, 1)
    ports = Int(3, 1)
    system_image_guid = Int(4, 8)
    node_guid = Int(12, 8)
    port_guid = Int(20, 8)
    partition_cap = Int(28, 2)
    device_id = Int(30, 2)
    revision = Int(32)
    local_port = Int(36, 1)
    vendor_id = Bits(36, 23, 0)


class SwitchInfo(Attribute):
    ID = 0x0012
    linear_fdb_cap = Int(0, 2)
    random_fdb_cap = Int(2, 2)
    multicast_fdb_cap = Int(4, 2)
    linear_fdb_top = Int(6, 2)
    default_port = Int(8, 1)
    default_primary_multicast_port = Int(9, 1)
    default_other_multicast_port = Int(10, 1)
    lifetime = Bits(8, 7, 3)
    port_state_change = Bits(8, 2)
    lids_per_port = Int(12, 2)
    partition_enforcement_cap = Int(14, 2)
    inbound_enforcement_cap = Bits(16, 31)
    outbound_enforcement_cap = Bits(16, 30)
    inbound_raw_filter_cap = Bits(16, 29)
    outbound_raw_filter_cap = Bits(16, 28)
    enhanced_port0 = Bits(16, 27)


class PortInfo(Attribute):
    """The modifier is the port. In a Set, 0 leaves a state or an `enabled` field as it is."""

    ID = 0x0015
    EXTENDED_SPEEDS_MODIFIER = 1 << 31  # without it a Set ignores `extended_speed_enabled`
    m_key = Secret(0)
    gid_prefix = Int(8, 8)
    lid = Int(16, 2)
    sm_lid = Int(18, 2)
    capabilities = Int(20)
    diag_code = Int(24, 2)
    m_key_lease_period = Int(26, 2)
    local_port = Int(28, 1)
    width_enabled = Int(29, 1)
    width_supported = Int(30, 1)
    width_active = Int(31, 1)
    speed_supported = Bits(32, 31, 28)
    state = Bits(32, 27, 24)
    physical_state = Bits(32, 23, 20)
    link_down_default_state = Bits(32, 19, 16)
    m_key_protection = Bits(32, 15, 14)
    lmc = Bits(32, 10, 8)
    speed_active = Bits(32, 7, 4)
    speed_enabled = Bits(32, 3, 0)
    neighbor_mtu = Bits(36, 31, 28)
    sm_sl = Bits(36, 27, 24)
    vl_cap = Bits(36, 23, 20)
    vl_high_limit = Int(38, 1)
    vl_arbitration_high_cap = Int(39, 1)
    vl_arbitration_low_cap = Int(40, 1)
    mtu_cap = Bits(40, 19, 16)
    vl_stall_count = Bits(40, 15, 13)
    hoq_life = Bits(40, 12, 8)
    operational_vls = Bits(40, 7, 4)
    inbound_partition_enforcement = Bits(40, 3)
    outbound_partition_enforcement = Bits(40, 2)
    inbound_raw_filter = Bits(40, 1)
    outbound_raw_filter = Bits(40, 0)
    m_key_violations = Int(44, 2)
    p_key_violations = Int(46, 2)
    q_key_violations = Int(48, 2)
    guid_cap = Int(50, 1)
    client_reregister = Bits(48, 7)
    subnet_timeout = Bits(48, 4, 0)
    response_time = Bits(52, 28, 24)
    local_physical_errors = Bits(52, 23, 20)
    overrun_errors = Bits(52, 19, 16)
    capabilities2 = Int(60, 2)
    extended_speed_active = Bits(60, 15, 12)
    extended_speed_supported = Bits(60, 11, 8)
    extended_speed_enabled = Bits(60, 4, 0)


class SmInfo(Attribute):
    ID = 0x0020
    guid = Int(0, 8)
    sm_key = Secret(8)
    activity_count = Int(16)
    priority = Bits(20, 31, 28)
    state = Bits(20, 27, 24)  # 0 not active, 1 discovering, 2 standby, 3 master


class PerformanceInfo(Attribute):
    """The performance agent's ClassPortInfo."""

    ID = CLASS_PORT_INFO
    CLASS = Class.PERFORMANCE
    has_transmit_wait = Bits(2, 12, size=2)
    has_wide_traffic_counters = Bits(2, 10, size=2)
    has_all_wide_counters = Bits(2, 9, size=2)  # the unicast and multicast ones too


class PortCounters(Attribute):
    """A Set clears the counters that `select` and `select2` name, a bit each in this order."""

    ID = 0x0012
    CLASS = Class.PERFORMANCE
    port = Int(1, 1)
    select = Int(2, 2)
    symbol_errors = Int(4, 2)
    link_error_recoveries = Int(6, 1)
    link_downed = Int(7, 1)
    receive_errors = Int(8, 2)
    remote_physical_errors = Int(10, 2)
    switch_relay_errors = Int(12, 2)
    transmit_discards = Int(14, 2)
    transmit_constraint_errors = Int(16, 1)
    receive_constraint_errors = Int(17, 1)
    select2 = Int(18, 1)
    link_integrity_errors = Bits(16, 7, 4)
    buffer_overruns = Bits(16, 3, 0)
    vl15_dropped = Int(22, 2)
    transmit_data = Int(24)
    receive_data = Int(28)
    transmit_packets = Int(32)
    receive_packets = Int(36)
    transmit_wait = Int(40)


class PortCountersExtended(Attribute):
    """The traffic counters in 64 bits; the 32-bit ones stop within seconds on a busy link."""

    ID = 0x001D
    CLASS = Class.PERFORMANCE
    SIZE = 72
    port = Int(1, 1)
    select = Int(2, 2)
    transmit_data = Int(8, 8)
    receive_data = Int(16, 8)
    transmit_packets = Int(24, 8)
    receive_packets = Int(32, 8)
