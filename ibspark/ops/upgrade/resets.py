"""Resetting one wave and proving it; and the same proof for what a killed run left open."""

from contextlib import suppress
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node, Topology
from ibspark.fabric.waves import Wave
from ibspark.journal import Change
from ibspark.mad.link import Link
from ibspark.mad.packet import Address
from ibspark.mad.tasks import each
from ibspark.ops.query import AT_ONCE, SwitchInfo, query_restarted
from ibspark.ops.reset import Readied, differences, make_ready
from ibspark.ops.restart import NotRestarted, Restarts, Sought
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import writing
from ibspark.ops.upgrade.model import Row
from ibspark.ops.upgrade.proof import Baseline, worse_ports
from ibspark.ops.uptime import Moment

COMMAND = "upgrade reset"
# A switch that a reset took away is missed for this long; after that it may be gone on purpose.
_MISSED_SECONDS = 24 * 3600


class Missed(NamedTuple):
    """A reset of an earlier run that is unproven, or whose switch did not come back."""

    entry: int
    change: Change
    baseline: Baseline

    @property
    def guids(self) -> set[int]:
        return {self.change.node_guid, self.change.new_node_guid or self.change.node_guid}


class Resetter:
    def __init__(self, session: Session, operator: Operator, timeout: float) -> None:
        self._session = session
        self._operator = operator
        self._timeout = timeout
        self._restarts = Restarts(session, timeout)
        self._away: set[Node] = set()

    async def run_wave(self, topology: Topology, wave: Wave, rows: dict[Node, Row]) -> None:
        """All are made ready first: once one is down, LIDs may be routed anew."""
        session, ready = self._session, dict[Node, Readied]()

        def fail(node: Node, error: IbsparkError) -> None:
            reason = " ".join(error.message.split("\n"))
            rows[node] = rows[node]._replace(outcome="failed", reason=reason)
            if error.code is Code.INTERRUPTED:
                raise error
            self._operator.notice(f"{node}: {reason}")

        async def prepare(node: Node) -> None:
            try:
                link = await session.subnet.reach(node)
                async with writing(session, link, self._operator) as switch:
                    ready[node] = await make_ready(switch, COMMAND, Address(route=node.route))
            except IbsparkError as error:
                if error.code is Code.INTERRUPTED:
                    raise
                fail(node, error)

        async def reset(node: Node) -> None:
            switch, change, sought = ready.pop(node)
            baseline = Baseline.of(session, topology, node, self._away)
            wanted = str(rows[node].wanted_fw_version)
            change = change._replace(to_version=wanted, baseline=baseline.encode())
            try:
                with session.recorded(change, self._operator):
                    sent = session.clock.now()
                    link = await self._restarts.restart(switch.device, sought, wait=True)
                    assert link is not None
                    down = round(session.clock.now() - sent, 1)
                    after, wrong = await self._prove(link, change, baseline, sent)
                    rows[node] = rows[node]._replace(
                        outcome="upgraded", after=after, seconds_down=down
                    )
                    if wrong:
                        raise IbsparkError(Code.WRONG_AFTER_RESET, wrong)
            except IbsparkError as error:
                if error.code is Code.INTERRUPTED:
                    error = IbsparkError(error.code, "Interrupted while awaiting its restart.")
                elif error.code is Code.NOT_BACK and not isinstance(error, NotRestarted):
                    self._away.add(node)
                fail(node, error)

        await each(wave.switches, prepare, AT_ONCE)
        await each(list(ready), reset, len(ready))

    def missed(self) -> list[Missed]:
        session = self._session
        resets = session.journal.latest_resets(session.clock.now() - _MISSED_SECONDS)
        return [
            Missed(entry, change, baseline)
            for entry, change in resets.items()
            if change.outcome != "done"
            and (baseline := Baseline.decode(change.baseline or "")).local_port_guid
            == session.subnet.port.guid
        ]

    async def finish_proof(self, missed: Missed) -> str | None:
        """What is wrong with the switch, if it has come back."""
        entry, change, baseline = missed
        moment = Moment(change.time, change.uptime or 0)
        sought = Sought(missed.guids, Address(route=baseline.route), change.from_version, moment)
        wrong = None
        try:
            link = await self._restarts.await_return(sought, change.time)
            _, wrong = await self._prove(link, change, baseline, change.time)
            outcome = wrong
        except NotRestarted:
            outcome = "The reset was never carried out."
        except IbsparkError as error:
            if error.code is Code.INTERRUPTED:
                raise
            outcome = error.message
        with suppress(IbsparkError):
            self._session.journal.finish(entry, "failed" if outcome else "done", outcome)
        return wrong

    async def _prove(
        self, link: Link, change: Change, baseline: Baseline, sent: float
    ) -> tuple[SwitchInfo, str | None]:
        after = await query_restarted(self._session, link, self._operator)
        wrong = differences(change, after)
        wrong += await worse_ports(self._session, link, baseline, sent + self._timeout)
        return after, " ".join(wrong) or None
