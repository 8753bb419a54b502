"""A node's performance and device management agents (InfiniBand vol. 1, 16.1 and 16.3)."""

from ibspark.layout import Int, Record
from ibspark.mad.attributes import CLASS_PORT_INFO, PortCounters, PortCountersExtended
from ibspark.mad.packet import PAYLOAD, Mad, Method, Status, class_version
from ibspark.mad.services import IoControllerProfile, IoUnitInfo, ServiceEntries, ServiceEntry
from ibspark.sim.port import SimPort
from ibspark.sim.reply import answer, refuse

_EXTENDED_TRAFFIC_COUNTERS = 1 << 10  # a capability: PortCountersExtended's first four
_TRANSMIT_WAIT = 1 << 12
_WORDS_PER_MAD = 72  # with its headers; data counters count 4-byte words

_NO_SUCH_CONTROLLER = 0x0100


class ClassPortInfo(Record):
    SIZE = 72
    base_version = Int(0, 1)
    class_version = Int(1, 1)
    capabilities = Int(2, 2)
    response_time = Int(7, 1)


def class_port_info(mad_class: int, capabilities: int = 0) -> ClassPortInfo:
    return ClassPortInfo(
        base_version=1,
        class_version=class_version(mad_class),
        capabilities=capabilities,
        response_time=18,
    )


def _largest_values(layout: type[Record]) -> dict[str, int]:
    """A layout's counters in the order of their `select` bits, with the value each stops at."""
    full = layout(b"\xff" * layout.SIZE).fields()
    return {name: value for name, value in full if name not in ("port", "select", "select2")}


_COUNTERS = {
    layout.ID: (layout, _largest_values(layout)) for layout in (PortCounters, PortCountersExtended)
}


def answer_performance(arrival: SimPort, mad: bytes) -> bytes:
    attribute = Mad.attribute.read(mad)
    if attribute == CLASS_PORT_INFO:
        return answer(mad, class_port_info(mad[1], _EXTENDED_TRAFFIC_COUNTERS | _TRANSMIT_WAIT))
    if attribute not in _COUNTERS:
        return refuse(mad, Status.BAD_ATTRIBUTE)
    layout, largest = _COUNTERS[attribute]
    asked = PortCounters(mad[PAYLOAD:])
    port = arrival.node.ports.get(asked.port) or (None if asked.port else arrival)
    if port is None:
        return refuse(mad, Status.BAD_FIELD)

    # The two attributes are cleared apart, so each keeps its own offsets from the traffic so far.
    prefix = "" if layout is PortCounters else "extended_"
    traffic = _traffic(port)
    if Mad.method.read(mad) == Method.SET:
        select = asked.select | asked.select2 << 16
        cleared = [name for bit, name in enumerate(largest) if select >> bit & 1]
        port.counters = {**port.counters, **{prefix + n: -traffic.get(n, 0) for n in cleared}}
    values = {
        name: max(0, min(most, traffic.get(name, 0) + port.counters.get(prefix + name, 0)))
        for name, most in largest.items()
    }
    return answer(mad, layout(port=asked.port, select=asked.select, **values))


def _traffic(port: SimPort) -> dict[str, int]:
    """MADs are counted on the host's link and on the last link of their way, not in between."""
    fabric = port.node.fabric
    if fabric.router.host in (port, port.peer):
        packets = fabric.mads
    else:
        packets = port.mads + (port.peer.mads if port.peer else 0)
    words = packets * _WORDS_PER_MAD
    return {
        "transmit_packets": packets,
        "receive_packets": packets,
        "transmit_data": words,
        "receive_data": words,
    }


def answer_device(arrival: SimPort, mad: bytes) -> bytes:
    node = arrival.node
    attribute, modifier = Mad.attribute.read(mad), Mad.modifier.read(mad)
    if not node.controllers or Mad.method.read(mad) != Method.GET:
        return refuse(mad, Status.BAD_ATTRIBUTE)
    if attribute == CLASS_PORT_INFO:
        return answer(mad, class_port_info(mad[1]))
    if attribute == IoUnitInfo.ID:
        slots = bytes.fromhex(("1" * len(node.controllers)).ljust(256, "f"))
        return answer(mad, IoUnitInfo(max_controllers=len(node.controllers), controllers=slots))
    if attribute not in (IoControllerProfile.ID, ServiceEntries.ID):
        return refuse(mad, Status.BAD_ATTRIBUTE)

    slot = modifier if attribute == IoControllerProfile.ID else modifier >> 16
    if not 1 <= slot <= len(node.controllers):
        return refuse(mad, _NO_SUCH_CONTROLLER)
    controller = node.controllers[slot - 1]
    if attribute == IoControllerProfile.ID:
        profile = IoControllerProfile(
            guid=controller.guid,
            vendor_id=node.vendor_id,
            device_id=node.device_id,
            io_class=0x0100,  # this and the next three: an SRP storage target
            io_subclass=0x609E,
            protocol=0x0108,
            protocol_version=1,
            service_entries=len(controller.services),
            description=controller.description,
        )
        return answer(mad, profile)
    first, last = modifier & 0xFF, modifier >> 8 & 0xFF
    if not first <= last < min(first + 4, len(controller.services)):
        return refuse(mad, Status.BAD_FIELD)
    services = controller.services[first : last + 1]
    return answer(mad, b"".join(ServiceEntry(**entry._asdict()).raw for entry in services))
