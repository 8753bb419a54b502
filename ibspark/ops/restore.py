"""Writing a backup to the switch that it came from."""

from pathlib import Path

from ibspark.device.eeprom import differences
from ibspark.device.storage import unreported
from ibspark.errors import Code, IbsparkError
from ibspark.image.backup import Backup
from ibspark.image.img import Segment
from ibspark.mad.link import Link
from ibspark.ops import guards
from ibspark.ops.backup import open_eeproms, save_automatically
from ibspark.ops.burn import Job, Overrides, Written, unchanged
from ibspark.ops.failsafe import step
from ibspark.ops.firmware import write_with_guids
from ibspark.ops.query import describe
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch, writing
from ibspark.values import Guids, guid_text

_RAW_STEPS = ("Writing the EEPROMs", "Verifying the EEPROMs")


async def restore(
    session: Session,
    link: Link,
    operator: Operator,
    path: Path,
    backup: Backup,
    label_guid: int | None,
    overrides: Overrides,
) -> Written:
    """A switch with blank flash has lost its GUID, so `label_guid` says which switch it is."""
    async with writing(session, link, operator) as switch:
        own = session.journal.guids_of(switch.guid)
        if label_guid is not None and (await describe(switch)).blank:
            own = {label_guid}
        if backup.chip != switch.chip.name or not own & {backup.node_guid, backup.guids.node}:
            raise IbsparkError(
                Code.WRONG_BACKUP,
                f"{path} is of the {backup.chip} switch {guid_text(backup.node_guid)}. "
                f"This is the {switch.chip.name} switch {guid_text(switch.guid)}.",
            )
        question = f"You are about to replace the switch's firmware with the backup {path}."
        if backup.image is None:
            return await _restore_raw(switch, backup, question, overrides)
        # The PSID is this switch's own, from before any cross-flash.
        overrides = overrides._replace(allow_psid_change=True)
        return await write_with_guids(
            switch, Job("restore", backup.image, backup.guids, question), overrides
        )


async def _restore_raw(
    switch: OpenSwitch, backup: Backup, question: str, overrides: Overrides
) -> Written:
    eeproms, operator = await open_eeproms(switch), switch.operator
    guards.require_consent(
        "a raw dump does not say where the two images lie", overrides.no_failsafe
    )
    wanted = [Segment(slave, 0, data) for slave, data in backup.eeproms.items()]
    before = await eeproms.read(wanted, operator.reporting("Reading the EEPROMs"))
    blocks = differences(wanted, before)
    plan = unchanged(switch, "I2C")._replace(steps=_RAW_STEPS if blocks else ())
    if operator.dry_run or not blocks:
        return plan
    switch.session.ask(operator, question)
    saved = save_automatically(
        switch, None, Guids(), dict(zip(backup.eeproms, before, strict=True))
    )
    state = "The EEPROMs may be incomplete: do not reset or power off the switch."
    fields = {
        "backup": str(saved),
        "new_node_guid": backup.node_guid,
        "to_version": backup.about.get("running_fw_version"),
    }
    async with switch.changing("restore", lambda: state, **fields):
        with step(operator, _RAW_STEPS[0]) as report:
            await eeproms.write(blocks, report)
        with step(operator, _RAW_STEPS[1]) as report:
            if blocks := differences(wanted, await eeproms.read(wanted, report)):
                eeproms.drop_shortcuts()
                await eeproms.write(blocks, unreported)
                if differences(wanted, await eeproms.read(wanted, report)):
                    raise IbsparkError(Code.VERIFY_FAILED, "The EEPROMs differ from the backup.")
    return plan._replace(changed=True, backup=saved)
