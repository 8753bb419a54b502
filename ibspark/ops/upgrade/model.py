"""What an upgrade is asked, and what it reports."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.ops.query import SwitchInfo
from ibspark.values import Version

Action = Literal["burn", "reset", "none", "skip"]
Outcome = Literal["planned", "current", "skipped", "staged", "upgraded", "undone", "failed"]


class Settings(NamedTuple):
    only: Sequence[int | str]
    exclude: Sequence[int | str]
    jobs: int
    reset: bool
    rolling: bool
    allow_downgrade: bool
    clear_lock: bool
    timeout: float
    read_only: bool  # plan without even taking a lock


class Row(NamedTuple):
    """One switch. "undone" means left as it was, or staged, though it should have been upgraded."""

    switch: SwitchInfo  # before
    action: Action
    outcome: Outcome
    reason: str | None = None
    wanted_fw_version: Version | None = None
    image: str | None = None
    wave: int | None = None
    canary: bool = False
    after: SwitchInfo | None = None  # once seen to have restarted
    seconds_down: float | None = None

    @property
    def needs_reset(self) -> bool:
        return self.action in ("burn", "reset") and self.switch.fw_version != self.wanted_fw_version


class Period(NamedTuple):
    title: str
    start: float
    end: float


class Upgrade(NamedTuple):
    """The plan, or what became of it."""

    switches: Sequence[Row]
    other_problems: Sequence[str]  # those of no one switch
    without_second_path: Sequence[str]  # hosts that are off the fabric during some wave
    timeline: Sequence[Period]
    dry_run: bool

    @property
    def problems(self) -> list[str]:
        """Causes first, then the switches that were left undone."""
        return [*self._listed("failed"), *self.other_problems, *self._listed("undone")]

    def _listed(self, outcome: Outcome) -> list[str]:
        return [f"{row.switch}: {row.reason}" for row in self.switches if row.outcome == outcome]

    @property
    def complete(self) -> bool:
        return not self.problems


class Interrupted(IbsparkError):
    def __init__(self, result: Upgrade) -> None:
        super().__init__(Code.INTERRUPTED, "Interrupted. Every switch still boots.")
        self.result = result
