"""Both ways round with the real tools, and with real firmware. All through libibumad."""

import json
import re
import zipfile

import pytest

from ibspark.device.chips import CHIPS
from ibspark.image.formats import parse_image
from ibspark.sim.samples import REVISION
from ibspark.values import Guids, Version
from tests.firmware import real_file, real_image, retarget
from tests.lab import FLASH_CHIPS, IBSPARK, NEW_GUID, run_served
from tests.peers import peer


def flint_for(lab, **options):
    return peer(
        "mstflint-4.16" if lab.chip.chip.image_format == "fs2" else "mstflint-4.31", **options
    )


def ours(served, *arguments):
    return json.loads(run_served(served, IBSPARK, "-d", 8, "-y", "--json", *arguments).stdout)


def theirs(served, lab, *arguments):
    # Without -ocr, mstflint's burn of a SwitchX by the gateway trips over its own lock.
    flags = [] if lab.chip.options.firmware_owns_flash else ["-ocr"]
    return run_served(served, flint_for(lab), "-y", "-d", "lid-8", *flags, *arguments).stdout


def version_in(text):
    return Version.parse(re.search(r"^FW Version: +(\S+)", text, re.MULTILINE)[1])


def assert_they_accept(served, lab, version):
    verified = theirs(served, lab, "verify")
    assert "Image is bootable" in verified
    assert lab.chip.chip.image_format != "fs2" or "(Full Image) - OK" in verified
    assert version_in(theirs(served, lab, "query")) == version


@pytest.mark.parametrize(
    "path", [*FLASH_CHIPS, "switchx-gateway", "quantum2-mfba", "quantum2-secured"]
)
def test_each_tool_accepts_what_the_other_burnt(new_lab, path):
    lab = new_lab(path, code_size=16_000)
    with lab.serve() as served:
        ours(served, "-i", lab.image(), "burn")
        assert_they_accept(served, lab, lab.new)
        assert ours(served, "swreset", "--wait")["switch"]["fw_version"] == str(lab.new)

        theirs(served, lab, "-i", lab.image(lab.newer), "burn")
        assert ours(served, "query")["pending_fw_version"] == str(lab.newer)
        assert ours(served, "-i", lab.image(lab.newer), "verify")["ok"]
        assert not ours(served, "-i", lab.image(lab.newer), "burn")["changed"]
        with served.lock:
            lab.model.clock.time += 60
        assert ours(served, "swreset", "--wait")["switch"]["fw_version"] == str(lab.newer)
    lab.assert_boots([lab.newer])


@pytest.mark.parametrize("chip", FLASH_CHIPS)
def test_mstflint_accepts_our_guid_change_second_burn_and_rollback(new_lab, chip):
    lab = new_lab(chip)
    with lab.serve() as served:
        ours(served, "-guid", hex(NEW_GUID), "set-guid", "-nofs")
        assert f"{NEW_GUID:016x}" in theirs(served, lab, "query")
        ours(served, "swreset", "--wait")
        with served.lock:
            lab.model.clock.time += 60
        ours(served, "-i", lab.image(), "burn")
        ours(served, "-i", lab.image(lab.newer), "burn")
        assert_they_accept(served, lab, lab.newer)
        ours(served, "rollback")
        assert_they_accept(served, lab, lab.old)


@pytest.mark.parametrize("chip", ["is3", "is4", "switchx"])
def test_vendstat_and_ibnetdiscover_agree_with_query(new_lab, chip):
    lab = new_lab(chip, fw_version=Version(7, 4, 100))  # vendstat prints 8 bits of each number
    with lab.serve() as served:
        ours(served, "-i", lab.image(), "-guid", hex(NEW_GUID), "burn")
        switch = ours(served, "swreset", "--wait")["switch"]
        vendstat = run_served(served, peer("vendstat"), "-N", 8).stdout
        discovered = run_served(served, peer("ibnetdiscover")).stdout
    assert switch["fw_version"] == str(lab.new)
    assert Version.parse(re.search(r"fw_version: +(\S+)", vendstat)[1]) == lab.new
    assert f"fw_psid:     '{switch['psid']}'" in vendstat
    guid, system = (int(switch[key], 16) for key in ("node_guid", "system_image_guid"))
    assert f'"S-{guid:016x}"\t\t# "{switch["description"]}" base port 0 lid 8 ' in discovered
    assert not system or f"sysimgguid={system:#x}\n" in discovered


def test_the_real_fs2_image_verifies_from_its_zip(cli):
    found = cli("-i", real_file("fs2"), "verify", "--json").json
    assert (found["fw_version"], found["psid"], found["size"]) == (
        "2.42.5000",
        "MT_1200111023",
        802_908,
    )
    assert re.search("21 .*0x36f2", " ".join(found["checked"]))


@pytest.mark.parametrize(("kind", "count"), [("fs3", 90), ("fs4", 15), ("mfa2", None)])
def test_real_archives_are_listed(cli, kind, count):
    images = cli("-i", real_file(kind), "query", "--json").json["images"]
    assert len({image["psid"] for image in images}) == (count or len(images)) > 1
    assert {image["fw_version"] for image in images} == {
        re.search(r"\d+[._]2000[._]\d+", real_file(kind).name)[0].replace("_", ".")
    }


@pytest.mark.parametrize(
    ("kind", "path"),
    [("fs2", "switchx"), ("fs3", "switchib2"), ("fs4", "quantum"), ("fs4", "quantum-mfba")],
)
def test_real_firmware_burns_and_boots(new_lab, on, kind, path):
    name = path.partition("-")[0]
    data = retarget(real_image(kind), CHIPS[name].hardware_id, REVISION[name])
    image = parse_image(data, "retargeted")
    lab = new_lab(path, psid=image.psid, fw_version=image.fw_version._replace(subminor=1))
    file = lab.folder / "real.bin"
    file.write_bytes(data)
    assert on(lab, "-i", file, "burn").status == 0
    assert on(lab, "swreset", "--wait", "--json").json["switch"]["fw_version"] == str(
        image.fw_version
    )
    lab.assert_boots([image.fw_version], [Guids(*lab.guids)])

    assert on(lab, "backup", lab.folder / "backup.zip").status == 0
    with zipfile.ZipFile(lab.folder / "backup.zip") as backup:
        saved = backup.extract("firmware.bin", lab.folder)
    with lab.serve() as served:
        verified = run_served(served, flint_for(lab, in_band=False), "-i", saved, "verify").stdout
    assert "Image is bootable" in verified
