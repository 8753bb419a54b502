"""Backup files: a zip of a manifest, the firmware, and raw EEPROM dumps (docs/formats.md)."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.image.formats import parse_image
from ibspark.image.img import EepromImage
from ibspark.image.model import FlashImage, Image
from ibspark.values import Guids, guid_text

FORMAT_VERSION = 1
MANIFEST_START = b'{\n  "format": "ibspark-backup"'  # how the first member begins
MAX_MEMBER_SIZE = 128 << 20
_MANIFEST = "manifest.json"
_FIRMWARE = "firmware.bin"
_MAX_EEPROMS = 8


class Backup(NamedTuple):
    chip: str
    node_guid: int  # as the switch reported it
    guids: Guids  # as stored, which differs while a change is pending
    image: Image | None
    eeproms: Mapping[int, bytes]  # whole InfiniScale III slaves, by I2C address
    about: Mapping[str, object]  # for people: description, version, PSID, serial number, time


def write_backup(file: BinaryIO, backup: Backup) -> None:
    import json
    import zipfile

    manifest = {
        "format": "ibspark-backup",
        "version": FORMAT_VERSION,
        "chip": backup.chip,
        "node_guid": guid_text(backup.node_guid),
        "stored_guids": [None if guid is None else guid_text(guid) for guid in backup.guids],
        "firmware": backup.image and _FIRMWARE,
        "eeproms": sorted(backup.eeproms),
        "about": backup.about,
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=2))
        if isinstance(backup.image, FlashImage | EepromImage):
            archive.writestr(_FIRMWARE, backup.image.to_file())
        for slave, data in backup.eeproms.items():
            archive.writestr(_eeprom_member(slave), data)


def read_backup(path: Path) -> Backup:
    import json
    import lzma
    import zipfile
    import zlib

    if not path.is_file():
        raise IbsparkError(Code.IMAGE_UNREADABLE, f"Cannot read {path}: there is no such file.")
    try:
        with zipfile.ZipFile(path) as archive:

            def member(name: str) -> bytes:
                if archive.getinfo(name).file_size > MAX_MEMBER_SIZE:
                    raise IbsparkError(Code.IMAGE_LIMIT, f"{path}: {name} is too large.")
                return archive.read(name)

            manifest = json.loads(member(_MANIFEST))
            if manifest["format"] != "ibspark-backup" or len(manifest["eeproms"]) > _MAX_EEPROMS:
                raise ValueError("its manifest is wrong")
            if manifest["version"] > FORMAT_VERSION:
                message = (
                    f"{path} is a backup of format {manifest['version']}, from a later ibspark."
                )
                raise IbsparkError(Code.IMAGE_UNKNOWN, message, "Upgrade ibspark.")
            backup = Backup(
                str(manifest["chip"]),
                int(manifest["node_guid"], 16),
                Guids(*(guid and int(guid, 16) for guid in manifest["stored_guids"])),
                parse_image(member(_FIRMWARE), str(path)) if manifest["firmware"] else None,
                {slave: member(_eeprom_member(slave)) for slave in manifest["eeproms"]},
                dict(manifest["about"]),
            )
    except PermissionError as error:
        raise IbsparkError(
            Code.IMAGE_UNREADABLE, f"Cannot read {path}: {error.strerror}."
        ) from None
    except (
        *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError),
        *(KeyError, TypeError, ValueError),
    ) as error:
        raise IbsparkError(
            Code.IMAGE_DAMAGED,
            f"{path} is not an intact ibspark backup: {error}.",
            "Give a file that `ibspark backup` wrote; a firmware image goes to `burn`.",
        ) from None
    return backup


def _eeprom_member(slave: int) -> str:
    return f"eeprom-{slave:#04x}.bin"
