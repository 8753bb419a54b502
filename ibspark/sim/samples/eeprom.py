"""The simulated InfiniScale III's EEPROM layout. It is ibspark's invention, not the vendor's."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

from ibspark.image.eeprom import Checksum, CopyMap, EepromCopy, Place
from ibspark.image.eeprom_map import EEPROM_SIZE
from ibspark.image.img import EepromImage
from ibspark.layout import Int, Raw, Record, Text
from ibspark.values import Guids, Version

SLAVES = {"primary": (0x56, 0x57), "secondary": (0x52, 0x53)}
_MAGIC = b"SIM-IS3\0"


class _Head(Record):
    """It starts the first slave. Half of the code follows it; the second slave has the rest."""

    SIZE = 0x100
    crc = Int(0)  # CRC-32 of everything else in the copy
    half_size = Int(4)
    magic = Raw(8, 8)
    node_guid = Int(0x10, 8)
    system_guid = Int(0x18, 8)
    major = Int(0x20, 2)
    minor = Int(0x22, 2)
    subminor = Int(0x24, 2)
    psid = Text(0x30, 16)
    description = Text(0x40, 64)
    serial = Text(0x80, 24)


_MAX_HALF = EEPROM_SIZE - _Head.SIZE


class Booted(NamedTuple):
    fw_version: Version
    psid: str
    guids: Guids
    description: str
    serial: str


def is3_image(version: Version, psid: str, code: bytes) -> bytes:
    half = max(4, min(len(code) // 2, _MAX_HALF))
    code = code.ljust(2 * half, b"\0")
    head = _Head(magic=_MAGIC, half_size=half, psid=psid, **version._asdict())
    datas = [bytes(head) + code[:half], code[half : 2 * half]]
    copies = {
        name: EepromCopy.of(_map(*slaves, half), datas).with_fields({})
        for name, slaves in SLAVES.items()
    }
    return EepromImage(version, psid, copies, "the sample").to_file()


def _map(first: int, second: int, half: int) -> CopyMap:
    segments = [Place(first, 0, _Head.SIZE + half), Place(second, 0, half)]
    fields = {
        name: Place(first, getattr(_Head, name).offset, getattr(_Head, name).size)
        for name in ("node_guid", "system_guid", "description", "serial")
    }
    covers = [Place(first, 4, segments[0].size - 4), segments[1]]
    return CopyMap(segments, fields, [Checksum("crc-32", Place(first, 0, 4), "big", covers)])


def boot_is3(read: Callable[[int, int, int], bytes], copy: str) -> Booted | None:
    """The boot ROM's check of one copy, through `read(slave, offset, size)`."""
    first, second = SLAVES[copy]
    head = _Head(read(first, 0, _Head.SIZE))
    if head.magic != _MAGIC or head.half_size > _MAX_HALF:
        return None
    crc = zlib.crc32(read(first, 4, _Head.SIZE - 4 + head.half_size))
    if zlib.crc32(read(second, 0, head.half_size), crc) != head.crc:
        return None
    version = Version(head.major, head.minor, head.subminor)
    guids = Guids(head.node_guid, head.system_guid)
    return Booted(version, head.psid, guids, head.description, head.serial)
