"""A whole fabric as JSON values and bytes, and back."""

from typing import Any

from ibspark.mad.attributes import PortState
from ibspark.sim.blueprint import Controller, Service
from ibspark.sim.chips import load_chip
from ibspark.sim.clock import VirtualClock
from ibspark.sim.fabric import SimFabric
from ibspark.sim.faults import RATES
from ibspark.sim.node import SimNode
from ibspark.sim.port import SimPort

_FABRIC = ("mads", "boot_seconds", "clock_lead")
_MANAGER = ("enabled", "sweep_seconds", "sweep_at", "top_lid")
_FAULTS = ("seed", "planned", *RATES)
_NOT_STATE = {"fabric", "index", "is_switch", "in_flight", "peak_in_flight", "node", "number"}


def take(fabric: SimFabric) -> dict[str, Any]:
    return {
        "time": fabric.clock.time,
        "fabric": {name: getattr(fabric, name) for name in _FABRIC},
        "manager": {name: getattr(fabric.manager, name) for name in _MANAGER},
        "faults": {name: getattr(fabric.faults, name) for name in _FAULTS},
        "host": _place(fabric.router.host),
        "nodes": [_node_state(node) for node in fabric.nodes],
    }


def restore(state: dict[str, Any]) -> SimFabric:
    fabric = SimFabric(VirtualClock(state["time"]))
    for part, name in ((fabric, "fabric"), (fabric.manager, "manager"), (fabric.faults, "faults")):
        for attribute, value in state[name].items():
            setattr(part, attribute, value)
    # Each command continues the seeded sequence from a new place, so a rerun meets new faults.
    fabric.faults.random.seed(f"{fabric.faults.seed} {fabric.mads}")

    ports = [port for saved in state["nodes"] for port in _add_node(fabric, saved)]
    for port, peer in ports:
        port.peer = fabric.nodes[peer[0]].ports[peer[1]]
    node, number = state["host"]
    fabric.router.start_from(fabric.nodes[node].ports[number])

    # What was under way follows from the state, so no event needs saving.
    if fabric.manager.sweep_at:
        fabric.schedule(fabric.manager.sweep_at, fabric.manager.sweep)
    for switch in fabric.switches:
        fabric.await_boot(switch)
    for port, _ in ports:
        if port.state in (PortState.INITIALIZE, PortState.ARMED):
            fabric.manager.notice(port)
        elif port.down_until:
            fabric.await_training(port)
    return fabric


def _place(port: SimPort) -> list[int]:
    return [port.node.index, port.number]


def _own(holder: SimNode | SimPort) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if name not in _NOT_STATE}


def _node_state(node: SimNode) -> dict[str, Any]:
    state = _own(node)
    state["ports"] = [
        _own(port) | ({"peer": _place(port.peer)} if port.peer else {})
        for port in node.ports.values()
    ]
    if node.is_switch:
        state["chip"] = node.chip.save()
    return state


def _add_node(fabric: SimFabric, state: dict[str, Any]) -> list[tuple[SimPort, list[int]]]:
    """Gives the node's cabled ports, each with its peer's place."""
    ports, chip = state.pop("ports"), state.pop("chip", None)
    node = fabric.add_node(state["node_type"], len(ports) - (chip is not None))
    vars(node).update(state)
    node.services = [Service(*service) for service in node.services]
    node.controllers = [
        Controller(guid, description, [Service(*service) for service in services])
        for guid, description, services in node.controllers
    ]
    if chip is not None:
        node.chip = load_chip(node, chip)
    cabled = []
    for port, saved in zip(node.ports.values(), ports, strict=True):
        if peer := saved.pop("peer", None):
            cabled.append((port, peer))
        vars(port).update(saved)
        if port.lid:
            fabric.router.set_lid(port, port.lid, port.lmc)
    fabric.register(node)
    return cabled
