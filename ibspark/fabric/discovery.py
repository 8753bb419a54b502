"""Discovery by directed route, breadth first. It needs no subnet manager.

A GUID seen again is usually a loop, but may be a second node. So a cable is believed only when
both of its ends name each other; where they do not, a probe settles it.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.rates import active_width
from ibspark.fabric.topology import Cable, End, Node, Silent, Topology
from ibspark.mad.attributes import NodeDescription, NodeInfo, PortInfo, PortState
from ibspark.mad.client import Client
from ibspark.mad.keys import Keys
from ibspark.mad.link import Link, NoAnswer, Refused
from ibspark.mad.packet import MAX_HOPS, Address, Route
from ibspark.mad.tasks import each

# With 2% of exchanges lost, fewer than one in 1,000 sweeps of 2,000 switches misses a node.
_TRIES = 5
# The client's window bounds what is in flight; this bounds how many timeouts overlap.
_OVERLAP = 128
_READS_PER_GUID = 2  # a node that fell silent gets one more chance, by another route
_MAX_TWINS = 32  # telling the nodes of one GUID apart is quadratic


class _Sighting(NamedTuple):
    """What answered behind a port."""

    source: End
    link: Link
    info: NodeInfo


class Discovery:
    def __init__(self, client: Client, keys: Keys, name: Callable[[int, str], str]) -> None:
        self._client = client
        self._keys = keys
        self._name = name
        self._nodes: list[Node] = []
        self._by_guid: dict[int, list[Node]] = {}
        self._failures: Counter[int] = Counter()
        self._open: dict[End, _Sighting] = {}  # those not yet part of a cable
        self._peers: dict[End, End] = {}
        self._cables: list[Cable] = []
        self._silent: list[Silent] = []

    async def run(self) -> Topology:
        link = Link(self._client, self._keys, Address(route=()))
        await link.identify(tries=_TRIES)
        host = Node(link)
        if not await self._read(host, host.home_port, link):
            raise NoAnswer(link.address)
        host.routed = True
        self._add(host)
        level = [host]
        while level or self._open:
            await each((end for node in level for end in self._exits(node)), self._look, _OVERLAP)
            self._pair()
            level = await self._admit() or await self._settle()
        return Topology(self._nodes, self._cables, self._silent)

    def _exits(self, node: Node) -> list[End]:
        if not node.is_switch and node.route:
            return []
        return [
            End(node, number)
            for number, port in node.ports.items()
            if number and port.state > PortState.DOWN and (node, number) not in self._peers
        ]

    async def _look(self, source: End) -> None:
        link = await self._probe((*source.node.route, source.port), source)
        if link and link.node:
            self._open[source] = _Sighting(source, link, link.node)
        else:
            self._silent.append(Silent(*source))

    async def _probe(self, route: Route, source: End) -> Link | None:
        if len(route) > MAX_HOPS:
            return None
        link = Link(self._client, self._keys, Address(route=route))
        behind = source.node.port_guid(source.port), source.port
        try:
            await link.identify(behind=behind, tries=_TRIES)
        except IbsparkError as error:
            _raise_unless_silence(error)
            return None
        return link

    def _pair(self) -> None:
        """Make a cable of every two ports that see each other."""
        for source, _, info in list(self._open.values()):
            for node in self._by_guid.get(info.node_guid, ()):
                back = self._open.get(End(node, info.local_port))
                if back and node is not source.node and _is_at(back.info, source):
                    if source in self._open:
                        self._connect(source, back.source)
                    break

    async def _admit(self) -> list[Node]:
        """Read the nodes whose GUID is new. Order, not timing, decides which route each gets."""
        firsts: dict[int, _Sighting] = {}
        for sighting in sorted(self._open.values(), key=_shortest):
            guid = sighting.info.node_guid
            if guid in self._by_guid:
                continue
            if self._failures[guid] >= _READS_PER_GUID:
                self._give_up(sighting.source)
            else:
                firsts.setdefault(guid, sighting)
        return await self._enter(list(firsts.values()))

    async def _enter(self, sightings: list[_Sighting]) -> list[Node]:
        nodes = [Node(sighting.link) for sighting in sightings]
        read = await each(
            nodes, lambda n: self._read(n, n.home_port, n.end_ports[n.home_port]), _OVERLAP
        )
        for (source, _, info), node, answered in zip(sightings, nodes, read, strict=True):
            if answered:
                active = source.node.ports[source.port].state == PortState.ACTIVE
                node.routed = source.node.routed and active
                self._add(node)
                self._connect(source, End(node, info.local_port))
            else:
                self._failures[node.guid] += 1
                self._give_up(source)
        return [node for node, answered in zip(nodes, read, strict=True) if answered]

    async def _settle(self) -> list[Node]:
        """Decide on sightings of a known GUID that no port confirms. Gives the twins found."""
        strangers: dict[int, _Sighting] = {}

        async def decide(sighting: _Sighting) -> None:
            source, link, info = sighting
            for node in self._by_guid[info.node_guid]:
                same = await self._is_same(node, sighting)
                if same is False:
                    continue
                end = End(node, info.local_port)
                if same and not node.is_switch:
                    same = await self._read(node, end.port, link)
                if source not in self._open:
                    return
                if not same:
                    self._give_up(source)
                elif end not in self._peers:  # else the next round finds the port taken
                    self._connect(source, end)
                return
            if len(self._by_guid[info.node_guid]) >= _MAX_TWINS:
                self._give_up(source)
            else:
                strangers.setdefault(info.node_guid, sighting)

        known = [s for s in self._open.values() if s.info.node_guid in self._by_guid]
        await each(sorted(known, key=_shortest), decide, _OVERLAP)
        return await self._enter([s for s in strangers.values() if s.source in self._open])

    async def _is_same(self, node: Node, sighting: _Sighting) -> bool | None:
        """Whether the sighting is of `node`; None if the fabric changed and hides the answer."""
        _, link, info = sighting
        if (info.node_type, info.ports) != (node.info.node_type, node.info.ports):
            return False
        if (node, info.local_port) in self._peers:
            return False
        if not node.is_switch:
            return True  # another port of the adapter
        # The same switch has the same neighbour behind the port by which we first came in.
        entry = End(node, node.info.local_port)
        if entry not in self._peers:
            return False  # this host is a switch, and no route leads in through its port 0
        try:
            port = await _unchecked(link).get(PortInfo, entry.port, tries=_TRIES)
        except IbsparkError as error:
            _raise_unless_silence(error)
            return None
        if port.state > PortState.DOWN:
            behind = await self._probe((*(link.address.route or ()), entry.port), entry)
            if behind and behind.node and _is_at(behind.node, self._peers[entry]):
                return True
        still_there = await self._probe(node.route, self._peers[entry])
        return False if still_there else None

    async def _read(self, node: Node, end_port: int, link: Link) -> bool:
        """Read the ports that `link` reaches, one request at a time. False if it falls silent."""
        reader = _unchecked(link)
        try:
            if not node.ports:
                with suppress(Refused):
                    node.description = (await reader.get(NodeDescription, tries=_TRIES)).text
                node.name = self._name(node.guid, node.description)
            for number in range(node.info.ports + 1) if node.is_switch else (end_port,):
                try:
                    node.ports[number] = await reader.get(PortInfo, number, tries=_TRIES)
                except Refused:
                    if number == end_port:
                        return False
        except IbsparkError as error:
            _raise_unless_silence(error)
            return False
        node.end_ports[end_port] = link
        return True

    def _add(self, node: Node) -> None:
        self._nodes.append(node)
        self._by_guid.setdefault(node.guid, []).append(node)

    def _connect(self, near: End, far: End) -> None:
        self._open.pop(near, None)
        self._open.pop(far, None)
        self._peers[near], self._peers[far] = far, near
        width = active_width(near.node.ports[near.port])
        self._cables.append(Cable(near, far, width, near.node.speed(near.port)))

    def _give_up(self, source: End) -> None:
        if self._open.pop(source, None):
            self._silent.append(Silent(*source))


def _shortest(sighting: _Sighting) -> tuple[int, Route]:
    route = sighting.link.address.route or ()
    return len(route), route


def _is_at(info: NodeInfo, end: End) -> bool:
    return info.node_guid == end.node.guid and info.local_port == end.port


def _unchecked(link: Link) -> Link:
    """The link without its GUID check after each timeout, which a vanished node makes slow."""
    reader = link.at(link.address)
    reader.node = None
    return reader


def _raise_unless_silence(error: IbsparkError) -> None:
    if error.code not in (Code.NO_ANSWER, Code.STALLED, Code.SWITCH_REFUSED):
        raise error
