"""Flash in a bytearray, and archives built from the format descriptions, for the image tests."""

import io
import lzma
import struct
import zipfile
import zlib
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from itertools import pairwise

import pytest

from ibspark.errors import IbsparkError
from ibspark.image.formats import FLASH_FORMATS, parse_image, read_from
from ibspark.sim.samples import flash, sample_image
from ibspark.values import Version

OLD, NEW = Version(1, 2, 3), Version(1, 3, 0)
PSID = "MT_0000000001"


@cache
def sample(chip, version=OLD, psid=PSID, **options):
    return parse_image(sample_image(chip, version, psid, **options), f"{chip}.bin")


def built_with(monkeypatch, chip, **constants):
    """A sample, built while these names of its builder are replaced."""
    with monkeypatch.context() as patch:
        for name, value in constants.items():
            patch.setattr(flash, name, value)
        return parse_image(sample_image(chip, NEW, PSID), "other.bin")


def sample_identity():
    return flash._identity(flash.Recipe(None, OLD, PSID, *[None] * 5))


@contextmanager
def fails(code, match=None):
    with pytest.raises(IbsparkError, match=match) as caught:
        yield caught
    assert caught.value.code is code, caught.value.message


class Flash:
    """NOR flash: a write only clears bits. It records what a parser asks for."""

    def __init__(self, image_format, size):
        self.format = image_format
        self.data = bytearray(b"\xff" * size)
        self.reads = []

    def fetch(self, span):
        assert 0 <= span.address < span.end <= len(self.data) and span.size <= 0x10000
        self.reads.append(span)
        return bytes(self.data[span.address : span.end])

    def run(self, reading):
        return read_from(reading, self.fetch)

    def copy(self, start):
        return self.run(FLASH_FORMATS[self.format].read_copy(start, len(self.data)))

    def burn(self, image, start, current, guids):
        extents = image.lay_out(start, len(self.data), current, guids)
        assert all(low.end <= high.address for low, high in pairwise(extents))
        for sector in {s for e in extents for s in range(e.address >> 12, (e.end + 0xFFF) >> 12)}:
            self.data[sector << 12 : (sector + 1) << 12] = b"\xff" * 0x1000
        for extent in extents:
            self.data[extent.address : extent.end] = extent.data
        return self.copy(start)

    def holds(self, extents):
        return all(self.data[extent.address : extent.end] == extent.data for extent in extents)

    def apply(self, edits):
        for (address, data), erase in edits:
            old = self.data[address : address + len(data)]
            new = data if erase else bytes(a & b for a, b in zip(old, data, strict=True))
            self.data[address : address + len(data)] = new


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def xz(data, dictionary=1 << 16):
    return lzma.compress(
        data, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": dictionary}]
    )


def mfa_of(boards, contents, stream, compressed=True):
    parts = [(1, 1, xz(boards)), (2, 0, contents), (3, compressed, stream)]
    body = b"MFAR\0\0\0\1" + bytes(8)
    body += b"".join(
        struct.pack(">BxxBI", kind, flags, len(data)) + data for kind, flags, data in parts
    )
    return body + zlib.crc32(body).to_bytes(4)


def mfa_board(psid, *parts):
    """`parts` are (number in the contents, kind, group)."""
    rows = b"".join(struct.pack(">IHxB32x", 24 * number, *rest) for number, *rest in parts)
    return struct.pack(">32sBxH4x", psid.encode(), len(parts), 4) + rows


def mfa_content(offset, size, version):
    return struct.pack(">IIHxB4HHH", offset % (1 << 32), size, 1, 3, *version, 0, offset >> 32, 0)


def mfa(images, psids=None):
    """`psids` maps each board to the number of its image."""
    psids = psids or {image.psid: number for number, image in enumerate(images)}
    contents = stream = b""
    for image in images:
        contents += mfa_content(len(stream), image.size, image.fw_version)
        stream += image.to_file()
    boards = b"".join(mfa_board(psid, (number, 1, 0)) for psid, number in psids.items())
    return mfa_of(boards, contents, xz(stream))


def mfa2(payloads):
    """`payloads` maps each PSID to its MCC payload."""

    def tlv(kind, value):
        return struct.pack(">xBH", kind, len(value)) + value + bytes(-len(value) % 4)

    devices = components = stream = b""
    for number, (psid, payload) in enumerate(payloads.items()):
        devices += tlv(1, bytes(4)) + tlv(3, b"") + tlv(0x2A, psid.encode())
        devices += tlv(0x22, struct.pack(">HH4x", 1, number))
        components += tlv(1, bytes(4)) + tlv(4, struct.pack(">4xQI", len(stream), len(payload)))
        stream += b"#BIN.COMPONENT!#" + payload
    stream = xz(stream)
    rest = tlv(0x27, bytes(32)) + devices + components
    package = struct.pack(">HHII", len(payloads), len(payloads), 32 + len(rest), len(stream))
    file = b"MLNX.MFA2.XZ.00!" + tlv(2, package) + rest + stream
    return file[:36] + sha256(file).digest() + file[68:]
