"""Fuzz the readers of zips, .mfa and .mfa2. It needs `pip install atheris pytest`.

    python fuzz/fuzz_archives.py -max_total_time=60

An input is a list of changes to a sample archive, whose own checksum is then made good.
"""

import sys
import tempfile
import zipfile
import zlib
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with atheris.instrument_imports(include=["ibspark"]):
    import ibspark.image.zips  # noqa: F401  (otherwise loaded late, and not instrumented)
    from ibspark.errors import IbsparkError
    from ibspark.image.archive import open_firmware
    from tests.images import OLD, mfa, mfa2, mfa_board, mfa_content, mfa_of, sample, xz, zipped

CAPS = ["-max_len=64", "-timeout=5", "-rss_limit_mb=600"]
A, B = (sample("is4", OLD, psid, code_size=8) for psid in "AB")
BOARDS = mfa_board("A", (0, 1, 0)) + mfa_board("B", (1, 1, 0), (0, 2, 1))
CONTENTS = mfa_content(0, A.size, OLD) + mfa_content(A.size, B.size, OLD)
STREAM = xz(A.to_file() + B.to_file())
MFA = mfa([A, B])
MFA2 = mfa2({psid: sample("quantum", OLD, psid, code_size=8).mcc_payload() for psid in "AB"})
ZIP = zipped({"a.bin": A.to_file(), "README": "text", "b.mfa": MFA})


def changed(data, original):
    result = bytearray(original)
    while data.remaining_bytes() > 2:
        at = data.ConsumeIntInRange(0, len(original) - 1)
        new = data.ConsumeBytes(data.ConsumeIntInRange(0, 4))
        result[at : at + len(new) if new else None] = new  # nothing cuts the file short
    return bytes(result)


def with_crc(file):
    return file[:-4] + zlib.crc32(file[:-4]).to_bytes(4)


def with_digest(file):
    return file[:36] + sha256(file[:36] + bytes(32) + file[68:]).digest() + file[68:]


MAKERS = [
    lambda data: with_crc(changed(data, MFA)),
    lambda data: mfa_of(changed(data, BOARDS), CONTENTS, STREAM),
    lambda data: mfa_of(BOARDS, changed(data, CONTENTS), STREAM),
    lambda data: with_digest(changed(data, MFA2)),
    lambda data: changed(data, ZIP),
    lambda data: zipped({"inner.zip": changed(data, ZIP)}, zipfile.ZIP_STORED),
]


def try_input(path, raw):
    data = atheris.FuzzedDataProvider(raw)
    path.write_bytes(data.PickValueInList(MAKERS)(data))
    with suppress(IbsparkError):
        library = open_firmware([path])
        library.newest("A")
        assert len(list(library.verify_all())) == len(library.entries)


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as scratch:
        atheris.Setup(
            [sys.argv[0], *CAPS, *sys.argv[1:]], lambda raw: try_input(Path(scratch.name), raw)
        )
        atheris.Fuzz()
