"""What `ibspark sim set` can change, as NAME=VALUE."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import NodeType
from ibspark.sim.blueprint import Controller, Service
from ibspark.sim.chips import OPTIONS
from ibspark.sim.chips.options import FIXED_AT_FACTORY, parse_option
from ibspark.sim.fabric import SimFabric
from ibspark.sim.faults import BLACKOUT_SECONDS
from ibspark.sim.node import SimNode
from ibspark.sim.port import SimPort
from ibspark.values import ALL_ONES, match_guid

_MOST_CONTROLLERS = 255
_A_DAY = 86400


class Setting(NamedTuple):
    holder: str  # "faults", "fabric", "manager" or "node"; "event" for what happens once
    parse: Callable[[str], Any]
    help: str


class Row(NamedTuple):
    name: str
    value: object
    help: str


def _between(low: float, high: float, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        if not low <= (value := parse(text)) <= high:
            raise ValueError(f"it must be from {low} to {high}")
        return value

    return checked


def _whole(high: int) -> Callable[[str], Any]:
    return _between(0, high, partial(int, base=0))


def _flag(text: str) -> bool:
    if text.lower() not in ("on", "yes", "true", "1", "off", "no", "false", "0"):
        raise ValueError("it must be on or off")
    return text.lower() in ("on", "yes", "true", "1")


_rate = _between(0, 1, lambda text: float(text[:-1]) / 100 if text[-1:] == "%" else float(text))
_seconds = _between(0, _A_DAY, float)

SETTINGS = {
    "seed": Setting("faults", _whole(ALL_ONES), "Seeds every random fault."),
    "lose_requests": Setting("faults", _rate, "The share of requests lost: 0.01, or 1%."),
    "lose_replies": Setting("faults", _rate, "The share carried out, with the reply lost."),
    "late": Setting("faults", _rate, "The share of replies that come after the timeout."),
    "doubled": Setting("faults", _rate, "The share of replies that come twice."),
    "stray": Setting("faults", _rate, "The share that follow one with a wrong id or sender."),
    "busy": Setting("faults", _rate, "The share answered as busy, and not carried out."),
    "boot_seconds": Setting("fabric", _seconds, "How long a reset keeps links down."),
    "sweep_seconds": Setting("manager", _seconds, "How long a new link waits to become active."),
    "sm": Setting("manager", _flag, "The built-in subnet manager runs."),
    "description": Setting("node", str, "The node description."),
    "silent": Setting("node", _flag, "The node forwards, and never answers."),
    "managed": Setting("node", _flag, "The switch has an enhanced port 0."),
    "m_key": Setting("node", _whole(ALL_ONES), "The M_Key; 0 is none."),
    "m_key_protection": Setting("node", _whole(3), "From 2 on, reads need the M_Key too."),
    "vs_key": Setting("node", _whole(ALL_ONES), "The key of vendor MADs; 0 is none."),
    "stays_down": Setting("node", _flag, "After a reset the switch needs a power cycle."),
    "lid_changes": Setting("node", _flag, "The switch gets a new LID at each restart."),
    "narrow_port": Setting("node", _whole(254), "This port comes back from a restart at 1x."),
    "drop_link": Setting("event", _whole(254), "Drop this port's link, for good or `seconds`."),
    "swap_lids": Setting("event", str, "Swap LIDs with this node; lose MADs for `seconds` (0.1)."),
    "rotate_keys": Setting(
        "event", Path, "Give all nodes new keys, and write them to this folder."
    ),
    "at": Setting("event", _whole(ALL_ONES), "Put those three off until the Nth MAD from now."),
    "seconds": Setting("event", _seconds, "How long the drop or the swap lasts."),
    "host": Setting("event", _whole(254), "Make this port of the adapter our own."),
    "service": Setting("event", str, "Register a service of this name for the node."),
    "io_controller": Setting("event", str, "Add an I/O controller of this name to the node."),
}
_ATTRIBUTES = {"sm": "enabled"}
_NEED_ONE_NODE = ("drop_link", "swap_lids", "host", "service", "io_controller")
_CHIP_OPTIONS = [name for name in OPTIONS if name not in FIXED_AT_FACTORY]


def find_node(fabric: SimFabric, text: str) -> SimNode:
    number = match_guid(text)
    if number is None:
        digits = text.lower().removeprefix("lid-")
        if not (digits.isascii() and digits.isdigit() and len(digits) <= 5 and digits[0] != "0"):
            raise IbsparkError(Code.BAD_TARGET, f"{text!r} is no LID or GUID.", "Give one of them.")
        number = int(digits)
    return fabric.node(number)


def split_pairs(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise IbsparkError(Code.USAGE, f"{pair!r} is not NAME=VALUE.")
    split = (pair.split("=", 1) for pair in pairs)
    return {name.strip().lower().replace("-", "_"): value.strip() for name, value in split}


def listing(fabric: SimFabric, node: SimNode) -> Iterator[Row]:
    for name, setting in SETTINGS.items():
        value = None
        if setting.holder != "event":
            value = getattr(_holders(fabric, setting, [node])[0], _ATTRIBUTES.get(name, name))
        yield Row(name, "hidden" if name.endswith("_key") and value else value, setting.help)
    for name in _CHIP_OPTIONS if node.is_switch else ():
        yield Row(name, getattr(node.chip.options, name), OPTIONS[name].help)


def change(fabric: SimFabric, nodes: Sequence[SimNode], texts: dict[str, str]) -> None:
    """Apply all of the settings or, if one is wrong, none."""
    values = {name: _parse(name, text) for name, text in texts.items()}
    steps: list[Callable[[], object]] = []
    for name, value in values.items():
        if name in _NEED_ONE_NODE and len(nodes) != 1:
            raise IbsparkError(Code.USAGE, f"{name} is for one node.", "Name it with -d.")
        if name not in SETTINGS:
            if not all(node.is_switch for node in nodes):
                raise IbsparkError(Code.USAGE, f"{name} is for switches only.")
            steps += [partial(node.chip.set_option, name, value) for node in nodes]
        elif SETTINGS[name].holder != "event":
            for node in nodes if name == "narrow_port" and value else ():
                _cabled_port(node, value)
            holders = _holders(fabric, SETTINGS[name], nodes)
            steps += [partial(setattr, h, _ATTRIBUTES.get(name, name), value) for h in holders]
    events = list(_events(fabric, nodes[0], values))
    for step in (*steps, *events):
        step()
    for node in nodes:  # a chip that was blanked has another GUID
        fabric.register(node)
    fabric.manager.wake()


def _parse(name: str, text: str) -> Any:
    if name in FIXED_AT_FACTORY:
        advice = f"Use `ibspark sim create --option {name}=VALUE`."
        raise IbsparkError(Code.USAGE, f"{name} is fixed when a switch is made.", advice)
    if name in OPTIONS:
        return parse_option(name, text)
    if name not in SETTINGS:
        advice = "`ibspark sim set DIR` lists the settings."
        raise IbsparkError(Code.USAGE, f"There is no setting {name!r}.", advice)
    try:
        return SETTINGS[name].parse(text)
    except ValueError as error:
        reason = str(error) if str(error).startswith("it must") else "it must be a number"
        message = f"Wrong value for {name}: {reason}."
        raise IbsparkError(Code.USAGE, message, SETTINGS[name].help) from None


def _holders(fabric: SimFabric, setting: Setting, nodes: Sequence[SimNode]) -> Sequence[object]:
    whole = {"faults": fabric.faults, "fabric": fabric, "manager": fabric.manager}
    return nodes if setting.holder == "node" else [whole[setting.holder]]


def _events(
    fabric: SimFabric, node: SimNode, values: dict[str, Any]
) -> Iterator[Callable[[], object]]:
    faults, at = fabric.faults, values.get("at", 0)
    if values.keys() & {"at", "seconds"} and not values.keys() & {
        *_NEED_ONE_NODE[:2],
        "rotate_keys",
    }:
        raise IbsparkError(
            Code.USAGE, "at and seconds go with drop_link, swap_lids or rotate_keys."
        )
    if "rotate_keys" in values:
        yield partial(faults.rotate_keys, values["rotate_keys"], at=at)
    if "drop_link" in values:
        port = _cabled_port(node, values["drop_link"])
        yield partial(faults.drop_link, port, at=at, seconds=values.get("seconds", math.inf))
    if "swap_lids" in values:
        other, blackout = find_node(fabric, values["swap_lids"]), values.get("seconds")
        blackout = BLACKOUT_SECONDS if blackout is None else blackout
        yield partial(faults.swap_lids, node, other, at=at, blackout=blackout)
    if "host" in values:
        if node.node_type != NodeType.ADAPTER:
            raise IbsparkError(Code.USAGE, "Only an adapter can be the host.", "Name one with -d.")
        yield partial(fabric.manager.move_to, _cabled_port(node, values["host"]))
    if "service" in values:
        services = [*node.services, Service(len(node.services) + 1, values["service"])]
        yield partial(setattr, node, "services", services)
    if "io_controller" in values:
        guid = (node.guid + len(node.controllers) + 1) & ALL_ONES
        added = Controller(guid, values["io_controller"], [Service(guid, f"SRP.T10:{guid:016X}")])
        yield partial(setattr, node, "controllers", [*node.controllers, added][:_MOST_CONTROLLERS])


def _cabled_port(node: SimNode, number: int) -> SimPort:
    port = node.ports.get(number)
    if port is None or port.peer is None:
        raise IbsparkError(Code.BAD_PORT, f"{node.description!r} has no cable in port {number}.")
    return port
