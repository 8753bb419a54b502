"""Whether switches and links came back as they were."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ibspark.fabric.rates import Speed, Width, active_speed, active_width
from ibspark.fabric.topology import Node, Topology
from ibspark.mad.attributes import Capability, PortInfo, PortState
from ibspark.mad.link import Link
from ibspark.mad.packet import Route
from ibspark.ops.session import Session

_POLL_SECONDS = 1


class LinkBefore(NamedTuple):
    port: int
    state: int
    width: int
    speed: int
    peer: str


class Baseline(NamedTuple):
    """It is journalled with a reset, so that a later run can finish the proof."""

    local_port_guid: int
    route: Route
    links: list[LinkBefore]

    @classmethod
    def of(cls, session: Session, topology: Topology, switch: Node, away: set[Node]) -> "Baseline":
        """Links to switches that are `away` already say nothing about this one."""
        links = [
            LinkBefore(number, port.state, cable.width, cable.speed, str(peer))
            for number, port in switch.ports.items()
            if (cable := topology.cable_at(switch, number))
            and (peer := topology.peer(switch, number))
            and peer.node not in away
        ]
        return cls(session.subnet.port.guid, switch.route, links)

    @classmethod
    def decode(cls, text: str) -> "Baseline":
        local_port_guid, route, links = json.loads(text)
        return cls(local_port_guid, tuple(route), [LinkBefore(*link) for link in links])

    def encode(self) -> str:
        return json.dumps(self)


async def worse_ports(
    session: Session, link: Link, baseline: Baseline, deadline: float
) -> list[str]:
    """Wait for each link of one switch, then compare it with before."""
    extended = bool((await link.get(PortInfo)).capabilities & Capability.EXTENDED_SPEEDS)
    problems = []
    for before in baseline.links:
        while (now := await link.get(PortInfo, before.port)).state < before.state:
            if session.clock.now() >= deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        was = Width(before.width), Speed(before.speed)
        if now.state < before.state:
            change: str | None = "is down" if now.state <= PortState.DOWN else "is not active"
        else:
            change = _worse(was, (active_width(now), active_speed(now, extended)))
        if change:
            problems.append(f"The link from port {before.port} to {before.peer} {change}.")
    return problems


def worse_cables(
    before: Topology, after: Topology, renamed: Mapping[int, int], reported: set[Node]
) -> Iterator[str]:
    """Over the whole fabric, but for the links of switches that are `reported` already."""
    found = {cable.key: cable for cable in after.cables}
    for cable in before.cables:
        if cable.a.node in reported or cable.b.node in reported:
            continue
        now = found.get(frozenset((renamed.get(guid, guid), port) for guid, port in cable.key))
        was = cable.width, cable.speed
        if change := "is gone" if now is None else _worse(was, (now.width, now.speed)):
            yield f"The link from {cable.a} to {cable.b} {change}."


def _worse(was: tuple[Width, Speed], now: tuple[Width, Speed]) -> str | None:
    if now[0] >= was[0] and now[1] >= was[1]:
        return None
    return f"was {was[0]} {was[1]}, and is now {now[0]} {now[1]}"
