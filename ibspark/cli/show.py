"""`show`: a summary table of the fabric, or one node's full properties."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from typer import Argument

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.labels import label
from ibspark.cli.options import MaybeDevice
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.rates import Speed
from ibspark.ops.services import IoUnit, Service, SubnetManager
from ibspark.ops.views import LinkEnd, LinkView, NodeView, PortView, View
from ibspark.values import guid_text


@command
def show(
    run: Run,
    view: Annotated[
        str, Argument(metavar="VIEW", help="nodes, ports, links, sm, services or iocs.")
    ],
    number: Annotated[
        int | None, Argument(metavar="[PORT]", help="With -d and ports: this port in full.")
    ] = None,
    device: MaybeDevice = None,
) -> None:
    """Show the fabric's nodes, ports, links, subnet managers, services or I/O controllers.

    With -d it shows one node, in full.

    Example: ibspark show ports
    ibspark -d 8 show nodes
    """
    name = next((known for known in _VIEWS if view.lower() in (known, known.rstrip("s"))), None)
    if name is None:
        raise IbsparkError(Code.USAGE, f"{view!r} is not one of {', '.join(_VIEWS)}.")
    if number is not None and (name != "ports" or device is None):
        raise IbsparkError(Code.USAGE, "A port number goes only with `-d TARGET show ports`.")
    method, render = _VIEWS[name]
    with run.connect() as fabric:
        found: View[Any] = getattr(fabric, method)(device)
    items = [item for item in found.items if number is None or item.port == number]
    if number is not None and not items:
        raise IbsparkError(Code.BAD_PORT, f"The node has no port {number} on this fabric.")
    document = {name: items, "complete": found.complete, **found.gaps._asdict()}
    run.result(document, render(items, device is not None) if items else ())
    if not items:
        output.hint(f"No {method.replace('_', ' ').replace('io ', 'I/O ')} found.")
    output.report_gaps(found.gaps.problems)


def _nodes(nodes: list[NodeView], full: bool) -> Iterator[str]:
    if full:
        yield from _properties(nodes[0]._asdict())
        return
    chips = Counter(node.chassis_guid for node in nodes)
    rows = [(guid_text(n.node_guid), n.kind, n.lid, n.route, n.description) for n in nodes]
    heading, *lines = output.table(("node-guid", "type", "lid", "route", "description"), rows)
    yield heading
    previous = None
    for node, line in zip(nodes, lines, strict=True):
        chassis = node.chassis_guid
        if chassis and chassis != previous:
            yield f"chassis {guid_text(chassis)}, {chips[chassis]} chips:"
        yield f"  {line}" if chassis else line
        previous = chassis


def _ports(ports: list[PortView], full: bool) -> Iterator[str]:
    rows = (
        (
            port.node_guid.to_bytes(8).hex(":"),
            port.port,
            port.lid or 0,
            port.state and port.state.name.lower(),
            _rate(port.width, port.speed),
        )
        for port in ports
    )
    yield from output.table(("node-guid", "port", "lid", "state", "link"), rows)
    if full:
        yield f"\nPort {ports[0].port}:"
        yield from _properties(ports[0]._asdict())
        if ports[1:]:
            output.hint("`show ports PORT` gives another port's properties.")


def _links(links: list[LinkView], full: bool) -> Iterator[str]:
    if not full:
        rows = (
            (*_end(local), *_end(remote), _rate(width, speed), remote.description)
            for local, remote, width, speed in links
        )
        yield from output.table(("node-guid", "port", "peer-guid", "port", "link", "peer"), rows)
        return
    for link in links:
        yield f"Port {link.local.port} of {link.local.kind} {guid_text(link.local.node_guid)}:"
        peer = {f"peer_{name}": value for name, value in link.remote._asdict().items()}
        yield from _properties(peer | {"link": _rate(link.width, link.speed)})


def _end(end: LinkEnd) -> tuple[str, int]:
    return guid_text(end.node_guid), end.port


def _managers(managers: list[SubnetManager], full: bool) -> Iterator[str]:
    rows = [(guid_text(m.port_guid), m.lid, m.state, m.priority, m.description) for m in managers]
    yield from output.table(("port-guid", "lid", "state", "priority", "description"), rows)
    for manager in managers if full else ():
        yield ""
        yield from _properties(manager._asdict())


def _services(services: list[Service], full: bool) -> Iterator[str]:
    rows = [(service.service_id, service.gid, service.p_key, service.name) for service in services]
    yield from output.table(("service-id", "gid", "p-key", "name"), rows)
    for service in services if full else ():
        yield ""
        yield from _properties(service._asdict())


def _io_units(units: list[IoUnit], full: bool) -> Iterator[str]:
    rows = [
        (guid_text(unit.node_guid), slot, guid_text(guid), len(services), description)
        for unit in units
        for slot, guid, description, services, _ in unit.controllers
    ]
    empty = [(guid_text(u.node_guid), None, None, None, None) for u in units if not u.controllers]
    headings = ("node-guid", "slot", "controller-guid", "services", "description")
    yield from output.table(headings, [*rows, *empty])
    for unit in units if full else ():
        yield "\nI/O unit:"
        yield from _properties(unit.properties)
        for controller in unit.controllers:
            yield f"\nController in slot {controller.slot}:"
            yield from _properties(controller.properties)
            services = (("Service", f"{s.service_id} {s.name}") for s in controller.services)
            yield from output.fields(services, 31)


def _rate(width: int, speed: Speed) -> str:
    return f"{width}x-{speed}".lower()


def _properties(values: Mapping[str, Any]) -> list[str]:
    """The summary's values, which are in words, then those properties that they lack."""
    shown = output.plain(values)
    for name, value in (shown.pop("properties", None) or {}).items():
        shown.setdefault(name, value)
    return output.fields(((label(n), output.cell(value)) for n, value in shown.items()), 31)


# The API's method, and the renderer.
_VIEWS: dict[str, tuple[str, Any]] = {
    "nodes": ("nodes", _nodes),
    "ports": ("ports", _ports),
    "links": ("links", _links),
    "sm": ("subnet_managers", _managers),
    "services": ("services", _services),
    "iocs": ("io_units", _io_units),
}
