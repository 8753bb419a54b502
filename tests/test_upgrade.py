"""A whole fabric in one command."""

import csv
import io
import json
import os
import signal
from collections import Counter

import pytest

from ibspark.mad.packet import Header, Method
from ibspark.sim.build import ALL_CHIPS, fat_tree
from ibspark.sim.chips import next_sample
from ibspark.values import guid_text
from tests.fabrics import named, watch, wired
from tests.lab import IBSPARK, NEW_GUID, killed_at, run_served
from tests.peers import serve


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    for switch in tree(7).switches:
        name, content = next_sample(switch.chip.spec)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def upgrade(cli_on, firmware):
    return lambda model, *flags: cli_on(model, "upgrade", firmware, "-y", "--json", *flags)


def tree(leaves=6, **options):
    model = fat_tree(leaves, code_size=512, **options)
    model.clock.time += 60
    return model


def is_reset(_lid, mad):
    return mad[1] == 0x0A and Header(mad).attribute == 0x12


def record_resets(model):
    """A list that fills with the switches that are told to reset."""
    order = []
    model.faults.at(lambda lid, mad: is_reset(lid, mad) and order.append(model.node(lid)), None)
    return order


def writes(model):
    return sum(switch.chip.writes for switch in model.switches)


def upgraded(switch):
    return switch.chip.fw_version > switch.chip.spec.fw_version


def assert_true_report(model, report):
    """No switch is unbootable, and each outcome is what the model shows."""
    for switch in model.switches:
        assert switch.chip.bootable()[1] == switch.chip.spec.guids
        assert not switch.chip.running_copy_harmed
    for row in report["switches"]:
        switch = model.node(int(row["node_guid"], 16))
        if row["outcome"] != "failed":
            assert upgraded(switch) == (row["outcome"] in ("upgraded", "current")), row


def outcomes(report):
    return Counter(row["outcome"] for row in report["switches"])


def assert_right_order(model, order):
    own, canaries, rest = model.node(1), order[:7], order[7:]
    assert sorted(order, key=lambda switch: switch.index) == model.switches
    assert {switch.chip.spec.name for switch in canaries} == set(ALL_CHIPS)
    levels = ["own" if switch is own else switch.description[:4] for switch in rest]
    assert levels == ["leaf"] * 52 + ["spin"] * 4 + ["own"]


def test_64_switches_of_seven_chips_and_a_rerun(upgrade):
    model = tree(60)
    order = record_resets(model)
    ran = upgrade(model)
    assert (ran.status, outcomes(ran.json)) == (0, {"upgraded": 64})
    assert_true_report(model, ran.json)
    assert_right_order(model, order)
    before = writes(model)
    again = upgrade(model)
    assert (again.status, outcomes(again.json)) == (0, {"current": 64})
    assert writes(model) == before and len(order) == 64


def test_the_same_through_libibumad(firmware):
    model = tree(60)
    model.boot_seconds = model.manager.sweep_seconds = 0.1
    order = record_resets(model)
    with serve(model) as served:
        command = [IBSPARK, "upgrade", firmware, "-y", "--json"]
        report = json.loads(run_served(served, *command).stdout)
        before = writes(model)
        assert outcomes(json.loads(run_served(served, *command).stdout)) == {"current": 64}
    assert outcomes(report) == {"upgraded": 64} and writes(model) == before
    assert_true_report(model, report)
    assert_right_order(model, order)


def test_a_dry_run_or_a_no_changes_nothing(cli_on, firmware):
    model = tree()
    plan = cli_on(model, "upgrade", firmware, "--dry-run")
    assert plan.status == 0 and plan.out.count("canary") == 7 and "12 hosts" in plan.out
    assert max(map(len, plan.out.splitlines())) <= 80
    declined = cli_on(model, "upgrade", firmware)
    assert declined.status == 3 and declined.out.count("Is it OK") == 1 and writes(model) == 0


def test_a_canary_that_does_not_return_stops_the_resets(upgrade):
    model = tree()
    model.node(2).stays_down = True
    ran = upgrade(model)
    assert (ran.status, outcomes(ran.json)) == (6, {"failed": 1, "undone": 7})
    assert (
        "leaf-2" in ran.err and "not back" in ran.err and ran.json["error"]["code"] == "incomplete"
    )
    assert sum(switch.restarts for switch in model.switches) == 1
    assert_true_report(model, ran.json)

    again = upgrade(model)
    assert again.status == 6 and "not back from an earlier run" in again.json["problems"][0]
    assert upgrade(model, "--exclude", guid_text(model.node(2).guid)).status == 0


def test_a_leaf_that_stays_down_is_not_held_against_the_spines(upgrade):
    model = tree(6, chips=["switchx"])
    model.node(4).stays_down = True
    ran = upgrade(model)
    assert (ran.status, outcomes(ran.json)) == (6, {"failed": 1, "upgraded": 7})
    assert len(ran.json["problems"]) == 1


@pytest.mark.parametrize(("lid", "done"), [(2, 0), (9, 15)])
def test_a_link_that_comes_back_narrower(upgrade, lid, done):
    model = tree(14)
    model.node(lid).narrow_port = 3
    ran = upgrade(model)
    assert ran.status == 6 and outcomes(ran.json)["upgraded"] >= done - 1
    assert (outcomes(ran.json)["undone"] > 0) == (done == 0)
    assert "port 3" in ran.json["problems"][0] and "was 4x" in ran.json["problems"][0]
    assert_true_report(model, ran.json)


def test_a_link_lost_elsewhere_is_found_by_the_last_comparison(upgrade):
    model = tree()
    model.faults.at(is_reset, lambda: model.faults.drop_link(model.node(5).ports[1]))
    ran = upgrade(model, "--only", "2")
    assert ran.status == 6 and "leaf-5" in ran.json["problems"][0] and "is gone" in ran.err


def test_case_12_lids_that_change_after_a_reset(upgrade):
    model = tree()
    for switch in model.switches:
        switch.lid_changes = True
    ran = upgrade(model)
    assert ran.status == 0 and all(
        row["after"]["lid"] != row["lid"] for row in ran.json["switches"]
    )
    assert_true_report(model, ran.json)


def test_a_pending_guid_is_applied_and_proven(upgrade, cli_on):
    model = tree()
    assert cli_on(model, "-d", 3, "-guid", hex(NEW_GUID), "sg", "-y").status == 0
    ran = upgrade(model)
    assert ran.status == 0 and ran.json["switches"][2]["after"]["node_guid"] == guid_text(NEW_GUID)


def test_a_kill_in_any_phase_and_a_rerun(upgrade, tmp_path, soak, monkeypatch):
    whole = tree()
    resets = []
    whole.faults.at(lambda lid, mad: is_reset(lid, mad) and resets.append(whole.mads), None)
    upgrade(whole)
    spread = range(100, whole.mads, whole.mads // (150 if soak else 8))
    for at in (
        *spread,
        *(mad + after for mad in resets[::3] for after in (0, 1, 5)),
        whole.mads - 9,
    ):
        (tmp_path / "state" / "journal.sqlite").unlink()
        model = tree()
        with killed_at(model, tmp_path / "state", at) as killed:
            upgrade(model)
        assert killed
        ran = upgrade(model)
        assert ran.status == 0, (at, ran.err)
        assert_true_report(model, ran.json)
        for switch in model.switches:
            assert (upgraded(switch), switch.restarts) == (True, 1), at
            assert not switch.chip.locked, at


def test_a_rerun_finishes_the_proof_that_a_kill_cut_short(upgrade, tmp_path):
    model = tree()
    model.node(2).narrow_port = 3
    with killed_at(model, tmp_path / "state", lambda *_: model.node(2).restarts):
        upgrade(model)
    ran = upgrade(model)
    assert ran.status == 6 and "was 4x" in ran.json["problems"][0]


@pytest.mark.parametrize("phase", ["burn", "reset"])
def test_ctrl_c_gives_a_true_report(upgrade, tmp_path, phase):
    model = tree()
    when = is_reset if phase == "reset" else lambda *_: writes(model) > 30
    model.faults.at(when, lambda: os.kill(os.getpid(), signal.SIGINT))
    ran = upgrade(model, "--report", tmp_path / "report.html")
    assert (ran.status, ran.json["error"]["code"]) == (1, "interrupted")
    assert_true_report(model, ran.json)
    assert not any(switch.chip.locked for switch in model.switches)
    assert "Incomplete" in (tmp_path / "report.html").read_text()
    assert upgrade(model).status == 0


def test_case_28_a_failed_burn_stops_no_other_and_gets_no_reset(upgrade):
    model = tree(14)
    model.node(6).chip.set_option("mcc_error", 0x0F)
    ran = upgrade(model)
    assert (ran.status, outcomes(ran.json)) == (6, {"upgraded": 15, "failed": 1})
    assert model.node(6).restarts == 0 and ran.json["switches"][12]["canary"]


def test_case_19_staged_firmware_needs_only_the_resets(upgrade):
    model = tree()
    assert outcomes(upgrade(model, "--no-reset").json) == {"staged": 8}
    before = writes(model)
    model.clock.time += 3 * 86_400
    assert not any(switch.restarts for switch in model.switches)
    ran = upgrade(model)
    assert {(row["action"], row["outcome"]) for row in ran.json["switches"]} == {
        ("reset", "upgraded")
    }
    assert writes(model) == before


def test_staged_firmware_that_has_rotted_is_burnt_again_before_its_reset(upgrade):
    model = tree()
    upgrade(model, "--no-reset")
    chip = model.node(3).chip
    at = chip.rom.pending().start + 600
    chip.storage.write(at, bytes([chip.storage.read(at, 1)[0] ^ 1]))
    ran = upgrade(model)
    assert ran.status == 0
    assert_true_report(model, ran.json)


def test_case_31_what_is_skipped_says_why(cli_on, firmware):
    model = tree(chips=("quantum", "quantum2", "quantum3", "switchx", "is4", "switchib"))
    model.node(2).managed = True
    model.node(2).chip.set_option("managed_reset", False)
    model.node(4).chip.firmware = model.node(4).chip.firmware._replace(psid="MT_ELSE")
    model.node(6).silent = True
    files = [path for path in firmware.iterdir() if path.stem != "is4"]
    ran = cli_on(model, "upgrade", *files, "--json", "-y")
    reasons = {row["lid"]: row["reason"] for row in ran.json["switches"]}
    assert "managed" in reasons[2] and "never writes" in reasons[3] and "MT_ELSE" in reasons[4]
    assert ran.status == 6 and "Nothing answers" in ran.err and model.node(2).chip.writes == 0


def test_no_downgrade_unless_asked_for(upgrade):
    model = tree(2, chips=["switchx"], fw_version=(9, 9, 0))
    assert outcomes(upgrade(model).json) == {"skipped": 4} and writes(model) == 0
    assert outcomes(upgrade(model, "--allow-downgrade").json) == {"upgraded": 4}


def test_firmware_for_no_switch_is_refused(cli_on, firmware):
    ran = cli_on(tree(2, chips=["switchx"]), "upgrade", firmware / "is4.bin", "-y")
    assert ran.status == 3 and "MT_1010110021" in ran.err


def test_a_backup_among_the_files_is_not_firmware(cli_on, firmware, tmp_path):
    model = tree(2, chips=["switchx"], fw_version=(9, 9, 0))
    (tmp_path / "fw").mkdir()
    cli_on(model, "-d", 1, "backup", tmp_path / "fw" / "saved.zip")
    ran = cli_on(model, "upgrade", firmware, tmp_path / "fw", "--dry-run")
    assert ran.status == 5 and "holds no firmware" in ran.err


def test_only_and_exclude_take_any_target_or_a_file(upgrade, tmp_path):
    model, file = tree(), tmp_path / "switches.txt"
    lines = ["\ufeff# rack 4", "", "LEAF-2  # old", "00:02:C9:02:00:00:03:00", "0,1,3", "lid-5 "]
    file.write_bytes("\r\n".join(lines).encode())
    plan = upgrade(model, "--only", file, "--only", "4", "--exclude", "leaf-5", "--dry-run").json
    assert [row["lid"] for row in plan["switches"] if row["action"] == "burn"] == [2, 3, 4, 7]
    for text, words in (("leaf-2\nleaf-77\n", "line 2"), ("# none\n", "No switch is selected")):
        file.write_text(text)
        assert words in upgrade(model, "--only", file).err
    assert upgrade(model, "--exclude", "leaf-77").status == 4 and writes(model) == 0


def test_rolling_never_splits_the_fabric(upgrade):
    # Hosts a and b have two switches each, and c has one. S and T are the spines.
    cables = (
        "h:1-A:1 A:2-S:1 A:3-T:1 B:2-S:2 B:3-T:2 C:2-S:3 C:3-T:3 D:2-S:4 D:3-T:4 E:2-S:5 E:3-T:5"
    )
    small = {name: {"chip_options": {"code_size": 512}} for name in "ABCDEST"}
    model = wired(f"{cables} a:1-B:1 a:2-C:1 b:1-D:1 b:2-C:4 c:1-E:1", **small)
    together = []

    def note(_lid, _mad):
        together.append({switch.description for switch in model.switches if not switch.up})

    model.faults.at(note, None)
    ran = upgrade(model, "--rolling")
    assert outcomes(ran.json) == {"upgraded": 7}
    assert not any(set(pair) <= down for down in together for pair in ("ST", "BC", "CD"))
    assert sorted(host[-2] for host in ran.json["without_second_path"]) == ["c", "h"]
    assert named(model, "A").chip.booted_at == max(s.chip.booted_at for s in model.switches)


def test_a_rehearsal_sends_the_fabric_nothing_but_reads(upgrade, cli_on, firmware, tmp_path):
    model = tree(14)
    cli_on(model, "-d", 4, "-i", firmware, "burn")
    before, journal = writes(model), (tmp_path / "state" / "journal.sqlite").read_bytes()
    sent = watch(model)
    ran = upgrade(model, "--rehearse")
    assert (ran.status, outcomes(ran.json), ran.json["simulated"]) == (0, {"upgraded": 16}, True)
    assert ran.json["switches"][3]["action"] == "reset" and "rehearsal" in ran.err
    for mad in sent:
        register_method = mad[38 if mad[1] == 0x0A else 70]
        is_register_read = Header(mad).attribute == 0xFF52 and register_method == 1
        assert Header(mad).method == Method.GET or is_register_read
    assert writes(model) == before and not any(s.restarts or s.chip.locked for s in model.switches)
    assert (tmp_path / "state" / "journal.sqlite").read_bytes() == journal


def test_the_report_is_one_inert_page(upgrade, tmp_path):
    model, file = tree(), tmp_path / "report.html"
    model.node(2).description = "<script>alert(1)</script>"
    model.node(2).stays_down = True
    upgrade(model, "--report", file)
    page = file.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http:" not in page
    assert page.count('<rect class="undone"') == 7 and page.count('<rect class="failed"') == 1
    assert "simulated" in page and "Wave 1/8" in page
    model = tree()
    for place, status in ((file, 3), (tmp_path / "absent" / "report.html", 1)):
        assert upgrade(model, "--report", place).status == status and writes(model) == 0


def test_history_has_who_what_and_the_outcome(upgrade, cli_on, firmware, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "night-shift")
    model = tree()
    upgrade(model)
    cli_on(model, "-d", 3, "port", 1, "reset", "-y")
    burn, reset, port = cli_on(model, "-d", "leaf-3", "history", "--json").json["history"]
    sha256 = cli_on(model, "-i", firmware / "switchx.bin", "query", "--json").json["sha256"]
    assert burn == burn | {
        "user": "night-shift",
        "node_guid": guid_text(model.node(3).guid),
        "from_version": "9.3.8000",
        "to_version": "9.3.8100",
        "image_sha256": sha256,
        "outcome": "done",
    }
    assert (reset["command"], port["detail"]) == ("upgrade reset", "port 1 reset")
    assert cli_on(model, "history").out.count("9.3.8000 -> 9.3.8100") == 2


def test_switches_marks_those_behind(upgrade, cli_on):
    model = tree(14)
    model.node(4).description = "=cmd()\x1b[2J"
    upgrade(model, "--only", "3")
    found = cli_on(model, "switches", "--json").json
    assert found["complete"] and [s["lid"] for s in found["switches"] if s["behind"]] == [10]
    table = cli_on(model, "switches").out
    assert "9.3.8000 *" in table and "\x1b" not in table
    rows = list(csv.DictReader(io.StringIO(cli_on(model, "switches", "--csv").out)))
    assert rows[3]["description"].startswith("'=") and rows[2]["fw_version"] == "9.3.8100"


def test_case_05_switches_needs_no_subnet_manager(cli_on, upgrade):
    model = tree(sm=False)
    found = cli_on(model, "switches", "--json").json["switches"]
    assert [switch["fw_version"] is None for switch in found].count(False) == 5
    assert upgrade(model).status == 6 and writes(model) == 0


def test_mads_grow_no_faster_than_the_fabric(upgrade):
    counts = []
    for leaves in (12, 124):
        model = tree(leaves, spines=2, chips=["quantum"])
        assert upgrade(model).status == 0
        counts.append(model.mads / len(model.switches))
    assert counts[1] < 1.1 * counts[0]
