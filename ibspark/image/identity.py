"""The device sections of FS3 and FS4, which hold a board's GUIDs and outlive every burn."""

from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.image.model import Edit, Extent, Reading
from ibspark.image.reading import Window, damaged
from ibspark.image.toc import (
    DevInfo,
    Kind,
    MfgInfo,
    Section,
    Table,
    base_guid_in,
    read_checked_info,
    with_base_guid,
)


class Identity(NamedTuple):
    sections: list[Section]
    mfg_section: Section
    mfg_info: bytes
    dev_section: Section
    dev_info: bytes

    @classmethod
    def read(
        cls, flash: Window, table: Table, dev_section: Section, dev_info: bytes
    ) -> Reading["Identity"]:
        mfg_section = table.only(Kind.MFG_INFO)
        mfg_info = yield from read_checked_info(flash, mfg_section, MfgInfo.SIZE)
        if MfgInfo(mfg_info).format > 1 or DevInfo(dev_info).format not in (1, 2):
            raise damaged("MFG_INFO or DEV_INFO is in an unknown format.")
        for section in table.sections:
            flash.require(section.span)
        return cls(table.sections, mfg_section, mfg_info, dev_section, dev_info)

    def dev_info_with(self, guid: int) -> bytes:
        return with_base_guid(self.dev_info, guid, old_format=DevInfo(self.dev_info).format == 1)

    def changed_dev_info(self, guid: int) -> bytes:
        if not MfgInfo(self.mfg_info).guid_override:
            raise IbsparkError(
                Code.GUID_REFUSED,
                "The board's manufacturing data forbids changing its GUID.",
                "Ask the board's vendor.",
            )
        return self.dev_info_with(guid)

    def first_programmed(self, table: Table, guid: int | None) -> tuple[Table, list[Extent]]:
        """`table` and the sections that change when a blank board is given `guid`."""
        extents = []
        if guid is not None and guid != base_guid_in(self.dev_info):
            changes = [(self.dev_section, self.dev_info_with(guid))]
            if not base_guid_in(self.mfg_info):
                old_format = MfgInfo(self.mfg_info).format == 0
                factory = with_base_guid(self.mfg_info, guid, old_format=old_format)
                changes.append((self.mfg_section, factory))
            for section, data in changes:
                changed, data = section.holding(data)
                table = table.replacing(section, changed)
                extents.append(Extent(section.span.address, data))
        return table, extents


def unsign(address: int) -> Edit:
    return Edit(Extent(address, bytes(4)), erase=False)
