"""backup, and the ways back: restore, rollback, and an image packed from a dump."""

import json

import pytest

from ibspark.image.eeprom_map import ImageMap
from ibspark.image.formats import parse_image
from ibspark.sim.build import ALL_CHIPS
from ibspark.values import guid_text
from tests.lab import NEW_GUID, PATHS, yes

every_path = pytest.mark.parametrize("path", PATHS)


@every_path
@pytest.mark.parametrize("restarted", [False, True])
def test_rollback(new_lab, on, path, restarted):
    lab = new_lab(path)
    lab.burn()
    if restarted:
        lab.reset()
    ran = on(lab, "rollback", "-y")
    if restarted and "secured" in path:
        assert ran.status == 3 and f"Burn version {lab.old} for PSID {lab.psid}" in ran.err
        return
    assert ran.status == 0 and f"from {lab.new} to {lab.old}" in ran.out
    lab.assert_boots([lab.old])
    assert not lab.do("rollback", confirm=yes).changed
    lab.assert_boots([lab.old])


def test_rollback_of_firmware_that_cannot_be_read(new_lab):
    lab = new_lab("quantum2", encrypted=True)
    lab.burn()
    assert lab.do("rollback", confirm=yes).method == "MIRC"
    lab.assert_boots([lab.old])


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_nothing_to_roll_back_to(new_lab, on, chip):
    lab = new_lab(chip)
    assert on(lab, "rollback", "-y", "--json").json["error"]["code"] == "no-rollback"
    assert lab.chip.writes == 0


@every_path
def test_case_21_a_backup_holds_firmware_and_identity(new_lab, on, path):
    lab = new_lab(path)
    file, unsafe = (
        lab.folder / "saved.zip",
        ["--no-failsafe"] * (path in ("is3", "switchib", "switchib2")),
    )
    assert on(lab, "backup", file).status == 0 and lab.chip.writes == 0
    lab.burn(guid=NEW_GUID, no_failsafe=True)
    lab.reset()
    if unsafe:
        assert on(lab, "restore", file, "-y", "--json").json["error"]["code"] == "not-failsafe"
    assert on(lab, "restore", file, *unsafe).status == 3
    assert on(lab, "restore", file, "-y", *unsafe).status == 0
    after = lab.reset().switch
    assert (after.fw_version, after.node_guid) == (lab.old, lab.guids.node)


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_case_21_another_switchs_backup_is_refused(new_lab, on, chip):
    mine, other = new_lab(chip), new_lab(chip)
    other.burn(guid=NEW_GUID, no_failsafe=True)
    other.reset()
    other.do("backup", other.folder / "other.zip")
    ran = on(mine, "restore", other.folder / "other.zip", "-y", "--no-failsafe")
    assert ran.status == 3 and guid_text(NEW_GUID) in ran.err and mine.chip.writes == 0


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def test_pack_makes_an_image_from_a_backup_and_a_map(new_lab, on, cli):
    lab = new_lab("is3")
    dump, field_map, packed = (lab.folder / name for name in ("dump.zip", "map.toml", "out.img"))
    on(lab, "backup", dump)
    copies = parse_image(lab.image().read_bytes(), "sample").copies
    layout = ImageMap(lab.old, lab.psid, {name: copy.map for name, copy in copies.items()})
    field_map.write_text("".join(f"{k} = {toml(v)}\n" for k, v in layout.document().items()))
    assert cli("image", "pack", dump, field_map, packed, "--json").json["format"] == "img"
    assert cli("image", "pack", dump, field_map, packed).status == 3
    lab.burn()
    lab.do("burn", packed, confirm=yes)
    lab.assert_boots([lab.old])
