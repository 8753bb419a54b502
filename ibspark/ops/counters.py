"""Reading and clearing a switch's port counters."""

from typing import NamedTuple

from ibspark.fabric.ports import require_port
from ibspark.fabric.topology import identity
from ibspark.journal import Change
from ibspark.mad.attributes import PerformanceInfo, PortCounters, PortCountersExtended
from ibspark.mad.link import Link
from ibspark.mad.tasks import each
from ibspark.ops.session import Operator, Session

_IN_FLIGHT = 4
_SELECTORS = ("port", "select", "select2")


class Counters(NamedTuple):
    """`values` has PortCounters' fields; the data counters are in 4-byte words."""

    port: int
    values: dict[str, int]
    saturated: tuple[str, ...]  # counters stop at their largest value until they are cleared


class CounterReport(NamedTuple):
    node_guid: int
    description: str
    lid: int
    traffic_bits: int  # 64 where the switch serves that, else 32
    ports: list[Counters]
    cleared: bool = False  # after they were read


async def read_counters(session: Session, link: Link, port: int | None) -> CounterReport:
    link, agent = await _agent(session, link, port)
    return await _read(session, link, agent, port)


async def clear_counters(
    session: Session, link: Link, port: int | None, operator: Operator
) -> CounterReport:
    session.require_one_port()
    link, agent = await _agent(session, link, port)
    report = await _read(session, link, agent, port)
    if operator.dry_run:
        return report
    detail = "clear all ports" if port is None else f"clear port {port}"
    system = identity(link).system_image_guid
    entry = Change(
        "counters", report.node_guid, system, report.lid, report.description, detail=detail
    )
    with session.sole_writer(report.node_guid):
        await link.confirm()
        with session.recorded(entry, operator):
            for number, _, _ in report.ports:
                wait = agent.has_transmit_wait
                await link.set(PortCounters(port=number, select=0xFFFF, select2=wait))
                if _is_wide(agent):
                    select = 0xFF if agent.has_all_wide_counters else 0x0F
                    await link.set(PortCountersExtended(port=number, select=select))
    return report._replace(cleared=True)


async def _agent(session: Session, link: Link, port: int | None) -> tuple[Link, PerformanceInfo]:
    require_port(link, port or 0)
    await session.subnet.require_sm("the counters, which only a LID leads to")
    link = await link.by_lid()
    return link, await link.get(PerformanceInfo)


def _is_wide(agent: PerformanceInfo) -> bool:
    return bool(agent.has_wide_traffic_counters or agent.has_all_wide_counters)


async def _read(
    session: Session, link: Link, agent: PerformanceInfo, port: int | None
) -> CounterReport:
    kinds = (PortCounters, PortCountersExtended) if _is_wide(agent) else (PortCounters,)
    largest = {name: most for kind in kinds for name, most in kind(b"\xff" * kind.SIZE).fields()}
    hidden = _SELECTORS if agent.has_transmit_wait else (*_SELECTORS, "transmit_wait")

    async def read(number: int) -> Counters:
        values: dict[str, int] = {}
        for kind in kinds:
            record = await link.get(kind, selector=kind(port=number))
            values |= {name: value for name, value in record.fields() if name not in hidden}
        return Counters(number, values, tuple(n for n in values if values[n] == largest[n]))

    info = identity(link)
    ports = await each(range(1, info.ports + 1) if port is None else [port], read, _IN_FLIGHT)
    name = await session.subnet.name_of(link)
    return CounterReport(info.node_guid, name, link.address.lid, 32 * len(kinds), ports)
