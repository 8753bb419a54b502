"""Reading a switch's firmware: to verify it, or to save it."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ibspark.device import choose
from ibspark.device.base_guid import read_base_addresses
from ibspark.device.eeprom import Eeproms
from ibspark.device.eeprom_storage import EepromStorage
from ibspark.device.storage import Storage, Stored
from ibspark.errors import Code, IbsparkError
from ibspark.files import local_errors, new_file
from ibspark.image.backup import Backup, read_backup, write_backup
from ibspark.image.img import EepromImage
from ibspark.image.model import FlashImage, Image
from ibspark.mad.link import Link
from ibspark.ops.failsafe import step
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch
from ibspark.values import Guids, Version


class Saved(NamedTuple):
    file: Path
    node_guid: int
    fw_version: Version | None
    psid: str | None
    raw: bool  # whole EEPROMs, with no map


async def open_storage(
    switch: OpenSwitch, image: Image | None, *, burning: bool = False
) -> Storage:
    """On InfiniScale III the map comes from `image`, else from the last automatic backup."""
    device = switch.device
    if device.chip.image_format == "img":
        mapped = image if isinstance(image, EepromImage) else remembered_map(switch)
        if mapped is None:
            raise IbsparkError(Code.NEEDS_MAP, "This needs to know where the EEPROMs keep what.")
        return EepromStorage(device, await open_eeproms(switch), mapped, switch.memory)
    if burning and isinstance(image, FlashImage):
        return await choose.for_burning(device, switch.memory, image)
    return await choose.for_reading(device, switch.memory)


async def open_eeproms(switch: OpenSwitch) -> Eeproms:
    await switch.device.cr()
    return Eeproms(await switch.device.by_lid(), conservative=switch.session.conservative)


def automatic_backups(switch: OpenSwitch) -> Sequence[Path]:
    """Newest first."""
    paths = (Path(change.backup) for change in reversed(switch.changes) if change.backup)
    return [path for path in paths if path.exists()]


def remembered_map(switch: OpenSwitch) -> EepromImage | None:
    images = (read_backup(path).image for path in automatic_backups(switch))
    return next((image for image in images if isinstance(image, EepromImage)), None)


async def backup(
    session: Session, link: Link, operator: Operator, path: Path, overwrite: bool, clear_lock: bool
) -> Saved:
    switch = await OpenSwitch.open(session, link, operator)
    switch.require_known_chip()
    with new_file(path, overwrite=overwrite) as file, step(operator, "Reading firmware") as report:
        if switch.chip.image_format == "img":
            taken = _backup(switch, None, Guids())._replace(
                eeproms=await (await open_eeproms(switch)).dump(report)
            )
        else:
            storage = await open_storage(switch, None)
            async with switch.holding(storage.locks, force=clear_lock):
                stored = await storage.survey()
                taken = _backup(
                    switch, await storage.extract(report), await stored_guids(switch, stored)
                )
        write_backup(file, taken)
    version = taken.image.fw_version if taken.image else switch.device.running.fw_version
    return Saved(path, switch.guid, version, switch.device.running.psid, raw=taken.image is None)


async def stored_guids(switch: OpenSwitch, stored: Stored | None) -> Guids:
    if item := await read_base_addresses(switch.device):
        return Guids(item.base_guid)
    return stored.guids if stored else Guids()


async def save_before_change(switch: OpenSwitch, storage: Storage, guids: Guids) -> Path:
    """Back up what the storage, locked and surveyed, would boot."""
    image, eeproms, report = None, {}, switch.operator.reporting("Saving a backup")
    try:
        image = await storage.extract(report)
    except IbsparkError as error:
        if error.code is not Code.FLASH_DAMAGED or not isinstance(storage, EepromStorage):
            raise
    # Where a copy fails its checksums, nothing proves that the map is right about its place.
    if isinstance(storage, EepromStorage) and not storage.both_intact:
        eeproms = await storage.eeproms.dump(report)
    return save_automatically(switch, image, guids, eeproms)


def save_automatically(
    switch: OpenSwitch, image: Image | None, guids: Guids, eeproms: dict[int, bytes]
) -> Path:
    folder = switch.session.journal.state_dir.absolute() / "backups"
    name = f"{switch.guid:016x}-{_now(switch):%Y%m%dT%H%M%S}-{os.urandom(4).hex()}.zip"
    with local_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with new_file(folder / name) as file:
        write_backup(file, _backup(switch, image, guids)._replace(eeproms=eeproms))
    switch.operator.notice(f"Saved a backup: {folder / name}")
    return folder / name


def _backup(switch: OpenSwitch, image: Image | None, guids: Guids) -> Backup:
    running = switch.device.running
    about = {
        "description": switch.description,
        "lid": switch.lid,
        "running_fw_version": running.fw_version and str(running.fw_version),
        "psid": running.psid,
        "time": _now(switch).isoformat(timespec="seconds"),
    }
    return Backup(switch.chip.name, switch.guid, guids, image, {}, about)


def _now(switch: OpenSwitch) -> datetime:
    return datetime.fromtimestamp(switch.session.clock.now(), UTC)
