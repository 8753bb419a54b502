"""The phases of an upgrade, in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node, Topology
from ibspark.fabric.waves import Wave, plan_waves, without_second_path
from ibspark.image.archive import Library
from ibspark.mad.tasks import each
from ibspark.ops.events import Step
from ibspark.ops.query import by_lid, discovery_problems
from ibspark.ops.session import Operator, Session
from ibspark.ops.upgrade.model import Interrupted, Outcome, Period, Row, Settings, Upgrade
from ibspark.ops.upgrade.plan import plan_rows
from ibspark.ops.upgrade.proof import worse_cables
from ibspark.ops.upgrade.resets import Missed, Resetter
from ibspark.ops.upgrade.selection import switch_guids
from ibspark.ops.upgrade.staging import stage
from ibspark.values import counted, guid_text, inert

OnPlan = Callable[[Upgrade, Topology], None]


class UpgradeRun:
    def __init__(self, session: Session, operator: Operator, settings: Settings) -> None:
        self._session = session
        self._operator = operator
        self._settings = settings
        self._resetter = Resetter(session, operator, settings.timeout)
        self._rows: dict[Node, Row] = {}
        self._problems: list[str] = []
        self._exposed: list[str] = []
        self._timeline: list[Period] = []

    async def run(self, library: Library, on_plan: OnPlan | None) -> Upgrade:
        session, operator, settings = self._session, self._operator, self._settings
        if not operator.dry_run:
            session.require_one_port()
        with self._period("Plan"):
            missed = await self._finish_earlier_run()
            topology = await session.subnet.discover()
            chosen = self._choose(topology, missed)
            self._rows, images = await plan_rows(
                session, operator, topology, library, chosen, settings
            )
            waves = self._order(topology, "planned")
        if on_plan:
            on_plan(self._result(), topology)
        planned = [row for row in self._rows.values() if row.outcome == "planned"]
        if operator.dry_run or not planned:
            return self._result()
        burns = sum(row.action == "burn" for row in planned)
        if burns or waves:
            session.ask(operator, _question(burns, waves))
        try:
            with self._period("Burn"):
                await stage(session, operator, self._rows, images, settings)
            if waves := self._order(topology, "staged"):
                await self._reset_in_waves(topology, waves)
                with self._period("Compare links"):
                    await self._compare_links(topology)
        except IbsparkError as error:
            if error.code is not Code.INTERRUPTED:
                raise
            self._leave_undone("the run was interrupted")
            raise Interrupted(self._result()) from error
        return self._result()

    async def _finish_earlier_run(self) -> list[Missed]:
        """A killed run may have left switches restarting, and so out of discovery's sight."""
        missed = self._resetter.missed()
        unproven = [one for one in missed if one.change.outcome != "failed"]
        if unproven and not self._operator.dry_run:
            self._operator.notice(
                f"An earlier run left {counted(len(unproven), 'reset')} unproven; checking."
            )
            results = await each(unproven, self._resetter.finish_proof, len(unproven))
            for one, wrong in zip(unproven, results, strict=True):
                self._problems += [f"{_name(one)}: {wrong}"] if wrong else []
        return missed

    def _choose(self, topology: Topology, missed: list[Missed]) -> set[int]:
        settings = self._settings
        missing = {
            one.change.node_guid: one for one in missed if not one.guids & topology.nodes.keys()
        }
        chosen = {node.guid for node in topology.all_nodes if node.is_switch} | missing.keys()
        if settings.only:
            chosen = switch_guids(topology, settings.only, missing)
        else:
            self._problems += discovery_problems(topology)
        chosen -= switch_guids(topology, settings.exclude, missing)
        if not chosen:
            raise IbsparkError(Code.NOT_FOUND, "No switch is selected.")
        for guid in chosen & missing.keys():
            self._problems.append(f"{_name(missing[guid])}: not back from an earlier run's reset.")
        return chosen

    def _order(self, topology: Topology, outcome: Outcome) -> list[Wave]:
        """Planned again after the burns, since a canary's may have failed."""
        rows = self._rows
        psids = {
            node: row.switch.psid or ""
            for node, row in rows.items()
            if self._settings.reset and row.outcome == outcome and row.needs_reset
        }
        waves = plan_waves(topology, psids, rolling=self._settings.rolling)
        for node, row in rows.items():
            rows[node] = row._replace(wave=None, canary=False)
        for number, wave in enumerate(waves, 1):
            for node in wave.switches:
                rows[node] = rows[node]._replace(wave=number, canary=wave.canary)
        self._exposed = [str(host) for host in without_second_path(topology, waves)]
        return waves

    async def _reset_in_waves(self, topology: Topology, waves: list[Wave]) -> None:
        for number, wave in enumerate(waves, 1):
            what = "canary" if wave.canary else counted(len(wave.switches), "switch")
            title = f"Wave {number}/{len(waves)}: {what}"
            self._operator.tell(Step(title, 0, 1))
            with self._period(title):
                await self._resetter.run_wave(topology, wave, self._rows)
            failed = [self._rows[n] for n in wave.switches if self._rows[n].outcome == "failed"]
            self._operator.tell(Step(title, finished=True, failed=bool(failed)))
            lost = sum(row.after is None for row in failed)
            # A rolling order is safe only while the fabric is whole.
            if (failed and (wave.canary or self._settings.rolling)) or lost > len(
                wave.switches
            ) / 2:
                self._leave_undone(f"{'the canary' if wave.canary else f'wave {number}'} failed")
                return

    async def _compare_links(self, before: Topology) -> None:
        rows = self._rows
        renamed = {node.guid: row.after.node_guid for node, row in rows.items() if row.after}
        reported = {node for node, row in rows.items() if row.wave and row.outcome == "failed"}
        try:
            after = await self._session.subnet.discover()
        except IbsparkError as error:
            if error.code is Code.INTERRUPTED:
                raise
            self._problems.append(f"The links could not be compared. {error.message}")
            return
        self._problems += worse_cables(before, after, renamed, reported)

    def _leave_undone(self, why: str) -> None:
        for node, row in self._rows.items():
            if row.outcome == "planned":
                self._rows[node] = row._replace(outcome="undone", reason=f"not burnt: {why}")
            elif row.outcome == "staged" and self._settings.reset:
                self._rows[node] = row._replace(outcome="undone", reason=f"burnt, not reset: {why}")

    @contextmanager
    def _period(self, title: str) -> Iterator[None]:
        start = self._session.clock.now()
        try:
            yield
        finally:
            self._timeline.append(Period(title, start, self._session.clock.now()))

    def _result(self) -> Upgrade:
        rows = sorted(self._rows.values(), key=lambda row: by_lid(row.switch))
        timeline, dry_run = list(self._timeline), self._operator.dry_run
        return Upgrade(rows, list(self._problems), self._exposed, timeline, dry_run)


def _name(missed: Missed) -> str:
    return f'{guid_text(missed.change.node_guid)} "{inert(missed.change.description or "")}"'


def _question(burns: int, waves: list[Wave]) -> str:
    deeds = [f"burn {counted(burns, 'switch')}"] if burns else []
    if waves:
        resets = sum(len(wave.switches) for wave in waves)
        deeds.append(f"reset {counted(resets, 'switch')} in {counted(len(waves), 'wave')}")
    return f"You are about to {', and to '.join(deeds)}."
