"""The simulated fabric: a MAD goes in, and its reply or silence comes out."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from ibspark.errors import Code, IbsparkError
from ibspark.mad.packet import MAX_UNICAST_LID, Class, Mad, Method, Status, class_version
from ibspark.sim import agents, sma
from ibspark.sim.clock import VirtualClock
from ibspark.sim.faults import Faults
from ibspark.sim.manager import SubnetManager
from ibspark.sim.node import SimNode
from ibspark.sim.port import SimPort
from ibspark.sim.reply import refuse
from ibspark.sim.routing import Router
from ibspark.values import guid_text

TRAINING_SECONDS = 0.2

# Plain numbers: looking up an enumeration's member costs too much for every MAD.
_DIRECTED = int(Class.DIRECTED_SMP)
_VENDOR = frozenset({int(Class.VENDOR_09), int(Class.VENDOR_0A)})
_read_key = Mad.key.read

_AGENTS: dict[int, Callable[[SimPort, bytes], bytes | None]] = {
    Class.SMP: sma.answer_smp,
    Class.DIRECTED_SMP: sma.answer_smp,
    Class.PERFORMANCE: agents.answer_performance,
    Class.DEVICE: agents.answer_device,
}


class SimFabric:
    """Made by `build`. Time passes only when the clock is moved, by a transport or by `settle`."""

    def __init__(self, clock: VirtualClock | None = None) -> None:
        self.clock = clock or VirtualClock()
        self.nodes: list[SimNode] = []
        self.switches: list[SimNode] = []
        self.router = Router()
        self.manager = SubnetManager(self)
        self.faults = Faults(self)
        self.mads = 0
        self.boot_seconds = 2.0
        self.clock_lead = 0.0  # over the wall clock, while served in real time
        self._by_guid: dict[int, SimNode] = {}
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    @property
    def host(self) -> SimNode:
        return self.router.host.node

    def add_node(self, node_type: int, ports: int) -> SimNode:
        node = SimNode(self, node_type, ports)
        self.nodes.append(node)
        if node.is_switch:
            self.switches.append(node)
        return node

    def node(self, lid_or_guid: int) -> SimNode:
        """The node with this LID, node GUID or port GUID."""
        if port := self.router.lids.get(lid_or_guid):
            return port.node
        if node := self._by_guid.get(lid_or_guid):
            return node
        name = f"LID {lid_or_guid}" if lid_or_guid <= MAX_UNICAST_LID else guid_text(lid_or_guid)
        raise IbsparkError(Code.NOT_FOUND, f"The simulated fabric has no node {name}.")

    def register(self, node: SimNode) -> None:
        """Make a node known by its GUIDs, which a switch takes from its running firmware."""
        if node.is_switch and node.chip.running:
            if self._by_guid.get(node.guid) is node:
                del self._by_guid[node.guid]
            node.guid = node.ports[0].guid = node.chip.guids.node or 0
            node.system_guid = node.chip.guids.system or 0
        for port in node.end_ports:
            self._by_guid.setdefault(port.guid, node)
        self._by_guid[node.guid] = node

    def exchange(self, lid: int, mad: bytes) -> tuple[SimNode, bytes] | None:
        """Carry one request from the host. Who answers and what; None if nothing comes back."""
        self.mads += 1
        if self._events:
            self.catch_up()
        faults = self.faults
        if faults.armed and faults.loses_request(lid, mad):
            return None
        mad_class = mad[1]
        if mad_class == _DIRECTED:
            port, entered = self.router.directed(lid, mad)
        else:
            port = self.router.arrivals.get(lid) or self.router.by_lid(lid)
        if port is None or (node := port.node).silent:
            return None
        port.mads += 1

        reply: bytes | None
        if faults.armed and faults.strikes(faults.busy):
            reply = refuse(mad, Status.BUSY)
        elif mad_class in _VENDOR and node.is_switch:
            if node.vs_key and node.vs_key != _read_key(mad):
                return None
            reply = node.chip.answer(mad)
        else:
            reply = self._answer_standard(port, mad)

        if self._events:
            self.catch_up()
        if reply is None or (faults.armed and faults.strikes(faults.lose_replies)):
            return None
        return node, _turn_back(mad, reply, entered) if mad_class == _DIRECTED else reply

    def _answer_standard(self, port: SimPort, mad: bytes) -> bytes | None:
        base_version, mad_class, version, method = mad[:4]
        if base_version != 1 or method & 0x80:
            return None
        if version != class_version(mad_class):
            return refuse(mad, Status.BAD_VERSION)
        if mad_class == Class.SA:
            return self.manager.answer_sa(port, mad)
        if method not in (Method.GET, Method.SET):
            return refuse(mad, Status.BAD_METHOD)
        agent = _AGENTS.get(mad_class)
        return agent(port, mad) if agent else refuse(mad, Status.BAD_ATTRIBUTE)

    def schedule(self, time: float, action: Callable[[], None]) -> None:
        if time != math.inf:
            heappush(self._events, (time, next(self._order), action))

    def catch_up(self) -> None:
        """Do what has fallen due, each thing at its own time."""
        now = self.clock.time
        while self._events and self._events[0][0] <= now:
            self.clock.time, _, action = heappop(self._events)
            action()
        self.clock.time = now

    def settle(self) -> None:
        """Move the clock on until restarts, link training and sweeps have ended."""
        while self._events:
            self.clock.time = max(self.clock.time, self._events[0][0])
            self.catch_up()

    def reboot(self, switch: SimNode, *, cold: bool) -> None:
        switch.up = switch.configured = False
        switch.restarts += 1
        switch.tables.clear()
        for port in switch.ports.values():
            port.drop()
            port.forget()
        self.router.changed()
        if switch.narrow_port:
            switch.ports[switch.narrow_port].narrow()
        switch.chip.boot(cold=cold)
        self.register(switch)
        comes_back = switch.chip.running and (cold or not switch.stays_down)
        switch.up_at = self.clock.time + self.boot_seconds if comes_back else 0.0
        self.await_boot(switch)

    def await_boot(self, switch: SimNode) -> None:
        def come_up() -> None:
            if switch.restarts == restarts:
                switch.up, switch.up_at = True, 0.0
                for port in switch.ports.values():
                    self.train(port)

        restarts = switch.restarts
        if switch.up_at:
            self.schedule(switch.up_at, come_up)

    def retrain(self, port: SimPort) -> None:
        """Take a link down. It comes back by itself unless it is disabled or cut."""
        port.drop()
        self.router.changed()
        port.down_until = max(port.down_until, self.clock.time + TRAINING_SECONDS)
        self.await_training(port)

    def await_training(self, port: SimPort) -> None:
        self.schedule(port.down_until, lambda: self.train(port))

    def train(self, port: SimPort) -> None:
        if port.down_until <= self.clock.time:
            vars(port).pop("down_until", None)
        if port.train(self.clock.time):
            self.router.changed()
            self.manager.notice(port)


def _turn_back(request: bytes, reply: bytes, entered: bytearray) -> bytes:
    """A directed SMP's reply, as it arrives at the end of its return path."""
    back = bytearray(reply)
    back[Mad.returning.offset] |= 0x80
    back[6:8] = request[6:8]
    back[32:36] = request[32:36]
    back[128:] = request[128:]
    start = Mad.return_path.offset
    back[start : start + len(entered)] = entered
    return bytes(back)
