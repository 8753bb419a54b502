"""`burn`, `set-guid` and `verify` on one switch."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ibspark.device.base_guid import plan_base_guid, read_base_addresses
from ibspark.device.storage import GuidEdit, Storage
from ibspark.errors import Code, IbsparkError
from ibspark.image.archive import Library
from ibspark.image.model import Image
from ibspark.mad.link import Link
from ibspark.ops import guards
from ibspark.ops.backup import open_storage, save_before_change
from ibspark.ops.burn import Job, Overrides, Written, pick_image, unchanged, write_image
from ibspark.ops.failsafe import step
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch, writing
from ibspark.values import Guids, Version

_WRITING_GUID = "Writing the base GUID"


class Verified(NamedTuple):
    lid: int | None
    node_guid: int
    fw_version: Version | None  # of what was verified: the firmware that the next reset starts
    psid: str | None
    checked: Sequence[str]


async def burn(
    session: Session,
    link: Link,
    operator: Operator,
    firmware: Library,
    guids: Guids,
    overrides: Overrides,
) -> Written:
    async with writing(session, link, operator) as switch:
        guards.require_storable(switch, guids)
        return await write_with_guids(
            switch, Job("burn", await pick_image(switch, firmware), guids), overrides
        )


async def write_with_guids(switch: OpenSwitch, job: Job, overrides: Overrides) -> Written:
    """Write the image and the GUIDs, wherever the chip keeps them."""
    if not guards.stores_base_guid(switch.chip) or job.guids.node is None:
        return await write_image(switch, job, overrides)
    job = job._replace(guids=Guids(job.guids.node))
    async with _base_guid_edit(switch, job.guids, overrides):
        pass  # its guards come before the burn
    written = await write_image(switch, job, overrides)
    edited = await _write_base_guid(switch, job.guids, overrides, agreed=True)
    return written._replace(
        steps=[*written.steps, *edited.steps], changed=written.changed or edited.changed
    )


async def set_guid(
    session: Session,
    link: Link,
    operator: Operator,
    guids: Guids,
    mapped: Library | None,
    overrides: Overrides,
) -> Written:
    if guids == Guids():
        raise IbsparkError(Code.USAGE, "No GUID given.", "Add -guid, -sysguid or both.")
    async with writing(session, link, operator) as switch:
        guards.require_storable(switch, guids)
        if guards.stores_base_guid(switch.chip):
            return await _write_base_guid(switch, Guids(guids.node), overrides, agreed=False)
        # The GUIDs are inside the firmware, so the switch's own firmware is burnt again.
        storage = await open_storage(switch, await pick_image(switch, mapped) if mapped else None)
        async with switch.holding(storage.locks, force=overrides.clear_lock):
            await storage.survey()
            image = await storage.extract(operator.reporting("Reading firmware"))
        return await write_image(
            switch, Job("set-guid", image, guids, shows_versions=False), overrides
        )


@asynccontextmanager
async def _base_guid_edit(
    switch: OpenSwitch, guids: Guids, overrides: Overrides
) -> AsyncIterator[tuple[Guids, GuidEdit, Storage | None]]:
    """The stored GUID, and the checked plan for replacing it, with any locks held."""
    assert guids.node is not None
    if item := await read_base_addresses(switch.device):
        yield Guids(item.base_guid), plan_base_guid(switch.device, item, guids.node), None
        return
    storage = await open_storage(switch, None)
    async with switch.holding(storage.locks, force=overrides.clear_lock):
        stored = await storage.survey()
        edit = await storage.plan_guid(guids.node) if stored else GuidEdit(None)
        guards.require_consent(edit.apply and edit.unsafe, overrides.no_failsafe)
        yield stored.guids if stored else Guids(), edit, storage


async def _write_base_guid(
    switch: OpenSwitch, guids: Guids, overrides: Overrides, *, agreed: bool
) -> Written:
    operator = switch.operator
    async with _base_guid_edit(switch, guids, overrides) as (old, edit, storage):
        nothing = unchanged(switch, "MFBA" if storage else "MNVDA")
        if old == Guids() and not agreed:
            message = "The flash is blank, so it has no GUID to change."
            raise IbsparkError(Code.UNSUPPORTED, message, "Burn it, with -guid and --no-failsafe.")
        if edit.apply is None:
            return nothing
        plan = nothing._replace(new_node_guid=guids.node, steps=[_WRITING_GUID])
        if not agreed:
            await guards.require_unused(switch, guids)
        if operator.dry_run:
            return plan
        for question in [] if agreed else guards.guid_questions(switch, old, guids):
            switch.session.ask(operator, question)
        saved = await save_before_change(switch, storage, old) if storage and edit.unsafe else None
        state = "The switch still boots, with either GUID."
        if edit.unsafe:
            state = "The GUID's sector may be incomplete: do not reset or power off the switch."
        fields = {"new_node_guid": guids.node, "backup": saved and str(saved)}
        async with switch.changing("set-guid", lambda: state, **fields):
            with step(operator, _WRITING_GUID):
                await edit.apply()
        return plan._replace(changed=True, backup=saved)


async def verify(
    session: Session,
    link: Link,
    operator: Operator,
    firmware: Library | None,
    clear_lock: bool,
) -> Verified:
    switch = await OpenSwitch.open(session, link, operator)
    switch.require_known_chip()
    image = await pick_image(switch, firmware) if firmware else None
    return await verify_switch(switch, image, clear_lock)


async def verify_switch(switch: OpenSwitch, image: Image | None, clear_lock: bool) -> Verified:
    """With `image`, the switch must also hold exactly that firmware."""
    if image:
        await switch.device.cr()
        guards.require_chip(switch.chip, switch.device.revision, image)
    storage = await open_storage(switch, image)
    async with switch.holding(storage.locks, force=clear_lock):
        with step(switch.operator, "Verifying firmware") as report:
            stored = await storage.survey()
            checked = list(await storage.verify(report))
            if image and not await storage.holds(image):
                raise IbsparkError(
                    Code.FLASH_DAMAGED,
                    f"The switch's firmware is intact, but it is not {image.source}.",
                    "Burn that file, if it is the one that the switch should have.",
                )
    assert stored is not None
    checked += [f"equal to {image.source}"] if image else []
    return Verified(switch.lid, switch.guid, stored.fw_version, stored.psid, checked)
