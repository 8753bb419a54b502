"""`upgrade`: the plan, the run, the verdict."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.options import ClearLock, DryRun, Overwrite, Timeout
from ibspark.defaults import JOBS, RESET_TIMEOUT
from ibspark.errors import Code, IbsparkError
from ibspark.files import new_file
from ibspark.values import counted, inert

if TYPE_CHECKING:
    from ibspark.api.fabric import Fabric
    from ibspark.fabric.topology import Topology
    from ibspark.ops.upgrade.model import Row, Upgrade

_LISTED_HOSTS = 10
_SCREEN = 20


def _targets(name: str, help: str) -> Any:
    return Option(name, metavar="TARGET", help=f"{help} a switch, or a file of them; repeatable.")


@command
def upgrade(
    run: Run,
    firmware: Annotated[
        list[Path],
        Argument(metavar="FIRMWARE...", help="Images, archives, folders.", readable=False),
    ],
    only: Annotated[list[str] | None, _targets("--only", "Just")] = None,
    exclude: Annotated[list[str] | None, _targets("--exclude", "Not")] = None,
    allow_downgrade: Annotated[
        bool, Option("--allow-downgrade", help="Burn older images too.")
    ] = False,
    jobs: Annotated[int, Option("-j", "--jobs", metavar="N", help="Burns at once.")] = JOBS,
    no_reset: Annotated[bool, Option("--no-reset", help="Only stage; run again to reset.")] = False,
    rolling: Annotated[bool, Option("--rolling", help="Never split the fabric.")] = False,
    timeout: Timeout = RESET_TIMEOUT,
    clear_lock: ClearLock = False,
    dry_run: DryRun = False,
    rehearse: Annotated[bool, Option("--rehearse", help="Run it on a simulated copy.")] = False,
    report: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Write a report.", readable=False)
    ] = None,
    overwrite: Overwrite = False,
) -> int:
    """Bring every switch to the newest image for its PSID: burn, reset in order, prove.

    Run it again after any interruption; it does only what is left.

    Example: ibspark upgrade firmware/ --dry-run
    ibspark upgrade firmware/ --report change-1234.html
    """
    from ibspark.ops.upgrade.model import Interrupted

    topologies: list[Topology] = []

    def show_plan(plan: "Upgrade", topology: "Topology") -> None:
        topologies.append(topology)
        run.dialogue.say(*_plan_lines(plan, rolling))

    choice: dict[str, Any] = {
        "only": only or (),
        "exclude": exclude or (),
        "jobs": jobs,
        "reset": not no_reset,
        "rolling": rolling,
        "allow_downgrade": allow_downgrade,
        "timeout": timeout,
        "on_plan": show_plan,
        "progress": run.dialogue.progress,
    }

    def carry_out(fabric: "Fabric") -> "Upgrade":
        if rehearse and not dry_run:
            from ibspark.sim import rehearsal

            output.hint("[rehearsal: a simulated copy of the fabric, with stand-in images]")
            return rehearsal.rehearse(fabric, firmware, stoppable=run.stoppable, **choice)
        return fabric.upgrade(
            firmware,
            **choice,
            clear_lock=clear_lock,
            confirm=run.dialogue.confirm,
            dry_run=dry_run,
            read_only=rehearse,
        )

    simulated = rehearse or run.sim is not None
    failure: IbsparkError | None = None
    result = None
    try:
        # Opened now, so that a place which cannot be written is found before any switch is.
        with new_file(report, overwrite=overwrite) if report else nullcontext() as page:
            try:
                with run.connect() as fabric:
                    result = carry_out(fabric)
            except Interrupted as interrupted:
                result, failure = interrupted.result, interrupted
            if page:
                from ibspark.cli.report import render

                page.write(render(result, topologies[0], simulated).encode())
    except IbsparkError as error:
        if result is None:
            raise
        failure = error  # a report that failed must not hide what happened to the switches
    if result.problems and failure is None:
        failure = IbsparkError(Code.INCOMPLETE, _problem_list(result))
    _conclude(run, result, failure, simulated)
    return failure.code.exit if failure else 0


def _conclude(run: Run, result: "Upgrade", failure: IbsparkError | None, simulated: bool) -> None:
    document = {
        "switches": [row.switch._asdict() | _without_switch(row) for row in result.switches],
        "complete": failure is None,
        "problems": result.problems,
        "without_second_path": result.without_second_path,
        "timeline": result.timeline,
        "dry_run": result.dry_run,
        "simulated": simulated,
    }
    counts = Counter(row.outcome for row in result.switches)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    summary = f"{counted(len(result.switches), 'switch')}: {tally}."
    run.result(document | ({"error": failure} if failure else {}), [summary])
    if failure:
        output.report(failure, as_json=False)


def _without_switch(row: "Row") -> dict[str, object]:
    return {name: value for name, value in row._asdict().items() if name != "switch"}


def _problem_list(result: "Upgrade") -> str:
    heading = "Would be left undone:" if result.dry_run else "Undone or unproven:"
    lines = [f"  {inert(problem)}" for problem in result.problems]
    if len(lines) > _SCREEN:  # the causes come first, and would scroll away
        lines += ["The first of these, again:", *lines[:3]]
    return "\n".join([heading, *lines])


def _plan_lines(plan: "Upgrade", rolling: bool) -> Iterator[str]:
    rows = sorted(plan.switches, key=lambda row: row.wave or len(plan.switches) + 1)
    yield from output.table_with_notes(
        ("lid", "description", "chip", "current", "wanted", "action", "wave"),
        (
            (
                *(row.switch.lid, row.switch.description, row.switch.chip, row.switch.fw_version),
                *(row.wanted_fw_version, row.action),
                f"{row.wave} canary" if row.canary else row.wave,
            )
            for row in rows
        ),
        (row.reason for row in rows),
    )
    if hosts := plan.without_second_path:
        yield f"With no second path, off the fabric for a time: {counted(len(hosts), 'host')}."
        if rolling or len(hosts) <= _LISTED_HOSTS:
            yield from (f"  {host}" for host in hosts)
    yield from (f"Warning: {inert(problem)}" for problem in plan.other_problems)
