"""What FS3 and FS4 share: a contiguous copy in a slot, and device sections outside it."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

from ibspark.errors import Code
from ibspark.image.flash import Copy, Report, chip_ids, refuse_overlap
from ibspark.image.identity import Identity
from ibspark.image.model import Extent, Reading, Span
from ibspark.image.reading import (
    DigestMismatch,
    Window,
    damaged,
    does_not_fit,
    first_overlap,
)
from ibspark.image.sparse import Sparse
from ibspark.image.toc import (
    ImageInfo,
    Kind,
    Section,
    Signature,
    Table,
    base_guid_in,
)
from ibspark.image.toc_check import BLANK_MAGIC, Block, Digest, check_part
from ibspark.values import Guids, Version, inert


class TocCopy(Copy):
    """A subclass's `_read` fills in what is declared here."""

    failsafe = True
    blocks: list[Block]
    itoc: Table | None  # None where it is encrypted; its address is the one that the vendor gave it
    code: list[Section]
    info: ImageInfo
    identity: Identity | None = None

    def __init__(self, start: int, flash_size: int, *, in_file: bool, bare: bool = False) -> None:
        self.start = start
        self.in_file = in_file
        self.bare = bare
        self.window = Window(start, flash_size, self.magic)
        self.flash = Window(0, flash_size)

    @classmethod
    def read(cls, start: int, flash_size: int) -> Reading[Self]:
        return cls(start, flash_size, in_file=False)._reading()

    @classmethod
    def read_file(cls, size: int, *, bare: bool = False) -> Reading[Self]:
        return cls(0, size, in_file=True, bare=bare)._reading()

    def _reading(self) -> Reading[Self]:
        yield from self._read()
        self._finish()
        return self

    @abstractmethod
    def _read(self) -> Reading[None]: ...

    @abstractmethod
    def _tables_for(self, start: int, current: Self) -> list[Extent]:
        """The ITOC of a copy at `start` beside `current`, which it must suit."""

    @abstractmethod
    def _own_device_data(
        self, flash_size: int, guid: int | None
    ) -> tuple[Table | None, list[Extent]]:
        """For blank flash: the ITOC, and what replaces parts of the file's device sections."""

    def _finish(self) -> None:
        info = self.info
        if info.format_major:
            raise damaged(f"IMAGE_INFO is in an unknown format, {info.format_major}.")
        self.fw_version = Version(info.major, info.minor, info.subminor)
        self.psid = inert(info.psid)
        self.chip_ids = chip_ids(info.chip_ids)
        self.guids = Guids(base_guid_in(self.identity.dev_info) if self.identity else None)
        self.size = max(span.end for span in self._spans())
        self.window.require(Span(0, self.size))
        if self.size > self.slot_size:
            raise damaged(f"The image is larger than its slot of {self.slot_size:#x} bytes.")
        placed = [Span(self.start + address, size) for address, size in self._spans()]
        shared = first_overlap([*placed, *self.protected()])
        if shared is not None:
            raise damaged(f"Two parts of the image overlap at {shared:#x}.")

    def _parts(self) -> list[Block | Section]:
        return [*self.blocks, *self.code]

    def _contents(self) -> list[Span]:
        return [part.span for part in self._parts()]

    def _spans(self) -> list[Span]:
        return [*self._contents(), *([self.itoc.span] if self.itoc else [])]

    def _device_sections(self) -> list[Section]:
        return self.identity.sections if self.identity else []

    def protected(self) -> Sequence[Span]:
        return sorted(section.span for section in self._device_sections() if section.span.size)

    def occupied(self) -> Sequence[Span]:
        return [Span(self.start, self.size)]

    def _kinds(self, *kinds: Kind) -> list[Section]:
        return [section for section in self.code if section.entry.kind in kinds]

    def _itoc_extents(self, *hidden: Section) -> list[Extent]:
        return [Extent(self.itoc.address, self.itoc.encode(*hidden))] if self.itoc else []

    def check(self) -> Reading[Report]:
        signed, stated = yield from self._read_signatures()
        left_out = self._kinds(Kind.SIGNATURE)
        digest = None
        if stated and not signed:
            digest = Digest(self._itoc_extents(*left_out, *self._device_sections()))
        count = 1 if self.identity else 0  # reading the copy has checked the live DEV_INFO
        unchecked = []
        for part in sorted(self._parts(), key=lambda part: part.span):
            if (yield from check_part(self.window, part, None if part in left_out else digest)):
                count += 1
            elif isinstance(part, Section) and not digest:
                unchecked.append(f"section {part.name}: it has no CRC")
        for section in self._device_sections():
            if section.entry.kind != Kind.DEV_INFO:
                count += yield from check_part(self.flash, section, None)
        checked = ["headers and tables of contents", f"{count} section CRCs"]
        if digest:
            if digest.finish(self.size) != stated:
                raise DigestMismatch(Code.IMAGE_DAMAGED, "The image fails its own SHA-256.")
            checked.append("SHA-256 of the whole image")
        if signed:
            unchecked.append("signature: the switch checks it against the keys that it holds")
        if self.encrypted:
            unchecked.append("code: it is encrypted, so only the switch can check it")
        return Report(checked, unchecked, signed)

    def _read_signatures(self) -> Reading[tuple[bool, bytes | None]]:
        """Whether the image is signed, and the SHA-256 that it states if it is not."""
        signed, stated = bool(self.info.signed or self.info.secure), None
        for section in self._kinds(Kind.SIGNATURE, Kind.SIGNATURE_4096):
            size = min(section.span.size, Signature.digest.span.stop)
            head = Signature((yield from self.window.read(section.span.address, size)))
            signed |= any(head.ids)
            if section.entry.kind == Kind.SIGNATURE and set(head.digest) not in ({0}, {0xFF}):
                stated = head.digest
        return signed, stated

    def as_file(self) -> Reading[Sparse]:
        extents = self._itoc_extents()
        for window, spans in ((self.window, self._contents()), (self.flash, self.protected())):
            for span in spans:
                extents.append(Extent(span.address, bytes((yield from window.read(*span)))))
        shared = first_overlap(Span(address, len(data)) for address, data in extents)
        if shared is not None:
            raise damaged(f"The copy would overlap its device sections at {shared:#x} in a file.")
        size = max([self.size, *(section.span.end for section in self._device_sections())])
        return Sparse(extents, min(size, self.flash.storage_size))

    def _image(self, file: Sparse, tables: Iterable[Extent], magic: bytes) -> Sparse:
        """The parts that make up the copy, and nothing else that the file holds."""
        views = [view for span in self._contents() for view in file.views(span)]
        return Sparse([*views, *tables], self.size).patched(Extent(0, magic))

    def mcc_payload(self, file: Sparse) -> bytes | None:
        built_for_mcc = (
            self.info.mcc
            and self._kinds(Kind.SIGNATURE, Kind.SIGNATURE_4096)
            and self._kinds(Kind.PUBLIC_KEYS, Kind.PUBLIC_KEYS_4096)
        )
        if not (built_for_mcc or self.encrypted or self.bare):
            return None
        return bytes(self._image(file, self._itoc_extents(*self._device_sections()), BLANK_MAGIC))

    def _starts(self, current: Self) -> set[int]:
        """Where this image may start beside `current`."""
        if self.slot_size != current.slot_size:
            raise does_not_fit(
                f"The image is built for slots of {self.slot_size >> 10} KiB, "
                f"and the flash has slots of {current.slot_size >> 10} KiB."
            )
        return {0, self.slot_size, current.start}

    def lay_out(
        self, file: Sparse, start: int, flash_size: int, current: Self | None, guids: Guids
    ) -> Sequence[Extent]:
        if start not in self._starts(current or self):
            raise does_not_fit(f"The image is not built to start at {start:#x}.")
        device_data: list[Extent] = []
        if current is not None:
            tables = self._tables_for(start, current)
        elif self.bare:
            raise does_not_fit("An MCC payload has no device sections to give a blank flash.")
        else:
            itoc, patches = self._own_device_data(flash_size, guids.node)
            tables = [Extent(itoc.address, itoc.encode())] if itoc else []
            device = file.patched(*patches)
            device_data = [view for span in self.protected() for view in device.views(span)]
        spans = [*self._contents(), *(Span(address, len(data)) for address, data in tables)]
        if first_overlap(spans) is not None:
            raise does_not_fit("The image's ITOC would overlap one of its sections.")
        image = self._image(file, tables, self.magic)
        # All below the ITOC is laid out, gaps too: a stale ITOC there would be found first.
        head = Span(0, min((table.address for table in tables), default=0))
        extents = [
            Extent(start + view.address, view.data)
            for span in [head, *sorted(span for span in spans if span.address >= head.end)]
            for view in image.views(span)
        ]
        end = max(extent.end for extent in (*extents, *device_data))
        if end > flash_size:
            raise does_not_fit(f"The image needs {end:,} bytes of flash; it has {flash_size:,}.")
        refuse_overlap(extents, (current or self).protected(), "a device section")
        if current is not None and start != current.start:
            refuse_overlap(extents, current.occupied(), "the current copy")
        return sorted([*extents, *device_data], key=lambda extent: extent.address)
