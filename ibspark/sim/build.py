"""Simulated fabrics: any blueprint, the Cisco note's chassis, a fat tree, or a site's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ibspark.device.chips import CHIPS, by_device_id
from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import NodeType
from ibspark.sim.blueprint import MAX_PORTS, Blueprint, Cable, End, NodeSpec
from ibspark.sim.chips import ChipSpec, new_chip
from ibspark.sim.fabric import SimFabric
from ibspark.sim.node import SimNode
from ibspark.sim.port import FDR10, SPEEDS, WIDTHS
from ibspark.values import Guids

ALL_CHIPS = tuple(name for name, chip in CHIPS.items() if chip.image_format)
MAX_LEAVES = 10_000

# Each chip's usual number of ports, and its top speed.
_SILICON = {
    "is3": (24, "DDR"),
    "is4": (36, "QDR"),
    "switchx": (36, "FDR"),
    "switchib": (36, "EDR"),
    "switchib2": (36, "EDR"),
    "quantum": (40, "HDR"),
    "quantum2": (64, "NDR"),
    "quantum3": (64, "NDR"),
    "unknown": (36, "QDR"),
}
_CHIP_FIELDS = ("fw_version", "psid", "serial", "code_size")
_UNKNOWN_DEVICE = 0x7E57
_CONNECTX = 0x634A

_MOST_TWO_LEVEL_LEAVES = 240
_LEAVES_PER_POD = 60

# The switch's port, and the host's GUID, LID and lanes. We sit on the first.
_NOTE_HOSTS = (
    (16, 0x00188B9097FE0696, 1, 4),
    (2, 0x00188B9097FE066E, 4, 4),
    (10, 0x00188B9097FE06B2, 2, 4),
    (13, 0x00188B9097FE0662, 5, 4),
    (14, 0x00188B9097FE06FA, 6, 1),
)


def build(blueprint: Blueprint, *, sm: bool = True) -> SimFabric:
    """A fabric that has settled. Without `sm` it has no LIDs and its links stay in Initialize."""
    fabric = SimFabric()
    fabric.manager.enabled = sm
    highest = [0] * len(blueprint.nodes)
    for cable in blueprint.cables:
        for node, port in (cable.one, cable.other):
            highest[node] = max(highest[node], port)
    for spec, needed in zip(blueprint.nodes, highest, strict=True):
        _add_node(fabric, spec, needed)
    for cable in blueprint.cables:
        _connect(fabric, cable)

    fabric.router.start_from(fabric.nodes[blueprint.host.node].ports[blueprint.host.port])
    fabric.manager.sweep_at = fabric.clock.time  # the sweep below, so that no other is scheduled
    for cable in blueprint.cables:
        fabric.train(fabric.nodes[cable.one.node].ports[cable.one.port])
    fabric.manager.top_lid = max(fabric.router.lids, default=0)
    fabric.manager.sweep()
    return fabric


def _add_node(fabric: SimFabric, spec: NodeSpec, ports_needed: int) -> None:
    chip = _chip_spec(spec) if spec.node_type == NodeType.SWITCH else None
    usual_ports, top_speed = _SILICON[chip.name] if chip else (1, "SDR")
    node = fabric.add_node(int(spec.node_type), max(spec.ports or usual_ports, ports_needed))
    node.guid, node.description = spec.guid, spec.description
    node.system_guid = _system_guid(spec)
    node.vendor_id, node.device_id = spec.vendor_id, spec.device_id
    node.managed, node.controllers, node.services = spec.managed, spec.controllers, spec.services
    _support(node, SPEEDS[top_speed], 4)
    if chip:
        node.chip = new_chip(node, chip)
        node.device_id = spec.device_id or node.chip.device_id
        node.up = node.chip.running
    for port in node.end_ports:
        port.guid = spec.port_guids.get(port.number, (spec.guid + port.number) % (1 << 64))
        if fabric.manager.enabled and (lid := spec.lids.get(port.number)):
            fabric.router.set_lid(port, lid, spec.lmc)
    fabric.register(node)


def _system_guid(spec: NodeSpec) -> int:
    return spec.guid if spec.system_guid is None else spec.system_guid


def _chip_spec(spec: NodeSpec) -> ChipSpec:
    known = by_device_id(spec.device_id)
    name = spec.chip or (known.name if known else "unknown")
    options = dict(spec.chip_options)
    if name.startswith("unknown"):
        name = "unknown"
        options.setdefault("device_id", spec.device_id or _UNKNOWN_DEVICE)
    if name not in _SILICON:
        raise IbsparkError(
            Code.USAGE, f"There is no chip {name!r}.", f"Choose from {', '.join(_SILICON)}."
        )
    fields = {field: options.pop(field) for field in _CHIP_FIELDS if field in options}
    guids = Guids(spec.guid, _system_guid(spec))
    return ChipSpec(name, guids, description=spec.description, options=options, **fields)


def _support(node: SimNode, speed: int, lanes: int) -> None:
    """A node has each standard speed up to its fastest; FDR10 only where a cable asks for it."""
    node.speeds |= speed | (speed - 1) & ~FDR10
    node.widths |= WIDTHS[1] | WIDTHS[lanes] | (WIDTHS[2] if speed >= SPEEDS["HDR"] else 0)


def _connect(fabric: SimFabric, cable: Cable) -> None:
    one, other = (fabric.nodes[node].ports[port] for node, port in (cable.one, cable.other))
    for port, peer in ((one, other), (other, one)):
        port.peer = peer
        if cable.width:
            port.cable_width = cable.width
        if cable.speed:
            port.cable_speed = SPEEDS[cable.speed.upper()]
            _support(port.node, port.cable_speed, cable.width or 4)
        elif port.node.is_switch:
            _support(port.node, SPEEDS["SDR"], cable.width or 4)
        else:  # an adapter is as fast as its switch
            _support(port.node, 1 << (peer.node.speeds.bit_length() - 1), cable.width or 4)


def note_fabric(chip: str = "is3", *, sm: bool = True, **chip_options: Any) -> SimFabric:
    """The note's switch at LID 8, or another chip in its place, with the note's five hosts."""
    switch = NodeSpec(0x0005AD0000000002, "Cisco Switch", chip, lids={0: 8}, vendor_id=0x5AD)
    if chip == "is3":
        switch = switch._replace(system_guid=0)
    nodes = [switch._replace(chip_options=chip_options)]
    cables: list[Cable] = []
    for port, guid, lid, lanes in _NOTE_HOSTS:
        name = "localhost HCA-1" if cables else "svbu-dell10g-intel16 HCA-1"
        cables.append(Cable(End(0, port), End(len(nodes), 1), lanes))
        nodes.append(_adapter(guid, name)._replace(ports=2, lids={1: lid}, system_guid=guid + 3))
    return build(Blueprint(nodes, cables, End(1, 1)), sm=sm)


def fat_tree(
    leaves: int,
    *,
    spines: int | None = None,
    hosts_per_leaf: int | None = None,
    chips: Sequence[str] = ALL_CHIPS,
    sm: bool = True,
    **chip_options: Any,
) -> SimFabric:
    """Every leaf cabled to every spine, with `chips` in turn. We sit on the first host.

    Past 240 leaves it is pods of 60, each with its own `spines`, under as many core switches.
    Switches come first in `nodes` and by LID: the leaves from LID 1, then spines, then cores.
    """
    if not 1 <= leaves <= MAX_LEAVES:
        raise IbsparkError(Code.USAGE, f"A fat tree has from 1 to {MAX_LEAVES} leaves.")
    pod_size = leaves if leaves <= _MOST_TWO_LEVEL_LEAVES else _LEAVES_PER_POD
    pods = -(-leaves // pod_size)
    spines = max(2, pod_size * 3 // 40) if spines is None else spines
    hosts = 2 if hosts_per_leaf is None else hosts_per_leaf
    if spines < 1 or hosts < 1 or spines + hosts > MAX_PORTS:
        raise IbsparkError(
            Code.USAGE, f"A leaf needs spines and hosts, {MAX_PORTS} at most in all."
        )

    levels = {"leaf": leaves, "spine": pods * spines, "core": spines if pods > 1 else 0}
    nodes = _switches(levels, chips, chip_options)
    cables = []
    for leaf in range(leaves):
        pod, place = divmod(leaf, pod_size)
        for host in range(hosts):
            number = leaf * hosts + host + 1
            cables.append(Cable(End(leaf, host + 1), End(len(nodes), 1)))
            nodes.append(_adapter(0x0002C90300000000 + number * 0x10, f"host-{number} HCA-1"))
        for spine in range(spines):
            above = End(leaves + pod * spines + spine, place + 1)
            cables.append(Cable(End(leaf, hosts + spine + 1), above))
    for spine in range(pods * spines if pods > 1 else 0):
        pod, place = divmod(spine, spines)
        above = End(leaves + pods * spines + place, pod + 1)
        cables.append(Cable(End(leaves + spine, pod_size + 1), above))
    return build(Blueprint(nodes, cables, cables[0].other), sm=sm)


def from_topology(path: Path, *, sm: bool = True, **chip_options: Any) -> SimFabric:
    """The fabric that a saved `ibnetdiscover` output describes."""
    from ibspark.sim.topology import read_topology

    blueprint = read_topology(path)
    nodes = [node._replace(chip_options=chip_options) for node in blueprint.nodes]
    return build(blueprint._replace(nodes=nodes), sm=sm)


def _switches(
    levels: Mapping[str, int], chips: Sequence[str], options: Mapping[str, Any]
) -> list[NodeSpec]:
    names = [f"{level}-{n}" for level, size in levels.items() for n in range(1, size + 1)]
    return [
        NodeSpec(
            0x0002C90200000000 + lid * 0x100,
            name,
            chips[(lid - 1) % len(chips)],
            lids={0: lid},
            chip_options=options,
        )
        for lid, name in enumerate(names, 1)
    ]


def _adapter(guid: int, description: str) -> NodeSpec:
    return NodeSpec(guid, description, node_type=NodeType.ADAPTER, device_id=_CONNECTX)
