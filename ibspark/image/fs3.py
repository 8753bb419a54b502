"""FS3, the format of Switch-IB and Switch-IB 2. One ITOC lists code and device sections alike."""

from collections.abc import Sequence
from typing import Self

from ibspark.errors import Code, IbsparkError
from ibspark.image import fs2
from ibspark.image.identity import Identity, unsign
from ibspark.image.model import Edit, Extent, Reading, Span
from ibspark.image.reading import damaged, does_not_fit, overlap
from ibspark.image.toc import (
    ITOC_SIGNATURE,
    MAX_ENTRIES,
    SECTOR,
    Crc,
    DevInfo,
    ImageInfo,
    Kind,
    Section,
    Table,
    read_checked_info,
    read_table,
)
from ibspark.image.toc_check import Block
from ibspark.image.toc_copy import TocCopy
from ibspark.layout import Int, Record

MAGIC = fs2.MAGIC
FORMAT = 3
_SECTORS_SEARCHED = 16


class Header(Record):
    SIZE = 0x38
    format = Int(0x24, 1)
    log2_slot = Int(0x25, 1)
    layout_version = Int(0x26, 2)


class Fs3Copy(TocCopy):
    """A GUID change moves the ITOC between its home sector and the twin sector above it."""

    format = "fs3"
    magic = MAGIC
    itoc: Table
    _live: int  # where the ITOC is now
    _signed: list[int]  # two after a GUID change that was cut short

    def _read(self) -> Reading[None]:
        header = Header((yield from self.window.read(0, Header.SIZE)))
        if header.format != FORMAT or header.log2_slot > 30:
            raise damaged("The image header is not that of FS3.")
        if header.layout_version and not 0x0101 <= header.layout_version <= 0x01FF:
            raise damaged(f"The image's layout, {header.layout_version:#06x}, is unknown.")
        self.slot_size = 1 << (header.log2_slot or 21)
        boot = yield from self.window.boot_block(Header.SIZE)
        self.blocks = [Block(Span(0, Header.SIZE)), Block(boot, f"BOOT2 at {boot.address:#x}")]
        home = yield from self._find_itocs(boot.end + -boot.end % SECTOR)
        for address in self._signed:
            self._live = address
            try:
                return (yield from self._read_itoc(home))
            except IbsparkError:
                if address == self._signed[-1]:
                    raise

    def _find_itocs(self, first: int) -> Reading[int]:
        retired = False
        for address in range(first, first + _SECTORS_SEARCHED * SECTOR, SECTOR):
            found = yield from self.window.read(address, len(ITOC_SIGNATURE))
            if found == ITOC_SIGNATURE:
                self._signed = [address]
                if retired:
                    return address - SECTOR
                if (yield from self.window.read(address + SECTOR, len(found))) == found:
                    self._signed.append(address + SECTOR)
                return address
            retired = found[:4] == bytes(4) and found[4:] == ITOC_SIGNATURE[4:]
        raise damaged("The image has no ITOC.")

    def _read_itoc(self, home: int) -> Reading[None]:
        itoc = yield from read_table(self.window, self._live, ITOC_SIGNATURE, fs3=True)
        self.itoc = itoc._replace(address=home)
        if any(one.entry.relative == one.entry.device_data for one in itoc.sections):
            raise damaged("The ITOC places code outside the slot, or device data inside it.")
        self.code = [one for one in itoc.sections if one.entry.relative]
        device = itoc._replace(sections=[one for one in itoc.sections if not one.entry.relative])
        info = itoc._replace(sections=self.code).only(Kind.IMAGE_INFO)
        self.info = ImageInfo((yield from read_checked_info(self.window, info, ImageInfo.SIZE)))
        if self.bare:
            self.itoc = self.itoc._replace(sections=self.code)
        else:
            section = device.only(Kind.DEV_INFO)
            data = yield from read_checked_info(self.flash, section, DevInfo.SIZE)
            self.identity = yield from Identity.read(self.flash, device, section, data)

    def _tables_for(self, start: int, current: Self) -> list[Extent]:
        sections = self._sections_beside(current, start)
        if len(sections) > MAX_ENTRIES:
            raise does_not_fit("The image's ITOC has no room for the switch's device sections.")
        table = self.itoc._replace(sections=sections).encode()
        home = self.itoc.address
        if start == current.start and (home, home + SECTOR) == (
            current.itoc.address,
            current._live,
        ):
            return [Extent(home, bytes(4) + ITOC_SIGNATURE[4:]), Extent(current._live, table)]
        return [Extent(home, table)]

    def _sections_beside(self, current: Self, start: int) -> list[Section]:
        """The switch's device entries take the places of the file's, and none is lost."""
        theirs = list(current._device_sections())
        taken = [*current.protected(), Span(start, self.size)]
        sections = []
        for one in self.itoc.sections:
            same = [other for other in theirs if other.entry.kind == one.entry.kind]
            if one.entry.relative:
                sections.append(one)
            elif same:
                theirs.remove(same[0])
                sections.append(same[0])
            # A kind that is new to the switch is never written, so it must be valid unwritten.
            elif (
                (one.crc == Crc.NONE or not one.span.size)
                and one.span.end <= current.flash.storage_size
                and not any(overlap(one.span, span) for span in taken)
            ):
                sections.append(one)
        return sections + theirs

    def _own_device_data(self, flash_size: int, guid: int | None) -> tuple[Table, list[Extent]]:
        assert self.identity
        return self.identity.first_programmed(self.itoc, guid)

    def guid_edits(self, base_guid: int) -> Sequence[Edit]:
        assert self.identity
        if base_guid == self.guids.node:
            return [unsign(self.start + other) for other in self._signed if other != self._live]
        home = self.itoc.address
        twin = Span(home + SECTOR if self._live == home else home, self.itoc.span.size)
        if any(overlap(twin, span) for span in self._contents()):
            raise IbsparkError(
                Code.GUID_REFUSED,
                "The firmware on the switch leaves no room for the second ITOC of a GUID change.",
                "Burn another firmware release first.",
            )
        old = self.identity.dev_section
        new, dev_info = old.holding(self.identity.changed_dev_info(base_guid))
        table = self.itoc.replacing(old, new).encode()
        return [
            Edit(Extent(old.span.address, dev_info), erase=True),
            Edit(Extent(self.start + twin.address, table), erase=True),
            unsign(self.start + self._live),
        ]
