"""`query` and `verify`, of a switch or of a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ibspark.cli import output
from ibspark.cli.context import Run, command
from ibspark.cli.options import ClearLock, MaybeDevice, MaybeImageFile
from ibspark.errors import Code, IbsparkError
from ibspark.values import counted, guid_text, inert

if TYPE_CHECKING:
    from ibspark.api.files import Contents, ImageInfo
    from ibspark.ops.query import SwitchInfo


@command
def query(run: Run, device: MaybeDevice = None, image: MaybeImageFile = None) -> None:
    """Show what a switch runs and what awaits its reset, or what a file holds.

    Example: ibspark -d 8 query
    ibspark -i firmware.mfa query
    """
    if device is not None and image is not None:
        raise IbsparkError(Code.USAGE, "query takes -d or -i, not both.")
    if device is None:
        from ibspark.api.files import query_file

        contents = query_file(_required(image))
        run.result(_document(contents), _listing(contents))
        return
    with run.connect() as fabric:
        switch = fabric.switch(device).query(progress=run.dialogue.progress)
    run.result(switch, switch_lines(switch))
    if switch.blank:
        output.hint("The flash is blank: the switch has no firmware to boot.")


@command
def verify(
    run: Run,
    device: MaybeDevice = None,
    image: MaybeImageFile = None,
    clear_lock: ClearLock = False,
) -> None:
    """Check every checksum of a file, or of the firmware that a switch will boot.

    With both -d and -i, the switch must also hold exactly that image.

    Example: ibspark -d 8 verify
    ibspark -i firmware.zip verify
    """
    if device is None:
        from ibspark.api.files import verify_file

        contents = verify_file(_required(image))
        run.result(_document(contents) | {"ok": True}, [*_listing(contents), *_proof(contents)])
        return
    with run.connect() as fabric:
        result = fabric.switch(device).verify(
            image, clear_lock=clear_lock, progress=run.dialogue.progress
        )
    lines = output.fields([("FW Version", result.fw_version), ("PSID", result.psid)])
    run.result(result._asdict() | {"ok": True}, [*lines, *(_ok(line) for line in result.checked)])


def switch_lines(switch: "SwitchInfo") -> list[str]:
    shown = output.plain(switch)
    pending = [
        ("Pending FW Version", switch.pending_fw_version),
        ("Pending Node GUID", shown["pending_node_guid"]),
        ("Pending System GUID", shown["pending_system_image_guid"]),
    ]
    pairs = [
        ("FW Version", switch.fw_version),
        ("Node GUID", guid_text(switch.node_guid)),
        ("System Image GUID", guid_text(switch.system_image_guid)),
        ("Node Description", switch.description),
        ("Board Serial Number", switch.serial or "NONE"),
        ("PSID", switch.psid),
        *((name, value) for name, value in pending if value is not None),
    ]
    return ["Query:", *output.fields(pairs)]


def image_lines(image: "ImageInfo") -> list[str]:
    pairs = [
        ("FW Version", image.fw_version),
        ("PSID", image.psid),
        ("Format", image.format),
        ("Chip", ", ".join(image.chips or ()) or None),
        ("Size", f"{image.size:,} bytes"),
        ("SHA-256", image.sha256),
    ]
    return ["Image:", *output.fields(pairs, width=12)]


def _required(image: Path | None) -> Path:
    if image is None:
        raise IbsparkError(Code.USAGE, "Name a switch with -d, or a file with -i.")
    return image


def _document(contents: "Contents") -> dict[str, object]:
    """An archive of one image also answers as that image."""
    only = contents.images[0]._asdict() if len(contents.images) == 1 else {}
    return only | ({"images": contents.images} if contents.is_archive else {})


def _listing(contents: "Contents") -> list[str]:
    if not contents.is_archive:
        return image_lines(contents.images[0])
    rows = ((i.psid, i.fw_version, i.format, i.source) for i in contents.images)
    return output.table(("psid", "firmware", "format", "source"), rows)


def _proof(contents: "Contents") -> Iterator[str]:
    images = contents.images
    if len(images) == 1:
        yield from map(_ok, images[0].checked or ())
    for line in dict.fromkeys(line for image in images for line in image.unchecked or ()):
        yield f"  Not checked: {inert(line)}"
    yield f"{counted(len(images), 'image')} verified."


def _ok(checked: str) -> str:
    return f"  OK: {inert(checked)}"
