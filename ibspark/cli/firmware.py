"""The commands that change one switch's firmware, restart it, or save it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.inspect import switch_lines
from ibspark.cli.options import (
    ClearLock,
    Device,
    DryRun,
    ImageFile,
    MaybeImageFile,
    Overwrite,
    Timeout,
)
from ibspark.defaults import RESET_TIMEOUT
from ibspark.values import guid_text, inert

if TYPE_CHECKING:
    from ibspark.ops.burn import Written

Guid = Annotated[str | None, Option("-guid", "--guid", metavar="GUID", help="The node GUID.")]
SystemGuid = Annotated[
    str | None, Option("-sysguid", "--sysguid", metavar="GUID", help="The system image GUID.")
]
NoFailsafe = Annotated[
    bool,
    Option("--no-failsafe", "-nofs", "--nofs", help="Go on even where that is not power-safe."),
]
AllowPsidChange = Annotated[
    bool,
    Option("--allow-psid-change", "-allow_psid_change", help="Burn another board's image."),
]
BackupFile = Annotated[Path, Argument(metavar="FILE", help="The backup, a zip.", readable=False)]


@command
def burn(
    run: Run,
    device: Device,
    image: ImageFile,
    guid: Guid = None,
    sysguid: SystemGuid = None,
    allow_psid_change: AllowPsidChange = False,
    no_failsafe: NoFailsafe = False,
    clear_lock: ClearLock = False,
    dry_run: DryRun = False,
) -> None:
    """Write firmware so that the switch boots whenever the burn is cut. It runs after a reset.

    GUIDs are kept. From an archive or folder, the image is picked by the switch's PSID.

    Example: ibspark -d 8 -i firmware.bin burn
    """
    with run.connect() as fabric:
        written = fabric.switch(device).burn(
            image,
            guid=guid,
            system_guid=sysguid,
            allow_psid_change=allow_psid_change,
            no_failsafe=no_failsafe,
            clear_lock=clear_lock,
            **run.asking(dry_run),
        )
    _conclude(run, written)


@command
def set_guid(
    run: Run,
    device: Device,
    guid: Guid = None,
    sysguid: SystemGuid = None,
    image: MaybeImageFile = None,
    no_failsafe: NoFailsafe = False,
    clear_lock: ClearLock = False,
    dry_run: DryRun = False,
) -> None:
    """Change GUIDs and keep the firmware. They apply after a reset.

    -i is needed only for the field map of an InfiniScale III that this host has never burnt.

    Example: ibspark -d 8 -guid 0x001b0d5555000000 set-guid
    """
    with run.connect() as fabric:
        written = fabric.switch(device).set_guid(
            guid,
            sysguid,
            field_map=image,
            no_failsafe=no_failsafe,
            clear_lock=clear_lock,
            **run.asking(dry_run),
        )
    _conclude(run, written)


@command
def restore(
    run: Run,
    file: BackupFile,
    device: Device,
    guid: Guid = None,
    no_failsafe: NoFailsafe = False,
    clear_lock: ClearLock = False,
    dry_run: DryRun = False,
) -> None:
    """Write a backup, firmware and GUIDs, to the switch that it came from.

    A switch with blank flash has lost its GUID: give the one on its label with -guid.

    Example: ibspark -d 8 restore leaf-1.zip
    """
    with run.connect() as fabric:
        written = fabric.switch(device).restore(
            file,
            guid=guid,
            no_failsafe=no_failsafe,
            clear_lock=clear_lock,
            **run.asking(dry_run),
        )
    _conclude(run, written)


@command
def rollback(
    run: Run, device: Device, clear_lock: ClearLock = False, dry_run: DryRun = False
) -> None:
    """Make the previous firmware boot again, from the other copy or the automatic backup.

    Example: ibspark -d 8 rollback
    """
    with run.connect() as fabric:
        written = fabric.switch(device).rollback(
            clear_lock=clear_lock,
            **run.asking(dry_run),
        )
    _conclude(run, written)


@command
def swreset(
    run: Run,
    device: Device,
    wait: Annotated[bool, Option("--wait", help="Wait, and prove that it restarted.")] = False,
    timeout: Timeout = RESET_TIMEOUT,
    no_failsafe: NoFailsafe = False,
    dry_run: DryRun = False,
) -> None:
    """Restart a switch, which applies new firmware and GUIDs. At a terminal it asks first.

    Example: ibspark -d 8 swreset --wait
    """
    with run.connect() as fabric:
        reset = fabric.switch(device).swreset(
            wait=wait,
            timeout=timeout,
            no_failsafe=no_failsafe,
            confirm=run.dialogue.confirm if run.at_terminal and not run.yes else None,
            progress=run.dialogue.progress,
            dry_run=dry_run,
        )
    lines = switch_lines(reset.switch) if reset.switch else []
    if dry_run:
        lines = [f"Would reset device {reset.lid}. These would lose a link:"]
        lines += [f"  {node}" for node in reset.loses_link or ()]
    run.result(reset, lines)
    if reset.switch and reset.switch.lid != reset.lid:
        output.hint(f"The switch now has LID {reset.switch.lid}.")


@command
def backup(
    run: Run,
    file: BackupFile,
    device: Device,
    overwrite: Overwrite = False,
    clear_lock: ClearLock = False,
) -> None:
    """Save a switch's firmware and identity in one file. It only reads from the switch.

    Example: ibspark -d 8 backup leaf-1.zip
    """
    with run.connect() as fabric:
        saved = fabric.switch(device).backup(
            file, overwrite=overwrite, clear_lock=clear_lock, progress=run.dialogue.progress
        )
    what = "the EEPROMs" if saved.raw else f"firmware {saved.fw_version}"
    run.result(saved, [f"Saved {what} of {guid_text(saved.node_guid)} in {inert(str(file))}."])


def _conclude(run: Run, written: "Written") -> None:
    run.result(written, _plan(written) if written.dry_run else ())
    if written.dry_run:
        return
    if not written.changed:
        output.hint("The switch holds that already; nothing was written.")
    new = written.new_node_guid, written.new_system_image_guid
    renewed = written.changed and "Reinstating running image" not in written.steps[-1:]
    if renewed or new != (None, None) or written.new_fw_version not in (None, written.fw_version):
        output.hint(f"It applies after: ibspark -d {guid_text(written.node_guid)} swreset --wait")


def _plan(written: "Written") -> Iterator[str]:
    if not written.steps:
        yield "Nothing would be written: the switch holds that already."
        return
    yield f"Would write to {guid_text(written.node_guid)} through {written.method}:"
    shown = output.plain(written)
    pairs = [
        ("New FW Version", shown["new_fw_version"]),
        ("New Node GUID", shown["new_node_guid"]),
        ("New System Image GUID", shown["new_system_image_guid"]),
    ]
    yield from output.fields((name, value) for name, value in pairs if value is not None)
    yield from (f"  {number}. {title}" for number, title in enumerate(written.steps, 1))
