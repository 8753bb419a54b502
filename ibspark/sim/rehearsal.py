"""Running an upgrade's plan on a simulated copy of the fabric that it was made for."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypedDict, Unpack

from ibspark.api.base import PathLike, Target
from ibspark.api.fabric import Fabric
from ibspark.fabric.rates import Speed
from ibspark.fabric.topology import Node, Topology
from ibspark.mad.attributes import NodeType
from ibspark.ops.events import Progress
from ibspark.ops.query import SwitchInfo
from ibspark.ops.upgrade.model import Row, Upgrade
from ibspark.ops.upgrade.run import OnPlan
from ibspark.sim.blueprint import Blueprint, Cable, End, NodeSpec
from ibspark.sim.build import build
from ibspark.sim.connect import connect_model
from ibspark.sim.samples import sample_image
from ibspark.values import Version

Stoppable = Callable[[Fabric], AbstractContextManager[object]]


class Choice(TypedDict, total=False):
    """Arguments of `Fabric.upgrade`."""

    only: Sequence[Target]
    exclude: Sequence[Target]
    jobs: int
    reset: bool
    rolling: bool
    allow_downgrade: bool
    timeout: float
    progress: Progress | None


def rehearse(
    fabric: Fabric,
    firmware: PathLike | Sequence[PathLike],
    *,
    on_plan: OnPlan | None = None,
    stoppable: Stoppable = nullcontext,
    **choice: Unpack[Choice],
) -> Upgrade:
    """Plan on `fabric`, with reads alone. `stoppable` wraps the run on the copy, for signals."""
    topologies = []

    def keep(plan: Upgrade, topology: Topology) -> None:
        topologies.append(topology)
        if on_plan:
            on_plan(plan, topology)

    plan = fabric.upgrade(firmware, on_plan=keep, read_only=True, **choice)
    return _play(plan, topologies[0], choice, stoppable)


def _play(plan: Upgrade, topology: Topology, choice: Choice, stoppable: Stoppable) -> Upgrade:
    """Small samples of the same version and PSID stand in for the images.

    The copy's flash has the samples' layout, not the real boards'.
    """
    todo = {row.switch.node_guid: row for row in plan.switches if row.outcome == "planned"}
    if not todo:
        return plan._replace(dry_run=False)
    model = build(_blueprint(topology, {row.switch.node_guid: row.switch for row in plan.switches}))
    with tempfile.TemporaryDirectory(prefix="ibspark-") as name:
        folder = Path(name)
        with connect_model(model, folder / "state") as fabric, stoppable(fabric):
            for guid, row in todo.items():
                if pending := row.switch.pending_fw_version:
                    target = row.switch.lid or guid
                    fabric.switch(target).burn(_stand_in(folder, row, pending), confirm=_yes)
            images = {_stand_in(folder, row, row.wanted_fw_version) for row in todo.values()}
            same: Choice = {**choice, "only": list(todo), "exclude": ()}
            result = fabric.upgrade(sorted(images), confirm=_yes, **same)
    played = {row.switch.node_guid: row for row in result.switches}
    rows = [
        played[row.switch.node_guid]._replace(switch=row.switch, image=row.image)
        if row.outcome == "planned"
        else row
        for row in plan.switches
    ]
    problems = [*plan.other_problems, *result.other_problems]
    return result._replace(switches=rows, other_problems=problems)


def _yes(question: str) -> bool:
    return True


def _stand_in(folder: Path, row: Row, version: Version | None) -> Path:
    assert version is not None and row.switch.psid is not None
    path = folder / f"{row.switch.chip}-{version}-{row.switch.psid.encode().hex()}"
    if not path.exists():
        path.write_bytes(sample_image(row.switch.chip, version, row.switch.psid, code_size=256))
    return path


def _blueprint(topology: Topology, switches: Mapping[int, SwitchInfo]) -> Blueprint:
    index = {node: position for position, node in enumerate(topology.all_nodes)}
    cables = [
        Cable(
            End(index[cable.a.node], cable.a.port),
            End(index[cable.b.node], cable.b.port),
            int(cable.width) or None,
            None if cable.speed is Speed.UNKNOWN else cable.speed.name,
        )
        for cable in topology.cables
    ]
    nodes = [_spec(node, switches.get(node.guid)) for node in topology.all_nodes]
    return Blueprint(nodes, cables, End(0, topology.host.home_port))


def _spec(node: Node, switch: SwitchInfo | None) -> NodeSpec:
    spec = NodeSpec(
        node.guid,
        node.name,
        node_type=NodeType.SWITCH if node.is_switch else NodeType.ADAPTER,
        ports=node.info.ports,
        lids={port: lid for port in node.end_ports if (lid := node.port_lid(port))},
        port_guids={port: node.port_guid(port) for port in node.end_ports},
        system_guid=node.info.system_image_guid,
        device_id=node.info.device_id,
    )
    if switch is None or not node.is_switch:
        return spec
    options = {"fw_version": switch.fw_version, "psid": switch.psid, "serial": switch.serial}
    return spec._replace(chip=switch.chip, chip_options={**options, "code_size": 256})
