"""Where the fabric model and the chip models meet."""

from collections.abc import Callable
from typing import Protocol

from ibspark.values import Guids


class Board(Protocol):
    """The rest of a switch, as its chip sees it."""

    def now(self) -> float:
        """Seconds since the epoch, on the simulator's clock."""

    def restart(self, *, cold: bool) -> None:
        """After the reply now being made: take the links down, `boot` the chip, bring them up."""


class ChipModel(Protocol):
    """A switch chip with its firmware storage. It is given the MADs that are not standard."""

    device_id: int
    revision: int
    running: bool  # False when the boot ROM found nothing to start: the switch is dead
    guids: Guids  # as the running firmware reports them; both are set

    def answer(self, mad: bytes) -> bytes | None:
        """The whole reply to a class 0x09 or 0x0a MAD or a vendor SMP, or None for silence.

        The fabric has checked the keys, and completes a directed SMP's routing fields.
        """

    def boot(self, *, cold: bool) -> None:
        """Run the boot ROM. A cold boot follows a power cut; a warm one, a software reset."""


ChipFactory = Callable[[Board], ChipModel]
