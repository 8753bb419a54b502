"""What one discovery found, and the questions that it answers without a MAD."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.rates import Speed, Width, active_speed
from ibspark.fabric.targets import parse_target, unknown_description
from ibspark.mad.attributes import Capability, NodeInfo, NodeType, PortInfo
from ibspark.mad.link import Link, WrongNode
from ibspark.mad.packet import MAX_UNICAST_LID, Address, Route, route_text
from ibspark.values import guid_text, inert

_LISTED = 5


class Node:
    """One chip. Nodes compare by identity, because two may wrongly share a GUID."""

    def __init__(self, link: Link) -> None:
        assert link.address.route is not None
        self.info = identity(link)
        self.guid = self.info.node_guid
        self.route: Route = link.address.route
        self.is_switch = self.info.node_type == NodeType.SWITCH
        self.description = self.name = ""
        self.ports: dict[int, PortInfo] = {}  # of an adapter, only those cabled to this fabric
        # The ports that have a GUID and a LID of their own, each with its directed link.
        self.home_port = 0 if self.is_switch else self.info.local_port
        self.end_ports = {self.home_port: link}
        self.routed = False  # a subnet manager has activated every port along `route`

    def __str__(self) -> str:
        return f'{guid_text(self.guid)} "{inert(self.name)}"'

    @property
    def kind(self) -> str:
        return node_kind(self.info)

    @property
    def lid(self) -> int | None:
        return self.port_lid(self.home_port)

    def port_lid(self, port: int) -> int | None:
        return unicast(self.ports[port].lid) if port in self.end_ports else None

    def port_guid(self, port: int) -> int:
        return identity(self.end_ports[0 if self.is_switch else port]).port_guid

    def capable(self, port: int, capability: Capability) -> bool:
        holder = self.ports.get(0 if self.is_switch else port)
        return holder is not None and bool(holder.capabilities & capability)

    def speed(self, port: int) -> Speed:
        return active_speed(self.ports[port], self.capable(port, Capability.EXTENDED_SPEEDS))


def identity(link: Link) -> NodeInfo:
    assert link.node is not None
    return link.node


def unicast(lid: int) -> int | None:
    """None for the values that a port shows until it is given a LID."""
    return lid if 0 < lid <= MAX_UNICAST_LID else None


def node_kind(info: NodeInfo) -> str:
    return {1: "adapter", 2: "switch", 3: "router"}.get(info.node_type, "node")


class End(NamedTuple):
    node: Node
    port: int

    @property
    def guid(self) -> int:
        return self.node.guid

    def __str__(self) -> str:
        return f"{self.node.kind} {self.node} port {self.port}"


class Cable(NamedTuple):
    a: End
    b: End
    width: Width
    speed: Speed

    @property
    def key(self) -> frozenset[tuple[int, int]]:
        """Both ends' GUID and port: the same for this cable in every discovery."""
        return frozenset((end.guid, end.port) for end in (self.a, self.b))

    def other(self, end: End) -> End:
        return self.b if end == self.a else self.a


class Silent(NamedTuple):
    """A port whose link is up, with nothing answering behind it."""

    switch: Node
    port: int


class Duplicate(NamedTuple):
    guid: int
    routes: tuple[Route, ...]

    def __str__(self) -> str:
        routes = " and ".join(map(route_text, self.routes))
        return f"GUID {guid_text(self.guid)} is used by the nodes at routes {routes}."


class Topology:
    """`nodes` and `switches` hold one node a GUID; `all_nodes` has the duplicates too."""

    def __init__(self, all_nodes: list[Node], cables: list[Cable], silent: list[Silent]) -> None:
        self.host = all_nodes[0]
        self.all_nodes = all_nodes
        self.cables = cables
        self.silent = silent
        self.nodes: dict[int, Node] = {}
        self._by_guid: dict[int, list[End]] = defaultdict(list)
        for node in all_nodes:
            self.nodes.setdefault(node.guid, node)
            ports = {node.guid: node.home_port} | {node.port_guid(p): p for p in node.end_ports}
            for guid, port in ports.items():
                self._by_guid[guid].append(End(node, port))
        self.switches = [node for node in self.nodes.values() if node.is_switch]
        self.duplicates = [_duplicate(g, ends) for g, ends in self._by_guid.items() if ends[1:]]
        self.complete = not silent and not self.duplicates

    def uses(self, guid: int) -> Node | None:
        """The node that has this node or port GUID."""
        ends = self._by_guid.get(guid)
        return ends[0].node if ends else None

    def cable_at(self, node: Node, port: int) -> Cable | None:
        return self._cables[node].get(port)

    def peer(self, node: Node, port: int) -> End | None:
        cable = self.cable_at(node, port)
        return cable and cable.other(End(node, port))

    def neighbours(self, guid: int) -> list[Node]:
        node = self.nodes[guid]
        peers = (cable.other(End(node, port)) for port, cable in self._cables[node].items())
        return list(dict.fromkeys(peer.node for peer in peers if peer.node is not node))

    def cut_off(
        self, without_nodes: Iterable[Node | int] = (), without_cables: Iterable[Cable] = ()
    ) -> list[Node]:
        """Who, besides `without_nodes` (nodes or GUIDs), would be out of this host's reach."""
        gone = {self.nodes.get(n) if isinstance(n, int) else n for n in without_nodes}
        reached = self.routes(gone, without_cables)
        return [node for node in self.all_nodes if node not in reached and node not in gone]

    def stranded(self, without: Iterable[Node]) -> list[Node]:
        """Who would be off the largest part of the fabric that is left without these switches."""
        gone = set(without)
        seen, largest = set(gone), set[Node]()
        for start in self.switches:
            if start in seen:
                continue
            part, queue = {start}, [start]
            for node in queue:
                for cable in self._cables[node].values():
                    peer = cable.b.node if cable.a.node is node else cable.a.node
                    if peer not in part and peer not in gone:
                        part.add(peer)
                        if peer.is_switch:
                            queue.append(peer)
            seen |= part
            largest = max(largest, part, key=len)
        return [node for node in self.all_nodes if node not in largest and node not in gone]

    def routes(
        self, without_nodes: Iterable[Node | None] = (), without_cables: Iterable[Cable] = ()
    ) -> dict[Node, Route]:
        """A shortest route to each node that stays within reach."""
        gone = set(without_nodes)
        cut = {end for cable in without_cables for end in (cable.a, cable.b)}
        routes: dict[Node, Route] = {self.host: ()}
        queue = [self.host]
        for node in queue:
            for port, cable in self._cables[node].items():
                peer = cable.b.node if cable.a.node is node else cable.a.node
                if peer in routes or peer in gone or cable.a in cut:
                    continue
                if node.is_switch or port == node.home_port:
                    routes[peer] = (*routes[node], port)
                    if peer.is_switch:  # adapters forward nothing
                        queue.append(peer)
        return routes

    def match(self, target: int | str) -> Node:
        return self.find(parse_target(target).place).node

    def find(self, place: Address | int | str) -> End:
        """The node at an address, or with a GUID or description, and its port that is meant."""
        if isinstance(place, str):
            node = self._named(place)
            return End(node, node.home_port)
        if isinstance(place, int):
            ends = self._by_guid.get(place, [])
            if len(ends) > 1:
                raise IbsparkError(Code.DUPLICATE_GUID, str(_duplicate(place, ends)))
            found, what = (ends[0] if ends else None), f"has the GUID {guid_text(place)}"
        elif place.route is None:
            found, what = self._by_lid.get(place.lid), f"has {place}"
        else:
            found, what = self._follow(place.route), f"is at {place}"
        if found is None:
            raise self._not_found(IbsparkError(Code.NOT_FOUND, f"No node {what}."))
        return found

    def behind(self, link: Link) -> Node:
        """The node that an identified link leads to, even if another has its GUID."""
        node = self.find(link.address).node
        if node.guid != identity(link).node_guid:
            raise WrongNode(link.address, identity(link).node_guid, node.guid)
        return node

    def _follow(self, route: Route) -> End | None:
        node, port = self.host, self.host.home_port
        for hop, exit_port in enumerate(route):
            forwards = node.is_switch or (hop == 0 and exit_port == node.home_port)
            if not forwards or (peer := self.peer(node, exit_port)) is None:
                return None
            node, port = peer
        return End(node, 0 if node.is_switch else port)

    def _named(self, text: str) -> Node:
        alike = self._by_name.get(text.casefold(), [])
        nodes = [n for n in alike if text in (n.name.strip(), n.description.strip())] or alike
        if not nodes:
            raise self._not_found(unknown_description(text))
        if len(nodes) > 1:
            lines = [f"  {n.kind} {n}, route {route_text(n.route)}" for n in nodes[:_LISTED]]
            raise IbsparkError(
                Code.BAD_TARGET,
                "\n".join([f"{len(nodes)} nodes are called {text!r}, among them:", *lines]),
                "Name the one that you mean by its GUID.",
            )
        return nodes[0]

    def _not_found(self, error: IbsparkError) -> IbsparkError:
        if not self.silent or error.code is not Code.NOT_FOUND:
            return error
        lines = [f"  {End(*silent)}" for silent in self.silent[:_LISTED]]
        heading = f"It may be behind a port where nothing answers ({len(self.silent)} in all):"
        return IbsparkError(
            error.code,
            "\n".join([error.message, heading, *lines]),
            "A wrong M_Key silences a node; `ibspark doctor` checks the keys.",
        )

    @cached_property
    def _cables(self) -> dict[Node, dict[int, Cable]]:
        by_node: dict[Node, dict[int, Cable]] = {node: {} for node in self.all_nodes}
        for cable in self.cables:
            by_node[cable.a.node][cable.a.port] = by_node[cable.b.node][cable.b.port] = cable
        return by_node

    @cached_property
    def _by_lid(self) -> dict[int, End]:
        return {
            lid + offset: End(node, port)
            for node in self.all_nodes
            for port in node.end_ports
            if (lid := node.port_lid(port))
            for offset in range(1 << node.ports[port].lmc)
        }

    @cached_property
    def _by_name(self) -> dict[str, list[Node]]:
        by_name = defaultdict(list)
        for node in self.all_nodes:
            for name in {node.name.strip().casefold(), node.description.strip().casefold()}:
                by_name[name].append(node)
        return by_name


def _duplicate(guid: int, ends: list[End]) -> Duplicate:
    return Duplicate(guid, tuple(end.node.route for end in ends))
