"""Real vendor firmware, where it is at hand. None of it is for an InfiniBand switch."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import pytest

from ibspark.image import fs2, fs3, fs4, toc
from ibspark.image.archive import open_firmware
from ibspark.image.crc import sealed
from ibspark.image.formats import parse_image, read_from
from ibspark.image.sparse import Sparse
from ibspark.sim.samples.flash import LOG2_SLOT

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "firmware"
FILES = {
    "fs2": "fw-ConnectX3Pro-rel-2_42_5000.bin.zip",
    "fs3": "fw-SPC-rel-13_2000_2162-EVB.mfa",
    "fs4": "fw-SPC2-rel-29_2000_2162-EVB.mfa",
    "mfa2": "mlxsw_spectrum-13.2000.1122.mfa2",
}


def real_file(kind):
    """The path of one of `FILES`. Skips the test where it is absent."""
    path = FOLDER / FILES[kind]
    if not path.is_file():
        pytest.skip(f"vendor firmware is not distributed with ibspark: {path} is absent")
    return path


@cache
def _first_image(path):
    library = open_firmware([path])
    return library.load(library.entries[:1])[0]


def real_image(kind):
    """The bytes of the first image in `real_file(kind)`."""
    return _first_image(real_file(kind)).to_file()


def retarget(image_bytes, hardware_id, revision):
    """The same image, claiming to be for another chip, with every checksum made good.

    FS4 also takes the samples' slot size, so that it fits the simulated flash.
    """
    data = bytearray(image_bytes)
    chip_id = (revision << 16 | hardware_id).to_bytes(4)
    image_format = parse_image(image_bytes, "the original").format
    if image_format == "fs2":
        _retarget_fs2(data, chip_id)
    else:
        _retarget_toc(data, chip_id, fs3.Fs3Copy if image_format == "fs3" else fs4.Fs4Copy)
    return bytes(data)


def _put(data, address, new):
    data[address : address + len(new)] = new


def _retarget_fs2(data, chip_id):
    at = fs2.Header(data).info_address
    start = at - fs2.SectionHeader.SIZE
    end = at + fs2.SectionHeader(data[start:at]).data_size
    chips = fs2.find_tags(bytes(data[at:end]))[fs2.Tag.CHIPS]
    _put(data, at + chips.start, chip_id.ljust(chips.stop - chips.start, b"\0"))
    _put(data, start, sealed(data[start:end]))
    crc = fs2.whole_crc(Sparse.of(bytes(data)), len(data))
    _put(data, 0, bytes(fs2.Header(data, whole_crc=crc)))


def _retarget_toc(data, chip_id, copy_type):
    copy = read_from(copy_type.read_file(len(data)), lambda span: data[span.address : span.end])
    itoc = copy.itoc

    def rewrite(kind, record, **fields):
        nonlocal itoc
        old = itoc.only(kind)
        stored = data[old.span.address : old.span.end]
        new, contents = old.holding(bytes(record(stored, **fields)) + stored[record.SIZE :])
        itoc = itoc.replacing(old, new)
        _put(data, old.span.address, contents)
        _put(data, itoc.address, itoc.encode())

    rewrite(toc.Kind.IMAGE_INFO, toc.ImageInfo, chip_ids=chip_id)
    if copy_type is fs4.Fs4Copy:
        rewrite(toc.Kind.IMAGE_INFO, toc.ImageInfo, log2_slot=LOG2_SLOT)
        at = fs4.read_pointers(fs4.Header(data))[fs4.Pointer.TOOLS]
        tools = fs4.ToolsArea(data[at : at + fs4.ToolsArea.SIZE], log2_slot=LOG2_SLOT)
        _put(data, at, sealed(tools.raw[:-4]))
    for signature in itoc.of_kind(toc.Kind.SIGNATURE):
        payload = data[: copy.size]
        device = [
            one for one in itoc.sections if copy_type is fs3.Fs3Copy and one.entry.device_data
        ]
        _put(payload, 0, b"\xff" * 16)
        _put(payload, signature.span.address, b"\xff" * signature.span.size)
        _put(payload, itoc.address, itoc.encode(signature, *device))
        rewrite(toc.Kind.SIGNATURE, toc.Signature, digest=sha256(payload).digest())
