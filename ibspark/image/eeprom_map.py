"""The map of an InfiniScale III image: TOML as users write it, JSON inside an .img."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ibspark.image.eeprom import Checksum, CopyMap, Place
from ibspark.values import Version

CHIP = "is3"
COPIES = ("secondary", "primary")
EEPROM_SIZE = 0x10000
BLOCK = 64
MAX_ITEMS = 32
_FIELD_SIZES = {"node_guid": 8, "system_guid": 8, "description": None, "serial": None}


class MapError(ValueError):
    """What is wrong with a map, and where."""


class ImageMap(NamedTuple):
    fw_version: Version
    psid: str
    copies: Mapping[str, CopyMap]

    def document(self) -> dict[str, Any]:
        """What `read_map` reads."""
        head = {"chip": CHIP, "fw_version": str(self.fw_version), "psid": self.psid}
        return head | {name: _copy_document(self.copies[name]) for name in COPIES}


def _copy_document(copy: CopyMap) -> dict[str, Any]:
    return {
        "segments": [place._asdict() for place in copy.segments],
        "fields": {name: place._asdict() for name, place in copy.fields.items()},
        "checksums": [
            {
                "crc": one.crc,
                **one.place._asdict(),
                "byte_order": one.byte_order,
                "covers": [place._asdict() for place in one.covers],
            }
            for one in copy.checksums
        ],
    }


class _Table:
    """A table of the document, which knows its own name for messages."""

    def __init__(self, value: object, where: str, keys: Sequence[str]) -> None:
        self.where = where
        if not isinstance(value, dict):
            raise MapError(f"{where} must be a table")
        self.values: dict[str, Any] = value
        for key in value:
            if key not in keys:
                raise MapError(f"{self.name(key)!r} is unknown; the keys are {', '.join(keys)}")

    def name(self, key: str) -> str:
        return f"{self.where}.{key}" if self.where != "the map" else key

    def get(self, key: str, default: object = None) -> object:
        value = self.values.get(key, default)
        if value is None:
            raise MapError(f"{self.name(key)} is missing")
        return value

    def number(self, key: str, allowed: range, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or value not in allowed:
            span = f"from {allowed[0]:#x} to {allowed[-1]:#x}" if len(allowed) > 1 else allowed[0]
            raise MapError(f"{self.name(key)} must be {span}")
        return value

    def text(self, key: str, pattern: str, like: str, default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip(), re.A | re.I):
            raise MapError(f"{self.name(key)} must be {like}")
        return value.strip()

    def tables(self, key: str, keys: Sequence[str]) -> Iterator["_Table"]:
        items = self.get(key)
        if not isinstance(items, list) or not 1 <= len(items) <= MAX_ITEMS:
            raise MapError(f"{self.name(key)} must be a list of 1 to {MAX_ITEMS} tables")
        for index, item in enumerate(items):
            yield _Table(item, f"{self.name(key)}[{index}]", keys)

    def place(self, inside: Sequence[Place] = (), size: int | None = None) -> Place:
        slave = self.number("slave", range(0x08, 0x78))
        offset = self.number("offset", range(EEPROM_SIZE))
        sizes = range(size, size + 1) if size else range(1, EEPROM_SIZE - offset + 1)
        place = Place(slave, offset, self.number("size", sizes, size))
        if inside and not any(segment.contains(place) for segment in inside):
            raise MapError(f"{self.where} does not lie inside one of the copy's segments")
        return place


def read_map(document: object) -> ImageMap:
    table = _Table(document, "the map", ("chip", "fw_version", "psid", *COPIES))
    table.text("chip", CHIP, f'"{CHIP}"')
    version = table.text("fw_version", r"\d{1,5}(\.\d{1,5}){2}", 'text such as "1.0.0"')
    psid = table.text("psid", r"[ -~]{0,16}", "text of at most 16 ASCII characters")
    keys = ("segments", "fields", "checksums")
    copies = {name: _read_copy(_Table(table.get(name), name, keys)) for name in COPIES}
    # A write that is cut short can spoil its whole block.
    for one in copies["secondary"].segments:
        first = one.offset - one.offset % BLOCK
        blocks = Place(one.slave, first, one.end + -one.end % BLOCK - first)
        if any(blocks.overlaps(other) for other in copies["primary"].segments):
            raise MapError(f"the two copies share a {BLOCK}-byte block of slave {one.slave:#x}")
    return ImageMap(Version(*map(int, version.split("."))), psid, copies)


def _read_copy(table: _Table) -> CopyMap:
    segments = {}
    for item in table.tables("segments", Place._fields):
        segments[item.where] = place = item.place()
        if place.offset % 4 or place.size % 4:
            raise MapError(f"{item.where} must have an offset and a size that are multiples of 4")
    _refuse_overlap(segments)
    inside = list(segments.values())

    listed = _Table(table.get("fields"), table.name("fields"), list(_FIELD_SIZES))
    fields = {
        name: _Table(listed.get(name), listed.name(name), Place._fields).place(inside, size)
        for name, size in _FIELD_SIZES.items()
        if name in listed.values or name == "node_guid"
    }
    checksums = {
        item.where: _read_checksum(item, inside)
        for item in table.tables("checksums", ("crc", *Place._fields, "byte_order", "covers"))
    }
    _refuse_overlap(
        {listed.name(name): place for name, place in fields.items()}
        | {where: one.place for where, one in checksums.items()}
    )
    ordered = list(checksums.values())
    for index, (where, one) in enumerate(checksums.items()):
        if any(place.overlaps(later.place) for place in one.covers for later in ordered[index:]):
            raise MapError(f"{where} covers itself, or a checksum that is listed after it")
    _require_cover(segments, [place for one in ordered for place in (one.place, *one.covers)])
    return CopyMap(inside, fields, ordered)


def _read_checksum(table: _Table, inside: Sequence[Place]) -> Checksum:
    from crcmod.predefined import PredefinedCrc

    name = table.text("crc", r"[\w -]{1,32}", 'the name of a CRC, such as "crc-32"')
    try:
        size = PredefinedCrc(name).digest_size
    except KeyError:
        raise MapError(f"{table.name('crc')}: crcmod has no predefined CRC {name!r}") from None
    order = table.text("byte_order", "big|little", '"big" or "little"', "big").lower()
    covers = [item.place(inside) for item in table.tables("covers", Place._fields)]
    return Checksum(name, table.place(inside, size), "big" if order == "big" else "little", covers)


def _refuse_overlap(places: Mapping[str, Place]) -> None:
    for one, other in combinations(places, 2):
        if places[one].overlaps(places[other]):
            raise MapError(f"{one} overlaps {other}")


def _require_cover(segments: Mapping[str, Place], covered: Sequence[Place]) -> None:
    """A byte that no checksum covers could be lost in a power cut without anyone noticing."""
    for where, segment in segments.items():
        reached = segment.offset
        for place in sorted(filter(segment.contains, covered)):
            if place.offset <= reached:
                reached = max(reached, place.end)
        if reached < segment.end:
            raise MapError(f"no checksum covers offset {reached:#x} of {where}")
