"""What operations tell their caller while they run."""

from collections.abc import Callable
from typing import NamedTuple

from ibspark.values import Version


class Step(NamedTuple):
    """A stage has got to `done` of `total` bytes; the last event of a good one is `finished`."""

    title: str
    done: int = 0
    total: int = 0
    finished: bool = False
    failed: bool = False  # only a wave of an upgrade finishes so; other failures are raised


class Versions(NamedTuple):
    current: Version | None
    new: Version


class Notice(NamedTuple):
    text: str


class Resetting(NamedTuple):
    lid: int | None


Event = Step | Versions | Notice | Resetting
Progress = Callable[[Event], None]
Confirm = Callable[[str], bool]
