"""`history`: the journal."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.options import MaybeDevice
from ibspark.journal import Change, Journal, default_state_dir
from ibspark.values import guid_text, match_guid

_INTERNAL = ("uptime", "running_copy", "first_sector", "baseline")


@command
def history(run: Run, device: MaybeDevice = None) -> None:
    """Show who changed which switch, from what to what, and how it ended.

    With no -d, or a GUID in full, it needs no fabric.

    Example: ibspark -d 8 history
    """
    guid = match_guid(device) if device and len(device) >= 16 else None
    if run.sim is None and (device is None or guid is not None):
        with closing(Journal(default_state_dir())) as journal:
            changes = journal.changes(guid)
    else:
        with run.connect() as fabric:
            changes = fabric.history(device)
    entries = [
        {name: value for name, value in change._asdict().items() if name not in _INTERNAL}
        | {"time": _time(change).isoformat(timespec="seconds")}
        for change in changes
    ]
    run.result({"history": entries}, (line for change in changes for line in _lines(change)))
    if not changes:
        output.hint("The journal has no such change." if device else "The journal is empty.")


def _time(change: Change) -> datetime:
    return datetime.fromtimestamp(change.time).astimezone()


def _lines(change: Change) -> Iterator[str]:
    outcome = "unfinished" if change.outcome == "started" else change.outcome
    who = f" by {change.user}@{change.host}" if change.user else ""
    yield output.cell(f"{_time(change):%Y-%m-%d %H:%M:%S}  {change.command}{who}: {outcome}")
    shown = output.plain(change)
    pairs = {
        "Switch": f'{guid_text(change.node_guid)} "{change.description or ""}"',
        "Firmware": change.to_version and f"{change.from_version} -> {change.to_version}",
        "New node GUID": shown["new_node_guid"],
        "New system GUID": shown["new_system_image_guid"],
        "Image": change.image,
        "SHA-256": change.image_sha256,
        "Backup": change.backup,
        "Detail": change.detail,
        "Message": change.message and change.message.replace("\n", " "),
    }
    yield from output.fields(((name, value) for name, value in pairs.items() if value), width=9)
