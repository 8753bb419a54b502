"""The failsafe burn, for every chip: nothing is committed until all of it is verified."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from ibspark.device.storage import Report, Update
from ibspark.errors import Code, IbsparkError
from ibspark.ops.events import Step
from ibspark.ops.session import Operator

BURNING = "Burning secondary image"
VERIFYING = "Verifying secondary image"
_VERIFYING_PRIMARY = "Verifying primary image"
_ATTEMPTS = 3
_OLD = "The switch still boots its old firmware, with its GUIDs."
_EITHER = "The switch still boots, with either its old firmware or the new, and its GUIDs."


@contextmanager
def step(operator: Operator, title: str) -> Iterator[Report]:
    operator.tell(Step(title))
    yield operator.reporting(title)
    operator.tell(Step(title, finished=True))


class FailsafeBurn:
    def __init__(self, update: Update, operator: Operator) -> None:
        self._update = update
        self._operator = operator
        self._state = _EITHER if update.repair else _OLD

    @property
    def steps(self) -> list[str]:
        update = self._update
        burn = [BURNING, VERIFYING, update.promotion, _VERIFYING_PRIMARY]
        return ([update.repair] if update.repair else []) + (burn if update.writes_spare else [])

    def state(self) -> str | None:
        """What the switch would do if the burn stopped here."""
        if self._update.unsafe and self._update.changed:
            return "The flash may be incomplete: do not reset or power off the switch."
        return self._state if self._update.changed else None

    async def run(self) -> None:
        update, operator = self._update, self._operator
        if update.repair:
            with step(operator, update.repair) as report:
                await update.prepare(report)
        if not update.writes_spare:
            return
        with step(operator, BURNING) as report:
            await update.write_spare(report)
        with step(operator, VERIFYING) as report:
            await self._insist(update.verify_spare, update.write_spare, report)
        self._state = _EITHER
        with step(operator, update.promotion) as report:
            await update.promote(report)
        with step(operator, _VERIFYING_PRIMARY) as report:
            await self._insist(update.verify_primary, update.promote, report)

    async def _insist(
        self,
        verify: Callable[[Report], Awaitable[bool]],
        redo: Callable[[Report], Awaitable[None]],
        report: Report,
    ) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            if await verify(report):
                return
            if attempts_left:
                self._operator.notice(f"Difference at {self._update.fault}; writing it again.")
                await redo(report)
        message = f"Verification failed {_ATTEMPTS} times, last at {self._update.fault}."
        raise IbsparkError(Code.VERIFY_FAILED, message)
