"""The ten rules of docs/safety.md. Each check runs twice: as is, and with its guard removed."""

from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import pytest

from ibspark import Code, IbsparkError
from ibspark.device import shortcuts
from ibspark.device.eeprom_storage import EepromUpdate
from ibspark.device.flash_storage import FlashStorage
from ibspark.device.flash_update import FlashUpdate
from ibspark.device.mcc_storage import MccUpdate
from ibspark.mad import client, trace
from ibspark.mad.link import Link
from ibspark.mad.tasks import each
from ibspark.ops import guards, locks
from ibspark.ops.failsafe import FailsafeBurn
from ibspark.ops.session import Session
from ibspark.ops.switch import OpenSwitch
from ibspark.values import Guids
from tests.fabrics import watch
from tests.lab import NEW_GUID, PATHS, yes

BY_MCC = ("quantum", "quantum2", "quantum2-secured")
BY_HOST = [path for path in PATHS if path not in BY_MCC]
HOST_FLASH = [path for path in BY_HOST if path != "is3"]
FROM_FLASH = [path for path in HOST_FLASH if path != "is4"]
LOCKS = {"is4": "gateway", "switchx-gateway": "gateway", "quantum2-mfba": "semaphore"}
LOCKS |= dict.fromkeys(BY_MCC, "mcc")


class Rule(NamedTuple):
    check: object
    path: str
    owner: object
    guard: str
    stand_in: object


RULES = []


def rule(paths, owner, guard, stand_in):
    """Register a check, with what takes the place of its guard."""

    def register(check):
        for path in paths:
            one = Rule(check, path, owner, guard, stand_in)
            RULES.append(pytest.param(one, id=f"{check.__name__}-{path}"))
        return check

    return register


async def nothing(*_arguments, **_options):
    pass


def all_at_once(items, work, _limit):
    return each(items, work, 1000)


async def true(*_arguments):
    return True


@contextmanager
def refused(*codes):
    with pytest.raises(IbsparkError) as raised:
        yield raised
    assert raised.value.code in codes, raised.value.message


def address_of_last_write(new_lab, path):
    """Somewhere in the spare copy that a burn clears a bit: its address and that bit."""
    lab = new_lab(path)
    storage = lab.chip.storage
    before = storage.read(0, storage.size)
    with lab.killed_at(lab.after_writes(12)):
        lab.burn()
    after = storage.read(0, storage.size)
    changed = int.from_bytes(before) & ~int.from_bytes(after)
    address, bit = divmod((changed & -changed).bit_length() - 1, 8)
    return storage.size - 1 - address, 1 << bit


async def promote_first(self):
    await self._update.promote(lambda *_: None)
    await self._update.write_spare(lambda *_: None)


@rule(HOST_FLASH, FailsafeBurn, "run", promote_first)
def rule_01_the_copy_that_boots_is_given_up_last(new_lab, path):
    for writes in (3, 8):
        lab = new_lab(path)
        with lab.killed_at(lab.after_writes(writes)):
            lab.burn()
        lab.assert_boots([lab.old])


@rule(["is3"], EepromUpdate, "prepare", nothing)
def rule_01_a_damaged_primary_is_repaired_first(new_lab, path):
    lab = new_lab(path)
    for version, writes in ((lab.new, 25), (lab.newer, 3)):
        with lab.killed_at(lab.after_writes(writes)):
            lab.burn(version)
    lab.assert_boots([lab.new])


@rule(HOST_FLASH, FlashUpdate, "verify_spare", true)
@rule(["is3"], EepromUpdate, "verify_spare", true)
def rule_02_nothing_unverified_is_committed(new_lab, path):
    address, bit = address_of_last_write(new_lab, path)
    lab = new_lab(path, stuck_bits=f"{address}:{bit}")
    with refused(Code.VERIFY_FAILED) as raised:
        lab.burn()
    lab.assert_boots([lab.old])
    assert "still boots its old firmware" in raised.value.message


@rule(BY_MCC, MccUpdate, "verify_spare", true)
def rule_02_the_switchs_verdict_comes_before_activation(new_lab, path):
    lab = new_lab(path, mcc_error=0x0F)
    sent = watch(lab.model)
    with refused(Code.FIRMWARE_REJECTED):
        lab.burn()
    assert not [mad for mad in sent if mad[36:39] == b"\x90\x62\x02" and mad[55] == 6]


@rule(PATHS, guards, "require_chip", lambda *_: None)
def rule_03_the_image_is_checked_against_the_switch(new_lab, path):
    lab = new_lab(path)
    siblings = {
        "is4": "switchx",
        "switchx": "is4",
        "switchib": "switchib2",
        "switchib2": "switchib",
    }
    siblings |= {"quantum": "quantum2", "quantum2": "quantum", "is3": "is4"}
    with refused(Code.WRONG_CHIP):
        lab.do("burn", lab.image(chip=siblings[lab.chip.spec.name]), confirm=yes)
    assert lab.chip.writes == 0


@rule(PATHS, Link, "confirm", nothing)
def rule_04_case_12_lids_swap_during_the_question(new_lab, path):
    lab = new_lab(path, neighbour=True)

    def swap_while_thinking(_question):
        lab.model.faults.swap_lids(lab.node, lab.neighbour)
        lab.model.clock.time += 5
        return True

    with refused(Code.SWITCH_CHANGED) as raised:
        lab.burn(
            lab.version(-1) if path != "is3" else lab.old._replace(major=0),
            confirm=swap_while_thinking,
        )
    assert all(f"{node.guid:016x}" in raised.value.message for node in (lab.node, lab.neighbour))
    assert (lab.chip.writes, lab.neighbour.chip.writes) == (0, 0)


@rule(PATHS, Link, "confirm", nothing)
def rule_04_case_12_lids_swap_in_mid_burn(new_lab, path):
    lab = new_lab(path, neighbour=True)
    faults = lab.model.faults

    def swap_soon(event):
        if getattr(event, "title", "") == "Burning secondary image" and not faults.armed:
            faults.swap_lids(
                lab.node, lab.neighbour, at=40 if path in ("is4", "switchx-gateway") else 8
            )

    with refused(Code.LID_MOVED, Code.SWITCH_CHANGED):
        lab.burn(progress=swap_soon)
    assert lab.neighbour.chip.writes == 0 and not lab.chip.locked
    lab.assert_boots([lab.old])
    lab.burn()
    lab.assert_boots([lab.new])


@rule(PATHS, guards, "require_unused", nothing)
def rule_05_case_13_a_guid_in_use_is_refused(new_lab, path):
    lab = new_lab(path, neighbour=True)
    with refused(Code.GUID_REFUSED):
        lab.burn(guid=lab.neighbour.guid, no_failsafe=True)
    assert lab.chip.writes == 0


@rule(
    ["is3", "is4", "switchx"],
    Guids,
    "over",
    lambda self, base: Guids(self.node or 0, self.system or 0),
)
def rule_05_one_guid_changes_and_the_other_stays(new_lab, path):
    lab = new_lab(path, neighbour=True)
    lab.burn(system_guid=NEW_GUID)
    lab.assert_boots([lab.new], [Guids(lab.guids.node, NEW_GUID)])


@rule(FROM_FLASH, FlashStorage, "_running_copy", lambda self, copies, booting: booting)
@rule(BY_MCC, MccUpdate, "prepare", nothing)
def rule_06_the_running_copy_is_never_burnt_over(new_lab, path):
    lab = new_lab(path, code_size=8192)
    lab.burn()
    lab.burn(lab.newer)
    lab.assert_boots([lab.newer])


@rule(["switchib2", "quantum-mfba"], OpenSwitch, "_require_same_run", nothing)
def rule_06_nor_after_a_restart_has_made_it_the_other_copy(new_lab, path):
    lab = new_lab(path)
    lab.burn()
    lab.model.faults.at(lab.after_writes(2), lab.node.power_cycle)
    with suppress(IbsparkError):
        lab.burn(lab.newer)
    lab.assert_boots([lab.new])


@rule(PATHS, Session, "sole_writer", lambda *_: nullcontext())
def rule_07_one_writer_on_a_host(new_lab, path):
    lab = new_lab(path)
    with lab.connect() as other, other._session.sole_writer(lab.node.guid), refused(Code.BUSY_HERE):
        lab.burn()
    assert lab.chip.writes == 0


@rule(LOCKS, locks.LockKeeper, "holding", lambda *_: nullcontext())
def rule_07_case_16_anothers_lock_is_never_broken_unasked(new_lab, path):
    lab = new_lab(path, lock_held=LOCKS[path])
    with refused(Code.LOCKED) as raised:
        lab.burn()
    assert lab.chip.writes == 0 and lab.chip.locked and "--clear-lock" in raised.value.next_step
    lab.burn(clear_lock=True)
    assert not lab.chip.locked


@rule(PATHS, client._Request, "is_answered_by", lambda *_: True)
def rule_08_case_09_only_the_right_reply_counts(new_lab, path):
    lab, repeats = new_lab(path), []
    lab.model.faults.stray = lab.model.faults.doubled = 0.5
    lab.burn(progress=repeats.append)
    assert not [event for event in repeats if "again" in getattr(event, "text", "")]
    lab.assert_boots([lab.new])


@rule(["switchx", "switchib", "switchib2", "quantum-mfba"], shortcuts.Ways, "on_trial", False)
def rule_09_a_shortcut_is_checked_against_the_plain_way(new_lab, path):
    lab = new_lab(path, large_reads="partial")
    assert lab.do("verify").fw_version == lab.old


@rule(["is3", "switchx", "switchib", "quantum"], shortcuts, "each", all_at_once)
def rule_09_case_15_requests_in_flight_stay_under_the_cap(new_lab, path):
    lab = new_lab(path, code_size=8192)
    lab.burn()
    lab.do("verify")
    assert lab.node.peak_in_flight <= 4


@rule(PATHS, trace, "without_keys", bytearray)
def rule_10_case_08_keys_rotate_in_mid_burn_and_appear_nowhere(new_lab, path):
    lab, events = new_lab(path), []
    lab.model.faults.rotate_keys(lab.state)
    keys = [lab.node.m_key, lab.node.vs_key]
    lab.model.faults.rotate_keys(lab.state, at=30)
    with lab.connect(trace=lab.folder / "trace") as fabric:
        fabric.switch(8).burn(lab.image(), progress=events.append)
    lab.assert_boots([lab.new])
    assert lab.node.m_key not in keys
    written = [lab.folder / "trace", lab.state / "journal.sqlite"]
    everything = b"".join(file.read_bytes() for file in written) + repr(events).encode()
    for key in (*keys, lab.node.m_key, lab.node.vs_key):
        assert all(form not in everything for form in (key.to_bytes(8), b"%x" % key, b"%d" % key))


@pytest.mark.parametrize("one", RULES)
def test_the_rule_holds(new_lab, one):
    one.check(new_lab, one.path)


@pytest.mark.parametrize("one", RULES)
def test_it_fails_without_its_guard(new_lab, monkeypatch, one):
    monkeypatch.setattr(one.owner, one.guard, one.stand_in)
    with pytest.raises((AssertionError, IbsparkError, pytest.fail.Exception)):
        one.check(new_lab, one.path)
