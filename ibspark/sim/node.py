"""A simulated node, where the fabric model and the chip models meet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ibspark.mad.attributes import NodeType
from ibspark.sim.blueprint import MELLANOX, Controller, Service
from ibspark.sim.port import SimPort

if TYPE_CHECKING:
    from ibspark.sim.chips import SimChip
    from ibspark.sim.fabric import SimFabric


class Board(Protocol):
    """The rest of a switch, as its chip sees it."""

    def now(self) -> float:
        """Seconds since the epoch, on the simulator's clock."""

    def restart(self, *, cold: bool) -> None:
        """After the reply now being made: take the links down, `boot` the chip, bring them up."""


class SimNode:
    """A switch, adapter or router. A switch is the `Board` of its chip."""

    chip: "SimChip"  # switches only
    guid = 0
    system_guid = 0
    description = ""
    vendor_id = MELLANOX
    device_id = 0
    speeds = 0  # supported, as masks
    widths = 0
    managed = False
    controllers: Sequence[Controller] = ()
    services: Sequence[Service] = ()

    m_key = 0
    m_key_protection = 0
    m_key_violations = 0
    vs_key = 0

    silent = False  # it forwards, and never answers
    stays_down = False  # after a software reset, until a power cycle
    lid_changes = False  # at every restart
    narrow_port = 0  # its link comes back from a restart with one lane

    up = True
    up_at = 0.0  # when a restart under way ends
    restarts = 0
    configured = True  # False from a restart until a subnet manager gives the switch its LID
    port_changed = False

    in_flight = 0
    peak_in_flight = 0

    def __init__(self, fabric: "SimFabric", node_type: int, ports: int) -> None:
        self.fabric = fabric
        self.index = len(fabric.nodes)
        self.node_type = node_type
        self.is_switch = node_type == NodeType.SWITCH
        self.ports = {n: SimPort(self, n) for n in range(0 if self.is_switch else 1, ports + 1)}
        self.tables: dict[str, bytes] = {}  # attributes that are only stored

    @property
    def end_ports(self) -> list[SimPort]:
        return [self.ports[0]] if self.is_switch else list(self.ports.values())

    @property
    def lid(self) -> int:
        """The first of its LIDs; during a restart, the one that it had."""
        return next((port.lid for port in self.end_ports if port.lid), 0)

    def now(self) -> float:
        return self.fabric.clock.time

    def restart(self, *, cold: bool) -> None:
        self.fabric.schedule(self.now(), lambda: self.fabric.reboot(self, cold=cold))

    def power_cycle(self) -> None:
        self.fabric.reboot(self, cold=True)

    def depart(self) -> None:
        """Count a MAD as in flight. The transport counts it off when it delivers the reply."""
        self.in_flight += 1
        if self.in_flight > self.peak_in_flight:
            self.peak_in_flight = self.in_flight
