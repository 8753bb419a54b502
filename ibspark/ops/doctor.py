"""From a timeout to its likely cause."""

import asyncio
from textwrap import fill
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.subnet import Subnet
from ibspark.fabric.topology import End, Topology
from ibspark.mad.attributes import NodeType, PortInfo, PortState
from ibspark.mad.link import Ignored, Link, NoAnswer
from ibspark.mad.packet import Address, Route, route_text
from ibspark.ops.checks import check_p_key, check_port_state, holds_m_key, key_advice, some
from ibspark.ops.session import Session
from ibspark.values import inert

_SECONDS = 15


class _Cause(NamedTuple):
    text: str
    next_step: str | None = None
    code: Code = Code.NO_ANSWER


async def diagnose(session: Session, silence: NoAnswer) -> IbsparkError:
    """The same failure with its cause added. It only reads, so it can be cut short."""
    try:
        async with asyncio.timeout(_SECONDS):
            cause = await _cause(session.subnet, silence)
    except (TimeoutError, IbsparkError) as error:
        if isinstance(error, IbsparkError) and error.code is Code.INTERRUPTED:
            raise
        cause = _Cause(Code.NO_ANSWER.cause)
    message = f"{silence.message}\n{_wrapped(cause.text)}"
    return IbsparkError(cause.code, message, _wrapped(cause.next_step or cause.code.recovery))


def _wrapped(text: str) -> str:
    return fill(inert(text), 79, break_long_words=False, break_on_hyphens=False)


async def _cause(subnet: Subnet, silence: NoAnswer) -> _Cause:
    address = silence.address
    try:
        local = await subnet.local_port_info()
    except NoAnswer:
        text = f"Not even {subnet.port} answers its own host; it may want an M_Key."
        return _Cause(text, key_advice(subnet.keys.m, "m"))
    if local.state == PortState.DOWN:
        return _Cause(check_port_state(subnet.port, local).detail, code=Code.NO_ACTIVE_PORT)
    if local.state != PortState.ACTIVE and address.route is None:
        return _Cause(Code.NO_SM.cause, code=Code.NO_SM)
    if isinstance(silence, Ignored):
        return await _why_ignored(subnet, address)
    topology = await subnet.discover()
    if address.route is None:
        return _why_not_by_lid(subnet, topology, address)
    return _where_route_ends(subnet, topology, address.route)


async def _why_ignored(subnet: Subnet, address: Address) -> _Cause:
    link = Link(subnet.client, subnet.keys, address)
    info = await link.identify()
    port = await link.get(PortInfo, 0 if info.node_type == NodeType.SWITCH else info.local_port)
    if not holds_m_key(link, port):
        text = "It has an M_Key that this host lacks, so it lets us read but change nothing."
        return _Cause(text, key_advice(subnet.keys.m, "m"))
    if link.directed:
        return _Cause("The M_Key is right, so the request or its reply was lost.", "Try again.")
    if (p_key := check_p_key(subnet.port)).status != "ok":
        return _Cause(f"The P_Key is the likely cause: {p_key.detail}", p_key.fix)
    text = "The M_Key and P_Key are right. For a vendor request, the VS key is the likely cause."
    return _Cause(text, key_advice(subnet.keys.vs, "vs"))


def _why_not_by_lid(subnet: Subnet, topology: Topology, address: Address) -> _Cause:
    try:
        node = topology.find(address).node
    except IbsparkError:
        if not topology.silent:
            return _Cause(f"No node has {address}.", Code.NOT_FOUND.recovery)
        return _Cause(
            f"No node that answers has {address}. It may be behind "
            f"{some([End(*port) for port in topology.silent])}, where nothing answers: "
            "a wrong M_Key, or a hung node.",
            f"{Code.NOT_FOUND.recovery} {key_advice(subnet.keys.m, 'm')}",
        )
    return _Cause(
        f"The {node.kind} {node} has {address} and answers by route, so either the subnet manager "
        "has not routed the LID, or packets are being lost.",
        f"Try -d {route_text(node.route)}; `ibspark doctor` checks the subnet manager and keys.",
    )


def _where_route_ends(subnet: Subnet, topology: Topology, route: Route) -> _Cause:
    node, listing = topology.host, "`ibspark show nodes` lists each node's route."
    for hop, port in enumerate(route):
        end = End(node, port)
        if hop and not node.is_switch:
            return _Cause(f"The route passes {node.kind} {node}, which forwards nothing.", listing)
        if not node.is_switch and port != node.home_port:
            return _Cause(f"A route from this host starts with 0,{node.home_port}.", listing)
        if port not in node.ports:
            return _Cause(f"The {node.kind} {node} has no port {port}.", listing)
        if node.ports[port].state == PortState.DOWN:
            return _Cause(f"The link at {end} is down.", listing)
        if (peer := topology.peer(*end)) is None:
            text = f"The link at {end} is up, but nothing answers: a wrong M_Key, or a hung node."
            return _Cause(text, key_advice(subnet.keys.m, "m"))
        node = peer.node
    return _Cause(f"The {node.kind} {node} answers there now; packets were lost.", "Try again.")
