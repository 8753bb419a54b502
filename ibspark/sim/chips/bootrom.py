"""The copies of firmware in a flash: which one boots, and how firmware itself changes them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from ibspark.errors import Code, IbsparkError
from ibspark.image.formats import FLASH_FORMATS, read_from
from ibspark.image.model import MAGIC_SIZE, Edit, Extent, FlashImage, Reading, StoredCopy, T
from ibspark.sim.chips.spec import factory_image
from ibspark.sim.chips.storage import SECTOR
from ibspark.values import Guids

if TYPE_CHECKING:
    from ibspark.image.flash import Copy
    from ibspark.sim.chips.flash import FlashChip

_FIRST_SLOT = 0x10000
_ITOC_TAIL = bytes.fromhex("04081516 2342cafa bacafe00")  # it survives the signature's zeroing
_ITOC_REACH = 1 << 20


class BootRom:
    def __init__(self, chip: "FlashChip") -> None:
        assert chip.chip.image_format and chip.chip.boot_address
        self._chip = chip
        self._format = FLASH_FORMATS[chip.chip.image_format]
        self._boot_word = chip.chip.boot_address
        self._checked: dict[int, StoredCopy | None] = {}
        self._checked_generation = -1

    def _read(self, reading: Reading[T]) -> T:
        return read_from(reading, lambda span: self._chip.storage.read(*span))

    def _headers(self, start: int) -> StoredCopy:
        return self._read(self._format.read_copy(start, self._chip.flash_size))

    # Choosing a copy

    @property
    def boot_address(self) -> int:
        return self._chip.words.get(self._boot_word.address, 0) >> self._boot_word.shift

    @boot_address.setter
    def boot_address(self, start: int) -> None:
        self._chip.words[self._boot_word.address] = self._boot_word.word(start)

    def _starts(self) -> list[int]:
        last = min(self._chip.chip.last_magic, self._chip.flash_size - 1)
        return [0, *(_FIRST_SLOT << n for n in range((last // _FIRST_SLOT).bit_length()))]

    def _has_magic(self, start: int) -> bool:
        return self._chip.storage.read(start, MAGIC_SIZE) == self._format.magic

    def valid_copy(self, start: int) -> StoredCopy | None:
        """The copy at `start`, if it has its magic, is for this chip, and every checksum holds."""
        if not self._has_magic(start):
            return None
        if self._checked_generation != self._chip.storage.generation:
            self._checked, self._checked_generation = {}, self._chip.storage.generation
        if start not in self._checked:
            try:
                copy = self._headers(start)
                self._read(copy.verify())
                runs_here = self._chip.chip.hardware_id in cast("Copy", copy).hardware_ids
                self._checked[start] = copy if runs_here else None
            except IbsparkError:
                self._checked[start] = None
        return self._checked[start]

    def select(self, *, cold: bool) -> StoredCopy | None:
        starts = self._starts()[:: -1 if self._chip.options.cold_boot == "highest" else 1]
        if not cold and self.boot_address in starts:
            starts.insert(0, self.boot_address)
        return next(filter(None, map(self.valid_copy, starts)), None)

    def pending(self) -> StoredCopy | None:
        """The copy that a software reset would start, unless it is the running one."""
        copy = self.select(cold=False)
        return copy if copy and copy.start != self._chip.firmware.start else None

    def running(self) -> StoredCopy | None:
        """The running copy's headers, even after its magic has been struck out."""
        try:
            return self._headers(self._chip.firmware.start)
        except IbsparkError:
            return None

    @property
    def running_copy_retired(self) -> bool:
        return not self._chip.in_recovery and not self._has_magic(self._chip.firmware.start)

    def guids(self, copy: StoredCopy) -> Guids:
        if self._chip.chip.image_format == "fs2":
            return copy.guids.over(Guids(0, 0))
        base, factory = copy.guids.node or 0, self._chip.spec.guids
        return factory if base == factory.node else Guids(base, base)

    def started(self, copy: StoredCopy | None) -> None:
        self.boot_address = copy.start if copy else 0
        self._guard(copy)

    def _guard(self, copy: StoredCopy | None) -> None:
        """Note what the running firmware would not survive a change to."""
        chip, storage = self._chip, self._chip.storage
        if copy is None or not chip.chip.runs_from_flash:
            storage.guarded = []
            return
        sectors = {
            sector
            for span in copy.occupied()
            for sector in range(span.address - span.address % SECTOR, span.end, SECTOR)
        }
        sectors -= set(range(copy.start, copy.start + chip.erase_sizes[0], SECTOR))
        if chip.chip.image_format == "fs3":
            for sector in range(copy.start, copy.start + _ITOC_REACH, SECTOR):
                if storage.read(sector + 4, len(_ITOC_TAIL)) == _ITOC_TAIL:
                    sectors -= {sector, sector + SECTOR}
                    break
        starts = sorted(sector for sector in sectors if sector - SECTOR not in sectors)
        ends = sorted(sector + SECTOR for sector in sectors if sector + SECTOR not in sectors)
        storage.guarded = list(zip(starts, ends, strict=True))

    # Changing the flash

    def program_at_factory(self) -> None:
        chip = self._chip
        image = factory_image(chip.spec)
        if not isinstance(image, FlashImage) or chip.chip.hardware_id not in image.hardware_ids:
            raise IbsparkError(Code.USAGE, f"The factory's image is not for {chip.chip.title}.")
        for extent in image.lay_out(0, chip.flash_size, None, chip.spec.guids):
            chip.storage.write(*extent)
        self._guard(self.running())

    def stage(self, extents: Sequence[Extent]) -> bool:
        """Write a copy, all but its magic, and say whether it reads back right."""
        storage, size = self._chip.storage, self._chip.erase_sizes[0]
        first, *rest = extents
        body = [Extent(first.address + MAGIC_SIZE, first.data[MAGIC_SIZE:]), *rest]
        for sector in sorted({at - at % size for at, _ in _pieces(body)}):
            storage.erase(sector, size)
        for piece in _pieces(body):
            storage.program(piece.address, bytes(piece.data))
        return all(storage.read(at, len(data)) == data for at, data in body)

    def promote(self, start: int) -> bool:
        """Make the copy at `start` the only one, if it is whole. It takes over in one step."""
        storage = self._chip.storage
        if not self._has_magic(start):
            if storage.read(start, MAGIC_SIZE) == b"\xff" * MAGIC_SIZE:
                storage.program(start, self._format.magic)
            else:
                self.apply(Edit(Extent(start, self._format.magic), erase=True))
        if self.valid_copy(start) is None:
            return False
        self.boot_address = start
        for other in self._starts():
            if other != start and self._has_magic(other):
                storage.program(other, bytes(4))
        return True

    def apply(self, edit: Edit) -> None:
        storage, size = self._chip.storage, self._chip.erase_sizes[0]
        address, data = edit.extent.address, bytes(edit.extent.data)
        if edit.erase:
            first = address - address % size
            sectors = range(first, edit.extent.end, size)
            kept = bytearray(storage.read(first, len(sectors) * size))
            kept[address - first : edit.extent.end - first] = b"\xff" * len(data)
            for sector in sectors:
                storage.erase(sector, size)
            storage.program(first, bytes(kept))
        if data[4:]:
            storage.program(address + 4, data[4:])
        storage.program(address, data[:4])


def _pieces(extents: Sequence[Extent]) -> Iterator[Extent]:
    """The extents, cut at each sector's end."""
    for address, data in extents:
        for offset in range(-(address % SECTOR), len(data), SECTOR):
            yield Extent(address + max(offset, 0), data[max(offset, 0) : offset + SECTOR])
