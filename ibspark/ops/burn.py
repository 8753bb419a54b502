"""Burning an image: plan, guard, ask, back up, and run the failsafe burn."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ibspark.device.storage import Storage, Stored
from ibspark.errors import Code, IbsparkError
from ibspark.image.archive import Library
from ibspark.image.model import Image
from ibspark.ops import guards
from ibspark.ops.backup import open_storage, save_automatically, save_before_change, stored_guids
from ibspark.ops.events import Versions
from ibspark.ops.failsafe import FailsafeBurn, step
from ibspark.ops.query import describe
from ibspark.ops.switch import OpenSwitch
from ibspark.values import Guids, Version

CHECKING = "Checking primary image"
_CARRIES_GUIDS = "carries pending GUIDs"
_GUIDS_WAIT = "The GUIDs that were pending apply only once this command has finished."
_STALE_PLAN_SECONDS = 2


class Overrides(NamedTuple):
    """Consents that `confirm` never stands in for."""

    allow_psid_change: bool = False
    no_failsafe: bool = False
    clear_lock: bool = False


class Written(NamedTuple):
    """The outcome of a burn, GUID change, restore or rollback; or, in a dry run, its plan."""

    lid: int | None
    node_guid: int
    chip: str
    fw_version: Version | None  # running
    new_fw_version: Version | None
    new_node_guid: int | None
    new_system_image_guid: int | None
    method: str
    steps: Sequence[str]  # empty if there was nothing to do
    changed: bool
    dry_run: bool
    backup: Path | None = None


class Job(NamedTuple):
    command: str
    image: Image
    guids: Guids = Guids()
    question: str | None = None  # asked in place of the one about a downgrade
    agreed: bool = False  # the caller has asked already
    shows_versions: bool = True
    saves_image: bool = False  # it came from the spare copy, which the burn may overwrite


def unchanged(switch: OpenSwitch, method: str) -> Written:
    version, dry_run = switch.device.running.fw_version, switch.operator.dry_run
    return Written(
        switch.lid,
        switch.guid,
        switch.chip.name,
        version,
        None,
        None,
        None,
        method,
        [],
        False,
        dry_run,
    )


async def pick_image(switch: OpenSwitch, firmware: Library) -> Image:
    """From an archive, the newest image for the switch's PSID."""
    psid = switch.device.running.psid or (await describe(switch)).psid
    with switch.session.resting():
        only = firmware.entries[0] if len(firmware.entries) == 1 else None
        if entry := only or firmware.newest(psid or ""):
            return firmware.load([entry])[0]
    raise IbsparkError(
        Code.WRONG_PSID,
        f"None of the {len(firmware.entries)} images given is for the switch's PSID, {psid}.",
        "`ibspark -i FILE query` lists what a file holds.",
    )


async def write_image(switch: OpenSwitch, job: Job, overrides: Overrides) -> Written:
    """`job.guids` go into the image. A base GUID kept outside it is the caller's to change."""
    operator, image, running = switch.operator, job.image, switch.device.running
    await switch.device.cr()
    guards.require_chip(switch.chip, switch.device.revision, image)
    storage = await open_storage(switch, image, burning=True)
    async with switch.holding(storage.locks, force=overrides.clear_lock):
        with step(operator, CHECKING):
            stored = await storage.survey()
        if storage.warning:
            operator.notice(storage.warning)
        if job.shows_versions:
            operator.tell(
                Versions(running.fw_version or (stored and stored.fw_version), image.fw_version)
            )
        new_psid = _require_psid(switch, stored, image, overrides)
        old_guids = await stored_guids(switch, stored)
        inherited = _guids_of_interrupted_burn(switch)
        guids = job.guids.over(inherited)
        new_guids = guards.changed_guids(old_guids, guids)
        update = await storage.plan(image, guids)
        guards.require_consent(update.unsafe, overrides.no_failsafe)
        await guards.require_unused(switch, new_guids)
        plan = unchanged(switch, update.method)._replace(
            new_fw_version=image.fw_version,
            new_node_guid=new_guids.node,
            new_system_image_guid=new_guids.system,
            steps=FailsafeBurn(update, operator).steps,
        )
        if operator.dry_run:
            return plan
        questions = guards.guid_questions(switch, old_guids, new_guids)
        if plan.steps:
            questions = _version_question(job, running.fw_version) + questions
        if await _ask(switch, [] if job.agreed else questions, storage, stored):
            update = await storage.plan(image, guids)
        if not plan.steps:
            return plan

        saved = save_automatically(switch, image, Guids(), {}) if job.saves_image else None
        if stored and (switch.chip.image_format == "img" or new_psid or update.unsafe):
            saved = await save_before_change(switch, storage, old_guids)
        # Reinstating the running copy drops GUIDs that are pending in the other one.
        after = guids.over(old_guids) if update.repair and image.format == "fs2" else new_guids
        carried = (
            guards.changed_guids(switch.device.guids, after) if after != new_guids else Guids()
        )
        carries = carried != Guids() or inherited != Guids()
        burn = FailsafeBurn(update, operator)

        def left_behind() -> str | None:
            state = burn.state()
            return f"{state} {_GUIDS_WAIT}" if state and carries else state

        async with switch.changing(
            job.command,
            left_behind,
            to_version=str(image.fw_version),
            new_node_guid=new_guids.over(carried).node,
            new_system_image_guid=new_guids.over(carried).system,
            image=image.source,
            image_sha256=image.sha256,
            backup=saved and str(saved),
            running_copy=update.running_copy,
            first_sector=update.first_sector,
            detail=_CARRIES_GUIDS if carries else None,
        ):
            await burn.run()
        return plan._replace(changed=update.changed, backup=saved)


async def _ask(
    switch: OpenSwitch, questions: Sequence[str], storage: Storage, stored: Stored | None
) -> bool:
    """True if the answers took so long that the storage was surveyed again."""
    asked = switch.session.clock.now()
    for question in questions:
        switch.session.ask(switch.operator, question)
    if switch.session.clock.now() - asked < _STALE_PLAN_SECONDS:
        return False
    await switch.link.confirm()
    if await storage.survey() != stored:
        raise IbsparkError(
            Code.SWITCH_CHANGED, "The switch's firmware changed during the question."
        )
    return True


def _version_question(job: Job, running: Version | None) -> list[str]:
    if job.question:
        return [job.question]
    if job.shows_versions and running and job.image.fw_version < running:
        return [f"You are about to downgrade from {running} to {job.image.fw_version}."]
    return []


def _require_psid(
    switch: OpenSwitch, stored: Stored | None, image: Image, overrides: Overrides
) -> bool:
    """True if the PSID is to change."""
    known = [psid for psid in (stored and stored.psid, switch.device.running.psid) if psid]
    if not known or image.psid in known:
        return False
    if not overrides.allow_psid_change:
        message = f"{image.source} is for PSID {image.psid}. The switch has PSID {known[0]}."
        raise IbsparkError(Code.WRONG_PSID, message)
    if switch.device.running.secured:
        message = f"A secured switch takes no other PSID than its own, {known[0]}."
        raise IbsparkError(Code.WRONG_PSID, message, "Get the image for that PSID.")
    return True


def _guids_of_interrupted_burn(switch: OpenSwitch) -> Guids:
    last = switch.last_write
    if last and last.outcome != "done" and last.detail == _CARRIES_GUIDS:
        return Guids(last.new_node_guid, last.new_system_image_guid)
    return Guids()
