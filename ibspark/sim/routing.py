"""Where a MAD from the host arrives, given the links that are up.

Forwarding tables are not followed: a LID is reachable when any path of active links leads to it.
"""

from collections import deque
from collections.abc import Iterator

from ibspark.mad.attributes import PortState
from ibspark.mad.packet import MAX_HOPS, PERMISSIVE_LID, Mad
from ibspark.sim.node import SimNode
from ibspark.sim.port import SimPort

_PATH = Mad.path.offset
_DOWN = int(PortState.DOWN)


class Router:
    def __init__(self) -> None:
        self.lids: dict[int, SimPort] = {}
        self.arrivals: dict[int, SimPort | None] = {}  # by LID, until a link or a LID changes
        self._cut_off: dict[int, set[SimNode]] = {}

    def start_from(self, host: SimPort) -> None:
        self.host = host
        self._exits: dict[SimNode, list[SimPort]] = {}
        self._distance = {host.node: 0}
        waiting = deque([host])
        while waiting:
            port = waiting.popleft()
            if port.peer is not None and (far := port.peer.node) not in self._distance:
                self._distance[far] = self._distance[port.node] + 1
                if far.is_switch:
                    waiting.extend(far.ports.values())
        self.changed()

    def changed(self) -> None:
        self.arrivals.clear()
        self._cut_off.clear()

    def set_lid(self, port: SimPort, lid: int, lmc: int = 0) -> None:
        for old in range(port.lid, port.lid + (1 << port.lmc)):
            if self.lids.get(old) is port:
                del self.lids[old]
        port.lid, port.lmc = lid, lmc
        if lid:
            self.lids.update(dict.fromkeys(range(lid, lid + (1 << lmc)), port))
        self.changed()

    def by_lid(self, lid: int) -> SimPort | None:
        """The port at which a MAD for `lid` enters its node."""
        if lid not in self.arrivals:
            owner = self.lids.get(lid)
            self.arrivals[lid] = owner and self.way_in(owner, PortState.ACTIVE)
        return self.arrivals[lid]

    def directed(self, lid: int, mad: bytes) -> tuple[SimPort | None, bytearray]:
        """The same for a directed SMP, with the port of entry at each hop."""
        at = self.host if lid == PERMISSIVE_LID else self.by_lid(lid)
        entered = bytearray()
        hops = Mad.hop_count.read(mad)
        if at is None or hops > MAX_HOPS:
            return None, entered
        for number in mad[_PATH : _PATH + hops]:
            out = at.node.ports.get(number)
            if out is None or out.peer is None or out.state == _DOWN:
                return None, entered
            if not at.node.is_switch and (entered or out is not self.host):
                return None, entered
            at = out.peer
            entered.append(at.number)
        onward = Mad.directed_destination.read(mad)
        return at if onward == PERMISSIVE_LID else self.by_lid(onward), entered

    def way_in(self, target: SimPort, least: int) -> SimPort | None:
        """The port at which the host reaches an end port, over links in state `least` or above.

        The search starts at the target and tries nearer neighbours first. So it takes as many
        steps as the path has hops, however large the fabric and however often links change.
        """
        if target is self.host:
            return target
        cut_off = self._cut_off.setdefault(least, set())
        if self.host.state < least or target.node in cut_off:
            return None
        seen = {target.node} if target.node.is_switch else set()
        for first in self._exits_of(target.node) if target.node.is_switch else [target]:
            trail: list[Iterator[SimPort]] = [iter([first])]
            while trail:
                port = next(trail[-1], None)
                if port is None:
                    trail.pop()
                elif port.peer is not None and min(port.state, port.peer.state) >= least:
                    if port.peer is self.host:
                        return first
                    far = port.peer.node
                    if far.is_switch and far not in seen and far not in cut_off:
                        seen.add(far)
                        trail.append(iter(self._exits_of(far)))
        cut_off |= seen
        return None

    def _exits_of(self, switch: SimNode) -> list[SimPort]:
        if switch not in self._exits:
            far = {port: port.peer.node for port in switch.ports.values() if port.peer is not None}
            self._exits[switch] = sorted(far, key=lambda port: self._distance.get(far[port], 0))
        return self._exits[switch]
