"""Zips, vendor archives and folders."""

import os
import tracemalloc
import zipfile
import zlib

import pytest

from ibspark.errors import Code
from ibspark.image import limits
from ibspark.image import mfa as mfa_module
from ibspark.image.archive import open_firmware
from ibspark.values import Version
from tests.images import (
    NEW,
    OLD,
    PSID,
    fails,
    mfa,
    mfa2,
    mfa_board,
    mfa_content,
    mfa_of,
    sample,
    xz,
    zipped,
)

A, B, C = (sample("is4", OLD, psid) for psid in "ABC")


@pytest.fixture
def saved(tmp_path):
    def save(data, name="firmware"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return save


def test_a_plain_image_is_no_archive(saved):
    library = open_firmware([saved(A.to_file(), "A.ZIP")])
    assert not library.is_archive
    assert [entry[:3] for entry in library.entries] == [("fs2", OLD, "A")]
    assert library.load(library.entries)[0].sha256 == A.sha256


def test_a_folder_of_everything(saved, tmp_path):
    payload = sample("quantum", NEW, "Q").mcc_payload()
    saved(b"read me", "README")
    saved(b"", "empty.bin")
    saved(sample("is3").to_file(), "old/dell.IMG")
    saved(mfa2({"Q": payload, "cable": b"not a switch's"}), "q.mfa2")
    inner = zipped({"notes.txt": "hello", "b.mfa": mfa([B, C])}, zipfile.ZIP_STORED)
    saved(zipped({"dir/": "", "a.bin": A.to_file(), "__MACOSX/._a.bin": "\0\5", "in.zip": inner}))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "old" / "up").symlink_to(tmp_path)
    library = open_firmware([tmp_path, tmp_path / "old"])
    assert library.is_archive
    assert [(e.format, e.psid, e.source.removeprefix(f"{tmp_path}/")) for e in library.entries] == [
        ("fs2", "A", "firmware:a.bin"),
        (None, "B", "firmware:in.zip:b.mfa:B"),
        (None, "C", "firmware:in.zip:b.mfa:C"),
        ("img", PSID, "old/dell.IMG"),
        ("fs4", "Q", "q.mfa2:Q"),
    ]
    wanted = [A.to_file(), B.to_file(), C.to_file(), sample("is3").to_file(), payload]
    assert [image.to_file() for image in library.load(library.entries[::-1])] == wanted[::-1]
    assert [entry for entry, _ in library.verify_all()] == library.entries
    assert library.newest("Q").fw_version == NEW and library.newest("Z") is None


def test_one_pass_serves_a_batch_and_a_shared_image_is_held_once(saved, monkeypatch):
    library = open_firmware([saved(mfa([A, B, C], {"A": 0, "A2": 0, "B": 1, "C": 2}))])
    passes, expand = [], mfa_module.Bundle.expand
    monkeypatch.setattr(
        mfa_module.Bundle, "expand", lambda *args: passes.append(1) or expand(*args)
    )
    c, a, a2 = library.load([library.newest(psid) for psid in ("C", "A", "A2")])
    assert a is a2 and (a.psid, c.psid) == ("A", "C") and len(passes) == 1


def test_memory_does_not_grow_with_the_archive(saved):
    images = [sample("quantum", OLD, f"P{number}") for number in range(6)]
    path = saved(mfa(images))
    tracemalloc.start()
    try:
        library = open_firmware([path])
        loaded = library.load(library.entries)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(loaded) == 6 and held < images[0].size and peak < 4 * images[0].size


def test_newest_compares_numbers_and_tolerates_the_same_image_twice(saved):
    newest = sample("quantum", Version(1, 10, 0))
    paths = [
        saved(mfa2({PSID: newest.mcc_payload()}), "a.mfa2"),
        saved(newest.to_file(), "b.bin"),
        saved(mfa2({PSID: newest.mcc_payload()}), "c.mfa2"),
        saved(sample("quantum", Version(1, 9, 0)).to_file(), "d.bin"),
    ]
    assert open_firmware(paths).newest(PSID).source == str(paths[1])


def test_two_different_images_of_one_version_are_ambiguous(saved):
    rival = sample("is4", OLD, "A", seed=1)
    library = open_firmware([saved(zipped({"one": A.to_file(), "two": rival.to_file()}))])
    with fails(Code.AMBIGUOUS_IMAGE, "firmware:one and .*firmware:two"):
        library.newest("A")


ARCHIVES = {
    "zip": lambda: zipped({"a.bin": A.to_file()}),
    "mfa": lambda: mfa([A]),
    "mfa2": lambda: mfa2({PSID: sample("quantum").mcc_payload()}),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_damaged_archive_in_a_folder_is_an_error(kind, saved):
    data = ARCHIVES[kind]()
    flipped = bytearray(data)
    flipped[len(data) // 2] ^= 1
    saved(B.to_file(), "good.bin")
    for broken in (data[:20], data[:-30], flipped):
        with fails(Code.IMAGE_DAMAGED, "firmware"):
            open_firmware([saved(broken).parent])


def one_image_mfa(offset=0, size=A.size, version=OLD, stream=None, parts=((0, 1, 0),), **options):
    content = mfa_content(offset, size, version)
    return mfa_of(mfa_board("A", *parts), content, stream or xz(A.to_file()), **options)


def nested(depth):
    return zipped({"x": nested(depth - 1) if depth > 1 else A.to_file()})


def with_member_field(offset, value):
    data = bytearray(zipped({"a.bin": A.to_file()}))
    at = data.rindex(b"PK\1\2") + offset
    data[at : at + len(value)] = value
    return data


def greedy_xz():
    """Its block header, CRC and all, asks for a dictionary of 1 GiB."""

    data = bytearray(xz(A.to_file()))
    data[16] = 36
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (lambda: zipped({str(n).ljust(60_000): "" for n in range(72)}), Code.IMAGE_LIMIT, "index"),
        (lambda: nested(4), Code.IMAGE_LIMIT, "3 zips inside"),
        (lambda: with_member_field(24, b"\0\0\0\x40"), Code.IMAGE_LIMIT, "64 MiB for one image"),
        (lambda: one_image_mfa(size=1 << 30), Code.IMAGE_LIMIT, "64 MiB for one image"),
        (lambda: one_image_mfa(offset=1 << 40), Code.IMAGE_LIMIT, "once expanded"),
        (lambda: one_image_mfa(stream=greedy_xz()), Code.IMAGE_LIMIT, "memory for xz"),
        (lambda: mfa_of(bytes(5 << 20), b"", b""), Code.IMAGE_LIMIT, "index"),
        (
            lambda: mfa([A], dict.fromkeys(map(str, range(5001)), 0)),
            Code.IMAGE_LIMIT,
            "5,000 images",
        ),
        (lambda: with_member_field(8, b"\1"), Code.IMAGE_UNREADABLE, "encrypted"),
        (
            lambda: zipped({"a": "x"}, zipfile.ZIP_BZIP2),
            Code.IMAGE_UNREADABLE,
            "other than deflate",
        ),
        (lambda: zipped({"a": A.to_file()[:-8]}), Code.IMAGE_DAMAGED, "firmware:a: .*truncated"),
        (lambda: one_image_mfa(offset=64), Code.IMAGE_DAMAGED, "less than its index"),
        (lambda: one_image_mfa(stream=b"not xz, but long enough"), Code.IMAGE_DAMAGED, "xz stream"),
        (lambda: one_image_mfa(version=NEW), Code.IMAGE_DAMAGED, "not how it was listed"),
        (lambda: mfa([A], {"B": 0}), Code.IMAGE_DAMAGED, "not how it was listed"),
        (lambda: one_image_mfa(parts=[(1, 1, 0)]), Code.IMAGE_DAMAGED, "malformed"),
        (lambda: one_image_mfa(parts=[(0, 1, 0), (0, 1, 1)]), Code.IMAGE_UNKNOWN, "in parts"),
        (lambda: one_image_mfa(parts=[(0, 2, 0)]), Code.IMAGE_UNKNOWN, "holds no firmware"),
        (lambda: zipped({}), Code.IMAGE_UNKNOWN, "holds no firmware"),
        (lambda: zipped({"\x1b[2J.IMG": "x"}), Code.IMAGE_UNKNOWN, r"\\x1b\[2J.IMG .*unpublished"),
    ],
)
def test_refusals_name_the_cause(make, code, words, saved):
    with fails(code, words):
        list(open_firmware([saved(make())]).verify_all())


@pytest.mark.parametrize(
    "make", [lambda: nested(3), lambda: one_image_mfa(stream=A.to_file(), compressed=False)]
)
def test_unusual_archives_within_the_limits_are_read(make, saved):
    assert [image.sha256 for _, image in open_firmware([saved(make())]).verify_all()] == [A.sha256]


def test_files_are_counted_across_folders_and_zips(saved, monkeypatch):
    monkeypatch.setattr(limits, "FILES", limits.FILES._replace(most=3))
    with fails(Code.IMAGE_LIMIT, "3 files in all"):
        open_firmware([saved(zipped({"a": A.to_file(), "b": "", "c": ""})).parent])


def test_folders_may_not_nest_without_end(saved, tmp_path):
    saved(A.to_file(), "d/" * 32 + "a.bin")
    with fails(Code.IMAGE_LIMIT, "32 folders"):
        open_firmware([tmp_path])


def test_what_is_not_a_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name, words in (("pipe", "not a file"), ("loop", "symbolic links"), ("gone", "No such")):
        with fails(Code.IMAGE_UNREADABLE, words):
            open_firmware([tmp_path / name])


@pytest.mark.parametrize("replacement", [lambda: mfa([C, B]), lambda: zipped({}), A.to_file])
def test_a_file_that_changes_after_listing_is_refused(replacement, saved):
    library = open_firmware([saved(mfa([A, B]))])
    saved(replacement())
    with fails(Code.IMAGE_DAMAGED):
        library.load(library.entries)
