"""One subnet, seen from one local port: from what the user typed to a link."""

from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.discovery import Discovery
from ibspark.fabric.names import read_name_map
from ibspark.fabric.targets import parse_target
from ibspark.fabric.topology import End, Node, Topology, identity, node_kind
from ibspark.mad.attributes import NodeDescription, NodeType, PortInfo, PortState
from ibspark.mad.client import Client
from ibspark.mad.keys import Keys
from ibspark.mad.link import Link, NoAnswer, WrongNode
from ibspark.mad.packet import Address
from ibspark.mad.transport import LocalPort
from ibspark.values import guid_text

_LID_TRIES = 2  # the route is known to work, so little is lost by giving up early


class Subnet:
    def __init__(
        self, client: Client, keys: Keys, port: LocalPort, node_name_map: Path | None
    ) -> None:
        self.client = client
        self.keys = keys
        self.port = port
        self._names = read_name_map(node_name_map) if node_name_map else {}

    def name(self, node_guid: int, description: str) -> str:
        return self._names.get(node_guid) or description

    async def discover(self) -> Topology:
        return await Discovery(self.client, self.keys, self.name).run()

    async def name_of(self, link: Link) -> str:
        return self.name(identity(link).node_guid, (await link.get(NodeDescription)).text)

    async def local_port_info(self) -> PortInfo:
        """This host's port as it is now; `port` is how it was on connecting."""
        link = Link(self.client, self.keys, Address(route=()))
        await link.identify()
        return await link.get(PortInfo)  # on an adapter, 0 means the port of arrival

    async def require_sm(self, what: str) -> None:
        """Refuse to use LIDs from a port that no subnet manager has activated."""
        if self.port.state == PortState.ACTIVE:
            return
        if (await self.local_port_info()).state != PortState.ACTIVE:
            message = f"Cannot reach {what}: no subnet manager has activated {self.port}."
            raise IbsparkError(Code.NO_SM, message)

    def place(self, target: int | str) -> Address | int | str:
        """The address, GUID or description that `target` gives."""
        place, adapter, port = parse_target(target)
        if adapter not in (None, self.port.adapter) or port not in (None, self.port.number):
            raise IbsparkError(
                Code.BAD_TARGET,
                f"The target names another local port than {self.port}, which is in use.",
                f"Add -C {adapter}" + (f" -P {port}." if port else "."),
            )
        return place

    async def resolve(self, target: int | str) -> Link:
        return (await self.locate(target))[0]

    async def resolve_switch(self, target: int | str) -> Link:
        return (await self.locate_switch(target))[0]

    async def guid_of_switch(self, target: int | str) -> int:
        return identity(await self.resolve_switch(target)).node_guid

    async def locate(self, target: int | str) -> tuple[Link, Topology | None]:
        """An identified link to any node, and the discovery that it took, if any."""
        place = self.place(target)
        if not isinstance(place, Address):
            topology = await self.discover()
            return await self.reach(*topology.find(place)), topology
        if place.route is None:
            await self.require_sm(str(place))
        link = Link(self.client, self.keys, place)
        try:
            await link.identify()
        except NoAnswer:
            if link.directed:
                raise
            words = f"ibvsmad: iberror: failed: cr access read to Lid {place.lid} failed"
            raise NoAnswer(place, words) from None
        return link, None

    async def locate_switch(self, target: int | str) -> tuple[Link, Topology | None]:
        link, topology = await self.locate(target)
        info = identity(link)
        if info.node_type == NodeType.SWITCH:
            return link, topology
        topology = topology or await self.discover()
        kind = "an adapter" if info.node_type == NodeType.ADAPTER else f"a {node_kind(info)}"
        node = topology.uses(info.node_guid)
        peer = topology.peer(node, info.local_port) if node else None
        message = f"This is {kind}, not a switch: {node or guid_text(info.node_guid)}."
        if peer is None:
            raise IbsparkError(Code.NOT_A_SWITCH, message)
        lid = f" (LID {peer.node.lid})" if peer.node.lid else ""
        message += f"\nIts port {info.local_port} is cabled to {peer}{lid}."
        raise IbsparkError(Code.NOT_A_SWITCH, message)

    async def reach(self, node: Node, port: int | None = None) -> Link:
        """By LID where that works, else by route. `port` chooses among an adapter's ports."""
        end = End(node, node.home_port if port is None else port)
        directed = self.route_link(*end)
        lid = node.port_lid(end.port)
        if lid is None or not node.routed:
            return directed
        link = directed.at(Address(lid))
        try:
            await link.confirm(_LID_TRIES)
        except (NoAnswer, WrongNode):
            return directed
        return link

    def route_link(self, node: Node, port: int | None = None) -> Link:
        link = node.end_ports[node.home_port if port is None else port]
        return link.at(link.address)
