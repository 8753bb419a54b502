"""The locks on a chip: released on every exit, and taken back after one that none could catch."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from ibspark.device.storage import Lock
from ibspark.errors import IbsparkError
from ibspark.fabric.topology import identity
from ibspark.journal import Change, LeftLock
from ibspark.mad.client import finishing
from ibspark.mad.link import Link, NoAnswer, WrongNode
from ibspark.ops.session import Operator, Session
from ibspark.ops.uptime import Moment
from ibspark.values import guid_text

STRAY_WRITES = "stray writes"  # the journal's command for a switch that took over another's LID


class LockKeeper(NamedTuple):
    """A writer journals each lock while it holds it.

    A record whose host lock is free is therefore that of a run which has ended.
    """

    session: Session
    link: Link
    operator: Operator
    moment: Moment | None
    is_writer: bool

    @property
    def guid(self) -> int:
        return identity(self.link).node_guid

    @asynccontextmanager
    async def holding(self, locks: Sequence[Lock], force: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for lock in locks:
                stack.push_async_callback(self._release, lock)
                with finishing():
                    await lock.take(left=self._left_token(lock), force=force)
                if self.is_writer:
                    self._record(lock)
            try:
                yield
            except IbsparkError as error:
                if isinstance(error.__cause__, WrongNode):
                    self._note_usurper(error.__cause__.found, locks)
                raise

    def _left_token(self, lock: Lock) -> int | None:
        journal = self.session.journal
        left = journal.left_lock(self.guid, lock.name)
        if left is None or (not self.is_writer and self.session.has_writer(self.guid)):
            return None
        journal.forget_lock(self.guid, lock.name)  # one try: after it the lock may be another's
        if self.moment and left.uptime and not self.moment.same_run_as(left.time, left.uptime):
            return None
        self.operator.notice(
            f"Taking back the {lock.name}: an earlier ibspark on this host was killed or cut off "
            "while it held it."
        )
        return left.token

    async def _release(self, lock: Lock) -> None:
        with finishing(), suppress(IbsparkError):
            try:
                await lock.release()
            except (NoAnswer, WrongNode):
                subnet = self.session.subnet
                node = (await subnet.discover()).match(self.guid)
                self.link.move((await subnet.reach(node)).address)
                await lock.release()
        with suppress(IbsparkError):
            self._record(lock)

    def _record(self, lock: Lock) -> None:
        if lock.token is not None:
            moment = self.moment or (self.session.clock.now(), None)
            self.session.journal.leave_lock(self.guid, lock.name, LeftLock(lock.token, *moment))
        elif self.is_writer:
            self.session.journal.forget_lock(self.guid, lock.name)

    def _note_usurper(self, guid: int, locks: Sequence[Lock]) -> None:
        """Our last MADs may have gone to this switch, so it is verified before its next reset."""
        journal, now = self.session.journal, self.session.clock.now()
        detail = f"took over {self.link.address} while {guid_text(self.guid)} was being written"
        with suppress(IbsparkError):
            journal.begin(Change(STRAY_WRITES, guid, detail=detail, time=now, outcome="failed"))
            for lock in locks:
                journal.leave_lock(guid, lock.name, LeftLock(lock.token or 0, now, None))
