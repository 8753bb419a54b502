"""The InfiniScale III container, its map, and the simulator's sample layout."""

import binascii
import re
import zlib
from hashlib import sha256
from pathlib import Path
from random import Random

import pytest

from ibspark.errors import Code
from ibspark.image.formats import parse_image
from ibspark.image.img import pack
from ibspark.sim.samples import boot_is3
from ibspark.values import Guids, Version
from tests.images import NEW, OLD, PSID, fails, sample

DOC = (Path(__file__).parents[1] / "docs" / "formats-img.md").read_text()
MAP = re.search(r"```toml\n(.*?)```", DOC, re.DOTALL)[1]
BODY = bytes(16) + bytes(range(16)) + bytes(32) + b"leaf 1".ljust(64, b"\0") + bytes(0xFFC - 0x80)
DUMP = dict.fromkeys((0x52, 0x56), BODY + zlib.crc32(BODY).to_bytes(4) + b"\xff" * 64)


@pytest.fixture
def packed(tmp_path):
    def run(text=MAP, dump=DUMP):
        (tmp_path / "map.toml").write_bytes(text.encode())
        return pack(dump, tmp_path / "map.toml")

    return run


def boot(copy, name):
    slaves = {segment.slave: segment.data for segment in copy.segments}
    return boot_is3(lambda slave, offset, size: slaves[slave][offset : offset + size], name)


def test_the_documented_map_packs(packed):
    image = parse_image(packed().to_file(), "board.img")
    assert (image.format, image.fw_version, image.psid) == ("img", Version(1, 0, 0), "0")
    assert image.supports(0xB924, 0xA1) and not image.supports(0x1B3, 0xA1)
    copy = image.copies["primary"]
    assert copy.segments == ((0x56, 0, DUMP[0x56][:0x1000]),)
    assert copy.guids == Guids(0x0001020304050607, 0x08090A0B0C0D0E0F)
    assert (copy.description, copy.serial) == ("leaf 1", None)


def test_a_map_as_windows_saves_it(packed):
    text = "\ufeff# mine\r\n" + MAP.replace("\n", "\r\n").replace("is3", "IS3").replace(
        "crc-32", "CRC32"
    )
    assert packed(text).copies["primary"].segments == packed().copies["primary"].segments


def test_a_little_endian_crc_16(packed):

    body = BODY + bytes(2)
    dump = dict.fromkeys(DUMP, body + binascii.crc_hqx(body, 0).to_bytes(2, "little"))
    text = MAP.replace('"crc-32"', '"xmodem"\nbyte_order = "little"').replace("0xffc", "0xffe")
    assert parse_image(packed(text, dump).to_file(), "x").copies["primary"].checksums_hold()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"is3"', '"is4"', "chip must be"),
        ('"1.0.0"', "1.0", "fw_version must be text"),
        ('psid = "0"', "", "psid is missing"),
        ("[primary]", "[primary", "line 5"),
        ("fields.description", "fields.descr", r"'secondary.fields.descr' is unknown"),
        (
            "fields.node_guid = { slave = 0x56",
            "fields.serial = { size = 8, slave = 0x56",
            "primary.fields.node_guid is missing",
        ),
        ("0x52", "0x56", "share a 64-byte block"),
        ("0x52", "0xa4", r"secondary.segments\[0\].slave must be from 0x8 to 0x77"),
        ("0x52", "0x53", r"secondary.segments\[0\] is not in the dump"),
        ("size = 0x1000", "size = 0x1002", "multiples of 4"),
        ("size = 0x1000", "size = 0x1004", "no checksum covers offset 0x1000"),
        ("size = 0x1000", "size = true", "size must be"),
        (
            "offset = 0, size = 0xffc",
            "offset = 0x18, size = 0xfe4",
            "no checksum covers offset 0x0",
        ),
        ("size = 0xffc", "size = 0x1000", "covers itself"),
        ("offset = 0x18", "offset = 0x14", "node_guid overlaps secondary.fields.system_guid"),
        ("offset = 0x40", "offset = 0xfe0", "description does not lie inside"),
        ("crc-32", "md5", "no predefined CRC 'md5'"),
        ("crc-32", "crc-32c", "checksums do not hold on the dump"),
        ('"0"', "[" * 5000, "map.toml"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_map_names_the_place(old, new, words, packed):
    with fails(Code.BAD_FILE, words):
        packed(MAP.replace(old, new))


def test_copies_that_only_share_a_block_are_refused(packed):
    head, secondary = MAP.split("[secondary]")
    secondary = re.sub(r"offset = (\w+)", lambda m: f"offset = {int(m[1], 0) + 0x1010}", secondary)
    head = head.replace("0x1000", "0x1010").replace("0xffc", "0x100c")
    with fails(Code.BAD_FILE, "share a 64-byte block"):
        packed(head + "[secondary]" + secondary.replace("0x52", "0x56"))


def test_a_system_guid_needs_a_place(packed):
    copy = packed(re.sub("fields.system_guid.*", "", MAP)).copies["primary"]
    assert copy.personalised(copy, Guids(node=5)).guids == Guids(5, None)
    with fails(Code.GUID_REFUSED, "no place"):
        copy.personalised(copy, Guids(system=5))


@pytest.mark.parametrize("name", ["primary", "secondary"])
def test_the_identity_is_carried_and_the_result_boots(name):
    old = sample("is3").copies["primary"].with_fields({"description": b"Spine", "serial": b"S1"})
    old = old.personalised(old, Guids(1, 2))
    new = sample("is3", NEW).copies[name].personalised(old, Guids(node=3))
    assert new.checksums_hold()
    assert boot(new, name) == (NEW, PSID, Guids(3, 2), "Spine", "S1")


def test_the_map_and_the_boot_rom_both_notice_any_damage():
    copy, random = sample("is3", code_size=64).copies["primary"], Random(0)
    for index, segment in enumerate(copy.segments):
        for at in range(len(segment.data)):
            datas = [bytearray(one.data) for one in copy.segments]
            datas[index][at] ^= 1 << random.randrange(8)
            broken = copy.holding(datas)
            assert not broken.checksums_hold() and boot(broken, "primary") is None


def test_a_backup_round_trips_and_must_be_sound():
    image = sample("is3", NEW, code_size=1 << 20)
    secondary, primary = (copy.personalised(copy, Guids(7, 8)) for copy in image.copies.values())
    backup = parse_image(image.with_copies(secondary, primary, OLD).to_file(), "backup.img")
    assert backup.fw_version == OLD and backup.copies["primary"].segments == primary.segments
    erased = primary.holding([bytes(len(segment.data)) for segment in primary.segments])
    with fails(Code.IMAGE_DAMAGED, "primary copy fails"):
        image.with_copies(secondary, erased, OLD)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda body: body[:19] + b"\2" + body[20:], Code.IMAGE_UNKNOWN, "version 2"),
        (lambda body: body[:-1], Code.IMAGE_DAMAGED, "map is wrong"),
        (lambda body: body + b"\0", Code.IMAGE_DAMAGED, "more data"),
        (lambda body: body[:-4] + bytes(4), Code.IMAGE_DAMAGED, "primary copy fails"),
        (lambda body: body.replace(b'"is3"', b"[1,2]"), Code.IMAGE_DAMAGED, "chip must be"),
    ],
)
def test_a_sealed_but_wrong_container_is_refused(change, code, words):
    body = change(sample("is3").to_file()[:-32])
    with fails(code, words):
        parse_image(body + sha256(body).digest(), "x.img")


def test_a_truncated_container_is_damaged():
    for kept in (16, 100, -1):
        with fails(Code.IMAGE_DAMAGED, "SHA-256"):
            parse_image(sample("is3").to_file()[:kept], "x.img")


def test_a_vendor_img_is_explained():
    with fails(Code.IMAGE_UNKNOWN, "unpublished"):
        parse_image(Random(0).randbytes(4096), "DELL10G.IMG")
