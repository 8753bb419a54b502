"""The boot ROM's choice of copy, and updates that the modelled firmware makes itself."""

from struct import pack

import pytest

from ibspark.image.formats import parse_image
from ibspark.sim.chips import next_sample
from ibspark.values import Guids
from tests.test_sim_chips import GET, GUIDS, SET, Bench, swapped

MNVDA, MCC, MCDA, MIRC = 0x9024, 0x9062, 0x9063, 0x9162
LOCK, RELEASE, UPDATE, VERIFY, ACTIVATE, FORCE_RELEASE = 1, 2, 3, 4, 6, 10
PASSING = (2, 4, 6)


class PowerFailed(Exception):
    pass


class Updating(Bench):
    def __init__(self, name="quantum", **options):
        super().__init__(name, **options)
        self.old = self.chip.fw_version
        self.image = parse_image(next_sample(self.chip.spec)[1], "sample")
        self.payload = bytes(self.image.mcc_payload())
        self.handle, self.states = 0, []

    def mcc(self, instruction=0, size=0):
        """The status, state, error and percent. Instruction 0 only reads."""
        body = pack(">5I12x", instruction, 0, self.handle, 0, size)
        status, register = self.register(MCC, SET if instruction else GET, body)
        if status is None:
            raise PowerFailed
        self.offered = int.from_bytes(register[8:12])
        return status, register[15], register[14], register[13]

    def step(self, instruction, size=0):
        _, state, error, percent = self.mcc(instruction, size)
        while state in PASSING:
            self.states.append((state, percent))
            _, state, error, percent = self.mcc()
        return error

    def lock(self):
        self.mcc()
        self.handle = self.offered
        return self.mcc(LOCK)[0]

    def send(self, offset, size=128):
        block = self.payload[offset : offset + size]
        body = pack(">3I4x", self.handle, offset, len(block)) + swapped(block)
        return self.register(MCDA, SET, body)[0]

    def update(self):
        """The first error, or 0."""
        assert self.lock() == 0
        if not (error := self.step(UPDATE, len(self.payload))):
            assert not any(map(self.send, range(0, len(self.payload), 128)))
            self.reload()
            error = self.step(VERIFY) or self.step(ACTIVATE)
        assert self.mcc(RELEASE)[:2] == (0, 0)
        return error


@pytest.mark.parametrize("options", [{}, {"secured": True}, {"encrypted": True}], ids=str)
def test_updates_alternate_between_the_slots(options):
    bench = Updating("quantum2", **options)
    for start in (bench.image.slot_size, 0):
        assert bench.update() == 0
        bench.restart(cold=bool(start))
        assert bench.chip.firmware == (bench.image.fw_version, bench.image.psid, GUIDS, start)
    assert not bench.chip.running_copy_harmed


def test_stepping_firmware_passes_through_each_state():
    bench = Updating(mcc_steps=1)
    assert bench.update() == 0
    assert bench.states == [(state, percent) for state in PASSING for percent in (0, 50)]


def test_slow_and_stalled_firmware():
    slow, stalled = Updating(mcc_seconds=100), Updating(mcc_stall="initialize")
    for bench, halfway, finally_ in ((slow, 25, 3), (stalled, 50, 2)):
        bench.lock()
        bench.mcc(UPDATE, 4096)
        bench.time += 25
        assert (bench.mcc(), bench.mcc(RELEASE)[0]) == ((0, 2, 0, halfway), 8)
        bench.time += 75
        assert bench.mcc()[1] == finally_


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"large_writes": "truncated"}, (2, 8)),
        ({"signed_only": True}, (6,)),
        ({"mcc_error": 0xF}, (0xF,)),
        ({"mcc_error": 1, "mcc_error_at": "activate", "mcc_steps": 2}, (1,)),
    ],
    ids=str,
)
def test_a_failed_update_changes_nothing_that_boots(options, error):
    bench = Updating()
    for option in options.items():
        bench.chip.set_option(*option)
    assert bench.update() in error
    assert bench.chip.bootable() == (bench.old, GUIDS)


def test_an_update_for_another_board_is_not_applicable():
    bench = Updating()
    bench.payload = Updating("quantum2").payload
    assert bench.update() == 3


@pytest.mark.parametrize(("repeats", "status"), [(True, 0), (False, 7)])
def test_blocks_must_come_in_order(repeats, status):
    bench = Updating(mcda_repeats=repeats)
    bench.lock()
    bench.step(UPDATE, len(bench.payload))
    assert list(map(bench.send, (0, 256, 128, 128, 0))) == [0, 7, 0, status, 7]


@pytest.mark.parametrize(("instruction", "seconds"), [(FORCE_RELEASE, 0), (0, 60)])
def test_a_held_handle_is_freed_by_force_or_time(instruction, seconds):
    bench = Updating(lock_held="mcc", mcc_expiry=60)
    assert (bench.lock(), bench.chip.locked) == (7, True)
    bench.time += seconds
    bench.mcc(instruction)
    assert (bench.chip.locked, bench.lock()) == (False, 0)


def test_a_second_update_needs_mirc_first():
    bench = Updating()
    assert [bench.update(), bench.update()] == [0, 9]
    assert [bench.register(MIRC, SET, bytes(8))[1][3] for _ in range(2)] == [0, 7]
    assert bench.chip.bootable(cold=False) == bench.chip.bootable() == (bench.old, GUIDS)
    assert bench.update() == 0


@pytest.mark.parametrize("torn", [0, 1, 2])
def test_firmware_survives_a_power_cut_at_each_of_its_own_operations(torn):
    def work(bench):
        # The second update restores the running copy; then the base GUID changes.
        assert bench.update() == bench.update() == 0
        if bench.register(MNVDA, SET, pack(">2I4x2Q", 16, 2, 0, 0x77))[0] is None:
            raise PowerFailed

    whole = Updating(mcc_refuses_pending=False)
    work(whole)
    booted = set()
    for cut_at in range(1, whole.chip.writes + 1):
        bench = Updating(mcc_refuses_pending=False, cut_at=cut_at, cut_torn=torn)
        with pytest.raises(PowerFailed):
            work(bench)
        assert bench.chip.running, cut_at
        booted.add((bench.chip.fw_version, bench.chip.guids))
    new = whole.image.fw_version
    assert booted == {(whole.old, GUIDS), (new, GUIDS), (new, Guids(0x77, 0x77))}


@pytest.mark.parametrize("cold_boot", ["lowest", "highest"])
def test_the_choice_between_two_valid_copies(cold_boot):
    bench = Updating(cold_boot=cold_boot)
    bench.update()
    chip, new = bench.chip, bench.image.fw_version
    chip.storage.write(0, b"MTFW")
    assert chip.bootable(cold=True)[0] == (bench.old if cold_boot == "lowest" else new)
    assert chip.bootable(cold=False)[0] == new
    bench.poke(0xF0080, 0)
    assert chip.bootable(cold=False)[0] == bench.old
    chip.storage.write(0x1010, b"damage")
    assert chip.bootable(cold=False)[0] == chip.bootable(cold=True)[0] == new
