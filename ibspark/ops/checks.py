"""`doctor`: each thing that must hold between this host and a switch, and what to run if not."""

import os
from typing import Literal, NamedTuple

from ibspark.device.chips import by_device_id
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.subnet import Subnet
from ibspark.fabric.topology import End, Node, Topology
from ibspark.mad.attributes import PortInfo, PortState, SmInfo
from ibspark.mad.keys import KeyFile
from ibspark.mad.link import PROBE_TRIES, Link, NoAnswer, Refused
from ibspark.mad.local_port import management_p_key_index
from ibspark.mad.packet import Address, Class, Method
from ibspark.mad.tasks import each
from ibspark.mad.transport import LocalPort
from ibspark.ops.services import sm_state
from ibspark.ops.session import Session
from ibspark.vsmad.wire import VendorAttribute

Status = Literal["ok", "warning", "failed", "skipped"]

START_SM = "Start one: `systemctl start opensm`."
_FULL_MEMBER = 0x8000
_AT_ONCE = 64
_LISTED = 3

# In the order in which connecting meets them.
_CONNECTING = {
    "library": (Code.NO_LIBRARY,),
    "link layer": (Code.NO_ADAPTER,),
    "port state": (Code.NO_ACTIVE_PORT,),
    "module": (Code.NO_MODULE,),
    "permission": (Code.NO_DEVICE_NODE, Code.NO_PERMISSION, Code.TRANSPORT),
}
_ON_THE_FABRIC = ("subnet manager", "P_Key", "fabric", "keys")


class Check(NamedTuple):
    name: str
    status: Status
    detail: str = ""
    fix: str | None = None


HOST_PASSED = (
    Check("library", "ok", "libibumad is installed."),
    Check("module", "ok", "ib_umad is loaded."),
    Check("permission", "ok", "This user can open the port's device."),
)


def checks_until(error: IbsparkError) -> list[Check]:
    """What a failure to connect tells about each check. Raises it if it concerns none."""
    names = [*_CONNECTING, *_ON_THE_FABRIC]
    for index, (name, codes) in enumerate(_CONNECTING.items()):
        if error.code in codes:
            return [
                *(Check(passed, "ok") for passed in names[:index]),
                Check(name, "failed", error.message, error.next_step),
                *(Check(later, "skipped") for later in names[index + 1 :]),
            ]
    raise error


async def check_fabric(session: Session) -> list[Check]:
    subnet = session.subnet
    checks = [_link_layer(session)]
    try:
        local = await subnet.local_port_info()
    except NoAnswer:
        detail = f"{subnet.port} does not answer its own host; it may want an M_Key."
        return [*checks, Check("keys", "failed", detail, key_advice(subnet.keys.m, "m"))]
    checks.append(check_port_state(subnet.port, local))
    if local.state == PortState.DOWN:
        return checks + [Check(name, "skipped") for name in _ON_THE_FABRIC]
    checks += [await _subnet_manager(subnet, local), check_p_key(subnet.port)]
    topology = await subnet.discover()
    return [*checks, _fabric(topology), await _keys(subnet, topology)]


def check_port_state(port: LocalPort, local: PortInfo) -> Check:
    if local.state == PortState.ACTIVE:
        return Check("port state", "ok", f"Active, with LID {local.lid}.")
    if local.state == PortState.DOWN:
        return Check("port state", "failed", f"{port} has no link.", Code.NO_ACTIVE_PORT.recovery)
    return Check("port state", "warning", "The link is up, but not active: only routes work.")


def check_p_key(port: LocalPort) -> Check:
    index = management_p_key_index(port)
    if index is not None and port.p_keys[index] & _FULL_MEMBER:
        return Check("P_Key", "ok", f"A full member of the default partition, at index {index}.")
    standing = "not a member" if index is None else "only a limited member"
    return Check(
        "P_Key",
        "failed" if index is None else "warning",
        f"{port} is {standing} of the default partition, which vendor and counter requests use.",
        "Make it a full member in OpenSM's partitions.conf, then `systemctl restart opensm`.",
    )


def key_advice(keys: KeyFile, kind: Literal["m", "vs"]) -> str:
    option = f"--{kind}-key-file FILE"
    if keys.path and os.access(keys.path, os.F_OK) and not os.access(keys.path, os.R_OK):
        return f"Run as a user who can read {keys.path}, or give {option}."
    stale = f"The keys in {keys.path} may be old. " if keys else ""
    return f"{stale}Copy the master subnet manager's keys, and give {option} or --key-dir DIR."


def holds_m_key(link: Link, end_port: PortInfo) -> bool:
    """Below protection level 2 any key may read; a wrong one sees another key, or none."""
    if end_port.m_key:
        return end_port.m_key == link.m_key
    return end_port.m_key_protection != 1  # the only level that answers and hides the key


def _link_layer(session: Session) -> Check:
    try:
        session.require_one_port()
    except IbsparkError as error:
        return Check("link layer", "warning", error.message, error.next_step)
    return Check("link layer", "ok", f"{session.subnet.port} is InfiniBand.")


async def _subnet_manager(subnet: Subnet, local: PortInfo) -> Check:
    name = "subnet manager"
    if local.state != PortState.ACTIVE:
        return Check(name, "failed", "None has activated this port, so LIDs do not work.", START_SM)
    link = Link(subnet.client, subnet.keys, Address(local.sm_lid))
    try:
        await link.identify()
        state = sm_state(await link.get(SmInfo, tries=PROBE_TRIES))
    except (NoAnswer, Refused):
        detail = f"None answers at {link.address}. A switch that restarts will get no LID."
        return Check(name, "failed", detail, START_SM)
    if state != "master":
        detail = f"The one at {link.address} is {state}, not master."
        return Check(name, "warning", detail, "Look at the others: `ibspark show sm`.")
    return Check(name, "ok", f"The master is at {link.address}.")


def _fabric(topology: Topology) -> Check:
    if topology.duplicates:
        detail = " ".join(map(str, topology.duplicates[:_LISTED]))
        return Check("fabric", "failed", detail, Code.DUPLICATE_GUID.recovery)
    counts = f"Nodes that answer: {len(topology.nodes)}. Switches: {len(topology.switches)}."
    return Check("fabric", "ok", counts)


async def _keys(subnet: Subnet, topology: Topology) -> Check:
    keys = subnet.keys
    if silent := [End(*port) for port in topology.silent]:
        detail = f"Nothing answers behind {some(silent)}: a wrong M_Key, or a hung node."
        return Check("keys", "failed", detail, key_advice(keys.m, "m"))
    if locked := [n for n in topology.switches if not holds_m_key(n.end_ports[0], n.ports[0])]:
        detail = f"The M_Key at hand can read, but not change, {some(locked)}."
        return Check("keys", "failed", detail, key_advice(keys.m, "m"))

    async def ignores_vendor_mads(node: Node) -> bool:
        link = await subnet.reach(node)
        try:
            if not link.directed:
                attribute = VendorAttribute.GENERAL_INFO
                await link.request(Class.VENDOR_0A, Method.GET, attribute, tries=PROBE_TRIES)
        except Refused:
            return False
        except NoAnswer:
            return True
        return False

    known = [node for node in topology.switches if by_device_id(node.info.device_id)]
    ignoring = await each(known, ignores_vendor_mads, _AT_ONCE)
    if deaf := [node for node, ignores in zip(known, ignoring, strict=True) if ignores]:
        detail = f"Vendor requests get no answer from {some(deaf)}: a wrong VS key, or P_Key."
        return Check("keys", "failed", detail, key_advice(keys.vs, "vs"))
    return Check("keys", "ok", f"None is refused. Loaded: {len(keys.m)} M, {len(keys.vs)} VS.")


def some(places: list[End] | list[Node]) -> str:
    more = f" and {len(places) - _LISTED} more" if len(places) > _LISTED else ""
    return ", ".join(map(str, places[:_LISTED])) + more
