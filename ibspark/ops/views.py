"""Read-only views of nodes, ports and links. Naming one node adds its full properties."""

from collections import Counter
from typing import Any, Generic, NamedTuple, TypeVar

from ibspark.device.chips import by_device_id
from ibspark.fabric.ports import member
from ibspark.fabric.rates import Speed, active_width
from ibspark.fabric.topology import End, Node, Topology
from ibspark.layout import Record
from ibspark.mad.attributes import PhysicalState, PortState, SwitchInfo
from ibspark.mad.packet import route_text
from ibspark.ops.session import Session
from ibspark.values import guid_text

T = TypeVar("T")
Properties = dict[str, Any]

_HEX_DIGITS = {
    **dict.fromkeys(("capabilities", "subsystem_id"), 8),
    **dict.fromkeys(("vendor_id", "subsystem_vendor_id"), 6),
    **dict.fromkeys(("device_id", "capabilities2", "diag_code", "p_key"), 4),
    **dict.fromkeys(("io_class", "io_subclass", "protocol"), 4),
    **dict.fromkeys(("revision", "operations"), 2),
    **dict.fromkeys(("gid_prefix", "service_id"), 16),
}


class SilentPort(NamedTuple):
    node_guid: int
    description: str
    port: int


class DuplicateGuid(NamedTuple):
    guid: int
    routes: list[str]


class Gaps(NamedTuple):
    """Why a view may be incomplete."""

    silent: tuple[SilentPort, ...] = ()
    duplicates: tuple[DuplicateGuid, ...] = ()
    problems: tuple[str, ...] = ()  # these and all others, in words


class View(NamedTuple, Generic[T]):
    items: list[T]
    gaps: Gaps

    @property
    def complete(self) -> bool:
        return not self.gaps.problems


class NodeView(NamedTuple):
    node_guid: int
    description: str
    kind: str
    lid: int | None
    route: str
    ports: int
    chip: str | None
    system_image_guid: int
    chassis_guid: int | None  # the system image GUID, where several chips share it
    properties: Properties | None = None


class PortView(NamedTuple):
    node_guid: int
    description: str
    port: int
    lid: int | None
    state: PortState | None
    physical_state: PhysicalState | None
    width: int
    speed: Speed
    properties: Properties | None = None


class LinkEnd(NamedTuple):
    node_guid: int
    description: str
    kind: str
    lid: int | None
    port: int


class LinkView(NamedTuple):
    local: LinkEnd
    remote: LinkEnd
    width: int
    speed: Speed


def gaps_of(topology: Topology) -> Gaps:
    silent = [f"Nothing answers behind {End(*port)}." for port in topology.silent]
    return Gaps(
        tuple(SilentPort(node.guid, node.name, port) for node, port in topology.silent),
        tuple(DuplicateGuid(g, list(map(route_text, r))) for g, r in topology.duplicates),
        (*silent, *map(str, topology.duplicates)),
    )


def properties(record: Record) -> Properties:
    """A record's fields, without its keys. Identifiers and masks become hexadecimal text."""
    return {name: _shown(name, value) for name, value in record.fields()}


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    if name.endswith("guid"):
        return guid_text(value)
    return f"0x{value:0{_HEX_DIGITS[name]}x}" if name in _HEX_DIGITS else value


async def survey(session: Session, target: int | str | None) -> tuple[Topology, list[Node]]:
    """A discovery, and the nodes to show: the one that `target` names, or all by GUID."""
    place = None if target is None else session.subnet.place(target)
    topology = await session.subnet.discover()
    if place is not None:
        return topology, [topology.find(place).node]
    return topology, sorted(topology.all_nodes, key=lambda node: node.guid)


async def view_nodes(session: Session, target: int | str | None) -> View[NodeView]:
    topology, nodes = await survey(session, target)
    sharing = Counter(node.info.system_image_guid for node in topology.nodes.values())
    items = []
    for node in nodes:
        system, chip = node.info.system_image_guid, by_device_id(node.info.device_id)
        items.append(
            NodeView(
                node.guid,
                node.name,
                node.kind,
                node.lid,
                route_text(node.route),
                node.info.ports,
                chip.name if chip and node.is_switch else None,
                system,
                system if system and sharing[system] > 1 else None,
                None if target is None else await _node_properties(session, node),
            )
        )
    items.sort(key=lambda item: item.chassis_guid or item.node_guid)
    return View(items, gaps_of(topology))


async def _node_properties(session: Session, node: Node) -> Properties:
    found = {
        "node_description": node.description,
        "subnet_prefix": properties(node.ports[node.home_port])["gid_prefix"],
        **properties(node.info),
    }
    if node.is_switch:
        found |= properties(await session.subnet.route_link(node).get(SwitchInfo))
    return found


async def view_ports(session: Session, target: int | str | None) -> View[PortView]:
    topology, nodes = await survey(session, target)
    items = [
        PortView(
            node.guid,
            node.name,
            number,
            node.port_lid(number),
            member(PortState, port.state),
            member(PhysicalState, port.physical_state),
            int(active_width(port)),
            node.speed(number),
            None if target is None else properties(port),
        )
        for node in nodes
        for number, port in sorted(node.ports.items())
    ]
    return View(items, gaps_of(topology))


async def view_links(session: Session, target: int | str | None) -> View[LinkView]:
    """Each cable once: seen from the target, else from the end nearer to this host."""
    topology, nodes = await survey(session, target)
    items = []
    for node in nodes:
        for end in (End(node, port) for port in sorted(node.ports)):
            cable = topology.cable_at(*end)
            if cable and (target is not None or cable.a == end):
                ends = map(_link_end, (end, cable.other(end)))
                items.append(LinkView(next(ends), next(ends), int(cable.width), cable.speed))
    return View(items, gaps_of(topology))


def _link_end(end: End) -> LinkEnd:
    node = end.node
    lid = node.lid if node.is_switch else node.port_lid(end.port)
    return LinkEnd(node.guid, node.name, node.kind, lid, end.port)
