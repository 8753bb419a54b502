"""What a switch runs, and what it will run after a reset."""

from collections.abc import Iterable
from typing import NamedTuple

from ibspark.device import choose
from ibspark.device.base_guid import read_base_addresses
from ibspark.device.chips import by_device_id, unknown_chip
from ibspark.device.storage import Stored
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node, Topology
from ibspark.mad.link import Link
from ibspark.mad.tasks import each
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch
from ibspark.values import Guids, Version, guid_text, inert

AT_ONCE = 64
_STORAGE_CLOSED = (Code.LOCKED, Code.UNSUPPORTED, Code.SWITCH_REFUSED, Code.STALLED)


class SwitchInfo(NamedTuple):
    """None means not known or, in a `pending` field, that nothing awaits a reset."""

    lid: int | None
    node_guid: int
    system_image_guid: int
    description: str
    chip: str
    fw_version: Version | None = None
    pending_fw_version: Version | None = None
    psid: str | None = None
    serial: str | None = None
    pending_node_guid: int | None = None
    pending_system_image_guid: int | None = None
    blank: bool = False  # the flash holds nothing that boots

    def __str__(self) -> str:
        return f'{guid_text(self.node_guid)} "{inert(self.description)}"'


class Inventory(list[SwitchInfo]):
    def __init__(self, switches: Iterable[SwitchInfo], problems: list[str]) -> None:
        super().__init__(switches)
        self.problems = problems  # why it is not complete
        self.complete = not problems

    def behind(self) -> set[int]:
        """The node GUIDs of those that run older firmware than another of their PSID."""
        newest: dict[str | None, Version] = {}
        known = [
            (switch, switch.fw_version) for switch in self if switch.psid and switch.fw_version
        ]
        for switch, version in known:
            newest[switch.psid] = max(newest.get(switch.psid, version), version)
        return {switch.node_guid for switch, version in known if version < newest[switch.psid]}


async def query(session: Session, link: Link, operator: Operator) -> SwitchInfo:
    return await describe(await OpenSwitch.open(session, link, operator))


async def query_restarted(session: Session, link: Link, operator: Operator) -> SwitchInfo:
    """Nothing is pending after a restart, so no lock is worth taking."""
    return await describe(await OpenSwitch.open(session, link, operator), take_locks=False)


async def describe(switch: OpenSwitch, *, take_locks: bool = True) -> SwitchInfo:
    """Without `take_locks`, a flash that can be read only under a lock is left alone."""
    device, running = switch.device, switch.device.running
    stored: Stored | None = _remembered(switch)
    if device.chip.image_format not in (None, "img"):
        stored = await _survey(switch, take_locks)
    info = SwitchInfo(
        switch.lid,
        switch.guid,
        device.node.system_image_guid,
        switch.session.subnet.name(switch.guid, switch.description),
        device.chip.name,
        running.fw_version,
        psid=running.psid or (stored and stored.psid) or None,
        serial=await device.serial(),
        blank=stored is None,
    )
    if stored is None:
        return info
    if running.fw_version is None and stored.fw_version:
        switch.operator.notice(
            f"The flash holds {stored.fw_version}. This chip tells what it runs only by LID."
        )
        stored = stored._replace(fw_version=None)
    item = await read_base_addresses(device)
    guids = Guids(item.base_guid) if item else stored.guids
    return info._replace(
        pending_fw_version=stored.fw_version if stored.fw_version != running.fw_version else None,
        pending_node_guid=guids.node if guids.node != info.node_guid else None,
        pending_system_image_guid=guids.system if guids.system != info.system_image_guid else None,
    )


async def _survey(switch: OpenSwitch, take_locks: bool) -> Stored | None:
    try:
        storage = await choose.for_survey(switch.device, switch.memory)
        if take_locks or not storage.survey_locks:
            async with switch.holding(storage.survey_locks):
                stored = await storage.survey()
            if storage.warning:
                switch.either_copy_may_boot = True
                switch.operator.notice(f"{guid_text(switch.guid)}: {storage.warning}")
            return stored
    except IbsparkError as error:
        if error.code not in _STORAGE_CLOSED:
            raise
        switch.operator.notice(
            f"{guid_text(switch.guid)}: pending firmware cannot be seen. {error.message}"
        )
    return _remembered(switch)


def _remembered(switch: OpenSwitch) -> Stored:
    return Stored(switch.memory.pending_version, None, switch.memory.pending_guids)


async def inventory(session: Session, operator: Operator) -> Inventory:
    topology = await session.subnet.discover()
    problems = discovery_problems(topology)

    async def read(node: Node) -> SwitchInfo:
        try:
            return await query(session, await session.subnet.reach(node), operator)
        except IbsparkError as error:
            if error.code is Code.INTERRUPTED:
                raise
            problems.append(f"{node}: {error.message}")
            return as_discovered(node)

    switches = await each((node for node in topology.all_nodes if node.is_switch), read, AT_ONCE)
    return Inventory(sorted(switches, key=by_lid), problems)


def as_discovered(node: Node) -> SwitchInfo:
    chip = by_device_id(node.info.device_id) or unknown_chip(node.info.device_id)
    return SwitchInfo(node.lid, node.guid, node.info.system_image_guid, node.name, chip.name)


def by_lid(switch: SwitchInfo) -> tuple[int, int]:
    return switch.lid or 0, switch.node_guid


def discovery_problems(topology: Topology) -> list[str]:
    silent = [f"Nothing answers behind {node} port {port}." for node, port in topology.silent]
    return [*silent, *map(str, topology.duplicates)]
