"""FS2, FS3 and FS4, as files and as copies in flash."""

from hashlib import sha256
from random import Random

import pytest

from ibspark.device.chips import CHIPS
from ibspark.errors import Code, IbsparkError
from ibspark.image import fs2, fs3, fs4, toc
from ibspark.image.crc import crc16, pointer_crc, sealed
from ibspark.image.formats import DigestMismatch, parse_image, parse_payload
from ibspark.sim.samples import FLASH_SIZE, REVISION, sample_image
from ibspark.values import Guids, Version
from tests.images import NEW, OLD, PSID, Flash, built_with, fails, sample, sample_identity

IDENTITY = Guids(0x0002C90300AABB00, 0x0002C90300AABB03)
GUID = 0x001B0D5555000000
each_format = pytest.mark.parametrize("chip", ["is4", "switchib", "quantum"])
each_toc_format = pytest.mark.parametrize("chip", ["switchib", "quantum"])


def programmed(chip, **options):
    board = Flash(CHIPS[chip].image_format, FLASH_SIZE[chip])
    return board, board.burn(sample(chip, **options), 0, None, IDENTITY)


def test_crcs_give_the_known_values():
    assert [crc16(data) for data in (b"", bytes(4), b"123456789")] == [0x0955, 0x0009, 0x9EF2]
    assert [pointer_crc(address) for address in (0, 0x1000, 0x4000)] == [0, 0xEB67, 0xBD3F]


@pytest.mark.parametrize("chip", FLASH_SIZE)
def test_a_sample_says_what_it_is(chip):
    data = sample_image(chip, OLD, PSID)
    image = parse_image(data, "x")
    assert (image.format, image.fw_version, image.psid) == (CHIPS[chip].image_format, OLD, PSID)
    assert (image.size, image.sha256) == (len(data), sha256(data).hexdigest())
    assert image.to_file() == data
    assert image.supports(CHIPS[chip].hardware_id, REVISION[chip])
    assert not image.supports(CHIPS[chip].hardware_id, REVISION[chip] + 1)
    assert not image.supports(0x1F5, REVISION[chip])


@each_format
def test_no_damage_reaches_a_burn(chip):
    """A changed bit is either refused, or lies where nothing is burnt from."""
    board, current = programmed(chip)
    good = sample(chip, code_size=64)
    wanted = good.lay_out(good.slot_size, len(board.data), current, Guids())
    data, refused = bytearray(good.to_file()), 0
    used = [at for at in range(min(len(data), 0x5000)) if data[at] != 0xFF]
    for at in used[:0x40] + Random(0).sample(used, 60):
        data[at] ^= 0x10
        try:
            image = parse_image(bytes(data), "x")
        except IbsparkError as error:
            assert error.code in (Code.IMAGE_DAMAGED, Code.IMAGE_UNKNOWN)
            refused += 1
        else:
            assert image.lay_out(good.slot_size, len(board.data), current, Guids()) == wanted
        data[at] ^= 0x10
    assert refused > 100


@each_format
@pytest.mark.parametrize("kept", [20, 0x100, 0x2010, -4])
def test_a_truncated_file_is_damaged(chip, kept):
    with fails(Code.IMAGE_DAMAGED, "^cut.bin: "):
        parse_image(sample(chip).to_file()[:kept], "cut.bin")


@pytest.mark.parametrize("data", [b"", b"hello", b"\xff" * 4096, fs4.MAGIC + b"\2" + bytes(999)])
def test_other_files_are_unknown(data):
    with fails(Code.IMAGE_UNKNOWN):
        parse_image(data, "x.bin")


@each_format
def test_a_second_copy_keeps_the_identity_and_spares_the_first(chip):
    board, first = programmed(chip, code_size=600_000)
    image = sample(chip, NEW, code_size=1 << 20)
    second = board.burn(image, first.slot_size, first, Guids())
    assert (second.fw_version, second.guids) == (NEW, first.guids)
    assert second.guids.node == IDENTITY.node
    board.data[:4] = bytes(4)
    for copy in (board.copy(0), second):
        assert board.run(copy.verify())
        extracted = board.run(copy.extract("flash"))
        assert board.holds(extracted.lay_out(copy.start, len(board.data), copy, Guids())[1:])
        assert parse_image(extracted.to_file(), "backup").sha256 == extracted.sha256
    assert board.holds(image.lay_out(second.start, len(board.data), second, Guids()))

    board.data[second.occupied()[-1].end - 9] ^= 1
    assert board.copy(second.start).fw_version == NEW
    with fails(Code.IMAGE_DAMAGED, "fails its CRC"):
        board.run(second.verify())


@each_format
def test_reading_a_copy_is_cheap(chip):
    board, _ = programmed(chip, code_size=1 << 20)
    assert sum(span.size for span in board.reads) < 3000
    assert not [span for span in board.reads if span.address < 16]


@each_format
@pytest.mark.parametrize("fill", [0x00, 0xFF])
def test_empty_flash_holds_no_copy(chip, fill):
    board = Flash(CHIPS[chip].image_format, 1 << 20)
    board.data[:] = bytes([fill]) * (1 << 20)
    for start in (0, 1 << 19, 1 << 20):
        with fails(Code.IMAGE_DAMAGED):
            board.copy(start)


def test_fs2_changes_one_guid_alone_and_keeps_the_vendor_text():
    board, first = programmed("is4")
    header = fs2.Header(board.data)
    start, at = header.info_address - 16, header.info_address
    end = at + fs2.SectionHeader(board.data[start:]).data_size
    vsd = at + fs2.find_tags(bytes(board.data[at:end]))[fs2.Tag.VSD].start
    board.data[vsd : vsd + 6] = b"rack 7"
    board.data[start : end + 4] = sealed(board.data[start:end])
    second = board.burn(sample("is4", NEW), first.slot_size, board.copy(0), Guids(node=GUID))
    assert second.guids == Guids(GUID, IDENTITY.system)
    assert b"rack 7" in board.run(second.extract("flash")).to_file()


def test_fs2_halves_interleave_and_stop_short_of_the_configuration():
    board, copy = programmed("is4", code_size=600_000)
    assert [span.address for span in copy.occupied()] == [0, 1 << 20]
    assert copy.protected() == [(0x37E000, 0x2000), (0x3FE000, 0x2000)]
    room = (2 << 20) - 0x2000 - sample("is4", code_size=8).size + 8
    board.burn(sample("is4", NEW, code_size=room), copy.slot_size, copy, Guids())
    with fails(Code.DOES_NOT_FIT, "has room for"):
        board.burn(sample("is4", NEW, code_size=room + 8), copy.slot_size, copy, Guids())


@each_format
def test_another_layout_does_not_fit(chip, monkeypatch):
    board, copy = programmed(chip)
    with fails(Code.DOES_NOT_FIT, "KiB"):
        board.burn(built_with(monkeypatch, chip, LOG2_CHUNK=18, LOG2_SLOT=21), 0, copy, Guids())
    with fails(Code.DOES_NOT_FIT, "not built to start"):
        board.burn(sample(chip), 0x10000, copy, Guids())
    with fails(Code.DOES_NOT_FIT, "the flash is not"):
        board.burn(sample("switchib" if chip == "is4" else "is4"), 0, copy, Guids())


@each_toc_format
def test_device_sections_are_never_overwritten(chip):
    board, copy = programmed(chip)
    with fails(Code.DOES_NOT_FIT, "device section"):
        board.burn(sample(chip, code_size=(4 << 20) - 0x10000), copy.slot_size, copy, Guids())


def test_fs4_slots_of_4_and_8_mib_mix(monkeypatch):
    monkeypatch.setitem(FLASH_SIZE, "quantum", 16 << 20)
    board = Flash("fs4", 16 << 20)
    copy = board.burn(built_with(monkeypatch, "quantum"), 0, None, IDENTITY)
    larger = built_with(monkeypatch, "quantum", LOG2_SLOT=23)
    assert board.burn(larger, 1 << 23, copy, Guids()).slot_size == 1 << 23
    with fails(Code.DOES_NOT_FIT, "not built to start"):
        board.burn(larger, 1 << 22, copy, Guids())


def test_fs4_refuses_a_newer_layout_of_device_sections():
    board, copy = programmed("quantum")
    data = bytearray(sample("quantum", mcc=False).to_file())
    at = data.index(toc.ITOC_SIGNATURE)
    data[at : at + 32] = sealed(toc.TableHeader(data[at:], layout_version=1).raw[:-4])
    with fails(Code.DOES_NOT_FIT, "newer layout"):
        board.burn(parse_image(bytes(data), "x"), copy.slot_size, copy, Guids())


@each_toc_format
@pytest.mark.parametrize("start", [0, 1 << 22])
def test_guid_changes_leave_a_copy_that_verifies(chip, start):
    board, copy = programmed(chip)
    copy = board.burn(sample(chip), start, copy, Guids())
    for guid in (GUID, GUID + 8, GUID + 16):
        board.apply(copy.guid_edits(guid))
        copy = board.copy(start)
        assert copy.guids.node == guid and not copy.guid_edits(guid)
        assert "SHA-256 of the whole image" in board.run(copy.verify())
        backup = board.run(copy.extract("flash"))
        assert backup.guids.node == guid and backup.mcc_payload() == sample(chip).mcc_payload()
        for image in (backup, sample(chip)):
            assert board.holds(image.lay_out(start, len(board.data), copy, Guids()))


@each_toc_format
@pytest.mark.parametrize("earlier", [[], [GUID + 8]])
@pytest.mark.parametrize("wanted", [GUID, GUID + 16])
def test_a_guid_change_cut_before_its_last_step_is_repaired(chip, earlier, wanted):
    board, copy = programmed(chip)
    for guid in earlier:
        board.apply(board.copy(0).guid_edits(guid))
    board.apply(board.copy(0).guid_edits(GUID)[:-1])
    signature = toc.ITOC_SIGNATURE if chip == "switchib" else toc.DEV_INFO_SIGNATURE
    assert board.data.count(signature) == 2
    copy = board.copy(0)
    assert board.run(copy.extract("flash")).to_file().count(signature) == 1
    board.apply(copy.guid_edits(wanted))
    assert board.data.count(signature) == 1 and board.copy(0).guids.node == wanted


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"dword_address": 0x7D0000 // 4}, True),
        (
            {"dword_address": 0x7D0000 // 4, "no_crc": 0, "section_crc": crc16(b"\xff" * 4096)},
            False,
        ),
        ({}, False),  # where the switch has another section
    ],
)
def test_fs3_takes_a_new_kind_of_device_section_where_it_can(fields, kept):
    board, copy = programmed("switchib")
    data = bytearray(sample("switchib", NEW).to_file())
    at = next(row for row in range(0x2000, 0x3000, 32) if data[row] == toc.Kind.NV_DATA)
    entry = toc.Entry(data[at:]).resealed(kind=0xE6, **fields)
    data[at : at + 32] = bytes(entry)
    burnt = board.burn(parse_image(bytes(data), "x"), copy.slot_size, copy, Guids())
    assert burnt.protected() == sorted(copy.protected() + [entry.span] * kept)
    assert "SHA-256 of the whole image" in board.run(burnt.verify())


def test_a_stale_itoc_in_the_spare_slot_is_laid_over():
    board, copy = programmed("switchib")
    data = bytearray(sample("switchib", NEW, mcc=False).to_file())
    data[0x3000:0x4000], data[0x2000:0x3000] = data[0x2000:0x3000], b"\xff" * 0x1000
    board.burn(sample("switchib"), copy.slot_size, copy, Guids())
    assert (
        board.burn(parse_image(bytes(data), "x"), copy.slot_size, copy, Guids()).fw_version == NEW
    )
    assert board.data[copy.slot_size :].count(toc.ITOC_SIGNATURE) == 1


@each_toc_format
def test_a_board_may_forbid_guid_changes(chip, monkeypatch):
    dev_info, mfg_info = sample_identity()
    locked = (dev_info, bytes(toc.MfgInfo(mfg_info, guid_override=0)))
    image = built_with(monkeypatch, chip, _identity=lambda recipe: locked)
    copy = Flash(image.format, FLASH_SIZE[chip]).burn(image, 0, None, IDENTITY)
    with fails(Code.GUID_REFUSED, "forbids"):
        copy.guid_edits(GUID)


@each_toc_format
@pytest.mark.parametrize("options", [{}, {"signed": True}, {"encrypted": True}])
def test_a_payload_is_laid_out_as_its_file_is(chip, options):
    board, copy = programmed(chip)
    image = sample(chip, NEW, **options)
    payload = image.mcc_payload()
    bare = parse_image(payload, "payload")
    assert payload[:16] == b"\xff" * 16 and bare.to_file() == bare.mcc_payload() == payload
    assert bare.bare and not bare.burnable_by_host and bare.signed == bool(options)
    assert parse_payload(image.to_file()[: len(payload)], "read back").fw_version == NEW
    burnt = board.burn(bare, copy.slot_size, copy, Guids())
    assert (burnt.fw_version, burnt.psid, burnt.guids) == (NEW, PSID, copy.guids)
    assert board.holds(image.lay_out(burnt.start, len(board.data), burnt, Guids()))
    assert board.run(burnt.extract("flash")).mcc_payload() == payload
    with fails(Code.DOES_NOT_FIT, "no device sections"):
        bare.lay_out(0, len(board.data), None, IDENTITY)


def test_what_cannot_be_checked_is_said():
    assert not sample("quantum2").unchecked and sample("quantum2", mcc=False).mcc_payload() is None
    signed, encrypted = sample("quantum2", signed=True), sample("quantum2", encrypted=True)
    assert [line.split(":")[0] for line in signed.unchecked] == ["signature"]
    assert [line.split(":")[0] for line in encrypted.unchecked] == ["signature", "code"]
    assert signed.burnable_by_host and encrypted.encrypted and not encrypted.burnable_by_host


@each_toc_format
def test_a_wrong_digest_differs_from_a_wrong_crc(chip):
    for at, is_digest in ((0x14, True), (-1, False)):
        payload = bytearray(sample(chip).mcc_payload())
        payload[at] ^= 1
        with fails(Code.IMAGE_DAMAGED) as caught:
            parse_payload(bytes(payload), "x")
        assert isinstance(caught.value, DigestMismatch) == is_digest


def test_a_damaged_itoc_is_not_taken_for_encryption():
    with fails(Code.IMAGE_DAMAGED, "not marked as encrypted"):
        parse_image(sample("quantum").to_file().replace(b"ITOC", b"JTOC"), "x")


def test_an_unknown_fs3_layout_is_refused():
    data = sample("switchib", mcc=False).to_file()
    with fails(Code.IMAGE_DAMAGED, "layout"):
        parse_image(bytes(fs3.Header(data, layout_version=0x0200)) + data[0x38:], "x")


def test_versions_may_be_long():
    version = Version(27, 2012, 2200)
    assert sample("quantum", version).fw_version == sample("switchx", version).fw_version == version
