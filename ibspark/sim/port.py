"""A simulated port, and how two of them agree on a width and a speed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ibspark.mad.attributes import PhysicalState, PortState

if TYPE_CHECKING:
    from ibspark.sim.node import SimNode

# One mask for all speeds, slowest first: PortInfo's three, the vendor's FDR10, the extended four.
SPEEDS = {"SDR": 1, "DDR": 2, "QDR": 4, "FDR10": 8, "FDR": 16, "EDR": 32, "HDR": 64, "NDR": 128}
SDR, QDR, FDR10 = SPEEDS["SDR"], SPEEDS["QDR"], SPEEDS["FDR10"]
BASE_SPEEDS = 0x07
EXTENDED_SHIFT = 4
WIDTHS = {12: 8, 8: 4, 4: 2, 2: 16, 1: 1}  # lanes, widest first, and their bit in PortInfo

# What a switch's port forgets at a reset.
_VOLATILE = ("disabled", "speeds_off", "widths_off", "sm_lid", "settings", "counters", "mads")


class SimPort:
    """The defaults live in the class, so a port costs memory and disk only for what differs."""

    peer: "SimPort | None" = None
    cable_width = 12
    cable_speed = SPEEDS["NDR"]
    down_until = 0.0  # while it trains, or is cut

    state = int(PortState.DOWN)
    width = 4
    speed = SDR
    disabled = False
    speeds_off = 0  # supported, but not enabled
    widths_off = 0

    # Only an end port has these: an adapter's, or a switch's port 0.
    guid = 0
    lid = 0
    lmc = 0
    sm_lid = 0

    settings = b""  # the last PortInfo Set, for the fields that are only stored
    counters: Mapping[str, int] = {}
    mads = 0  # how many ended their way here

    def __init__(self, node: "SimNode", number: int) -> None:
        self.node = node
        self.number = number

    @property
    def is_end_port(self) -> bool:
        return self.number == 0 or not self.node.is_switch

    @property
    def physical_state(self) -> int:
        if self.state != PortState.DOWN:
            return PhysicalState.LINK_UP
        return PhysicalState.DISABLED if self.disabled else PhysicalState.POLLING

    @property
    def speeds_enabled(self) -> int:
        return self.node.speeds & ~self.speeds_off

    @property
    def widths_enabled(self) -> int:
        return self.node.widths & ~self.widths_off

    def train(self, now: float) -> bool:
        """Bring the link to Initialize, if it is down and its ends can agree."""
        peer = self.peer
        if peer is None or self.state != PortState.DOWN:
            return False
        if any(end.disabled or end.down_until > now or not end.node.up for end in (self, peer)):
            return False
        speeds = self.speeds_enabled & peer.speeds_enabled & (self.cable_speed * 2 - 1)
        if not speeds & QDR:
            speeds &= ~FDR10
        widths = self.widths_enabled & peer.widths_enabled
        width = next((n for n, bit in WIDTHS.items() if widths & bit and n <= self.cable_width), 0)
        if not speeds or not width:
            return False
        self.state = peer.state = int(PortState.INITIALIZE)
        self.width = peer.width = width
        self.speed = peer.speed = 1 << (speeds.bit_length() - 1)
        self.node.port_changed = peer.node.port_changed = True
        return True

    def drop(self) -> None:
        if self.peer is not None and self.state != PortState.DOWN:
            for end in (self, self.peer):
                del end.state, end.width, end.speed
                end.counters = {
                    **end.counters,
                    "link_downed": end.counters.get("link_downed", 0) + 1,
                }
                end.node.port_changed = True

    def narrow(self) -> None:
        """From its next training on, the link has one lane."""
        if self.peer is not None:
            self.cable_width = self.peer.cable_width = 1

    def forget(self) -> None:
        for name in _VOLATILE:
            vars(self).pop(name, None)
