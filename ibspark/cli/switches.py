"""`switches`: the inventory."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.errors import Code, IbsparkError

_CSV_COLUMNS = (
    *("lid", "node_guid", "system_image_guid", "description", "chip", "psid", "serial"),
    *("fw_version", "pending_fw_version", "behind"),
)


@command
def switches(
    run: Run, csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False
) -> None:
    """List every switch with its chip, PSID and firmware. It needs no subnet manager.

    Example: ibspark switches --csv
    """
    if csv and run.json:
        raise IbsparkError(Code.USAGE, "Choose --csv or --json, not both.")
    with run.connect() as fabric:
        inventory = fabric.switches(progress=run.dialogue.progress)
    behind = inventory.behind()
    rows = [output.plain(s) | {"behind": s.node_guid in behind} for s in inventory]
    if csv:
        output.say_csv(_CSV_COLUMNS, ([row[name] for name in _CSV_COLUMNS] for row in rows))
    else:
        document = {
            "switches": rows,
            "complete": inventory.complete,
            "problems": inventory.problems,
        }
        run.result(document, _table(rows))
        if behind and not run.json:
            output.hint("* behind another switch of the same PSID")
    output.report_gaps(inventory.problems)


def _table(rows: list[dict[str, object]]) -> Iterator[str]:
    cells = (
        [
            *(row[name] for name in ("lid", "node_guid", "description", "chip", "psid")),
            f"{row['fw_version'] or output.UNKNOWN}{' *' if row['behind'] else ''}",
        ]
        for row in rows
    )
    headings = ("lid", "guid", "description", "chip", "psid", "firmware")
    return output.table_with_notes(headings, cells, map(_note, rows))


def _note(row: dict[str, object]) -> str | None:
    if row["blank"]:
        return "blank flash"
    return f"{row['pending_fw_version']} pending" if row["pending_fw_version"] else None
