"""`swreset`: its guards, its question, and what the switch must come back with."""

from collections.abc import Sequence
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node, Topology
from ibspark.journal import Change
from ibspark.mad.link import Link
from ibspark.mad.packet import Address
from ibspark.ops.backup import open_storage
from ibspark.ops.events import Resetting
from ibspark.ops.query import SwitchInfo, describe, query_restarted
from ibspark.ops.restart import Restarts, Sought
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch, writing
from ibspark.ops.uptime import Moment
from ibspark.values import guid_text

MANAGED = "This is a managed switch, and its firmware allows no in-band reset."
_LISTED = 8


class Reset(NamedTuple):
    lid: int | None
    node_guid: int
    loses_link: Sequence[str] | None  # not looked for unless we ask, wait or only plan
    changed: bool
    dry_run: bool
    switch: SwitchInfo | None = None  # as it came back, if we waited


class Readied(NamedTuple):
    """A switch that has passed the guards of a reset."""

    switch: OpenSwitch
    change: Change
    sought: Sought


async def swreset(
    session: Session, link: Link, operator: Operator, wait: bool, timeout: float, no_failsafe: bool
) -> Reset:
    """It asks only where the caller can answer."""
    async with writing(session, link, operator) as switch:
        address, question, lost = link.address, None, None
        if wait or operator.confirm or operator.dry_run:
            topology = await session.subnet.discover()
            node = topology.behind(link)
            lost = [f"{other.kind} {other}" for other in _losing_link(topology, node)]
            address, question = Address(route=node.route), _question(node, lost)
        ready = await make_ready(switch, "swreset", address, no_failsafe=no_failsafe)
        plan = Reset(switch.lid, switch.guid, lost, changed=False, dry_run=operator.dry_run)
        if operator.dry_run:
            return plan
        if operator.confirm and question:
            session.ask(operator, question)
        with session.recorded(ready.change, operator):
            operator.tell(Resetting(switch.lid))
            back = await Restarts(session, timeout).restart(switch.device, ready.sought, wait=wait)
            after = await query_restarted(session, back, operator) if back and wait else None
            if after and (wrong := differences(ready.change, after)):
                raise IbsparkError(Code.WRONG_AFTER_RESET, " ".join(wrong))
        return plan._replace(changed=True, switch=after)


async def make_ready(
    switch: OpenSwitch, command: str, address: Address, *, no_failsafe: bool = False
) -> Readied:
    """The journal entry's `to_version` and new GUIDs are set where the outcome is certain."""
    await switch.device.by_lid()
    if not await switch.device.resets_in_band():
        raise IbsparkError(Code.UNSUPPORTED, MANAGED, "Reload it through its own management.")
    info = await describe(switch)
    last = switch.last_write
    doubtful = last is not None and last.outcome != "done"
    if not no_failsafe:
        await _require_bootable(switch, info, last if doubtful else None)
    change = await switch.change(command)
    if not (doubtful or switch.either_copy_may_boot):
        change = change._replace(
            to_version=info.pending_fw_version and str(info.pending_fw_version),
            new_node_guid=info.pending_node_guid,
            new_system_image_guid=info.pending_system_image_guid,
        )
    guids = {switch.guid, info.pending_node_guid or switch.guid}
    moment = switch.moment or Moment(switch.session.clock.now(), 0)
    sought = Sought(
        guids | switch.memory.attempted_node_guids, address, change.from_version, moment
    )
    return Readied(switch, change, sought)


def differences(change: Change, after: SwitchInfo) -> list[str]:
    """How the switch differs from what its reset should have brought."""
    wrong = []
    if change.to_version not in (None, str(after.fw_version)):
        wrong.append(f"It restarted with firmware {after.fw_version}, not {change.to_version}.")
    for name, wanted, found in (
        ("node GUID", change.new_node_guid, after.node_guid),
        ("system image GUID", change.new_system_image_guid, after.system_image_guid),
    ):
        if wanted is not None and wanted != found:
            wrong.append(f"Its {name} is {guid_text(found)}, not {guid_text(wanted)}.")
    return wrong


async def _require_bootable(switch: OpenSwitch, info: SwitchInfo, failed: Change | None) -> None:
    if info.blank:
        raise IbsparkError(Code.UNSAFE_RESET, "The flash is blank, or no copy in it reads.")
    if failed is None:
        return
    switch.operator.notice(f"The last change ({failed.command}) did not finish; checking first.")
    try:
        storage = await open_storage(switch, None)
        async with switch.holding(storage.locks):
            await storage.survey()  # on EEPROMs it checks the copy that boots in full
            if switch.chip.image_format != "img":
                await storage.verify(switch.operator.reporting("Verifying firmware"))
    except IbsparkError as error:
        raw_restore = error.code is Code.NEEDS_MAP and failed.command == "restore"
        if raw_restore or error.code in (Code.FLASH_DAMAGED, Code.DOES_NOT_FIT):
            reason = "A raw restore was interrupted." if raw_restore else error.message
            raise IbsparkError(Code.UNSAFE_RESET, f"The switch may not boot. {reason}") from error
        if error.code not in (Code.NEEDS_MAP, Code.UNSUPPORTED):  # these two: it cannot be read
            raise


def _losing_link(topology: Topology, node: Node) -> list[Node]:
    return list(dict.fromkeys([*topology.neighbours(node.guid), *topology.stranded([node])]))


def _question(node: Node, lost: Sequence[str]) -> str:
    more = [f"and {len(lost) - _LISTED} more"] if len(lost) > _LISTED else []
    lines = [f"      {line}" for line in (*lost[:_LISTED], *more)]
    return "\n".join([f"You are about to reset switch {node}.", "    These lose a link:", *lines])
