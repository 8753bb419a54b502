"""The order in which switches are reset."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ibspark.fabric.topology import Node, Topology


class Wave(NamedTuple):
    switches: Sequence[Node]
    canary: bool = False


def plan_waves(topology: Topology, psids: Mapping[Node, str], *, rolling: bool) -> list[Wave]:
    """A canary for each PSID, then farthest first, so that no reset cuts the way to another.

    This host's own switch is the nearest, and so comes last; it is never a canary.
    """
    farthest_first = sorted(psids, key=lambda n: (-len(n.route), _hosts(topology, n), n.guid))
    canaries: dict[str, Node] = {}
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in farthest_first:
        if len(node.route) <= 1 or canaries.setdefault(psids[node], node) is not node:
            levels[len(node.route)].append(node)
    waves = [Wave([node], canary=True) for node in canaries.values()]
    for level in levels.values():
        waves += map(Wave, _never_splitting(topology, level) if rolling else [level])
    return waves


def without_second_path(topology: Topology, waves: Sequence[Wave]) -> list[Node]:
    """The hosts that are off the fabric during some wave."""
    stranded = (node for wave in waves for node in topology.stranded(wave.switches))
    return list(dict.fromkeys(node for node in stranded if not node.is_switch))


def _never_splitting(topology: Topology, switches: list[Node]) -> Iterator[list[Node]]:
    """Halve until only hosts with a single switch are stranded: no order can spare those."""
    if len(switches) == 1 or not any(
        node.is_switch or len(topology.neighbours(node.guid)) > 1
        for node in topology.stranded(switches)
    ):
        yield switches
        return
    # Switches that back each other up tend to be listed side by side.
    yield from _never_splitting(topology, switches[::2])
    yield from _never_splitting(topology, switches[1::2])


def _hosts(topology: Topology, switch: Node) -> int:
    return sum(not node.is_switch for node in topology.neighbours(switch.guid))
