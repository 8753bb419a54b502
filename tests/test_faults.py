"""Single faults, each with the words and the state that the operator must get."""

import os
import resource
import signal
import sqlite3
from contextlib import closing

import pytest

from ibspark import IbsparkError, Step
from ibspark.sim.build import ALL_CHIPS
from tests.lab import NEW_GUID, PATHS, yes


def in_mid_burn(action, mads=6, lab=None):
    """A progress callback that does `action` a few MADs into the writing."""
    armed = []

    def progress(event):
        if isinstance(event, Step) and event.title.startswith("Burning") and not armed:
            armed.append(lab.model.faults.at(mads, action))

    return progress


@pytest.mark.parametrize("path", PATHS)
def test_case_15_a_link_drops_in_mid_burn(new_lab, path):
    lab = new_lab(path, neighbour=True, code_size=4096)
    uplink = lab.node.ports[2]
    with pytest.raises(IbsparkError) as raised:
        lab.burn(progress=in_mid_burn(lambda: lab.model.faults.drop_link(uplink), 30, lab))
    assert raised.value.code.name in ("LINK_LOST", "NO_ANSWER")
    lab.assert_boots([lab.old])
    lab.model.faults.drop_link(uplink, seconds=0)
    lab.model.settle()
    lab.burn()
    lab.assert_boots([lab.new])
    assert not lab.chip.locked


@pytest.mark.parametrize("path", PATHS)
def test_ctrl_c_in_python_releases_the_locks(new_lab, path):
    lab = new_lab(path, code_size=4096)
    with pytest.raises(KeyboardInterrupt):
        lab.burn(progress=in_mid_burn(lambda: os.kill(os.getpid(), signal.SIGINT), 30, lab))
    assert not lab.chip.locked
    lab.assert_boots([lab.old])


@pytest.mark.parametrize("path", ["is4", "quantum", "quantum2-mfba"])
def test_case_16_after_a_kill_the_next_run_explains_the_lock(new_lab, on, cli_on, path):
    lab = new_lab(path, code_size=8192)
    with lab.killed_at(lambda *_: lab.chip.locked and lab.chip.writes > 0):
        lab.burn()
    assert lab.chip.locked
    elsewhere = cli_on(lab.model, "-d", 8, "-i", lab.image(), "burn", "-y")
    assert elsewhere.status == 3 and "--clear-lock" in elsewhere.err
    here = on(lab, "-i", lab.image(), "burn")
    assert here.status == 0 and "an earlier ibspark on this host was killed" in here.err
    outcomes = [entry["outcome"] for entry in on(lab, "history", "--json").json["history"]]
    assert outcomes == ["started", "done"]


def test_a_burn_by_route_respects_an_update_that_the_firmware_is_running(new_lab, on):
    lab = new_lab("quantum", lock_held="mcc")
    command = ["-d", "0,1", "-i", lab.image(), "burn", "--json"]
    assert on(lab, *command).json["error"]["code"] == "locked"
    assert on(lab, *command, "--clear-lock").json["method"] == "MFBA"


def test_a_swap_that_loses_no_packet_has_the_other_switch_checked_before_its_reset(new_lab, cli_on):
    lab = new_lab("switchib2", neighbour=True, code_size=4096)
    other, faults = lab.neighbour, lab.model.faults
    lab.burn(target=other.lid)
    lab.do("swreset", wait=True, target=other.lid)  # it now runs from the slot that is our spare
    faults.at(lab.after_writes(5), lambda: faults.swap_lids(lab.node, other, blackout=0))
    with pytest.raises(IbsparkError) as raised:
        lab.burn(lab.newer)
    assert raised.value.code.name == "LID_MOVED" and f"{other.guid:016x}" in raised.value.message
    ran = cli_on(lab.model, "-d", other.lid, "swreset", "--json", state=lab.state)
    assert ran.json["error"]["code"] == "unsafe-reset" and other.restarts == 1


@pytest.mark.parametrize("chip", ALL_CHIPS)
@pytest.mark.parametrize("harm", ["file", "garbage", "later"])
def test_an_unusable_journal_is_found_before_the_first_write(new_lab, on, chip, harm):
    lab = new_lab(chip)
    if harm == "file":
        lab.state.touch()
    else:
        lab.state.mkdir()
        with closing(sqlite3.connect(lab.state / "journal.sqlite")) as database:
            database.execute("PRAGMA user_version = 99")
        if harm == "garbage":
            (lab.state / "journal.sqlite").write_bytes(b"x" * 4096)
    ran = on(lab, "-i", lab.image(), "burn", "--json")
    assert (ran.json["error"]["code"], lab.chip.writes) == ("local-write", 0)


@pytest.fixture
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def within(action):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            return action()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return within


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_a_full_disk_is_found_before_the_first_write(new_lab, on, full_disk, chip):
    lab = new_lab(chip)
    image, file = lab.image(), lab.folder / "out" / "backup.zip"
    file.parent.mkdir()
    for command in (["-i", image, "burn"], ["backup", file]):
        ran = full_disk(lambda command=command: on(lab, *command, "--json"))
        assert ran.json["error"]["code"] == "local-write"
    assert lab.chip.writes == 0 and not lab.chip.locked and not list(file.parent.iterdir())


def test_a_backup_never_overwrites_unasked(new_lab, on):
    lab = new_lab("switchx")
    file = lab.folder / "backup.zip"
    file.write_text("precious")
    assert on(lab, "backup", file).status == 3 and file.read_text() == "precious"
    assert on(lab, "restore", file, "-y").status == 5
    assert on(lab, "ri", file, "--overwrite").status == 0
    assert on(lab, "restore", file, "-y").status == 0 and lab.chip.writes == 0


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_a_large_burn_finishes_at_one_percent_loss_each_way(new_lab, soak, chip):
    lab = new_lab(chip, code_size=(1 << 20) - (32 << 10) if soak or chip != "is4" else 64 << 10)
    lab.model.faults.lose_requests = lab.model.faults.lose_replies = 0.01
    lab.burn()
    lab.assert_boots([lab.new])


@pytest.mark.parametrize("chip", ["is4", "switchx"])
def test_a_pending_guid_outlasts_any_number_of_interrupted_burns(new_lab, chip):
    lab = new_lab(chip, code_size=8192)
    lab.do("set_guid", NEW_GUID, confirm=yes)

    def cut_in_the_spare(event):
        if event == Step("Burning secondary image"):
            lab.chip.set_option("cut_at", 5)

    for _ in range(3):
        with pytest.raises(IbsparkError, match="GUIDs that were pending"):
            lab.burn(progress=cut_in_the_spare)
        lab.model.settle()
    lab.burn()
    lab.assert_boots([lab.new], [lab.guids._replace(node=NEW_GUID)])
