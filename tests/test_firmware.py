"""query, burn, verify and set-guid, on every chip and path."""

import zipfile

import pytest

from ibspark import Code, IbsparkError, Step
from ibspark.sim.build import ALL_CHIPS
from ibspark.values import Guids, guid_text
from tests.lab import FLASH_CHIPS, NEW_GUID, PATHS, yes

every_path = pytest.mark.parametrize("path", PATHS)


def some_code(image):
    return max((image[at : at + 64] for at in range(0, 20_000, 64)), key=lambda b: len(set(b)))


@every_path
def test_burn_reset_and_query(new_lab, on, path):
    lab = new_lab(path)
    before = on(lab, "query", "--json").json
    assert before == before | {
        "lid": 8,
        "node_guid": guid_text(lab.guids.node),
        "description": "Cisco Switch",
        "chip": lab.chip.spec.name,
        "fw_version": str(lab.old),
        "pending_fw_version": None,
        "psid": lab.psid,
        "serial": lab.chip.spec.serial if lab.chip.chip.mgir else None,
    }
    burnt = on(lab, "-i", lab.image(), "burn")
    fourth = "Burning primary image" if path == "is3" else "Promoting it to primary"
    assert burnt.status == 0 and f"- {fourth:26} -  OK" in burnt.out
    lab.assert_boots([lab.new])
    assert on(lab, "query", "--json").json == before | {"pending_fw_version": str(lab.new)}
    assert f"  Pending FW Version:    {lab.new}\n" in on(lab, "q").out
    assert on(lab, "-i", lab.image(), "verify", "--json").json["fw_version"] == str(lab.new)
    assert on(lab, "-i", lab.image(lab.newer), "verify").status == 1

    assert on(lab, "swreset", "--wait", "--json").json["switch"]["fw_version"] == str(lab.new)
    assert on(lab, "query", "--json").json == before | {"fw_version": str(lab.new)}
    assert lab.node.restarts == 1 and not lab.chip.locked


@every_path
@pytest.mark.parametrize("how", ["conservative", "route"])
def test_the_plain_way_and_a_directed_route_work_too(new_lab, path, how):
    lab = new_lab(path)
    with lab.connect(conservative=how == "conservative") as fabric:
        switch = fabric.switch("0,1" if how == "route" else 8)
        assert switch.burn(lab.image()).changed
        assert switch.swreset(wait=True).switch.fw_version == lab.new


@every_path
def test_case_19_a_rerun_writes_nothing(new_lab, path):
    lab = new_lab(path)
    lab.burn()
    writes = lab.chip.writes
    assert not lab.burn().changed
    lab.reset()
    assert not lab.burn().changed
    assert lab.chip.writes == writes


@every_path
def test_case_18_a_second_burn_replaces_the_pending_one(new_lab, path):
    lab = new_lab(path)
    lab.burn()
    lab.burn(lab.newer)
    lab.assert_boots([lab.newer])
    assert lab.do("query")[5:7] == (lab.old, lab.newer)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("switchib2", {"pending_locks_flash": True}),
        ("quantum2-secured", {"mirc": False}),
    ],
)
def test_case_18_or_says_to_reset_first(new_lab, on, path, options):
    lab = new_lab(path, **options)
    lab.burn()
    ran = on(lab, "-i", lab.image(lab.newer), "burn")
    assert ran.status == 3 and "swreset" in ran.err
    lab.assert_boots([lab.new])
    lab.reset()
    assert lab.burn(lab.newer).changed


@every_path
def test_set_guid(new_lab, on, path):
    lab = new_lab(path)
    command = ["sg", "-guid", "00:1B:0D:55:55:00:00:00", "-y"]
    if path == "is3":
        assert "-i FILE.img" in on(lab, *command).err
        command += ["-i", lab.image()]
    if path.startswith("switchib"):
        refused = on(lab, *command)
        assert refused.status == 3 and "erased and rewritten" in refused.err
        command.append("-nofs")
    assert lab.chip.writes == 0
    assert on(lab, *command).status == 0
    assert lab.do("query").pending_node_guid == NEW_GUID
    after = lab.reset().switch
    one_base = lab.chip.chip.mgir
    assert (after.node_guid, after.fw_version) == (NEW_GUID, lab.old)
    assert after.system_image_guid == (NEW_GUID if one_base else lab.guids.system)
    lab.burn()
    assert lab.reset().switch.node_guid == NEW_GUID


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_sysguid_changes_that_alone_or_says_why_not(new_lab, on, chip):
    lab = new_lab(chip)
    ran = on(lab, "-sysguid", hex(NEW_GUID), "-i", lab.image(), "burn", "-y")
    if lab.chip.chip.mgir:
        assert ran.status == 3 and "one base GUID" in ran.err and lab.chip.writes == 0
    else:
        lab.assert_boots([lab.new], [Guids(lab.guids.node, NEW_GUID)])


def test_a_guid_change_on_eeproms_writes_only_the_blocks_that_differ(new_lab):
    lab = new_lab("is3", code_size=100_000)
    lab.do("set_guid", NEW_GUID, field_map=lab.image(), confirm=yes)
    assert lab.chip.writes == 2  # in each copy, the block with the GUID and the checksum


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_case_20_another_psid_needs_its_own_flag_and_gets_a_backup(new_lab, on, chip):
    lab = new_lab(chip)
    image = lab.image(psid="OEM_0000000001")
    ran = on(lab, "-i", image, "burn", "-y")
    assert ran.status == 3 and "OEM_0000000001" in ran.err and f"PSID {lab.psid}" in ran.err
    assert lab.chip.writes == 0
    backup = on(lab, "-i", image, "burn", "-allow_psid_change", "--json").json["backup"]
    assert lab.reset().switch.psid == "OEM_0000000001"
    lab.do("restore", backup, confirm=yes)
    assert lab.reset().switch[5:8] == (lab.old, None, lab.psid)


@pytest.mark.parametrize("chip", FLASH_CHIPS)
def test_case_22_blank_flash(new_lab, on, chip):
    lab = new_lab(chip)
    lab.chip.set_option("blank", True)
    lab.power_cycle()
    assert "blank" in on(lab, "query").err
    assert on(lab, "swreset", "--json").json["error"]["code"] == "unsafe-reset"
    burn = ["-i", lab.image(), "burn", "-y", "--json"]
    assert on(lab, *burn, "-nofs").json["error"]["code"] == "guid-refused"
    assert on(lab, *burn, "-guid", hex(NEW_GUID)).json["error"]["code"] == "not-failsafe"
    assert lab.chip.writes == 0
    assert on(lab, *burn, "-guid", hex(NEW_GUID), "-nofs").status == 0
    lab.assert_boots([lab.new], [Guids(NEW_GUID, NEW_GUID)])
    assert lab.reset().switch.fw_version == lab.new


def test_case_23_a_rejected_signature_has_a_code_and_a_status(new_lab, on):
    lab = new_lab("quantum2", secured=True, signed_only=True)
    ran = on(lab, "-i", lab.image(signed=False), "burn", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (1, "firmware-rejected")
    assert "not signed" in ran.json["error"]["message"]
    lab.assert_boots([lab.old])


def test_case_24_a_downgrade_is_asked_about_and_a_refusal_put_into_words(new_lab, on):
    lab = new_lab("quantum", mcc_error=0x16)
    command = ["-i", lab.image(lab.version(-1)), "burn"]
    declined = on(lab, *command, stdin="n\n")
    assert declined.status == 3 and "downgrade" in declined.out and lab.chip.writes == 0
    assert "does not support this switch's flash part" in on(lab, *command, stdin="y\n").err


def test_case_25_slow_is_waited_for_and_stalled_is_not(new_lab):
    slow = new_lab("quantum", mcc_seconds=1000)
    assert slow.burn().changed
    stalled = new_lab("quantum", mcc_stall="verify")
    with pytest.raises(IbsparkError) as raised:
        stalled.burn()
    assert raised.value.code is Code.STALLED and not stalled.chip.locked
    stalled.assert_boots([stalled.old])


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_case_26_files_are_judged_by_content(new_lab, on, chip):
    lab = new_lab(chip)
    data = lab.image().read_bytes()
    damaged = bytearray(data)
    damaged[data.index(some_code(data))] ^= 1
    for content in (data[: len(data) // 2], damaged, b"", b"hello"):
        (lab.folder / "BAD.IMG").write_bytes(content)
        assert on(lab, "-i", lab.folder / "BAD.IMG", "burn").status == 5
    assert lab.chip.writes == 0
    with zipfile.ZipFile(lab.folder / "FW.IMG", "w") as archive:
        archive.writestr("notes.txt", "release notes")
        archive.write(lab.image(psid="MT_OTHER"), "other.bin")
        archive.writestr("FW.BIN", data)
    assert on(lab, "-i", lab.folder / "FW.IMG", "burn").status == 0
    lab.assert_boots([lab.new])


@pytest.mark.parametrize(("chip", "name"), [("quantum3", "Quantum-3"), ("unknown", "0x7e57")])
def test_case_27_other_chips_are_named_and_never_written(new_lab, on, chip, name):
    lab = new_lab(chip)
    assert on(lab, "query", "--json").json["node_guid"] == guid_text(lab.guids.node)
    image = lab.image(chip="quantum2", psid="MT_1")
    for command in (["-i", image, "burn"], ["sg", "-guid", "0x1234567"], ["swreset"], ["rollback"]):
        ran = on(lab, *command, "-y")
        assert ran.status == 3 and name in ran.err and "port and counters work" in ran.err
    assert lab.node.restarts == 0


def test_case_33_a_missing_register_is_unknown_not_an_error(new_lab, on):
    ran = on(new_lab("quantum2", msgi=False, mnvda=False), "query", "--json")
    assert ran.status == 0 and ran.json["serial"] is None


@pytest.mark.parametrize("answer", ["", "\n", "n\n", "yep\n"])
def test_case_34_only_yes_is_yes(new_lab, on, answer):
    lab = new_lab("switchx")
    assert on(lab, "-guid", hex(NEW_GUID), "set-guid", stdin=answer).status == 3
    assert lab.chip.writes == 0


@every_path
def test_a_dry_run_changes_nothing(new_lab, on, path):
    lab = new_lab(path)
    plan = on(lab, "-i", lab.image(), "-guid", hex(NEW_GUID), "-nofs", "burn", "--dry-run")
    assert plan.status == 0 and guid_text(NEW_GUID) in plan.out and "1. Burning" in plan.out
    assert "Would reset device 8" in on(lab, "swreset", "--dry-run").out
    assert (lab.chip.writes, lab.node.restarts) == (0, 0) and not lab.state.exists()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-guid", "0x1g"], 2, "not a GUID"),
        (["-guid", "0x0"], 3, "cannot be"),
        (["-sysguid", "0xffffffffffffffff"], 3, "cannot be"),
        (["-guid", "0x00188b9097fe0697"], 3, "in use by"),
        (["-d", "4"], 3, "adapter"),
        (["-d", "9"], 4, "No node has LID 9"),
        (["-i", "absent.bin"], 5, "No such file"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(new_lab, on, arguments, status, words):
    lab = new_lab("switchx")
    ran = on(lab, "-y", "-i", lab.image(), *arguments, "burn")
    assert (ran.status, lab.chip.writes) == (status, 0) and words in ran.err


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("is3", {"i2c_limit": 32}),
        ("is3", {"eeprom_page": 256, "eeprom_write_ms": 20, "cr_classes": "0a"}),
        ("is4", {"gateway_busy_polls": 2, "program_ms": 2}),
        ("is4", {"gateway_stale_data": True}),
        ("is4", {"scattered": "refused", "flash_part": 0x2020}),
        ("is4", {"scattered": "reversed"}),
        ("is4", {"cr_classes": "smp", "silent_refusals": True}),
        ("is4", {"general_info_version": False, "fw_version": (7, 4, 0)}),
        ("switchx", {"class_a_registers": False, "advertise_registers": "always"}),
        ("switchx", {"banks": 2, "erase_64k": False, "cold_boot": "highest"}),
        ("switchx-gateway", {"banks": 2}),
        *(
            (p, {"large_writes": how})
            for p in ("switchx", "switchib", "quantum")
            for how in ("refused", "truncated")
        ),
        *(
            (p, {"large_reads": how})
            for p in ("switchx", "quantum2-secured")
            for how in ("refused", "partial")
        ),
        ("switchib2", {"class_a_registers": False, "silent_refusals": True}),
        ("quantum", {"mcc_steps": 3}),
        ("quantum", {"mcda_repeats": True, "mcc_refuses_pending": False}),
        ("quantum", {"mirc": False}),
        ("quantum2", {"encrypted": True}),
        ("quantum2", {"readable": False, "secured": True}),
        ("quantum2-mfba", {"lease_exponent": 1}),
    ],
    ids=str,
)
def test_firmware_that_behaves_in_other_ways(new_lab, path, options):
    lab = new_lab(path, code_size=4096, **options)
    for version in (lab.new, lab.newer):
        lab.burn(version)
        lab.assert_boots([version])
    assert lab.reset().switch.fw_version == lab.newer and not lab.chip.locked


def test_two_banks_that_are_one_are_refused(new_lab, on):
    lab = new_lab("switchib", banks=2, bank_ignored=True)
    ran = on(lab, "-i", lab.image(), "burn")
    assert ran.status in (0, 3)
    lab.assert_boots([lab.old] if ran.status else [lab.new])


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_verify_finds_one_flipped_bit(new_lab, on, chip):
    lab = new_lab(chip)
    image, storage = lab.image(), lab.chip.storage
    lab.burn()
    code = some_code(image.read_bytes())
    at = storage.read(0, storage.size).index(code)
    storage.write(at, bytes([code[0] ^ 1]))
    assert on(lab, "verify", "--json").json["error"]["code"] == "flash-damaged"


def test_progress_runs_from_nothing_to_all(new_lab):
    lab, events = new_lab("switchib2", code_size=200_000), []
    lab.burn(progress=events.append)
    done = [
        e.done for e in events if isinstance(e, Step) and e.title.startswith("Burning") and e.total
    ]
    assert len(done) > 3 and done == sorted(done) and done[-1] > 150_000
