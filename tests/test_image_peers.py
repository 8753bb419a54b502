"""Real vendor files, and the real mstflint's verdict on what we make."""

import re
import subprocess

import pytest

from ibspark.device.chips import CHIPS
from ibspark.errors import Code
from ibspark.image import fs4, toc
from ibspark.image.archive import open_firmware
from ibspark.image.crc import crc16, sealed
from ibspark.image.formats import parse_image
from ibspark.sim.samples import FLASH_SIZE, REVISION
from ibspark.values import Guids
from tests.firmware import real_file, real_image, retarget
from tests.images import NEW, PSID, Flash, built_with, fails, sample, sample_identity
from tests.peers import peer

GUID = 0x001B0D5555000000


@pytest.fixture
def mstflint(tmp_path):
    def run(image_format, data, *words):
        path = tmp_path / "image.bin"
        path.write_bytes(data)
        tool = peer("mstflint-4.16" if image_format == "fs2" else "mstflint-4.31", in_band=False)
        done = subprocess.run(
            [tool, "-i", path, *words], capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stdout + done.stderr
        if "verify" in words:
            assert ("(Full Image) - OK" if image_format == "fs2" else "(BOOT2) - OK") in done.stdout
        changed = path.read_bytes()
        path.unlink()
        return changed if "sg" in words else done.stdout

    return run


@pytest.mark.parametrize(
    ("kind", "image_format", "version", "count", "hardware_id", "proof"),
    [
        ("fs2", "fs2", "2.42.5000", 1, 0x1F7, {"21 section CRCs", "whole-image CRC 0x36f2"}),
        ("fs3", "fs3", "13.2000.2162", 90, 0x249, {"SHA-256 of the whole image"}),
        ("fs4", "fs4", "29.2000.2162", 15, 0x24E, {"SHA-256 of the whole image"}),
        ("mfa2", "fs3", "13.2000.1122", 51, 0x249, {"SHA-256 of the whole image"}),
    ],
)
def test_real_archives_list_and_verify(kind, image_format, version, count, hardware_id, proof):
    library = open_firmware([real_file(kind)])
    assert {str(entry.fw_version) for entry in library.entries} == {version}
    psids = set()
    for entry, image in library.verify_all():
        assert (image.format, image.psid, image.hardware_ids) == (
            image_format,
            entry.psid,
            (hardware_id,),
        )
        assert proof <= set(image.checked) and not image.unchecked
        psids.add(image.psid)
    assert len(psids) == len(library.entries) == count


def test_the_real_fs2_image_is_read_whole():
    image = parse_image(real_image("fs2"), "x")
    assert (image.size, image.psid) == (802_908, "MT_1200111023")
    assert image.sha256 == "b8e0a6b52fce9b305b9b136460845877f2ea9d264183a9be2078999695ff6369"


@pytest.mark.parametrize("chip", FLASH_SIZE)
def test_mstflint_accepts_the_samples(chip, mstflint):
    image = sample(chip)
    mstflint(image.format, image.to_file(), "verify")
    answer = mstflint(image.format, image.to_file(), "query")
    assert re.search(r"FW Version: +1\.0*2\.0*3\n", answer) and PSID in answer


@pytest.mark.parametrize("real", [False, True], ids=["sample", "real"])
@pytest.mark.parametrize("chip", ["switchx", "switchib", "quantum"])
def test_mstflint_accepts_our_flash_and_its_backup(chip, real, mstflint):
    image_format, hardware_id = CHIPS[chip].image_format, CHIPS[chip].hardware_id
    image = sample(chip, NEW, code_size=600_000)
    if real:
        data = retarget(real_image(image_format), hardware_id, REVISION[chip])
        mstflint(image_format, data, "verify")
        image = parse_image(data, "retargeted")
        assert image.supports(hardware_id, REVISION[chip]) and not image.unchecked
    board = Flash(image_format, FLASH_SIZE[chip])
    first = board.burn(sample(chip), 0, None, Guids(GUID - 8, 1))
    # Given a file, mstflint looks in the first slot to tell whether FS4 is encrypted.
    board.burn(image, 0, first, Guids())
    second = board.burn(image, first.slot_size, board.copy(0), Guids(GUID))
    board.data[:4] = bytes(4)
    board.apply(second.guid_edits(GUID))
    backup = board.run(board.copy(second.start).extract("flash")).to_file()
    striped = ["--striped_image"] if image_format == "fs2" else []
    for data, options in ((board.data, striped), (backup, [])):
        mstflint(image_format, data, *options, "verify")
        answer = mstflint(image_format, data, *options, "query")
        assert f"{GUID:016x}" in answer and image.psid in answer


@pytest.mark.parametrize("kind", ["fs3", "fs4"])
def test_a_guid_change_writes_what_mstflint_writes(kind, mstflint):
    data = real_image(kind)
    board = Flash(kind, len(data))
    board.data[:] = data
    (written, _), *_ = board.copy(0).guid_edits(GUID)
    assert written.data in mstflint(kind, data, "--uid", hex(GUID), "sg")


def test_the_old_guid_layout_too(mstflint, monkeypatch):
    dev_info, mfg_info = sample_identity()
    uids = dev_info[: toc.Uid.FIRST] + 4 * bytes(toc.Uid(count=8, step=2))
    old = (bytes(toc.DevInfo(uids, format=1)), bytes(toc.MfgInfo(mfg_info, format=0)))
    image = built_with(monkeypatch, "switchib", _identity=lambda recipe: old)
    copy = Flash("fs3", FLASH_SIZE["switchib"]).burn(image, 0, None, Guids())
    (written, _), *_ = copy.guid_edits(GUID)
    assert (GUID + 16).to_bytes(8) in written.data
    assert written.data in mstflint("fs3", image.to_file(), "--uid", hex(GUID), "sg")


@pytest.mark.parametrize(("version", "entries"), [(0, 28), (1, 64)])
def test_a_hash_table_is_checked_and_burnt(version, entries, mstflint):
    data, at = bytearray(sample("quantum2", mcc=False).to_file()), 0x1100
    head = fs4.HashTable(sealed(bytes(8)), version=version, hash_size=32)
    table = sealed(bytes(head).ljust(32 + entries * 40, b"\1"))
    data[at : at + len(table)] = table
    # Pointers may carry the plain CRC instead of their own.
    data[0x90:0x98] = at.to_bytes(4) + crc16(at.to_bytes(4)).to_bytes(4)
    assert "(HASHES_TABLE) - OK" in mstflint("fs4", data, "verify")
    board = Flash("fs4", len(data))
    board.burn(parse_image(bytes(data), "x"), 0, None, Guids())
    assert table in board.data
    data[at + len(table) - 8] ^= 1
    with fails(Code.IMAGE_DAMAGED, "HASH_TABLE"):
        parse_image(bytes(data), "x")


def test_authenticated_code_has_no_crc(mstflint):
    data = bytearray(sample("quantum2", mcc=False).to_file())
    at = data.index(toc.ITOC_SIGNATURE) + 64
    data[at : at + 32] = bytes(toc.Entry(data[at:]).resealed(line_crcs=1, section_crc=0))
    mstflint("fs4", data, "verify")
    assert parse_image(bytes(data), "x").unchecked == ["section MAIN_CODE at 0x4400: it has no CRC"]
