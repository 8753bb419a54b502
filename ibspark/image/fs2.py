"""FS2, the format of InfiniScale IV and SwitchX: a chain of sections that holds the GUIDs too."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

from ibspark.image.crc import CRC16_OF_NOTHING, crc16, sealed
from ibspark.image.flash import Copy, Report, chip_ids, mac_of
from ibspark.image.model import Edit, Extent, Reading, Span
from ibspark.image.reading import RunningCrc, Window, damaged, does_not_fit, pieces
from ibspark.image.sparse import Sparse
from ibspark.layout import Bits, Bytes, Int, Record, Text
from ibspark.values import ALL_ONES, Guids, Version, inert

MAGIC = bytes.fromhex("4d544657 8cdfd000 dead9270 4154beef")
END_OF_CHAIN = 0xFF000000
MAX_SECTION_SIZE = 4 << 20
MAX_SECTIONS = 1024
MAX_INFO_SIZE = 0x10000
MAX_GUIDS = 32
NODE, PORT_1, PORT_2, SYSTEM, MAC_1, MAC_2 = range(6)  # the entries of the GUID section

_UNSET_CRC = 0xFFFF
_KNOWN_KINDS = range(1, 13)
# An image without a list of chips names one device id instead.
_HARDWARE_IDS = {0xBD34: 0x1B3, 0xBD35: 0x1B3, 0xBD36: 0x1B3, 0xC738: 0x245}


class Header(Record):
    SIZE = 0x38
    whole_crc = Int(0x22, 2)
    layout_word = Int(0x28)  # like the next, its top byte makes its bytes sum to 0
    failsafe = Bits(0x28, 3)
    log2_chunk_less_16 = Bits(0x28, 2, 0)
    info_word = Int(0x2C)
    info_address = Bits(0x2C, 23, 0)
    size = Int(0x30)
    guid_address = Int(0x34)


class SectionHeader(Record):
    SIZE = 16
    kind = Int(0)
    length = Int(4)  # in dwords; an EMT section's is in bytes
    next = Int(12)

    @property
    def data_size(self) -> int:
        return self.length + -self.length % 4 if self.kind == Kind.EMT else self.length * 4


class Kind(IntEnum):
    CODE = 1
    EMT = 4
    GUIDS = 6
    INFO = 10


class Tag(IntEnum):
    VERSION = 1
    DEVICE_ID = 3
    PSID = 4
    VSD = 5
    CHIPS = 10
    TOOL_VERSION = 11  # the tools that write it also write the whole-image CRC
    CONFIG_AREA = 19
    END = 0xFF


class VersionTag(Record):
    SIZE = 8
    major = Int(0, 2)
    minor = Int(4, 2)
    subminor = Int(6, 2)


class ConfigTag(Record):
    SIZE = 12
    sectors = Int(0)
    pad = Int(4)
    log2_sector_kib = Int(8)


class ConfigArea(NamedTuple):
    """The sectors at the end of each half that hold saved configuration."""

    sectors: int
    pad: int
    sector_size: int  # 0 if not stated

    def limit(self, flash_size: int, failsafe: bool) -> int:
        """How large an image may be."""
        sector = self.sector_size or 0x1000
        area = min(self.sectors * sector, 0x10000)
        room = flash_size // 2 - area if failsafe else flash_size - 2 * area
        return max(0, room - self.pad * sector)


class _Section(NamedTuple):
    address: int  # of the header
    header: bytes
    data: bytes

    def holds(self, crc: int) -> bool:
        return crc == crc16(self.header + self.data)

    def holding(self, data: bytes) -> Extent:
        return Extent(self.address, sealed(self.header + data))


def whole_crc(image: Sparse, size: int) -> int:
    crc = CRC16_OF_NOTHING
    for view in image.patched(_whole_crc_field(_UNSET_CRC)).views(Span(0, size)):
        crc = crc16(view.data, crc)
    return crc


def _whole_crc_field(crc: int) -> Extent:
    return Extent(Header.whole_crc.offset, crc.to_bytes(2))


def _sums_to_zero(word: int) -> bool:
    return sum(word.to_bytes(4)) % 256 == 0


def _is_blank(guid_data: Bytes) -> bool:
    return set(guid_data) == {0xFF}


def _entries(guid_data: bytes) -> list[int]:
    return [int.from_bytes(guid_data[at : at + 8]) for at in range(0, len(guid_data), 8)]


def find_tags(info: bytes) -> dict[int, slice]:
    """Where each tag's payload lies in the image-info data."""
    tags = {}
    offset = 0
    while offset < len(info) and info[offset] != Tag.END:
        end = offset + 4 + int.from_bytes(info[offset + 1 : offset + 4])
        tags[info[offset]] = slice(offset + 4, end)
        offset = end
    if offset != len(info) - 4:
        raise damaged("The image information is malformed.")
    return tags


class Fs2Copy(Copy):
    format = "fs2"
    magic = MAGIC

    def __init__(self, window: Window, header: Header, guids: _Section, info: _Section) -> None:
        self._window = window
        self._header = header
        self._guid_section = guids
        self._info = info
        self._tags = find_tags(info.data)
        if Tag.VERSION not in self._tags:
            raise damaged("The image does not state its version.")
        self.start = window.start
        self.failsafe = bool(header.failsafe)
        self.slot_size = 0x10000 << header.log2_chunk_less_16
        version = VersionTag(self._tag(Tag.VERSION))
        self.fw_version = Version(version.major, version.minor, version.subminor)
        self.psid = inert(Text(0, 16).read(self._tag(Tag.PSID)))
        stored = [None if guid == ALL_ONES else guid for guid in _entries(guids.data)]
        self.guids = Guids(stored[NODE], stored[SYSTEM])
        self.chip_ids = chip_ids(self._tag(Tag.CHIPS))
        if not self.chip_ids:
            hardware_id = _HARDWARE_IDS.get(int.from_bytes(self._tag(Tag.DEVICE_ID)[2:4]))
            self.chip_ids = [hardware_id] if hardware_id else []
            self.any_revision = True
        stated = self._tag(Tag.CONFIG_AREA)
        config = ConfigTag(stated)
        sector_size = 1024 << min(config.log2_sector_kib, 16) if len(stated) >= config.SIZE else 0
        self._config = ConfigArea(config.sectors, config.pad, sector_size)

    def _tag(self, tag: Tag) -> bytes:
        return self._info.data[self._tags.get(tag, slice(0))]

    @classmethod
    def read(cls, start: int, flash_size: int) -> Reading[Self]:
        return cls._read(start, flash_size, interleaved=True)

    @classmethod
    def read_file(cls, size: int) -> Reading[Self]:
        return cls._read(0, size, interleaved=False)

    @classmethod
    def _read(cls, start: int, storage_size: int, *, interleaved: bool) -> Reading[Self]:
        window = Window(start, storage_size, MAGIC)
        header = Header((yield from window.read(0, Header.SIZE)))
        if not (_sums_to_zero(header.layout_word) and _sums_to_zero(header.info_word)):
            raise damaged("The image header fails its checksum.")
        if header.failsafe and interleaved:
            window.chunk = 0x10000 << header.log2_chunk_less_16
        if start not in (0, window.chunk):
            raise damaged(f"The image is not built to start at {start:#x}.")
        window.require(Span(0, header.size))
        guids = yield from _read_section(window, header, header.guid_address, Kind.GUIDS)
        if len(guids.data) not in range(8 * (SYSTEM + 1), 8 * MAX_GUIDS + 1, 8):
            raise damaged("The GUID section has an impossible size.")
        info = yield from _read_section(window, header, header.info_address, Kind.INFO)
        return cls(window, header, guids, info)

    def check(self) -> Reading[Report]:
        window, size = self._window, self._header.size
        whole = RunningCrc()
        whole.add(Extent(0, Header(self._header.raw, whole_crc=_UNSET_CRC).raw))
        starts: set[int] = set()
        position = Header.SIZE  # all before it is in `whole`
        following: int | None = position
        while following is not None:
            if following < position or len(starts) == MAX_SECTIONS:
                raise damaged(f"The chain of sections is broken at {position:#x}.")
            span, after = yield from self._link(following, len(starts))
            if span.end > size:
                raise damaged(f"The section at {span.address:#x} runs past the end of the image.")
            gap = Span(position, span.address - position)
            yield from window.stream(gap, whole.add)
            yield from self._check_section(span, whole)
            starts.add(span.address)
            position, following = span.end, after
        if position != size or not starts >= {self._guid_section.address, self._info.address}:
            raise damaged("The image header does not match the chain of sections.")
        checked = [f"{len(starts)} section CRCs"]
        if whole.of_all == self._header.whole_crc:
            return Report([*checked, f"whole-image CRC {whole.of_all:#06x}"])
        if Tag.TOOL_VERSION in self._tags and not _is_blank(self._guid_section.data):
            raise damaged("The whole-image CRC is wrong.")
        return Report(checked, ["whole-image CRC: the image has none"])

    def _link(self, address: int, index: int) -> Reading[tuple[Span, int | None]]:
        """The block at `address`, and where the next one is. One or two boot blocks come first."""
        header = SectionHeader((yield from self._window.read(address, SectionHeader.SIZE)))
        if index == 0 or (index == 1 and header.kind not in _KNOWN_KINDS):
            span = yield from self._window.boot_block(address)
            return span, span.end
        if header.data_size > MAX_SECTION_SIZE or header.next % 4:
            raise damaged(f"The section header at {address:#x} is corrupt.")
        span = Span(address, SectionHeader.SIZE + header.data_size + 4)
        return span, None if header.next in (0, END_OF_CHAIN) else header.next

    def _check_section(self, span: Span, whole: RunningCrc) -> Reading[None]:
        crc = RunningCrc()
        yield from self._window.stream(span, crc.add, whole.add)
        # Reading the copy has checked the GUIDs, which may be blank and then have no CRC.
        is_guids = span.address == self._guid_section.address
        if not is_guids and crc.of_body != int.from_bytes(crc.last_word):
            raise damaged(f"The section at {span.address:#x} fails its CRC.")

    def as_file(self) -> Reading[Sparse]:
        size = self._header.size
        return Sparse([Extent(0, bytes((yield from self._window.read(0, size))))], size)

    def protected(self) -> Sequence[Span]:
        flash_size = self._window.storage_size
        limit = self._config.limit(flash_size, self.failsafe)
        tail = Span(limit, (flash_size // 2 if self.failsafe else flash_size) - limit)
        chunk = self._window.chunk
        halves = (Window(start, flash_size, chunk=chunk) for start in {0, chunk})
        return sorted(
            span for half in halves for span in half.place(tail) if span.end <= flash_size
        )

    def occupied(self) -> Sequence[Span]:
        return list(self._window.place(Span(0, self._header.size)))

    def guid_edits(self, base_guid: int) -> Sequence[Edit]:
        return []  # the GUIDs are inside the image, so changing them is a burn

    def mcc_payload(self, file: Sparse) -> None:
        return None

    def lay_out(
        self, file: Sparse, start: int, flash_size: int, current: Self | None, guids: Guids
    ) -> Sequence[Extent]:
        size = self._header.size
        window = Window(start, flash_size, chunk=self.slot_size if self.failsafe else 0)
        self._require_fit(window, current)
        image = self._personalised(file, current, guids)
        return [
            Extent(window.physical(view.address), view.data)
            for chunk in pieces(Span(0, size), self.slot_size)
            for view in image.views(chunk)
        ]

    def _require_fit(self, window: Window, current: Self | None) -> None:
        config = self._config
        if current is not None:
            if self.failsafe and current.failsafe and self.slot_size != current.slot_size:
                raise does_not_fit(
                    f"The image is laid out in chunks of {self.slot_size >> 10} KiB, "
                    f"and the flash in chunks of {current.slot_size >> 10} KiB."
                )
            config = ConfigArea(*map(max, config, current._config))
        if window.start not in (0, window.chunk):
            raise does_not_fit(f"The image is not built to start at {window.start:#x}.")
        size = self._header.size
        limit = config.limit(window.storage_size, self.failsafe)
        if size > limit or 2 * window.chunk > window.storage_size:
            raise does_not_fit(f"The image has {size:,} bytes; the flash has room for {limit:,}.")

    def _personalised(self, file: Sparse, current: Self | None, guids: Guids) -> Sparse:
        entries = _entries(self._guid_section.data)
        info = bytearray(self._info.data)
        if current is not None:
            kept = _entries(current._guid_section.data)
            if len(kept) == MAC_1:  # old firmware stores no MACs
                kept += [mac_of(kept[PORT_1]), mac_of(kept[PORT_2])]
            entries[: len(kept)] = kept[: len(entries)]
            if Tag.VSD in self._tags and Tag.VSD in current._tags:
                room = len(self._tag(Tag.VSD))
                info[self._tags[Tag.VSD]] = current._tag(Tag.VSD)[:room].ljust(room, b"\0")
        for index, guid in zip((NODE, SYSTEM), guids, strict=True):
            if guid is not None:
                entries[index] = guid
        guid_data = b"".join(entry.to_bytes(8) for entry in entries)
        if (guid_data, bytes(info)) == (self._guid_section.data, self._info.data):
            return file
        image = file.patched(self._guid_section.holding(guid_data), self._info.holding(bytes(info)))
        return image.patched(_whole_crc_field(whole_crc(image, self._header.size)))


def _read_section(window: Window, image: Header, data_at: int, kind: Kind) -> Reading[_Section]:
    """A section that the image header points into."""
    name = "GUID" if kind == Kind.GUIDS else "information"
    address = data_at - SectionHeader.SIZE
    if not Header.SIZE <= address < image.size:
        raise damaged(f"The image has no {name} section.")
    header = SectionHeader((yield from window.read(address, SectionHeader.SIZE)))
    if header.kind != kind or header.data_size > MAX_INFO_SIZE:
        raise damaged(f"The image has no {name} section at {address:#x}.")
    rest = bytes((yield from window.read(data_at, header.data_size + 4)))
    section = _Section(address, bytes(header), rest[:-4])
    crc = int.from_bytes(rest[-4:])
    unset = kind == Kind.GUIDS and _is_blank(section.data) and crc == _UNSET_CRC
    if not (unset or section.holds(crc)):
        raise damaged(f"The {name} section fails its CRC.")
    return section
