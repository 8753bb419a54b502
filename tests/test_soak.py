"""Many faults and many operations together, from seeds. `make soak` runs them long."""

import shutil
from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from ibspark import Code, IbsparkError
from ibspark.image.eeprom_map import EEPROM_SIZE
from ibspark.sim.faults import RATES
from ibspark.sim.samples.eeprom import SLAVES
from tests.lab import NEW_GUID, PATHS, yes

SHARDS = 10
QUIRKS = {
    "large_writes": ("accepted", "refused", "truncated"),
    "large_reads": ("ok", "refused", "partial"),
    "scattered": ("served", "refused", "reversed"),
    "cold_boot": ("lowest", "highest"),
    "mcda_repeats": (False, True),
    "mcc_steps": (0, 2),
    "gateway_busy_polls": (0, 1),
}


def spare_address(lab):
    """Where the burn of a switch that runs its factory firmware goes first."""
    if lab.chip.spec.name == "is3":
        return SLAVES["secondary"][0] * EEPROM_SIZE
    return lab.chip.rom.running().slot_size


def add_faults(lab, random):
    faults, chip = lab.model.faults, lab.chip
    faults.seed = random.getrandbits(32)
    for rate in RATES:
        setattr(faults, rate, random.choice((0, 0, 0.005, 0.03)))
    at = int(10 ** random.uniform(0.5, 3.3 if chip.spec.name == "is4" else 2.5))
    match random.choice(("none", "cut", "cut", "link", "swap", "keys", "stuck", "lock")):
        case "cut":
            chip.set_option("cut_torn", random.choice((0, at)))
            chip.set_option("cut_at", random.randint(1, 40))
        case "link":
            faults.drop_link(lab.node.ports[2], at=at, seconds=random.choice((0.5, 3, 20)))
        case "swap":
            faults.swap_lids(lab.node, lab.neighbour, at=at)
        case "keys":
            faults.rotate_keys(lab.state, at=at)
        case "stuck":
            spare = spare_address(lab)
            chip.set_option("stuck_at", random.randrange(2))
            chip.set_option(
                "stuck_bits", f"{spare + random.randrange(16, 400)}:{random.randrange(1, 256)}"
            )
        case "lock" if chip.spec.name != "is3":
            held = ["gateway", "semaphore", "mcc"][: 3 if chip.chip.mcc and chip.options.mcc else 2]
            chip.set_option("lock_held", random.choice(held))


def clear_faults(lab):
    for rate in RATES:
        setattr(lab.model.faults, rate, 0)
    lab.model.faults.planned.clear()
    lab.chip.set_option("cut_at", 0)
    lab.chip.set_option("stuck_bits", "")
    lab.model.settle()


def fault_run(new_lab, seed):
    random = Random(seed)
    quirks = {name: random.choice((values[0], *values)) for name, values in QUIRKS.items()}
    lab = new_lab(random.choice(list(PATHS)), neighbour=True, code_size=512, **quirks)
    versions, bystander = [lab.old], lab.neighbour.chip
    if random.random() < 0.3:
        lab.burn()
        versions.append(lab.new)
    add_faults(lab, random)
    try:
        lab.burn(lab.newer)
        outcome = "done"
        lab.assert_boots([lab.newer])
    except IbsparkError as error:
        outcome = str(error.code)
        lab.assert_boots([*versions, lab.newer])
    assert bystander.writes == 0 or lab.node.lid != 2
    assert bystander.bootable() == (lab.old, bystander.spec.guids)
    clear_faults(lab)
    lab.burn(lab.newer, clear_lock=True)
    lab.assert_boots([lab.newer])
    shutil.rmtree(lab.folder)
    return outcome


@pytest.mark.parametrize("shard", range(SHARDS))
def test_seeded_fault_runs(new_lab, soak, record_property, shard):
    outcomes = Counter()
    for seed in range(shard, 10_000 if soak else 200, SHARDS):
        try:
            outcomes[fault_run(new_lab, seed)] += 1
        except Exception as failure:
            failure.add_note(f"seed {seed}")
            raise
    assert outcomes["done"] > 0
    for outcome, count in outcomes.items():
        record_property(f"fault runs: {outcome}", count)


interruptions = st.one_of(
    st.none(),
    st.tuples(st.just("cut"), st.integers(1, 45)),
    st.tuples(st.just("torn"), st.integers(1, 45)),
    st.tuples(st.just("kill"), st.integers(1, 45)),
)


@pytest.mark.parametrize("path", PATHS)
def test_any_order_of_operations_keeps_the_switch_and_its_identity(new_lab, soak, path):
    has_unsafe_guid = path.startswith("switchib")

    class Operator(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.lab = lab = new_lab(path, code_size=256)
            self.agreed = {lab.guids.node}  # more than one only while a change is unfinished
            self.meanwhile = set()  # the running one, while a cut burn owes a pending GUID
            self.saved = None

        def attempt(self, interruption, method, *arguments, guid=None, **options):
            lab, kind, count = self.lab, *(interruption or (None, 0))
            if kind in ("cut", "torn"):
                lab.chip.set_option("cut_torn", count * (kind == "torn"))
                lab.chip.set_option("cut_at", count)
            restarts, running, result = lab.node.restarts, lab.chip.guids.node, None
            self.agreed |= {guid} - {None}
            with lab.killed_at(lab.after_writes(count) if kind == "kill" else 10**9):
                try:
                    result = lab.do(method, *arguments, confirm=yes, **options)
                except IbsparkError as error:
                    allowed = (Code.NO_ROLLBACK, Code.NOT_FAILSAFE)
                    assert lab.node.restarts > restarts or error.code in allowed, error.message
            if result:
                self.meanwhile = set()
            elif lab.chip.chip.image_format == "fs2":
                self.meanwhile.add(running)
            if result and guid:
                self.agreed = {guid}
            if result and result.new_fw_version and lab.node.restarts == restarts:
                assert lab.chip.bootable()[0] == result.new_fw_version or path == "is3"
            lab.chip.set_option("cut_at", 0)
            lab.model.settle()

        @rule(step=st.sampled_from((0, 100, 200)), interruption=interruptions)
        def burn(self, step, interruption):
            self.attempt(interruption, "burn", self.lab.image(self.lab.version(step)))

        @rule(offset=st.integers(0, 2), interruption=interruptions)
        def change_guid(self, offset, interruption):
            if not has_unsafe_guid:
                field_map, guid = self.lab.image() if path == "is3" else None, NEW_GUID + offset
                self.attempt(interruption, "set_guid", guid, guid=guid, field_map=field_map)

        @rule(interruption=interruptions)
        def roll_back(self, interruption):
            self.attempt(interruption, "rollback")

        @rule()
        def back_up(self):
            file = self.lab.folder / "backup.zip"
            self.lab.do("backup", file, overwrite=True)
            self.saved = file, self.lab.chip.bootable(cold=False)[1].node

        @rule(interruption=interruptions)
        def restore(self, interruption):
            if self.saved:
                guid = None if path == "is3" else self.saved[1]  # its raw dump is refused
                self.attempt(interruption, "restore", self.saved[0], guid=guid)

        @rule()
        def reset(self):
            self.lab.reset()

        @rule()
        def power_cycle(self):
            self.lab.power_cycle()

        @invariant()
        def boots_with_the_identity_last_agreed(self):
            chip = self.lab.chip
            for found in (chip.bootable(cold=True), chip.bootable(cold=False)):
                assert found is not None and found[1].node in self.agreed | self.meanwhile
            assert not chip.running_copy_harmed

    chosen = settings(
        max_examples=300 if soak else 6,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Operator, settings=chosen)
