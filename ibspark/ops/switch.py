"""One switch during one operation: what it runs, and its entries in the journal."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from ibspark.device.device import Device
from ibspark.device.storage import Lock, Memory
from ibspark.errors import Code, Exit, IbsparkError
from ibspark.journal import Change
from ibspark.mad.attributes import NodeDescription, PortInfo
from ibspark.mad.link import Link, NoAnswer, WrongNode
from ibspark.ops.locks import STRAY_WRITES, LockKeeper
from ibspark.ops.session import Operator, Session
from ibspark.ops.uptime import MIN_UPTIME, Moment
from ibspark.values import Guids, Version

WRITES = ("burn", "set-guid", "restore", "rollback", "upgrade", STRAY_WRITES)


class OpenSwitch:
    def __init__(self, session: Session, link: Link, operator: Operator) -> None:
        self.session = session
        self.link = link
        self.operator = operator
        self.device = Device(link, conservative=session.conservative)
        self.chip = self.device.chip
        self.guid = self.device.node.node_guid
        self.lid: int | None = None
        self.description = ""
        self.moment: Moment | None = None
        self.changes: list[Change] = []
        self.memory = Memory()
        self.either_copy_may_boot = False
        self.is_writer = False

    @classmethod
    async def open(cls, session: Session, link: Link, operator: Operator) -> "OpenSwitch":
        switch = cls(session, link, operator)
        switch.description = (await link.get(NodeDescription)).text
        switch.lid = (await link.get(PortInfo)).lid or None if link.directed else link.address.lid
        await switch.read_running()
        switch.changes = session.journal.changes(switch.guid)
        switch.memory = switch._remember()
        return switch

    async def read_running(self) -> None:
        """It raises if the switch has restarted since it was opened, which voids every plan."""
        before, version = self.moment, self.device.running.fw_version
        running = await self.device.read_running()
        now = None if running.uptime is None else Moment(self.session.clock.now(), running.uptime)
        timed = before and now and before.uptime >= MIN_UPTIME and now.restarted_since(before)
        if timed or version not in (None, running.fw_version):
            message = "The switch has restarted meanwhile."
            raise IbsparkError(Code.SWITCH_CHANGED, message, "Run the same command again.")
        self.moment = now

    async def _require_same_run(self) -> None:
        self.device.after_silence(None)  # this check's own timeouts must not start another
        try:
            await self.read_running()
        finally:
            self.device.after_silence(self._require_same_run)

    def since_restart(self, time: float, uptime: int | None) -> bool:
        """Whether the firmware that runs now was running then."""
        return self.moment is not None and self.moment.same_run_as(time, uptime)

    @property
    def last_write(self) -> Change | None:
        return next((change for change in reversed(self.changes) if change.command in WRITES), None)

    def require_known_chip(self) -> None:
        if self.chip.image_format is None:
            message = f"ibspark cannot handle the firmware of this chip, {self.chip.title}."
            raise IbsparkError(Code.UNSUPPORTED, message)

    @asynccontextmanager
    async def holding(self, locks: Sequence[Lock], *, force: bool = False) -> AsyncIterator[None]:
        """A restart would drop the locks, and could make the spare copy the running one."""
        keeper = LockKeeper(self.session, self.link, self.operator, self.moment, self.is_writer)
        async with keeper.holding(locks, force):
            self.device.after_silence(self._require_same_run)
            try:
                yield
            finally:
                self.device.after_silence(None)

    @asynccontextmanager
    async def changing(
        self, command: str, state: Callable[[], str | None], **fields: Any
    ) -> AsyncIterator[None]:
        """Journal a change. `state` says what a failure leaves behind; None: all is as before."""
        with self.session.recorded(await self.change(command, **fields), self.operator):
            try:
                yield
            except IbsparkError as error:
                if (left_behind := state()) is None:
                    raise
                raise _in_mid_change(error, left_behind) from error

    async def change(self, command: str, **fields: Any) -> Change:
        """A journal entry that holds the switch's identity and uptime as they are now."""
        await self.read_running()
        if self.moment and self.moment.uptime < MIN_UPTIME:
            await asyncio.sleep(MIN_UPTIME - self.moment.uptime)
            await self.read_running()
        running = self.device.running
        return Change(
            command,
            self.guid,
            self.device.guids.system,
            self.lid,
            self.description,
            self.chip.name,
            running.psid,
            running.fw_version and str(running.fw_version),
            uptime=running.uptime,
            **fields,
        )

    def _remember(self) -> Memory:
        dated = [change for change in self.changes if change.uptime is not None]
        recent = [
            c for c in dated if c.node_guid == self.guid and self.since_restart(c.time, c.uptime)
        ]
        memory = Memory(
            restarted=bool(self.moment and dated and not recent),
            attempted_node_guids=frozenset(c.new_node_guid for c in dated if c.new_node_guid),
        )
        for change in recent:
            new = Guids(change.new_node_guid, change.new_system_image_guid)
            if change.running_copy is not None:
                sector = change.first_sector or memory.first_sector
                memory = memory._replace(running_copy=change.running_copy, first_sector=sector)
            if change.outcome == "done":
                version = Version.parse(change.to_version) or memory.pending_version
                guids = new.over(memory.pending_guids)
                memory = memory._replace(pending_version=version, pending_guids=guids)
        return memory


@asynccontextmanager
async def writing(session: Session, link: Link, operator: Operator) -> AsyncIterator[OpenSwitch]:
    """Open a switch as its one writer on this host."""
    assert link.node is not None
    with nullcontext() if operator.dry_run else session.sole_writer(link.node.node_guid):
        switch = await OpenSwitch.open(session, link, operator)
        switch.require_known_chip()
        switch.is_writer = not operator.dry_run
        yield switch


def _in_mid_change(error: IbsparkError, state: str) -> IbsparkError:
    code, message, next_step = error.code, error.message, error.next_step
    if isinstance(error, WrongNode):
        code, next_step = Code.LID_MOVED, Code.LID_MOVED.recovery
    elif isinstance(error, NoAnswer):
        code, next_step = Code.LINK_LOST, Code.LINK_LOST.recovery
        message += " Its link may have dropped, its power failed, or its keys changed."
    elif code is Code.SWITCH_CHANGED:
        code = Code.LINK_LOST
    elif code.exit is not Exit.FAILED and code is not Code.RESET_FIRST:
        code = Code.SWITCH_REFUSED  # the other exits promise that nothing was written
    return IbsparkError(code, f"{message}\n{state}", next_step)
