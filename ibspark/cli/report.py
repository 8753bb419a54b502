"""The upgrade's report: one HTML page that needs no other file, and runs no script."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from html import escape
from importlib.resources import files
from string import Template

from ibspark import __version__
from ibspark.cli.output import cell
from ibspark.fabric.topology import Node, Topology
from ibspark.ops.upgrade.model import Period, Row, Upgrade
from ibspark.values import counted, guid_text

_WIDTH, _PER_LINE, _LINE, _GAP = 1040, 30, 30, 60
_LABELLED = 10  # a level of up to this many switches has room for their names
_WORST_FIRST = ("failed", "undone", "planned", "staged", "upgraded", "current", "skipped")


def render(result: Upgrade, topology: Topology, simulated: bool) -> str:
    counts = Counter[str](row.outcome for row in result.switches)
    verdict = "Plan only" if result.dry_run else "Complete" if result.complete else "Incomplete"
    start, end = result.timeline[0].start, result.timeline[-1].end
    page = Template(files("ibspark.cli").joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        verdict=f"{verdict} (simulated fabric)" if simulated else verdict,
        verdict_class="failed" if result.problems else "planned" if result.dry_run else "upgraded",
        about=_text(
            f"{counted(len(result.switches), 'switch')}, from {topology.host.name}, "
            f"{datetime.fromtimestamp(start).astimezone():%Y-%m-%d %H:%M:%S %Z}, "
            f"{_duration(end - start)}. ibspark {__version__}."
        ),
        legend=" ".join(
            _badge(name, f"{counts[name]} {name}") for name in _WORST_FIRST if counts[name]
        ),
        problems=_section("Undone or unproven", result.problems),
        picture=_picture(topology, result.switches),
        timeline="\n".join(_timeline(result.timeline)),
        rows="\n".join(
            map(_row, sorted(result.switches, key=lambda r: _WORST_FIRST.index(r.outcome)))
        ),
        images=_section("Images", sorted({_image(row) for row in result.switches if row.image})),
    )


def _text(value: object) -> str:
    return escape(cell(value))


def _badge(outcome: str, text: str) -> str:
    return f'<span class="badge {outcome}">{text}</span>'


def _section(title: str, items: Sequence[str]) -> str:
    listed = "".join(f"<li>{_text(item)}</li>" for item in items)
    return f"<h2>{title}</h2><ul>{listed}</ul>" if items else ""


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def _image(row: Row) -> str:
    return f"{row.switch.psid} {row.wanted_fw_version}: {row.image}"


def _cells(values: Iterable[object]) -> str:
    return "".join(f"<td>{_text(value)}</td>" for value in values)


def _row(row: Row) -> str:
    switch, after = row.switch, row.after
    lid = f"{switch.lid} → {after.lid}" if after and after.lid != switch.lid else switch.lid
    unseen = row.wave is not None and row.outcome == "failed"
    now = after.fw_version if after else "not known" if unseen else switch.fw_version
    cells = _cells(
        (
            *(lid, guid_text(switch.node_guid), switch.description, switch.chip, switch.psid),
            *(switch.fw_version, row.wanted_fw_version, now),
            f"{row.wave} canary" if row.canary else row.wave,
            None if row.seconds_down is None else _duration(row.seconds_down),
        )
    )
    note = f'<tr class="note"><td></td><td colspan="10">{_text(row.reason)}</td></tr>'
    return (
        f"<tr>{cells}<td>{_badge(row.outcome, row.outcome)}</td></tr>{note if row.reason else ''}"
    )


def _timeline(periods: Sequence[Period]) -> Iterator[str]:
    first = periods[0].start
    whole = max(periods[-1].end - first, 1e-9)
    for title, start, end in periods:
        place = f"margin-left:{(start - first) / whole:.2%};width:{(end - start) / whole:.2%}"
        cells = _cells((f"{datetime.fromtimestamp(start):%H:%M:%S}", title, _duration(end - start)))
        yield f'<tr>{cells}<td class="track"><div style="{place}"></div></td></tr>'


def _picture(topology: Topology, rows: Sequence[Row]) -> str:
    """Switches with hosts at the bottom, and each other one by its distance from those."""
    by_guid = {row.switch.node_guid: row for row in rows}
    places: dict[Node, tuple[float, float]] = {}
    marks, y = [], 30.0
    for level in reversed(_levels(topology)):
        level.sort(key=lambda node: (node.lid or 0, node.guid))
        across = min(len(level), _PER_LINE)
        for index, node in enumerate(level):
            line, column = divmod(index, across)
            places[node] = _WIDTH * (column + 0.5) / across, y + line * _LINE
            marks.append(_mark(node, by_guid[node.guid], *places[node], len(level) <= _LABELLED))
        y += (len(level) - 1) // across * _LINE + _LINE + _GAP
    pairs = {
        (c.a.node, c.b.node) for c in topology.cables if c.a.node in places and c.b.node in places
    }
    lines = sorted("M{:.0f} {:.0f}L{:.0f} {:.0f}".format(*places[a], *places[b]) for a, b in pairs)
    opacity = min(0.6, max(0.12, 30 / (len(lines) + 1)))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {y - _GAP + 10:.0f}" role="img" aria-label="The fabric">'
        f'<path d="{"".join(lines)}" opacity="{opacity:.2f}"/>{"".join(marks)}</svg>'
    )


def _levels(topology: Topology) -> list[list[Node]]:
    neighbours = {node: topology.neighbours(node.guid) for node in topology.switches}
    queue = [node for node, near in neighbours.items() if not all(n.is_switch for n in near)]
    height = dict.fromkeys(queue, 0)
    for node in queue:
        for other in neighbours[node]:
            if other in neighbours and other not in height:
                height[other] = height[node] + 1
                queue.append(other)
    levels = defaultdict(list)
    for node in topology.switches:
        levels[height.get(node, 0)].append(node)
    return [levels[number] for number in sorted(levels)]


def _mark(node: Node, row: Row, x: float, y: float, labelled: bool) -> str:
    name = f'<text class="name" y="27">{_text(node.name[:18])}</text>' if labelled else ""
    return (
        f'<g transform="translate({x:.0f} {y:.0f})"><title>{_text(node)}: {row.outcome}</title>'
        f'<rect class="{row.outcome}" x="-16" y="-11" width="32" height="22" rx="4"/>'
        f'<text y="4">{_text(node.lid)}</text>{name}</g>'
    )
