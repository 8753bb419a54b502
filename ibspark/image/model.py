"""What every firmware format offers to the layers above."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

from ibspark.layout import Bytes
from ibspark.values import Guids, Version

T = TypeVar("T")
MAGIC_SIZE = 16


class Span(NamedTuple):
    address: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size


class Extent(NamedTuple):
    address: int
    data: Bytes

    @property
    def end(self) -> int:
        return self.address + len(self.data)


# A parser yields the span that it needs next and is sent those bytes, so that one parser serves
# both a file in memory and a flash that is read through MADs.
Reading = Generator[Span, Bytes, T]


class Image(ABC):
    """One firmware image from a file, checked in full."""

    format: str  # "img", "fs2", "fs3" or "fs4"
    fw_version: Version
    psid: str
    source: str  # the file, and the place inside an archive
    size: int
    sha256: str
    checked: Sequence[str]  # what was verified, a short line each
    unchecked: Sequence[str]  # what the host cannot verify, and why

    @abstractmethod
    def supports(self, hardware_id: int, revision: int) -> bool: ...

    @property
    @abstractmethod
    def hardware_ids(self) -> Sequence[int]:
        """The chips it is built for, without revisions."""


class Edit(NamedTuple):
    """One step of changing flash in place. The data's first dword goes last: it is a signature."""

    extent: Extent
    erase: bool  # rewrite the sectors that it touches, keeping the rest of them


class StoredCopy(ABC):
    """One copy of firmware in a flash. Reading it has checked its headers, not its code."""

    start: int
    fw_version: Version
    psid: str
    guids: Guids  # FS3 and FS4 store one base GUID, given as `node`
    slot_size: int  # the other copy starts at 0 or here
    failsafe: bool

    @abstractmethod
    def verify(self) -> Reading[Sequence[str]]:
        """Check every byte that a checksum covers, keeping none, and say what was checked."""

    @abstractmethod
    def extract(self, source: str) -> Reading["FlashImage"]:
        """The whole copy and its device sections, checked in full, as an image file."""

    @abstractmethod
    def protected(self) -> Sequence[Span]:
        """Flash that no burn may erase: device sections and saved configuration."""

    @abstractmethod
    def occupied(self) -> Sequence[Span]:
        """Flash that this copy itself takes up."""

    @abstractmethod
    def guid_edits(self, base_guid: int) -> Sequence[Edit]:
        """FS3 and FS4: the steps that store a new base GUID. Empty if nothing is left to do."""


class FlashImage(Image):
    """An FS2, FS3 or FS4 image."""

    failsafe: bool
    slot_size: int
    guids: Guids
    burnable_by_host: bool  # False for an encrypted image or a bare MCC payload
    bare: bool  # an MCC payload: no magic and no device sections
    signed: bool
    encrypted: bool

    @abstractmethod
    def to_file(self) -> bytes:
        """The image as a .bin file."""

    @abstractmethod
    def mcc_payload(self) -> Bytes | None:
        """What MCC is sent, or None if the image is not built for MCC. Made once, then shared."""

    @abstractmethod
    def lay_out(
        self, start: int, flash_size: int, current: StoredCopy | None, guids: Guids
    ) -> Sequence[Extent]:
        """The physical bytes of a copy at `start`, magic included, ascending and disjoint.

        Identity and vendor data come from `current`, then FS2 takes any of `guids` over them.
        With no `current` (blank flash) the file's own device sections are laid out too, holding
        `guids`. Unchanged bytes are views of the image, so many burns share one copy of it.
        """
