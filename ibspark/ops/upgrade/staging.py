"""Burning many switches at once. One switch's failure stops no other."""

from collections.abc import Mapping

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node
from ibspark.image.model import Image
from ibspark.mad.tasks import each
from ibspark.ops.burn import Job, Overrides, write_image
from ibspark.ops.events import Event, Notice, Step
from ibspark.ops.failsafe import BURNING, VERIFYING
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import writing
from ibspark.ops.upgrade.model import Row, Settings
from ibspark.values import counted

# Where each step starts and ends within one switch's work, for the time that is left.
_SHARES = {BURNING: (0.0, 0.75), VERIFYING: (0.75, 1.0)}


async def stage(
    session: Session,
    operator: Operator,
    rows: dict[Node, Row],
    images: Mapping[str, Image],
    settings: Settings,
) -> None:
    """Where an earlier run staged the image, this only verifies it."""
    todo = {n: images[row.switch.psid or ""] for n, row in rows.items() if row.outcome == "planned"}
    verb = "Burning" if any(rows[node].action == "burn" for node in todo) else "Verifying"
    title = f"{verb} {counted(len(todo), 'switch')}"
    progress = dict.fromkeys(todo, 0)
    done, total = 0, sum(image.size for image in todo.values())

    def advance(node: Node, share: float) -> None:
        nonlocal done
        gained = max(0, int(share * todo[node].size) - progress[node])
        progress[node] += gained
        done += gained
        operator.tell(Step(title, done, total))

    async def burn(node: Node) -> None:
        def relay(event: Event) -> None:
            if isinstance(event, Notice):
                operator.notice(f"{node}: {event.text}")
            elif isinstance(event, Step) and event.total and event.title in _SHARES:
                start, end = _SHARES[event.title]
                advance(node, start + (end - start) * event.done / event.total)

        row, job = rows[node], Job("upgrade", todo[node], agreed=True, shows_versions=False)
        try:
            async with writing(
                session, await session.subnet.reach(node), Operator(relay)
            ) as switch:
                await write_image(switch, job, Overrides(clear_lock=settings.clear_lock))
        except IbsparkError as error:
            if error.code is Code.INTERRUPTED:
                raise
            reason = " ".join([*error.message.split("\n"), error.next_step])
            rows[node] = row._replace(outcome="failed", reason=reason)
            operator.notice(f"{node} failed: {error.message}")
        else:
            rows[node] = row._replace(outcome="staged" if row.needs_reset else "current")
        advance(node, 1)

    # The largest first, so that none of them is left to run alone at the end.
    await each(sorted(todo, key=lambda node: -todo[node].size), burn, settings.jobs)
    failed = any(rows[node].outcome == "failed" for node in todo)
    operator.tell(Step(title, finished=True, failed=failed))
