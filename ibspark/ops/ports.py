"""Querying and changing a switch's ports, knowing beforehand who loses their path."""

from typing import Literal, NamedTuple, get_args

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.ports import Port, PortStatus
from ibspark.fabric.rates import Speed, parse_speeds, speeds_text
from ibspark.fabric.subnet import Subnet
from ibspark.fabric.topology import Node, Topology, identity
from ibspark.journal import Change
from ibspark.mad.attributes import PhysicalState
from ibspark.mad.client import finishing
from ibspark.mad.link import PROBE_TRIES, Ignored, Link, NoAnswer, Refused
from ibspark.mad.packet import MAX_HOPS, Address, route_text
from ibspark.ops.session import Operator, Session
from ibspark.values import guid_text, inert

Action = Literal["enable", "disable", "reset", "speed"]

_SENDS = 4
_LISTED = 10
_PHYSICAL_STATES = {
    "enable": PhysicalState.POLLING,
    "disable": PhysicalState.DISABLED,
    "reset": PhysicalState.POLLING,  # "disable, then enable" could cut the path between the two
}


class PortReport(NamedTuple):
    port: PortStatus
    peer: PortStatus | None  # None if the link is down, or nothing answers behind it


class LostNode(NamedTuple):
    node_guid: int
    description: str
    kind: str
    lid: int | None


class PortChange(NamedTuple):
    action: Action
    before: PortStatus
    after: PortStatus | None  # None in a dry run, or if the change cut off its own reply
    changed: bool
    speeds: tuple[Speed, ...] = ()  # those that `speed` enables
    lost: tuple[LostNode, ...] = ()  # who this host no longer reaches without the link
    cuts_own_path: bool = False
    undo: tuple[str, ...] = ()  # ibspark's arguments


class _Impact(NamedTuple):
    lost: list[Node]
    own_path: bool
    hidden: bool  # the link is up, but what is behind it does not answer
    target: str  # names the switch after the change too


async def query_port(session: Session, target: int | str, number: int, peer: bool) -> PortReport:
    subnet = session.subnet
    link, topology = await subnet.locate_switch(target)
    status = await (await Port.open(link, await subnet.name_of(link), number)).read()
    if not (peer and number and status.up):
        return PortReport(status, None)
    if link.directed:
        return PortReport(status, await _peer(subnet, link, link.address, number))
    # By LID and then one hop, as ibportstate does, spares a discovery where the fabric carries it.
    if not topology and (found := await _peer(subnet, link, link.address, number, tries=1)):
        return PortReport(status, found)
    route = (topology or await subnet.discover()).behind(link).route
    return PortReport(status, await _peer(subnet, link, Address(route=route), number))


async def change_port(
    session: Session,
    target: int | str,
    number: int,
    action: Action,
    speed: int | str,
    cut_own_path: bool,
    operator: Operator,
) -> PortChange:
    if action not in get_args(Action):
        raise IbsparkError(Code.USAGE, f"There is no port action {action!r}.")
    asked = parse_speeds(speed)
    if number == 0:
        raise IbsparkError(Code.BAD_PORT, "Port 0 is the switch itself; it has no link to change.")
    session.require_one_port()
    link, topology = await session.subnet.locate_switch(target)
    port = await Port.open(link, await session.subnet.name_of(link), number)
    before = await port.read()
    speeds = _speeds(before, asked) if action == "speed" else ()
    if _is_done(action, before, speeds):
        return PortChange(action, before, None if operator.dry_run else before, False, speeds)

    impact, stays_down = await _weigh(session.subnet, topology, port, before, action, speeds)
    change = PortChange(
        action,
        before,
        after=None,
        changed=False,
        speeds=speeds,
        lost=tuple(LostNode(n.guid, n.name, n.kind, n.lid) for n in impact.lost),
        cuts_own_path=impact.own_path and stays_down,
        undo=_undo(action, before, impact.target),
    )
    warning = _warning(change, impact.hidden, stays_down)
    if change.cuts_own_path and not cut_own_path:
        message = f"Port {number} is this host's only path to the switch.\n{warning}"
        raise IbsparkError(Code.OWN_PATH, message)
    if operator.dry_run:
        if warning:
            operator.notice(warning)
        return change
    with session.sole_writer(before.node_guid):
        if warning:
            session.ask(operator, warning.replace("\n", "\n    "))
        await port.link.confirm()
        detail = f"port {number} {action} {speeds_text(speeds)}".strip()
        system = identity(link).system_image_guid
        entry = Change("port", before.node_guid, system, before.lid, before.description)
        with session.recorded(entry._replace(detail=detail), operator), finishing():
            after = await _apply(port, change, reply_may_be_cut=impact.own_path)
    return change._replace(after=after, changed=True)


async def _peer(
    subnet: Subnet, switch: Link, start: Address, number: int, tries: int = PROBE_TRIES
) -> PortStatus | None:
    """The far end of a port of the switch, which is at `start`."""
    route = start.route or ()
    if len(route) == MAX_HOPS:
        return None
    link = Link(subnet.client, subnet.keys, Address(start.lid, (*route, number)))
    try:
        info = await link.identify(behind=(identity(switch).port_guid, number), tries=tries)
    except NoAnswer:
        return None
    return await (await Port.open(link, await subnet.name_of(link), info.local_port)).read()


def _speeds(port: PortStatus, asked: tuple[Speed, ...] | None) -> tuple[Speed, ...]:
    if asked is None:
        return port.speeds_supported
    if lacking := [speed for speed in asked if speed not in port.speeds_supported]:
        raise IbsparkError(
            Code.BAD_PORT,
            f"Port {port.port} does not support {speeds_text(lacking)}.",
            f"Choose from {speeds_text(port.speeds_supported)}.",
        )
    if min(asked) < Speed.FDR:
        return asked
    # PortInfo cannot switch off all of SDR, DDR and QDR, so they stay as they are.
    return (*(speed for speed in port.speeds_enabled if speed < Speed.FDR), *asked)


def _is_done(action: Action, port: PortStatus, speeds: tuple[Speed, ...]) -> bool:
    if action == "speed":
        return port.speeds_enabled == speeds
    disabled = port.physical_state == PhysicalState.DISABLED
    return (action, disabled) in (("enable", False), ("disable", True))


async def _weigh(
    subnet: Subnet,
    topology: Topology | None,
    port: Port,
    before: PortStatus,
    action: Action,
    speeds: tuple[Speed, ...],
) -> tuple[_Impact, bool]:
    """What the change costs, and whether the link stays down. Moves `port` off that link."""
    link = port.link
    topology = topology or await subnet.discover()
    node = topology.behind(link)
    cable = topology.cable_at(node, port.number)
    route = topology.routes(without_cables=[cable] if cable else []).get(node)
    if route and len(route) > MAX_HOPS:
        route = None
    port.link = link.at(Address(route=node.route if route is None else route))
    twin = any(duplicate.guid == node.guid for duplicate in topology.duplicates)
    target = route_text(route or node.route) if twin else guid_text(node.guid)

    stays_down = action == "disable"
    if cable and action in ("reset", "speed"):
        peer = await _peer(subnet, link, Address(route=node.route), port.number)
        ours = speeds or before.speeds_enabled
        stays_down = peer is not None and not set(ours) & set(peer.speeds_enabled)
    if not before.up or not (stays_down or action == "reset"):
        return _Impact([], False, False, target), False
    lost = topology.cut_off(without_cables=[cable]) if cable else []
    return _Impact(lost, route is None, cable is None, target), stays_down


def _warning(change: PortChange, hidden: bool, stays_down: bool) -> str:
    lines = []
    if stays_down and change.action != "disable":
        lines.append("The two ends share no enabled speed, so the link cannot come back up.")
    port = change.before.port
    deed = {
        "disable": f"Disabling port {port} cuts",
        "speed": f"The next reset of port {port} cuts",
    }.get(change.action, f"Resetting port {port} {'cuts' if stays_down else 'briefly cuts'}")
    if hidden:
        lines.append(f"{deed} off whatever is behind it, which does not answer.")
    elif change.lost:
        count = len(change.lost)
        lines.append(f"{deed} off {count} node{'s' * (count > 1)} from this host:")
        lines += (
            f'  {node.kind} {guid_text(node.node_guid)} "{inert(node.description)}"'
            for node in change.lost[:_LISTED]
        )
        if count > _LISTED:
            lines.append(f"  and {count - _LISTED} more; --dry-run --json lists them all")
    return "\n".join(lines)


def _undo(action: Action, before: PortStatus, target: str) -> tuple[str, ...]:
    if action == "speed":
        words: tuple[str, ...] = ("speed", speeds_text(before.speeds_enabled))
    elif before.physical_state == PhysicalState.DISABLED:
        words = ("disable",)
    elif action == "disable":
        words = ("enable",)
    else:
        return ()
    return ("-d", target, "port", str(before.port), *words)


async def _apply(port: Port, change: PortChange, *, reply_may_be_cut: bool) -> PortStatus | None:
    """After silence, look before sending again. A reset is never sent twice."""
    action, sends = change.action, 1 if change.action == "reset" else _SENDS
    while True:
        try:
            return await port.write(_PHYSICAL_STATES.get(action, 0), change.speeds)
        except Ignored:
            now, sends = await port.read(), sends - 1
            retraining = action == "reset" and now.state != change.before.state
            if retraining or _is_done(action, now, change.speeds):
                return now
            if not sends:
                raise
        except NoAnswer:
            if reply_may_be_cut:
                return None
            raise
        except Refused as error:
            advice = "Some switches want the slower speeds enabled too, as in `speed sdr,ddr`."
            raise IbsparkError(
                error.code,
                f"The switch refused to change port {port.number} (status {error.status:#x}).",
                advice if action == "speed" else None,
            ) from error
