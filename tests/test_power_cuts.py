"""Rule 1 at every point: cut the power at each write, or the program at each MAD; then run again.

`make soak` takes every point. Otherwise a long job gives its start, its end and a spread.
"""

from contextlib import suppress

import pytest

from ibspark import IbsparkError
from ibspark.values import Guids
from tests.lab import NEW_GUID, PATHS, yes


class Scenario:
    """`versions` may boot after a cut; the last of them must after the rerun."""

    def __init__(self, lab, name):
        self.lab, self.guids = lab, [lab.guids]
        self.versions, self.run = [lab.old, lab.new], lab.burn
        if name == "second burn":
            lab.burn()
            self.versions.append(lab.newer)
            self.run = lambda **options: lab.burn(lab.newer, **options)
        elif name == "burn back into the first slot":
            lab.burn()
            lab.reset()
            self.versions = [lab.new, lab.newer]
            self.run = lambda **options: lab.burn(lab.newer, **options)
        elif name == "guid":
            self.versions = [lab.old]
            self.guids.append(Guids(NEW_GUID, NEW_GUID if lab.chip.chip.mgir else lab.guids.system))
            field_map = lab.image() if lab.chip.spec.name == "is3" else None
            self.run = lambda **o: lab.do(
                "set_guid", NEW_GUID, field_map=field_map, confirm=yes, **o
            )
        elif name.startswith("rollback"):
            lab.burn()
            if name.endswith("after a reset"):
                lab.reset()
            self.versions.reverse()
            self.run = lambda **options: lab.do("rollback", confirm=yes, **options)

    def check_and_finish(self, **options):
        self.lab.assert_boots(self.versions, self.guids)
        self.lab.model.settle()
        self.run(**options)
        self.lab.assert_boots(self.versions[-1:], self.guids[-1:])
        assert not self.lab.chip.locked


NAMES = (
    *("burn", "second burn", "burn back into the first slot"),
    *("guid", "rollback", "rollback after a reset"),
)
SCENARIOS = [
    (path, name)
    for path in PATHS
    for name in NAMES
    if (path, name)
    != ("quantum2-secured", "rollback after a reset")  # the old copy is out of reach
    and not (path.startswith("switchib") and name == "guid")  # needs --no-failsafe
    and not (path.endswith("mfba") and name == "guid")
] + [("quantum-mfba", "guid")]


def points(count, every, few):
    if every or count <= 3 * few:
        return range(1, count + 1)
    spread = range(few, count - few, (count - 2 * few) // few)
    return sorted({*range(1, few + 1), *spread, *range(count - few, count + 1)})


def scenario_of(new_lab, path, name, **options):
    options |= {"mnvda": False} if path == "quantum-mfba" else {}
    size = 4096 if path == "switchx" else 256  # FS2 needs this much to reach a second sector
    return Scenario(new_lab(path, code_size=size, **options), name)


@pytest.mark.parametrize(("path", "name"), SCENARIOS)
def test_case_17_a_power_cut_at_every_write(new_lab, soak, record_property, path, name):
    whole = scenario_of(new_lab, path, name)
    before = whole.lab.chip.writes
    whole.run()
    count = whole.lab.chip.writes - before
    assert count > 0
    cuts = [(at, torn) for at in points(count, soak or name == "burn", 3) for torn in (0, at)]
    for at, torn in cuts:
        scenario = scenario_of(new_lab, path, name, cold_boot=("lowest", "highest")[at % 2])
        lab, restarts = scenario.lab, scenario.lab.node.restarts
        lab.chip.set_option("cut_torn", torn)
        lab.chip.set_option("cut_at", at)
        with suppress(IbsparkError):
            scenario.run()
        assert lab.node.restarts == restarts + 1 and lab.chip.running, f"cut at {at}"
        scenario.check_and_finish()
    record_property("power cuts", len(cuts))


@pytest.mark.parametrize(("path", "name"), SCENARIOS)
def test_a_kill_at_every_mad(new_lab, soak, record_property, path, name):
    whole = scenario_of(new_lab, path, name)
    before = whole.lab.model.mads
    whole.run()
    count = whole.lab.model.mads - before
    kills = points(count, soak and count < 400, 150 if soak else 4)
    for at in kills:
        scenario = scenario_of(new_lab, path, name)
        with scenario.lab.killed_at(at) as killed:
            scenario.run()
        assert killed, f"no MAD {at}"
        scenario.check_and_finish()
    record_property("kills", len(kills))
