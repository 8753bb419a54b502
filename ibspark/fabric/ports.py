"""One port: its status, and the Set that changes one thing about it."""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple, TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.fabric import rates
from ibspark.fabric.rates import Speed
from ibspark.fabric.topology import identity, unicast
from ibspark.mad.attributes import Capability, NodeType, PhysicalState, PortInfo, PortState
from ibspark.mad.link import Link
from ibspark.mad.packet import PERMISSIVE_LID, route_text

E = TypeVar("E", bound=IntEnum)


class PortStatus(NamedTuple):
    """Widths are in lanes. A state that the standard does not define is None."""

    node_guid: int
    description: str
    lid: int | None
    route: str | None  # from this host, if the port was read by one
    port: int
    state: PortState | None
    physical_state: PhysicalState | None
    widths_supported: tuple[int, ...]
    widths_enabled: tuple[int, ...]
    width: int
    speeds_supported: tuple[Speed, ...]
    speeds_enabled: tuple[Speed, ...]
    speed: Speed
    base_speed: Speed  # what the older field shows; it differs from FDR on

    @property
    def up(self) -> bool:
        return self.state is not None and self.state > PortState.DOWN


class Port:
    def __init__(self, link: Link, description: str, number: int, end_port: PortInfo) -> None:
        self.link = link
        self.number = number
        self._description = description
        self._lid = unicast(end_port.lid)
        self._extended = bool(end_port.capabilities & Capability.EXTENDED_SPEEDS)

    @classmethod
    async def open(cls, link: Link, description: str, number: int) -> "Port":
        require_port(link, number)
        # A switch keeps its LID and capabilities in port 0.
        end_port = 0 if identity(link).node_type == NodeType.SWITCH else number
        return cls(link, description, number, await link.get(PortInfo, end_port))

    async def read(self) -> PortStatus:
        return self._status(await self.link.get(PortInfo, self.number))

    async def write(self, physical_state: int = 0, speeds: Collection[Speed] = ()) -> PortStatus:
        """One Set, sent once. Every other field goes back as it was read just before.

        That keeps the M_Key too: a Get hides it only from a key that cannot Set, and no timeout,
        on which the key could change, comes between the two.
        """
        wanted = await self.link.get(PortInfo, self.number)
        wanted.state = wanted.width_enabled = wanted.client_reregister = 0
        wanted.physical_state = physical_state
        base, extended = rates.encode_speeds(speeds) if speeds else (0, 0)
        wanted.speed_enabled = base
        wanted.extended_speed_enabled = extended if self._extended else 0
        modifier = self.number | PortInfo.EXTENDED_SPEEDS_MODIFIER * self._extended
        return self._status(await self.link.set(wanted, modifier, tries=1))

    def _status(self, info: PortInfo) -> PortStatus:
        (lid, route), extended = self.link.address, self._extended
        route = route if lid == PERMISSIVE_LID else None
        return PortStatus(
            identity(self.link).node_guid,
            self._description,
            self._lid,
            None if route is None else route_text(route),
            self.number,
            member(PortState, info.state),
            member(PhysicalState, info.physical_state),
            tuple(map(int, rates.decode(info.width_supported, rates.WIDTH_BITS))),
            tuple(map(int, rates.decode(info.width_enabled, rates.WIDTH_BITS))),
            int(rates.active_width(info)),
            rates.decode_speeds(info.speed_supported, info.extended_speed_supported, extended),
            rates.decode_speeds(info.speed_enabled, info.extended_speed_enabled, extended),
            rates.active_speed(info, extended),
            rates.active_speed(info, extended=False),
        )


def require_port(link: Link, number: int) -> None:
    last = identity(link).ports
    if not 0 <= number <= last:
        raise IbsparkError(Code.BAD_PORT, f"There is no port {number}; the last is {last}.")


def member(kind: type[E], value: int) -> E | None:
    return next((known for known in kind if known == value), None)
