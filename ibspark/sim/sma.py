"""A node's subnet management agent (InfiniBand vol. 1, 14.2). Vendor SMPs go on to the chip."""

from collections.abc import Callable

from ibspark.layout import Int
from ibspark.mad.attributes import (
    Attribute,
    Capability,
    NodeDescription,
    NodeInfo,
    PhysicalState,
    PortInfo,
    PortState,
    SmInfo,
    SwitchInfo,
)
from ibspark.mad.packet import MAX_UNICAST_LID, PAYLOAD, Mad, Method, Status
from ibspark.sim.node import SimNode
from ibspark.sim.port import BASE_SPEEDS, EXTENDED_SHIFT, FDR10, QDR, WIDTHS, SimPort
from ibspark.sim.reply import answer, refuse

GID_PREFIX = 0xFE80 << 48
P_KEYS = 32

_FIRST_VENDOR_ATTRIBUTE = 0xFF00
_GUID_INFO, _P_KEY_TABLE, _FORWARDING_TABLE = 0x14, 0x16, 0x19
_TABLES = (_GUID_INFO, _P_KEY_TABLE, 0x17, 0x18, _FORWARDING_TABLE, 0x1B)

_SYSTEM_IMAGE_GUID = 1 << 11  # a capability
_ALL_WIDTHS, _ALL_SPEEDS, _NO_EXTENDED_SPEEDS, _ALL_EXTENDED_SPEEDS = 255, 15, 30, 31
_EXTENDED_SPEEDS = 0xF << EXTENDED_SHIFT

_PORT_ABILITIES = {
    "vl_cap": 4,
    "mtu_cap": 4,
    "vl_arbitration_high_cap": 8,
    "vl_arbitration_low_cap": 8,
    "guid_cap": 1,
    "response_time": 16,
    "client_reregister": 0,
}
_FRESH_PORT = bytes(
    PortInfo(
        gid_prefix=GID_PREFIX,
        link_down_default_state=PhysicalState.POLLING,
        neighbor_mtu=4,
        operational_vls=4,
        subnet_timeout=18,
        **_PORT_ABILITIES,
    )
)


class VendorPortInfo(Attribute):
    """Where FDR10 lives; infiniband-diags asks every recent chip for it."""

    ID = 0xFF90
    fdr10_supported = Int(7, 1)
    fdr10_enabled = Int(11, 1)
    fdr10_active = Int(15, 1)


def answer_smp(arrival: SimPort, mad: bytes) -> bytes | None:
    node = arrival.node
    if not _has_key(node, mad) and (_is_set(mad) or node.m_key_protection > 1):
        node.m_key_violations += 1
        return None
    attribute = Mad.attribute.read(mad)
    if handler := _HANDLERS.get(attribute):
        return handler(arrival, mad)
    if attribute >= _FIRST_VENDOR_ATTRIBUTE and node.is_switch:
        return node.chip.answer(mad)
    return refuse(mad, Status.BAD_ATTRIBUTE)


def node_info(arrival: SimPort) -> NodeInfo:
    node = arrival.node
    return NodeInfo(
        base_version=1,
        class_version=1,
        node_type=node.node_type,
        ports=len(node.ports) - node.is_switch,
        system_image_guid=node.system_guid,
        node_guid=node.guid,
        port_guid=node.guid if node.is_switch else arrival.guid,
        partition_cap=P_KEYS,
        device_id=node.device_id,
        revision=node.chip.revision if node.is_switch else 0xA0,
        local_port=arrival.number,
        vendor_id=node.vendor_id,
    )


def port_info(port: SimPort, arrival: SimPort) -> PortInfo:
    node = port.node
    enabled = port.speeds_enabled
    info = PortInfo(
        port.settings or _FRESH_PORT,
        local_port=arrival.number,
        width_enabled=port.widths_enabled,
        width_supported=node.widths,
        width_active=WIDTHS[port.width],
        speed_supported=node.speeds & BASE_SPEEDS,
        speed_enabled=enabled & BASE_SPEEDS,
        speed_active=min(port.speed, QDR),
        extended_speed_supported=node.speeds >> EXTENDED_SHIFT,
        extended_speed_enabled=enabled >> EXTENDED_SHIFT,
        extended_speed_active=port.speed >> EXTENDED_SHIFT,
        state=port.state,
        physical_state=port.physical_state,
    )
    if port.is_end_port:
        info.m_key = node.m_key
        info.m_key_protection = node.m_key_protection
        info.m_key_violations = min(node.m_key_violations, 0xFFFF)
        info.capabilities = _capabilities(port)
        if node.configured:
            info.lid, info.lmc, info.sm_lid = port.lid, port.lmc, port.sm_lid
    if port.number == 0:
        info.state = PortState.ACTIVE if info.lid else PortState.INITIALIZE
        info.physical_state = PhysicalState.LINK_UP
    return info


def p_key_table(port: SimPort) -> bytes:
    return _table(port, _P_KEY_TABLE, 0)


def _has_key(node: SimNode, mad: bytes) -> bool:
    return not node.m_key or node.m_key == Mad.key.read(mad)


def _is_set(mad: bytes) -> bool:
    return Mad.method.read(mad) == Method.SET


def _capabilities(port: SimPort) -> int:
    node = port.node
    return (
        _SYSTEM_IMAGE_GUID
        | Capability.IS_SM * node.fabric.manager.runs_on(port)
        | Capability.EXTENDED_SPEEDS * bool(node.speeds & _EXTENDED_SPEEDS)
        | Capability.DEVICE_MANAGEMENT * bool(node.controllers)
    )


def _addressed_port(arrival: SimPort, mad: bytes) -> SimPort | None:
    number = Mad.modifier.read(mad) & ~PortInfo.EXTENDED_SPEEDS_MODIFIER
    return arrival.node.ports.get(number) or (None if number else arrival)


def _node_description(arrival: SimPort, mad: bytes) -> bytes:
    if _is_set(mad):
        return refuse(mad, Status.BAD_ATTRIBUTE)
    return answer(mad, NodeDescription(text=arrival.node.description))


def _node_info(arrival: SimPort, mad: bytes) -> bytes:
    return refuse(mad, Status.BAD_ATTRIBUTE) if _is_set(mad) else answer(mad, node_info(arrival))


def _switch_info(arrival: SimPort, mad: bytes) -> bytes:
    node = arrival.node
    if not node.is_switch:
        return refuse(mad, Status.BAD_ATTRIBUTE)
    if _is_set(mad):
        wanted = SwitchInfo(mad[PAYLOAD:])
        node.tables["switch"] = bytes(wanted)
        node.port_changed &= not wanted.port_state_change  # writing 1 clears it
    info = SwitchInfo(
        node.tables.get("switch") or bytes(SwitchInfo(linear_fdb_top=node.fabric.manager.top_lid)),
        linear_fdb_cap=MAX_UNICAST_LID + 1,
        multicast_fdb_cap=1024,
        partition_enforcement_cap=P_KEYS,
        port_state_change=node.port_changed,
        enhanced_port0=node.managed,
    )
    return answer(mad, info)


def _port_info(arrival: SimPort, mad: bytes) -> bytes:
    port = _addressed_port(arrival, mad)
    if port is None:
        return refuse(mad, Status.BAD_FIELD)
    hide_key = port.node.m_key_protection and not _has_key(port.node, mad)
    accepted = not _is_set(mad) or _set_port(port, mad)
    info = port_info(port, arrival)
    if hide_key:
        info.m_key = 0
    return answer(mad, info, Status.OK if accepted else Status.BAD_FIELD)


def _set_port(port: SimPort, mad: bytes) -> bool:
    """Apply all of a PortInfo Set or, if any field is invalid, none of it."""
    node, fabric = port.node, port.node.fabric
    wanted = PortInfo(mad[PAYLOAD:])
    widths = {0: port.widths_enabled, _ALL_WIDTHS: node.widths}.get(
        wanted.width_enabled, wanted.width_enabled
    )
    speeds = _wanted_speeds(port, wanted, Mad.modifier.read(mad))
    state, physical = (wanted.state, wanted.physical_state) if port.number else (0, 0)
    next_state = port.state + 1 if port.state in (PortState.INITIALIZE, PortState.ARMED) else 0
    if (
        widths & ~node.widths
        or speeds is None
        or state not in (0, PortState.DOWN, next_state)
        or physical not in (0, PhysicalState.POLLING, PhysicalState.DISABLED)
        or (port.is_end_port and not 0 < wanted.lid <= MAX_UNICAST_LID)
    ):
        return False

    port.widths_off, port.speeds_off = node.widths & ~widths, node.speeds & ~speeds
    if port.is_end_port:
        node.m_key, node.m_key_protection = wanted.m_key, wanted.m_key_protection
        node.configured = True
        port.sm_lid = wanted.sm_lid
        fabric.router.set_lid(port, wanted.lid, wanted.lmc)
    port.settings = bytes(
        PortInfo(wanted.raw, m_key=0, lid=0, sm_lid=0, capabilities=0, **_PORT_ABILITIES)
    )
    if physical:
        port.disabled = physical == PhysicalState.DISABLED
    if physical or state == PortState.DOWN:
        fabric.retrain(port)
    elif state:
        port.state = state
        fabric.router.changed()
    return True


def _wanted_speeds(port: SimPort, wanted: PortInfo, modifier: int) -> int | None:
    """The speeds that a Set leaves enabled; None if it names one that the port lacks."""
    now, supported = port.speeds_enabled, port.node.speeds
    base = {0: now & BASE_SPEEDS, _ALL_SPEEDS: supported & BASE_SPEEDS}.get(
        wanted.speed_enabled, wanted.speed_enabled
    )
    asked = wanted.extended_speed_enabled if modifier & PortInfo.EXTENDED_SPEEDS_MODIFIER else 0
    extended = {
        0: now & _EXTENDED_SPEEDS,
        _NO_EXTENDED_SPEEDS: 0,
        _ALL_EXTENDED_SPEEDS: supported & _EXTENDED_SPEEDS,
    }.get(asked, asked << EXTENDED_SHIFT)
    if base & ~(supported & BASE_SPEEDS) or extended & ~supported:
        return None
    return base | now & FDR10 | extended


def _vendor_port_info(arrival: SimPort, mad: bytes) -> bytes:
    port = _addressed_port(arrival, mad)
    if port is None:
        return refuse(mad, Status.BAD_FIELD)
    if _is_set(mad):
        enabled = VendorPortInfo(mad[PAYLOAD:]).fdr10_enabled
        port.speeds_off = port.speeds_off & ~FDR10 if enabled else port.speeds_off | FDR10
    info = VendorPortInfo(
        fdr10_supported=bool(port.node.speeds & FDR10),
        fdr10_enabled=bool(port.speeds_enabled & FDR10),
        fdr10_active=port.speed == FDR10,
    )
    return answer(mad, info)


def _sm_info(arrival: SimPort, mad: bytes) -> bytes | None:
    return arrival.node.fabric.manager.answer_sm_info(arrival, mad)


def _stored_table(arrival: SimPort, mad: bytes) -> bytes:
    attribute, modifier = Mad.attribute.read(mad), Mad.modifier.read(mad)
    if _is_set(mad):
        arrival.node.tables[_table_key(arrival, attribute, modifier)] = Mad.payload.read(mad)
    return answer(mad, _table(arrival, attribute, modifier))


def _table(arrival: SimPort, attribute: int, modifier: int) -> bytes:
    node = arrival.node
    if stored := node.tables.get(_table_key(arrival, attribute, modifier)):
        return stored
    if attribute == _FORWARDING_TABLE:
        return b"\xff" * 64
    if attribute == _P_KEY_TABLE and not modifier & 0xFFFF:
        return b"\xff\xff".ljust(64, b"\0")
    if attribute == _GUID_INFO and not modifier:
        return (node.guid if node.is_switch else arrival.guid).to_bytes(8).ljust(64, b"\0")
    return bytes(64)


def _table_key(arrival: SimPort, attribute: int, modifier: int) -> str:
    return f"{0 if arrival.node.is_switch else arrival.number} {attribute:x} {modifier:x}"


_HANDLERS: dict[int, Callable[[SimPort, bytes], bytes | None]] = {
    NodeDescription.ID: _node_description,
    NodeInfo.ID: _node_info,
    SwitchInfo.ID: _switch_info,
    PortInfo.ID: _port_info,
    VendorPortInfo.ID: _vendor_port_info,
    SmInfo.ID: _sm_info,
    **dict.fromkeys(_TABLES, _stored_table),
}
