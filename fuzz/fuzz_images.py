"""Fuzz the image parsers, over files and over flash. It needs `pip install atheris`.

    python fuzz/fuzz_images.py -max_total_time=60

An input is a list of changes to a sample. Every checksum is made to pass, so that the changes
reach the code behind the checksums.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with atheris.instrument_imports(include=["ibspark"]):
    from ibspark.errors import IbsparkError
    from ibspark.image import fs2, fs4, img, toc, toc_check
    from ibspark.image.formats import FLASH_FORMATS, parse_image, read_from
    from ibspark.image.model import FlashImage
    from ibspark.image.reading import RunningCrc
    from ibspark.sim import samples
    from ibspark.values import Guids, Version

CAPS = ["-max_len=64", "-timeout=5", "-rss_limit_mb=600"]
FLASH_SIZE, LOG2_SLOT = 1 << 19, 17  # small, for speed


class Anything(int):
    """A checksum that equals whatever it is compared with."""

    def __eq__(self, other):
        return True

    def __ne__(self, other):
        return False

    __hash__ = int.__hash__


class PassingCrc(RunningCrc):
    of_all = of_body = Anything()

    def __init__(self):
        self.last_word = b""

    def add(self, piece):
        pass


def seeds():
    samples.FLASH_SIZE.update(dict.fromkeys(samples.FLASH_SIZE, FLASH_SIZE))
    samples.flash.LOG2_CHUNK = samples.flash.LOG2_SLOT = LOG2_SLOT
    kinds = [("is3", {}), ("is4", {}), ("switchib", {}), ("quantum", {})]
    for chip, options in [*kinds, ("quantum", {"encrypted": True})]:
        file = samples.sample_image(chip, Version(1, 2, 3), "PSID", code_size=80, **options)
        image = parse_image(file, chip)
        yield image, file
        if isinstance(image, FlashImage) and image.mcc_payload():
            yield image, image.mcc_payload()


def places(file):
    """Where changes can matter: near the bytes that are neither blank nor zero."""
    rows = range(0, len(file), 32)
    return [
        at
        for row in rows
        if set(file[row : row + 32]) - {0, 0xFF}
        for at in range(row, row + 64, 4)
    ]


def pass_checksums():
    toc.is_sealed = fs4.is_sealed = lambda data: True
    toc.crc16 = fs4.crc16 = lambda data: Anything()
    toc_check.RunningCrc = fs2.RunningCrc = PassingCrc
    toc_check.Digest.finish = lambda self, size: Anything()
    fs2._Section.holds = lambda self, crc: True
    fs2._sums_to_zero = lambda word: True


def changed(data, file, where):
    result = bytearray(file)
    while data.remaining_bytes() > 2:
        at = data.PickValueInList(where) + data.ConsumeIntInRange(0, 3)
        new = data.ConsumeBytes(data.ConsumeIntInRange(0, 4))
        result[at : at + len(new) if new else None] = new  # nothing cuts the file short
    if file.startswith(img.MAGIC):
        result[-32:] = img._sha256(bytes(result[:-32]))
    return bytes(result)


def reader(flash):
    def fetch(span):
        assert 0 <= span.address < span.end <= len(flash) and span.size <= 0x10000, span
        return flash[span.address : span.end]

    return lambda reading: read_from(reading, fetch)


def laid_out(image, start, current, flash=b"\xff" * FLASH_SIZE):
    """Whatever is accepted and fits must read back from flash as the same firmware."""
    flash, end = bytearray(flash), 0
    for extent in image.lay_out(start, FLASH_SIZE, current, Guids(1, 2)):
        assert end <= extent.address < extent.end <= FLASH_SIZE, extent.address
        flash[extent.address : extent.end], end = extent.data, extent.end
    run = reader(bytes(flash))
    try:
        copy = run(FLASH_FORMATS[image.format].read_copy(start, FLASH_SIZE))
        run(copy.verify())
    except IbsparkError as error:
        raise AssertionError("laid out, but unreadable") from error
    assert (copy.fw_version, copy.psid) == (image.fw_version, image.psid)
    return copy, flash


def try_file(file, good):
    image = parse_image(file, "fuzz")
    assert len(image.to_file()) == len(file)
    if isinstance(image, FlashImage):
        image.mcc_payload()
        for beside in ((0, None), (1 << LOG2_SLOT, *CURRENT[good.format])):
            with suppress(IbsparkError):
                laid_out(image, *beside)
    else:
        for copy in image.copies.values():
            assert copy.personalised(copy, Guids(1)).checksums_hold()


def try_flash(flash, good):
    run = reader(flash)
    copy = run(FLASH_FORMATS[good.format].read_copy(0, FLASH_SIZE))
    assert all(span.end <= FLASH_SIZE for span in (*copy.protected(), *copy.occupied()))
    with suppress(IbsparkError):
        assert all(edit.extent.end <= FLASH_SIZE for edit in copy.guid_edits(9))
    with suppress(IbsparkError):
        laid_out(good, 1 << LOG2_SLOT, copy, flash)
    run(copy.verify())
    run(copy.extract("fuzz")).to_file()


def try_input(raw):
    data = atheris.FuzzedDataProvider(raw)
    good, file, where = data.PickValueInList(SEEDS)
    file = changed(data, file, where)
    with suppress(IbsparkError):
        try_file(file, good)
    if isinstance(good, FlashImage):
        with suppress(IbsparkError):
            try_flash(file.ljust(FLASH_SIZE, b"\xff")[:FLASH_SIZE], good)


SEEDS = [(image, file, places(file)) for image, file in seeds()]
CURRENT = {
    image.format: laid_out(image, 0, None) for image, _, _ in SEEDS if isinstance(image, FlashImage)
}

if __name__ == "__main__":
    pass_checksums()
    atheris.Setup([sys.argv[0], *CAPS, *sys.argv[1:]], try_input)
    atheris.Fuzz()
