"""FS4, the format of Quantum and Quantum-2. A DTOC at the end of flash lists device sections."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

from ibspark.errors import Code, IbsparkError
from ibspark.image.crc import crc16, is_sealed, pointer_crc
from ibspark.image.identity import Identity, unsign
from ibspark.image.model import Edit, Extent, Reading, Span
from ibspark.image.reading import damaged, does_not_fit, overlap
from ibspark.image.sparse import Sparse
from ibspark.image.toc import (
    DEV_INFO_SIGNATURE,
    DTOC_SIGNATURE,
    ITOC_SIGNATURE,
    SECTOR,
    Crc,
    DevInfo,
    ImageInfo,
    Kind,
    Section,
    Table,
    read_checked_info,
    read_info,
    read_table,
)
from ibspark.image.toc_check import Block
from ibspark.image.toc_copy import TocCopy
from ibspark.layout import Int, Raw, Record

MAGIC = bytes.fromhex("4d544657 abcdef00 fade1234 5678dead")
FORMAT = 1
FS5_FORMAT = 2
_MIXABLE_SLOTS = {1 << 22, 1 << 23}
_HMAC_SIZE = 3 * 64
_STORED_BURN_SIZE = 0x1000000


class Header(Record):
    SIZE = 0x98
    format = Int(0x10, 1)
    pointers = Raw(0x18, 16 * 8)


class Pointer(IntEnum):
    BOOT_RECORD = 0
    BOOT2 = 1
    ITOC = 2
    TOOLS = 3
    HMAC = 6
    RECOVERY_HMAC = 7
    IMAGE_INFO = 10
    HASH_TABLE = 15


class ToolsArea(Record):
    SIZE = 64
    log2_slot = Int(4, 2)
    version = Int(6, 2)


class HashTable(Record):
    SIZE = 28
    SEALED_HEAD = 12
    version = Int(12)
    hash_size = Int(16, 2)

    @property
    def size(self) -> int:
        return 36 + (64 if self.version == 1 else 28) * (8 + self.hash_size)


def read_pointers(header: Header) -> list[int]:
    addresses = []
    for offset in range(0, len(header.pointers), 8):
        word = header.pointers[offset : offset + 4]
        address, crc = int.from_bytes(word), Int(offset + 4).read(header.pointers)
        if address == 0xFFFFFFFF:
            address = 0
        elif crc not in (pointer_crc(address), crc16(word)):
            raise damaged(f"Hardware pointer {offset // 8} fails its CRC.")
        addresses.append(address)
    return addresses


class Fs4Copy(TocCopy):
    """A GUID change writes the spare of two DEV_INFO sections, then unsigns the other."""

    format = "fs4"
    magic = MAGIC
    _dtoc: Table | None = None
    _signed: list[Section]  # two after a GUID change that was cut short

    def _read(self) -> Reading[None]:
        header = Header((yield from self.window.read(0, Header.SIZE)))
        if header.format != FORMAT:
            raise damaged("The image header is not that of FS4.")
        pointers = read_pointers(header)
        if any(pointers[one] % 4 for one in Pointer):
            raise damaged("A hardware pointer is not aligned.")
        for address in (pointers[Pointer.ITOC], pointers[Pointer.ITOC] + SECTOR):
            if (yield from self.window.read(address, len(ITOC_SIGNATURE))) == ITOC_SIGNATURE:
                yield from self._read_plain(pointers, address)
                break
        else:
            yield from self._read_encrypted(pointers[Pointer.IMAGE_INFO])
        if not self.bare:
            yield from self._read_dtoc()

    def _read_plain(self, pointers: list[int], itoc_address: int) -> Reading[None]:
        window = self.window
        tools = Span(pointers[Pointer.TOOLS], ToolsArea.SIZE)
        area = ToolsArea((yield from window.read(*tools)))
        if not is_sealed(area.raw) or area.log2_slot > 30:
            raise damaged("The tools area fails its CRC.")
        if area.version >> 8 > 1:
            raise damaged(f"The image's layout, {area.version:#06x}, is unknown.")
        self.slot_size = 1 << area.log2_slot
        boot = yield from window.boot_block(max(pointers[Pointer.BOOT2], Header.SIZE))
        self.blocks = [Block(Span(0, boot.address)), Block(boot, f"BOOT2 at {boot.address:#x}")]
        if address := pointers[Pointer.HASH_TABLE]:
            table = HashTable((yield from window.read(address, HashTable.SIZE)))
            if not is_sealed(table.raw[: HashTable.SEALED_HEAD]):
                raise damaged("The hash table's header fails its CRC.")
            self.blocks.append(Block(Span(address, table.size), f"HASH_TABLE at {address:#x}"))
        self.itoc = yield from read_table(window, itoc_address, ITOC_SIGNATURE, fs3=False)
        self.code = self.itoc.sections
        hmac = Span(pointers[Pointer.HMAC] or pointers[Pointer.RECOVERY_HMAC], _HMAC_SIZE)
        for span in (tools, hmac):
            if not any(overlap(span, known) for known in self._spans()):
                self.blocks.append(Block(span))
        info = self.itoc.only(Kind.IMAGE_INFO)
        self.info = ImageInfo((yield from read_checked_info(window, info, ImageInfo.SIZE)))

    def _read_encrypted(self, info_address: int) -> Reading[None]:
        # A damaged ITOC looks like an encrypted one, so IMAGE_INFO must say that it is.
        self.info = ImageInfo((yield from self.window.read(info_address, ImageInfo.SIZE)))
        if not (info_address and self.info.encrypted) or self.info.log2_slot > 30:
            raise damaged("The image has no ITOC, and is not marked as encrypted.")
        self.encrypted = True
        self.slot_size = 1 << (self.info.log2_slot or 24)
        size = self.info.burn_size or (yield from self._unstated_size(info_address))
        if size < info_address + ImageInfo.SIZE or size % 4:
            raise damaged("The encrypted image states an impossible size.")
        self.itoc, self.code, self.blocks = None, [], [Block(Span(0, size))]

    def _unstated_size(self, info_address: int) -> Reading[int]:
        if not self.in_file:
            return info_address + ImageInfo.SIZE  # flash records no size; this much is known
        if self.bare:
            return self.flash.storage_size
        return (yield from self.flash.word(_STORED_BURN_SIZE))

    def _read_dtoc(self) -> Reading[None]:
        flash = self.flash
        address = max(0, flash.storage_size - SECTOR)
        self._dtoc = dtoc = yield from read_table(flash, address, DTOC_SIGNATURE, fs3=False)
        self._signed, good = [], []
        for section in dtoc.of_kind(Kind.DEV_INFO):
            signature = yield from flash.read(section.span.address, len(DEV_INFO_SIGNATURE))
            if signature == DEV_INFO_SIGNATURE:
                self._signed.append(section)
                data = yield from read_info(flash, section, DevInfo.SIZE)
                if section.holds(data):
                    good.append((section, data))
        if not good:
            raise damaged("No DEV_INFO section is signed and passes its CRC.")
        self.identity = yield from Identity.read(flash, dtoc, *good[0])

    def protected(self) -> Sequence[Span]:
        return sorted([*super().protected(), *([self._dtoc.span] if self._dtoc else [])])

    def _unsign_others(self) -> list[Edit]:
        assert self.identity
        live = self.identity.dev_section
        return [unsign(other.span.address) for other in self._signed if other is not live]

    def as_file(self) -> Reading[Sparse]:
        extents = (yield from super().as_file()).extents
        file = Sparse(extents, self.flash.storage_size)
        return file.patched(*(edit.extent for edit in self._unsign_others()))

    def _starts(self, current: Self) -> set[int]:
        if {self.slot_size, current.slot_size} == _MIXABLE_SLOTS:
            return {0, self.slot_size, max(_MIXABLE_SLOTS)}
        return super()._starts(current)

    def _tables_for(self, start: int, current: Self) -> list[Extent]:
        assert current._dtoc
        if self.itoc and self.itoc.header.layout_version > current._dtoc.header.layout_version:
            raise does_not_fit(
                "The image needs a newer layout of device sections than the flash has."
            )
        return self._itoc_extents()

    def _own_device_data(
        self, flash_size: int, guid: int | None
    ) -> tuple[Table | None, list[Extent]]:
        assert self.identity and self._dtoc
        if flash_size != self.flash.storage_size:
            raise does_not_fit(
                f"The image's device sections are laid out for {self.flash.storage_size:,} bytes "
                f"of flash, not {flash_size:,}."
            )
        dtoc, extents = self.identity.first_programmed(self._dtoc, guid)
        return self.itoc, [*extents, Extent(dtoc.address, dtoc.encode())]

    def guid_edits(self, base_guid: int) -> Sequence[Edit]:
        assert self.identity and self._dtoc
        if base_guid == self.guids.node:
            return self._unsign_others()
        live = self.identity.dev_section
        dev_info = self.identity.changed_dev_info(base_guid)
        for spare in self._dtoc.of_kind(Kind.DEV_INFO):
            fits = spare.crc == Crc.IN_SECTION and spare.span.size == len(dev_info)
            # Erasing a sector that the spare shares could lose its neighbour in a power cut.
            sector = Span(spare.span.address - spare.span.address % SECTOR, SECTOR)
            alone = [span for span in self.protected() if overlap(span, sector)] == [spare.span]
            if spare is not live and fits and alone:
                written = Extent(spare.span.address, spare.holding(dev_info)[1])
                return [Edit(written, erase=True), unsign(live.span.address)]
        raise IbsparkError(
            Code.GUID_REFUSED,
            "The flash has no spare DEV_INFO section that can safely take a new GUID.",
            "Ask the board's vendor.",
        )
