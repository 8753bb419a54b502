"""Making the firmware from before the last burn boot again."""

from collections.abc import Iterator

from ibspark.device import choose
from ibspark.errors import Code, IbsparkError
from ibspark.image.backup import read_backup
from ibspark.image.model import Image
from ibspark.mad.link import Link
from ibspark.ops.backup import automatic_backups, open_storage
from ibspark.ops.burn import Job, Overrides, Written, unchanged, write_image
from ibspark.ops.failsafe import step
from ibspark.ops.query import SwitchInfo, describe
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch, writing
from ibspark.values import Version

_REINSTATING = "Reinstating running image"


async def rollback(session: Session, link: Link, operator: Operator, clear_lock: bool) -> Written:
    async with writing(session, link, operator) as switch:
        info = await describe(switch)
        leaving = info.pending_fw_version or info.fw_version
        image = _of_last_rollback(switch)
        from_switch = None if image else await _from_switch(switch, clear_lock)
        image = image or from_switch or _from_backups(switch, _previous(switch, leaving))
        if image is None:
            return await _drop_pending(switch, info, clear_lock)
        question = _question(leaving, image.fw_version)
        job = Job("rollback", image, question=question, saves_image=from_switch is not None)
        # The PSID is this switch's own, from before any cross-flash.
        overrides = Overrides(allow_psid_change=True, clear_lock=clear_lock)
        return await write_image(switch, job, overrides)


def _question(leaving: Version | None, previous: Version | None) -> str:
    return f"You are about to roll back from {leaving} to {previous}."


def _of_last_rollback(switch: OpenSwitch) -> Image | None:
    """A rerun must finish the rollback, not undo it."""
    last = switch.last_write
    if last is None or last.command != "rollback":
        return None
    if last.outcome == "done" and not switch.since_restart(last.time, last.uptime):
        return None
    return next((i for i in _saved_images(switch) if i.sha256 == last.image_sha256), None)


async def _from_switch(switch: OpenSwitch, clear_lock: bool) -> Image | None:
    if switch.chip.image_format == "img":  # a burn rewrites both copies
        return None
    storage = await open_storage(switch, None)
    async with switch.holding(storage.locks, force=clear_lock):
        await storage.survey()
        return await storage.extract_previous(switch.operator.reporting("Reading firmware"))


def _previous(switch: OpenSwitch, leaving: Version | None) -> str | None:
    """The version that ran when `leaving` was burnt."""
    burns = [c for c in switch.changes if c.image and c.to_version == str(leaving)]
    earlier = [change.from_version for change in burns if change.from_version != str(leaving)]
    return earlier[-1] if earlier else burns[-1].from_version if burns else None


def _from_backups(switch: OpenSwitch, version: str | None) -> Image | None:
    return next((i for i in _saved_images(switch) if str(i.fw_version) == version), None)


def _saved_images(switch: OpenSwitch) -> Iterator[Image]:
    return (image for path in automatic_backups(switch) if (image := read_backup(path).image))


async def _drop_pending(switch: OpenSwitch, info: SwitchInfo, clear_lock: bool) -> Written:
    """Firmware that cannot be read back can still be told to keep what it runs."""
    storage = await choose.firmware_driven(switch.device) if info.pending_fw_version else None
    if storage is None:
        raise _gone(switch, info.pending_fw_version or info.fw_version)
    plan = unchanged(switch, "MIRC")._replace(new_fw_version=info.fw_version, steps=[_REINSTATING])
    if switch.operator.dry_run:
        return plan
    switch.session.ask(switch.operator, _question(info.pending_fw_version, info.fw_version))
    state = "The switch still boots, with either its running firmware or the pending."
    async with (
        switch.holding(storage.locks, force=clear_lock),
        switch.changing("rollback", lambda: state, to_version=str(info.fw_version)),
    ):
        with step(switch.operator, _REINSTATING):
            await storage.machine.reinstate_running()
            if await storage.pending_version():
                raise IbsparkError(Code.VERIFY_FAILED, "The update is still pending.")
    return plan._replace(changed=True)


def _gone(switch: OpenSwitch, leaving: Version | None) -> IbsparkError:
    message = f"The firmware from before {leaving} is neither on the switch nor in a backup."
    version, psid = _previous(switch, leaving), switch.device.running.psid
    needed = f"version {version}" if version else "the earlier version"
    sources = [c for c in switch.changes if c.image and c.to_version == version]
    last_seen = f", last burnt from {sources[-1].image}" if sources else ""
    return IbsparkError(Code.NO_ROLLBACK, message, f"Burn {needed} for PSID {psid}{last_seen}.")
