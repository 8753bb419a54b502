"""What FS2, FS3 and FS4 share: a file is a flash that holds one copy, at address 0."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from ibspark.image.model import Extent, FlashImage, Reading, Span, StoredCopy
from ibspark.image.reading import does_not_fit, naming, overlap, read_from
from ibspark.image.sparse import Sparse
from ibspark.layout import Bytes
from ibspark.values import Guids


class Report(NamedTuple):
    checked: Sequence[str]
    unchecked: Sequence[str] = ()
    signed: bool = False


def mac_of(guid: int) -> int:
    """The MAC that goes with a GUID: its top three and bottom three bytes."""
    return guid >> 40 << 24 | guid & 0xFFFFFF


def chip_ids(words: Bytes) -> list[int]:
    """A list of `revision << 16 | hardware id` dwords, which a zero ends."""
    ids = [int.from_bytes(words[offset : offset + 4]) for offset in range(0, len(words), 4)]
    return ids[: ids.index(0)] if 0 in ids else ids


def refuse_overlap(extents: Iterable[Extent], spans: Iterable[Span], what: str) -> None:
    spans = list(spans)
    for extent in extents:
        for span in spans:
            if overlap(extent, span):
                raise does_not_fit(f"The image would overwrite {what} at {span.address:#x}.")


class Copy(StoredCopy):
    """A stored copy that can also serve as the source of a burn."""

    format: str
    magic: bytes
    chip_ids: Sequence[int]  # revision << 16 | hardware id
    any_revision = False
    encrypted = False
    bare = False  # an MCC payload: it has no device sections

    @classmethod
    @abstractmethod
    def read(cls, start: int, flash_size: int) -> Reading[Self]: ...

    @classmethod
    @abstractmethod
    def read_file(cls, size: int) -> Reading[Self]: ...

    @abstractmethod
    def check(self) -> Reading[Report]: ...

    @abstractmethod
    def as_file(self) -> Reading[Sparse]: ...

    @abstractmethod
    def mcc_payload(self, file: Sparse) -> bytes | None: ...

    @abstractmethod
    def lay_out(
        self, file: Sparse, start: int, flash_size: int, current: Self | None, guids: Guids
    ) -> Sequence[Extent]: ...

    @property
    def hardware_ids(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(chip & 0xFFFF for chip in self.chip_ids))

    def verify(self) -> Reading[Sequence[str]]:
        return (yield from self.check()).checked

    def extract(self, source: str) -> Reading[FlashImage]:
        with naming(source):
            file = yield from self.as_file()
        return FlashFile(file, self.read_file(file.size), source)


class FlashFile(FlashImage):
    def __init__(self, file: Sparse, reading: Reading[Copy], source: str) -> None:
        with naming(source):
            self._copy = copy = read_from(reading, file.read)
            self.checked, self.unchecked, self.signed = read_from(copy.check(), file.read)
        self._file = file
        self.source = source
        self.size = file.size
        self.format = copy.format
        self.fw_version = copy.fw_version
        self.psid = copy.psid
        self.guids = copy.guids
        self.failsafe = copy.failsafe
        self.slot_size = copy.slot_size
        self.encrypted = copy.encrypted
        self.bare = copy.bare
        self.burnable_by_host = not (copy.encrypted or copy.bare)

    @cached_property
    def sha256(self) -> str:  # type: ignore[override]
        return self._file.sha256()

    @property
    def hardware_ids(self) -> Sequence[int]:
        return self._copy.hardware_ids

    def supports(self, hardware_id: int, revision: int) -> bool:
        if self._copy.any_revision:
            return hardware_id in self.hardware_ids
        return revision << 16 | hardware_id in self._copy.chip_ids

    def to_file(self) -> bytes:
        return bytes(self._file)

    @cached_property
    def _payload(self) -> bytes | None:
        return self._copy.mcc_payload(self._file)

    def mcc_payload(self) -> Bytes | None:
        return self._payload

    def lay_out(
        self, start: int, flash_size: int, current: StoredCopy | None, guids: Guids
    ) -> Sequence[Extent]:
        if current is not None and not isinstance(current, type(self._copy)):
            raise does_not_fit(f"The image is {self.format.upper()}, and the flash is not.")
        return self._copy.lay_out(self._file, start, flash_size, current, guids)
