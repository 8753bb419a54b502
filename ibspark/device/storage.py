"""The small interface over which the failsafe burn is written. Each chip plugs into it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from ibspark.errors import Code, IbsparkError
from ibspark.image.model import Image
from ibspark.values import Guids, Version

Report = Callable[[int, int], None]  # bytes done, and in all


def unreported(done: int, total: int) -> None:
    """The `Report` for work that nobody watches."""


class Lock(Protocol):
    """A lock on the chip itself, which keeps out programs on other hosts too."""

    name: str
    token: int | None  # not None while we hold the lock, or may

    async def take(self, *, left: int | None, force: bool) -> None:
        """`left` is the token of an earlier run of ours that could not release it."""

    async def release(self) -> None: ...


class Memory(NamedTuple):
    """What the journal knows and the switch cannot tell."""

    restarted: bool = False  # since the last change that it records
    running_copy: int | None = None
    first_sector: bytes | None = None  # of the running copy, from before it was rewritten
    pending_version: Version | None = None
    pending_guids: Guids = Guids()
    attempted_node_guids: frozenset[int] = frozenset()


class Stored(NamedTuple):
    """What the next reset will start."""

    fw_version: Version | None
    psid: str | None
    guids: Guids


class GuidEdit(NamedTuple):
    """A planned change of the base GUID, on chips that keep it outside the firmware."""

    apply: Callable[[], Awaitable[None]] | None  # None: nothing is left to do
    unsafe: str | None = None


class Update(ABC):
    """One planned burn. Until `promote`, the copy that boots is left as it is."""

    writes_spare = True  # False: a copy holds the image already, and at most `repair` is left
    unsafe: str | None = None  # why a power cut in mid-burn would leave the switch unbootable
    running_copy: int | None = None  # where in flash the running firmware starts
    first_sector: bytes | None = None  # of that copy, if `prepare` is going to erase it
    method: str
    promotion = "Promoting it to primary"
    repair: str | None = None  # the title of a step that must come first
    changed = False  # something has been written, or may have been
    fault = "the copy"  # where the last verification failed

    @abstractmethod
    async def prepare(self, report: Report) -> None:
        """The step that `repair` names: see that a good copy boots, and is not the spare."""

    @abstractmethod
    async def write_spare(self, report: Report) -> None:
        """After a failed `verify_spare`, redo what was wrong, with no shortcuts."""

    @abstractmethod
    async def verify_spare(self, report: Report) -> bool: ...

    @abstractmethod
    async def promote(self, report: Report) -> None: ...

    @abstractmethod
    async def verify_primary(self, report: Report) -> bool:
        """If False, `promote` is run again."""


class Storage(ABC):
    """Hold `locks`, or for `survey` alone `survey_locks`, around every call."""

    locks: Sequence[Lock] = ()
    survey_locks: Sequence[Lock] = ()
    warning: str | None = None  # what the last survey found amiss

    @abstractmethod
    async def survey(self) -> Stored | None:
        """Look afresh, before any other call. None if nothing would boot."""

    @abstractmethod
    async def plan(self, image: Image, guids: Guids) -> Update:
        """Check the image against the storage. It writes nothing."""

    async def plan_guid(self, base_guid: int) -> GuidEdit:
        raise IbsparkError(Code.UNSUPPORTED, "This firmware offers no way to change its GUID.")

    @abstractmethod
    async def verify(self, report: Report) -> Sequence[str]:
        """Check in full what would boot, and say what was checked."""

    @abstractmethod
    async def holds(self, image: Image) -> bool:
        """Whether what would boot is this image, apart from the switch's identity."""

    @abstractmethod
    async def extract(self, report: Report) -> Image:
        """What would boot, as an image."""

    async def extract_previous(self, report: Report) -> Image | None:
        """The other firmware that the storage still holds intact, if any."""
        return None
