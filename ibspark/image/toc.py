"""The tables of contents of FS3 and FS4, and the information sections that they list."""

from enum import IntEnum
from typing import NamedTuple

from ibspark.image.crc import crc16, is_sealed, sealed
from ibspark.image.flash import mac_of
from ibspark.image.model import Reading, Span
from ibspark.image.reading import Window, damaged
from ibspark.layout import Bits, Bytes, Int, Raw, Record, Text

SECTOR = 0x1000
MAX_ENTRIES = 63
_SIGNATURE_TAIL = bytes.fromhex("04081516 2342cafa bacafe00")
ITOC_SIGNATURE = b"ITOC" + _SIGNATURE_TAIL
DTOC_SIGNATURE = b"DTOC" + _SIGNATURE_TAIL
DEV_INFO_SIGNATURE = b"mDevInfo" + _SIGNATURE_TAIL[4:]
ERASED_ENTRY = b"\xff" * 32
_ENTRIES_PER_READ = 4  # what one MAD can carry


class Kind(IntEnum):
    MAIN_CODE = 0x03
    IMAGE_INFO = 0x10
    SIGNATURE = 0xA0
    PUBLIC_KEYS = 0xA1
    SIGNATURE_4096 = 0xA3
    PUBLIC_KEYS_4096 = 0xA4
    MFG_INFO = 0xE0
    DEV_INFO = 0xE1
    NV_DATA = 0xE4
    END = 0xFF


class Crc(IntEnum):
    """Where a section's CRC is."""

    IN_ENTRY = 0
    NONE = 1
    IN_SECTION = 2


class TableHeader(Record):
    SIZE = 32
    signature = Raw(0, 16)
    layout_version = Int(0x10, 1)
    version = Int(0x13, 1)


class Entry(Record):
    SIZE = 32
    kind = Int(0, 1)
    dwords = Bits(0, 23, 2)
    line_crcs = Bits(4, 30)
    dword_address = Bits(0x14, 30, 2)
    relative = Bits(0x14, 31)  # FS3
    section_crc = Int(0x1A, 2)
    crc_mode = Bits(0x18, 18, 16)  # FS4
    no_crc = Bits(0x18, 16)  # FS3
    device_data = Bits(0x18, 17)  # FS3

    @property
    def span(self) -> Span:
        return Span(self.dword_address * 4, self.dwords * 4)

    def resealed(self, **fields: int) -> "Entry":
        return Entry(sealed(Entry(self.raw, **fields).raw[:-4]))


class Section(NamedTuple):
    entry: Entry
    crc: Crc

    @property
    def span(self) -> Span:
        return self.entry.span

    @property
    def name(self) -> str:
        names = {int(kind): kind.name for kind in Kind}
        return f"{names.get(self.entry.kind, f'{self.entry.kind:#04x}')} at {self.span.address:#x}"

    def holds(self, data: Bytes) -> bool:
        if self.crc == Crc.IN_SECTION:
            return is_sealed(data)
        return self.crc == Crc.NONE or crc16(data) == self.entry.section_crc

    def holding(self, data: bytes) -> tuple["Section", bytes]:
        """This section with new contents: its entry and its bytes, the CRC in its place."""
        if self.crc == Crc.IN_SECTION:
            return self, sealed(data[:-4])
        return Section(self.entry.resealed(section_crc=crc16(data)), self.crc), data


class Table(NamedTuple):
    address: int
    header: TableHeader
    sections: list[Section]

    @property
    def span(self) -> Span:
        return Span(self.address, TableHeader.SIZE + (len(self.sections) + 1) * Entry.SIZE)

    def of_kind(self, *kinds: Kind) -> list[Section]:
        return [section for section in self.sections if section.entry.kind in kinds]

    def only(self, kind: Kind) -> Section:
        found = self.of_kind(kind)
        if len(found) != 1:
            raise damaged(f"The image has {len(found)} {kind.name} sections, not one.")
        return found[0]

    def replacing(self, old: Section, new: Section) -> "Table":
        return self._replace(sections=[new if one is old else one for one in self.sections])

    def encode(self, *hidden: Section) -> bytes:
        rows = (ERASED_ENTRY if one in hidden else bytes(one.entry) for one in self.sections)
        return b"".join([bytes(self.header), *rows, ERASED_ENTRY])


def read_table(window: Window, address: int, signature: bytes, *, fs3: bool) -> Reading[Table]:
    name = signature[:4].decode()
    table = Table(address, TableHeader((yield from window.read(address, TableHeader.SIZE))), [])
    if table.header.signature != signature:
        raise damaged(f"The image is truncated or corrupt: it has no {name} at {address:#x}.")
    if not is_sealed(table.header.raw):
        raise damaged(f"The {name} header fails its CRC.")
    rows: Bytes = b""
    while len(table.sections) <= MAX_ENTRIES:
        at = table.span.end - Entry.SIZE
        rows = rows or (yield from window.read(at, _ENTRIES_PER_READ * Entry.SIZE))
        entry, rows = Entry(rows), rows[Entry.SIZE :]
        if entry.kind == Kind.END:
            return table
        mode = entry.no_crc if fs3 else entry.crc_mode
        if not is_sealed(entry.raw) or mode > Crc.IN_SECTION:
            raise damaged(f"The {name} entry at {at:#x} fails its CRC.")
        table.sections.append(Section(entry, Crc(mode)))
    raise damaged(f"The {name} has more than {MAX_ENTRIES} entries.")


def read_info(window: Window, section: Section, least: int) -> Reading[bytes]:
    """One of the small information sections, not yet checked."""
    if not least <= section.span.size <= SECTOR:
        raise damaged(f"Section {section.name} has an impossible size.")
    return bytes((yield from window.read(*section.span)))


def read_checked_info(window: Window, section: Section, least: int) -> Reading[bytes]:
    data = yield from read_info(window, section, least)
    if not section.holds(data):
        raise damaged(f"Section {section.name} fails its CRC.")
    return data


class ImageInfo(Record):
    SIZE = 0x400
    format_major = Int(0, 1)
    format_minor = Int(1, 1)
    secure = Bits(0, 15)
    signed = Bits(0, 14)
    mcc = Bits(0, 8)
    encrypted = Bits(0, 4, 3)
    major = Int(4, 2)
    minor = Int(8, 2)
    subminor = Int(0xA, 2)
    date = Int(0x10)
    device_id = Int(0x1C, 2)
    psid = Text(0x24, 16)
    run_from_any = Bits(0x108, 31)
    log2_slot = Bits(0x108, 7, 0)
    chip_ids = Raw(0x118, 16)
    burn_size = Int(0x12C)


class Signature(Record):
    SIZE = 0x140
    ids = Raw(0, 32)  # of the signature and of its key; zero in an unsigned image
    digest = Raw(0x20, 32)  # an unsigned image's SHA-256


class MfgInfo(Record):
    SIZE = 0x140
    psid = Text(0, 16)
    format = Int(0x1C, 1)  # 0 old, 1 new
    guid_override = Bits(0x1C, 0)


class DevInfo(Record):
    SIZE = 0x200
    signature = Raw(0, 16)
    format = Bits(0x10, 16, 8)  # 1 old, 2 new


class Uid(Record):
    """MFG_INFO and DEV_INFO hold GUID, GUID, MAC, MAC (old format) or GUID, MAC from `FIRST`."""

    SIZE = 16
    FIRST = 0x20
    step = Int(2, 1)
    count = Int(3, 1)
    value = Int(8, 8)


def base_guid_in(info: Bytes) -> int:
    return Uid(info[Uid.FIRST :]).value


def with_base_guid(info: bytes, guid: int, *, old_format: bool) -> bytes:
    """MFG_INFO or DEV_INFO, with its GUIDs and MACs derived from `guid`."""
    uids = b""
    for value in (guid, mac_of(guid)):
        for _ in range(2 if old_format else 1):
            uid = Uid(info[Uid.FIRST + len(uids) :], value=value % (1 << 64))
            uids += bytes(uid)
            value += uid.count * uid.step
    return info[: Uid.FIRST] + uids + info[Uid.FIRST + len(uids) :]
