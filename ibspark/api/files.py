"""Firmware files, which need no fabric."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ibspark.device.chips import by_hardware_id
from ibspark.errors import Code, IbsparkError
from ibspark.files import new_file
from ibspark.image.archive import Entry, open_firmware
from ibspark.image.model import Image
from ibspark.values import Version

File = str | PathLike[str]


class ImageInfo(NamedTuple):
    """From an archive that was only listed, all but the version, PSID and source may be None."""

    format: str | None
    fw_version: Version
    psid: str
    source: str
    chips: Sequence[str] | None
    size: int | None = None
    sha256: str | None = None
    checked: Sequence[str] | None = None
    unchecked: Sequence[str] | None = None  # what only the switch can check


class Contents(NamedTuple):
    images: list[ImageInfo]
    is_archive: bool


def query_file(path: File) -> Contents:
    """List an archive or folder without expanding it. A plain image is checked in full."""
    library = open_firmware([Path(path)])
    if library.is_archive:
        return Contents([_info(entry) for entry in library.entries], True)
    return Contents([_info(*found) for found in library.verify_all()], False)


def verify_file(path: File) -> Contents:
    """Check every image in full, one at a time. The first damaged one raises."""
    library = open_firmware([Path(path)])
    return Contents([_info(*found) for found in library.verify_all()], library.is_archive)


def pack_image(dump: File, field_map: File, output: File, *, overwrite: bool = False) -> ImageInfo:
    """Make an InfiniScale III .img from a backup of its EEPROMs and a map of them."""
    from ibspark.image.backup import read_backup
    from ibspark.image.img import pack

    eeproms = read_backup(Path(dump)).eeproms
    if not eeproms:
        advice = "Give what `ibspark -d TARGET backup` saved from an InfiniScale III."
        raise IbsparkError(Code.IMAGE_UNKNOWN, f"{dump} holds no dump of EEPROMs.", advice)
    image = pack(eeproms, Path(field_map))
    with new_file(Path(output), overwrite=overwrite) as file:
        file.write(image.to_file())
    return _info(image, image)._replace(source=str(output))


def _info(listed: Entry | Image, image: Image | None = None) -> ImageInfo:
    ids = (image or listed).hardware_ids
    chips = None if ids is None else [_chip_name(hardware_id) for hardware_id in ids]
    info = ImageInfo((image or listed).format, listed.fw_version, listed.psid, listed.source, chips)
    if image is None:
        return info
    return info._replace(
        size=image.size, sha256=image.sha256, checked=image.checked, unchecked=image.unchecked
    )


def _chip_name(hardware_id: int) -> str:
    chip = by_hardware_id(hardware_id)
    return chip.name if chip else f"{hardware_id:#x}"
