"""`port`, in the layout of ibportstate, and `counters`."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.labels import label
from ibspark.cli.options import Device, DryRun
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.ports import PortStatus
from ibspark.fabric.rates import Speed, speeds_text
from ibspark.values import guid_text

if TYPE_CHECKING:
    from ibspark.ops.counters import CounterReport, Counters
    from ibspark.ops.ports import Action, PortChange, PortReport

_ACTIONS = ("query", "enable", "disable", "reset", "speed")
_PHYSICAL_STATES = {
    4: "PortConfigurationTraining",
    5: "LinkUp",
    6: "LinkErrorRecovery",
    7: "PhyTest",
}
_STATES = "LinkState|PhysLinkState"
_ENABLED_SPEEDS = "LinkSpeed.*Enabled"
_SPEEDS = "LinkSpeed.*(Enabled|Active)"
_TRAFFIC = ("transmit_data", "receive_data", "transmit_packets", "receive_packets", "transmit_wait")
_BYTES_PER_WORD = 4


@command
def port(
    run: Run,
    number: Annotated[int, Argument(metavar="N", help="The switch's port.")],
    device: Device,
    action: Annotated[
        str, Argument(metavar="[ACTION]", help="query, enable, disable, reset or speed.")
    ] = "query",
    speed: Annotated[
        str | None,
        Argument(
            metavar="[SPEED]",
            help="sdr to ndr, several with commas, all, ibportstate's number, or query.",
        ),
    ] = None,
    cut_own_path: Annotated[
        bool, Option("--cut-own-path", help="Allow cutting this host off from the switch.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Query, enable, disable or reset a switch's port, or set its speed.

    A change that cuts off nodes lists them and asks. A new speed takes effect at the next reset.

    Example: ibspark -d 8 port 2 disable
    ibspark -d 8 port 23 speed sdr
    """
    action = action.lower()
    if action not in _ACTIONS:
        raise IbsparkError(Code.USAGE, f"{action!r} is not one of {', '.join(_ACTIONS)}.")
    if speed is not None and action != "speed":
        raise IbsparkError(Code.USAGE, f"`{action}` takes no value; give one action at a time.")
    with run.connect() as fabric:
        switch = fabric.switch(device)
        if action == "query" or (action == "speed" and (speed or "query").lower() == "query"):
            _show(run, switch.port(number, peer=action == "query"), whole=action == "query")
            return
        change = switch.change_port(
            number,
            cast("Action", action),
            "all" if speed is None else speed,
            cut_own_path=cut_own_path,
            **run.asking(dry_run),
        )
    _show_change(run, change, dry_run)


def _show(run: Run, report: "PortReport", *, whole: bool) -> None:
    own, peer = report
    lines = _block("PortInfo", own, ".*" if whole else _SPEEDS)
    if peer:
        place = f"Lid {own.lid} DR path 0,{own.port}" if own.lid else f"DR path {peer.route}"
        lines += _block("Peer PortInfo", peer, ".*", place)
    run.result(report, lines)
    if whole and own.port and own.up and not peer:
        output.hint("The peer does not answer: a wrong M_Key, or a hung node.")


def _show_change(run: Run, change: "PortChange", dry_run: bool) -> None:
    before, after, number = change.before, change.after, change.before.port
    first, second = {"speed": (_ENABLED_SPEEDS, _SPEEDS), "reset": (_STATES, _STATES)}.get(
        change.action, (".*", _STATES)
    )
    lines = _block("Initial PortInfo", before, first)
    if after and change.changed:
        lines += _block("After PortInfo set", after, second)
    needed = change.action == "reset" or bool(change.undo)
    if dry_run and needed:
        speeds = f"enable only {speeds_text(change.speeds)} on" if change.speeds else change.action
        lines.append(f"Would {speeds} port {number}. Nothing was changed.")
    undo = _command_line(run, change.undo) if change.undo else None
    run.result(change._asdict() | {"undo": undo}, lines)

    if not needed:
        output.hint(f"Port {number} is already like that; nothing was changed.")
    if not change.changed:
        return
    if after is None:
        output.hint("No reply came, as expected: the change cut this host's path.")
    elif change.speeds and after.up and after.speed != max(change.speeds):
        reset = _command_line(run, (*change.undo[:4], "reset"))
        output.hint(f"The link stays at {after.speed} until the port is reset:\n  {reset}")
    if undo:
        where = ", from a host that reaches the switch" if change.cuts_own_path else ""
        output.hint(f"To undo{where}:\n  {undo}")


def _command_line(run: Run, arguments: Iterable[str]) -> str:
    """A command that reaches the same fabric in the same way."""
    options = {"--sim": run.sim, "-C": run.adapter, "-P": run.local_port} | {
        "--" + name.replace("_", "-"): run.settings[name]
        for name in ("key_dir", "m_key_file", "vs_key_file")
    }
    words = [str(w) for option in options.items() if option[1] is not None for w in option]
    return shlex.join(["ibspark", *words, *arguments])


def _block(title: str, port: PortStatus, wanted: str, place: str | None = None) -> list[str]:
    place = place or (f"Lid {port.lid}" if port.lid else f"DR path {port.route}")
    lines = [f"{n + ':':.<33}{value}" for n, value in _fields(port) if re.fullmatch(wanted, n)]
    return [f"{title}:", f"# Port info: {place} port {port.port}", *lines]


def _fields(port: PortStatus) -> Iterator[tuple[str, str]]:
    state, physical = port.state, port.physical_state
    yield "LinkState", state.name.title() if state else output.UNKNOWN
    yield (
        "PhysLinkState",
        _PHYSICAL_STATES.get(physical, physical.name.title()) if physical else output.UNKNOWN,
    )
    yield "LinkWidthSupported", _either(f"{lanes}X" for lanes in port.widths_supported)
    yield "LinkWidthEnabled", _either(f"{lanes}X" for lanes in port.widths_enabled)
    yield "LinkWidthActive", f"{port.width}X" if port.width else output.UNKNOWN
    yield "LinkSpeedSupported", _rates(port.speeds_supported, extended=False)
    yield "LinkSpeedEnabled", _rates(port.speeds_enabled, extended=False)
    yield "LinkSpeedActive", _rates([port.base_speed], extended=False)
    if any(speed >= Speed.FDR for speed in port.speeds_supported):
        yield "LinkSpeedExtSupported", _rates(port.speeds_supported, extended=True)
        yield "LinkSpeedExtEnabled", _rates(port.speeds_enabled, extended=True)
        yield "LinkSpeedExtActive", _rates([port.speed], extended=True)


def _rates(speeds: Collection[Speed], *, extended: bool) -> str:
    chosen = [f"{s.gbps} Gbps" for s in speeds if s and (s >= Speed.FDR) == extended]
    return "No Extended Speed" if extended and not chosen else _either(chosen)


def _either(choices: Iterable[str]) -> str:
    return " or ".join(choices) or output.UNKNOWN


@command
def counters(
    run: Run,
    device: Device,
    number: Annotated[
        int | None, Argument(metavar="[PORT]", help="Without one, every port.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Clear them after reading.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Read a switch's traffic and error counters, and clear them if asked.

    Example: ibspark -d 8 counters
    ibspark -d 8 counters 16 --clear
    """
    with run.connect() as fabric:
        switch = fabric.switch(device)
        if clear:
            report = switch.clear_counters(number, progress=run.dialogue.progress, dry_run=dry_run)
        else:
            report = switch.counters(number)
    lines = _counter_table(report) if number is None else _counter_list(report)
    if clear:
        ports = "every port" if number is None else f"port {number}"
        lines.append(f"{'Cleared' if report.cleared else 'Would clear'} the counters of {ports}.")
    run.result(report, lines)
    if not report.cleared and any(port.saturated for port in report.ports):
        output.hint("A counter marked + has stopped at its largest value; --clear restarts it.")


def _counter_list(report: "CounterReport") -> list[str]:
    (port,) = report.ports
    pairs = ((label(name.replace("_data", "_bytes")), _count(port, name)) for name in port.values)
    title = f"Port {port.port} of switch {guid_text(report.node_guid)}, LID {report.lid}:"
    return [title, *output.fields(pairs, 28)]


def _counter_table(report: "CounterReport") -> list[str]:
    rows: list[tuple[object, ...]] = []
    for port in report.ports:
        errors = [
            f"{name.replace('_', ' ')} {_count(port, name)}"
            for name, value in port.values.items()
            if value and name not in _TRAFFIC
        ]
        traffic = _count(port, "transmit_data"), _count(port, "receive_data")
        rows.append((port.port, *traffic, errors[0] if errors else None))
        rows += (("", "", "", error) for error in errors[1:])
    return output.table(("port", "bytes-out", "bytes-in", "errors"), rows)


def _count(port: "Counters", name: str) -> str:
    value = port.values[name] * (_BYTES_PER_WORD if name.endswith("_data") else 1)
    return f"{value}+" if name in port.saturated else str(value)
