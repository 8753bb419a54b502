"""Views of what runs on the fabric: subnet managers, registered services and I/O controllers."""

from collections.abc import Awaitable, Callable
from ipaddress import IPv6Address
from typing import NamedTuple, TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import End
from ibspark.mad.attributes import Capability, SmInfo
from ibspark.mad.link import PROBE_TRIES, Link, NoAnswer, Refused
from ibspark.mad.packet import MAD_SIZE, Address, Class, Method
from ibspark.mad.services import (
    SA_NO_RECORDS,
    IoControllerProfile,
    IoUnitInfo,
    SaHeader,
    ServiceEntries,
    ServiceEntry,
    ServiceRecord,
)
from ibspark.mad.tasks import each
from ibspark.ops.session import Session
from ibspark.ops.views import Gaps, Properties, View, gaps_of, properties, survey

T = TypeVar("T")

SM_STATES = ("inactive", "discovering", "standby", "master")
_AT_ONCE = 16
_SA_SECONDS = 3.0
_ENTRIES_PER_MAD = ServiceEntries.SIZE // ServiceEntry.SIZE


class SubnetManager(NamedTuple):
    port_guid: int
    node_guid: int
    description: str
    lid: int | None
    state: str
    priority: int
    activity_count: int
    subnet_prefix: str
    lmc: int
    subnet_timeout: int


class Service(NamedTuple):
    name: str
    service_id: str
    gid: str
    port_guid: int
    p_key: str
    properties: Properties


class IoService(NamedTuple):
    name: str
    service_id: str


class IoController(NamedTuple):
    slot: int
    guid: int
    description: str
    services: list[IoService]
    properties: Properties


class IoUnit(NamedTuple):
    node_guid: int
    description: str
    lid: int | None
    controllers: list[IoController]
    properties: Properties


def sm_state(info: SmInfo) -> str:
    return SM_STATES[info.state] if info.state < len(SM_STATES) else "unknown"


async def view_managers(session: Session, target: int | str | None) -> View[SubnetManager]:
    async def read(end: End, link: Link) -> SubnetManager:
        (node, number), info = end, await link.get(SmInfo, tries=PROBE_TRIES)
        port = node.ports[number]
        return SubnetManager(
            info.guid,
            node.guid,
            node.name,
            node.port_lid(number),
            sm_state(info),
            info.priority,
            info.activity_count,
            properties(port)["gid_prefix"],
            port.lmc,
            port.subnet_timeout,
        )

    return await _ask_capable(session, target, Capability.IS_SM, "a subnet manager", read)


async def view_io_units(session: Session, target: int | str | None) -> View[IoUnit]:
    async def read(end: End, link: Link) -> IoUnit:
        link = await link.by_lid()
        unit = await link.get(IoUnitInfo, tries=PROBE_TRIES)
        slots = unit.controllers.hex()[: unit.max_controllers]
        controllers = [await _controller(link, n) for n, use in enumerate(slots, 1) if use == "1"]
        details = properties(unit) | {"controllers": slots}
        return IoUnit(end.guid, end.node.name, link.address.lid, controllers, details)

    await session.subnet.require_sm("I/O units, which only a LID leads to")
    return await _ask_capable(session, target, Capability.DEVICE_MANAGEMENT, "an I/O unit", read)


async def view_services(session: Session, target: int | str | None) -> View[Service]:
    subnet = session.subnet
    await subnet.require_sm("the subnet administrator")
    guids = None
    if target is not None:
        _, (node,) = await survey(session, target)
        guids = {node.port_guid(port) for port in node.end_ports}
    link = Link(subnet.client, subnet.keys, Address((await subnet.local_port_info()).sm_lid))
    try:
        reply = await link.request(
            Class.SA, Method.GET_TABLE, ServiceRecord.ID, tries=PROBE_TRIES, timeout=_SA_SECONDS
        )
    except NoAnswer as silence:
        message = f"No subnet administrator answers at {link.address}, where this host expects it."
        raise IbsparkError(Code.NO_SM, message, "Run `ibspark doctor`.") from silence
    except Refused as refusal:
        if refusal.status != SA_NO_RECORDS:
            raise
        return View([], Gaps())
    records, whole = service_records(reply)
    items = [_service(record) for record in records if guids is None or record.port_guid in guids]
    problems = () if whole else ("The subnet administrator's reply was cut short.",)
    return View(items, Gaps(problems=problems))


def service_records(reply: bytes) -> tuple[list[ServiceRecord], bool]:
    """The records in a table, and whether it is whole."""
    header = SaHeader(reply)
    stride = header.record_words * 8
    if stride < ServiceRecord.SIZE:
        return [], stride == 0
    starts = range(SaHeader.SIZE, len(reply) - stride + 1, stride)
    records = [ServiceRecord(reply[start : start + stride]) for start in starts]
    # A transport that does not reassemble hands over one MAD, which ends inside a record.
    cut = len(reply) == MAD_SIZE and any(reply[SaHeader.SIZE + len(records) * stride :])
    return records, not cut


def _service(record: ServiceRecord) -> Service:
    shown = properties(record)
    gid = str(IPv6Address(record.gid_prefix << 64 | record.port_guid))
    return Service(record.name, shown["service_id"], gid, record.port_guid, shown["p_key"], shown)


async def _controller(link: Link, slot: int) -> IoController:
    profile = await link.get(IoControllerProfile, slot)
    services = []
    for first in range(0, profile.service_entries, _ENTRIES_PER_MAD):
        count = min(_ENTRIES_PER_MAD, profile.service_entries - first)
        entries = await link.get(ServiceEntries, slot << 16 | (first + count - 1) << 8 | first)
        for index in range(count):
            entry = ServiceEntry(entries.raw[index * ServiceEntry.SIZE :])
            services.append(IoService(**properties(entry)))
    return IoController(slot, profile.guid, profile.description, services, properties(profile))


async def _ask_capable(
    session: Session,
    target: int | str | None,
    capability: Capability,
    role: str,
    read: Callable[[End, Link], Awaitable[T]],
) -> View[T]:
    """`read` each port that claims `capability`. One that then fails is a gap, not an error."""
    topology, nodes = await survey(session, target)
    gaps = gaps_of(topology)
    problems = list(gaps.problems)

    async def ask(end: End) -> list[T]:
        try:
            return [await read(end, await session.subnet.reach(*end))]
        except IbsparkError as error:
            if error.code not in (Code.NO_ANSWER, Code.SWITCH_REFUSED, Code.NO_SM, Code.STALLED):
                raise
            problems.append(f"The {end} claims to be {role}, but: {error.message}")
            return []

    ends = [End(n, port) for n in nodes for port in n.end_ports if n.capable(port, capability)]
    items = [item for found in await each(ends, ask, _AT_ONCE) for item in found]
    return View(items, gaps._replace(problems=tuple(problems)))
