"""What each switch needs. It is read from the switches, so a rerun plans only what is left."""

from collections.abc import Collection
from contextlib import nullcontext
from typing import NamedTuple

from ibspark.device.chips import CHIPS
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Node, Topology
from ibspark.image.archive import Library
from ibspark.image.model import Image
from ibspark.mad.tasks import each
from ibspark.ops import guards
from ibspark.ops.query import AT_ONCE, SwitchInfo, as_discovered, describe
from ibspark.ops.reset import MANAGED
from ibspark.ops.session import Operator, Session
from ibspark.ops.switch import OpenSwitch
from ibspark.ops.upgrade.model import Row, Settings


class _Seen(NamedTuple):
    switch: SwitchInfo
    trouble: str | None = None
    unresettable: str | None = None


async def plan_rows(
    session: Session,
    operator: Operator,
    topology: Topology,
    library: Library,
    chosen: Collection[int],
    settings: Settings,
) -> tuple[dict[Node, Row], dict[str, Image]]:
    """A row for each switch, and by PSID the images that they need, each loaded once."""
    twins = {duplicate.guid for duplicate in topology.duplicates}

    async def look(node: Node) -> _Seen:
        if node.guid in twins:
            return _Seen(as_discovered(node), "another node has the same GUID")
        try:
            return await _read(session, operator, node, node.guid in chosen, settings)
        except IbsparkError as error:
            if error.code in (Code.INTERRUPTED, Code.LOCAL_WRITE):
                raise
            return _Seen(as_discovered(node), error.message)

    nodes = [node for node in topology.all_nodes if node.is_switch]
    seen = dict(zip(nodes, await each(nodes, look, AT_ONCE), strict=True))
    psids = {one.switch.psid for node, one in seen.items() if node.guid in chosen}
    with session.resting():
        entries = {psid: entry for psid in psids if psid and (entry := library.newest(psid))}
        images = dict(zip(entries, library.load(list(entries.values())), strict=True))
    if not images and not any(one.trouble for node, one in seen.items() if node.guid in chosen):
        raise IbsparkError(
            Code.WRONG_PSID,
            f"No image is for any switch's PSID: {', '.join(sorted(filter(None, psids)))}.",
            "`ibspark -i FILE query` lists what a file holds.",
        )
    rows = {
        node: _decide(one, images.get(one.switch.psid or ""), settings)
        if node.guid in chosen
        else Row(one.switch, "skip", "skipped", "not selected")
        for node, one in seen.items()
    }
    return rows, images


async def _read(
    session: Session, operator: Operator, node: Node, chosen: bool, settings: Settings
) -> _Seen:
    # As a writer it journals the chip's lock, so that a kill even now strands none.
    writer = chosen and not operator.dry_run
    with session.sole_writer(node.guid) if writer else nullcontext():
        switch = await OpenSwitch.open(session, await session.subnet.reach(node), operator)
        switch.is_writer = writer
        info = await describe(switch, take_locks=chosen and not settings.read_only)
    if not (chosen and settings.reset and switch.chip.image_format):
        return _Seen(info)
    if switch.link.directed:
        return _Seen(info, unresettable="it has no working LID, which a reset needs")
    return _Seen(info, unresettable=None if await switch.device.resets_in_band() else MANAGED)


def _decide(seen: _Seen, image: Image | None, settings: Settings) -> Row:
    switch, chip = seen.switch, CHIPS.get(seen.switch.chip)
    if chip is None or chip.image_format is None:
        return Row(switch, "skip", "skipped", "ibspark never writes to this chip")
    if seen.trouble or switch.blank or switch.fw_version is None:
        unread = "its flash is blank" if switch.blank else "it tells its version only by LID"
        return Row(switch, "skip", "undone", seen.trouble or unread)
    if image is None:
        return Row(switch, "skip", "skipped", f"no image for PSID {switch.psid}")
    wanted, stored = image.fw_version, switch.pending_fw_version or switch.fw_version
    row = Row(
        switch, "reset" if stored == wanted else "burn", "planned", None, wanted, image.source
    )
    if stored == wanted == switch.fw_version:
        return row._replace(action="none", outcome="current")
    try:
        guards.require_chip(chip, None, image)
    except IbsparkError as error:
        return row._replace(action="skip", outcome="undone", reason=error.message)
    if wanted < max(stored, switch.fw_version) and not settings.allow_downgrade:
        return row._replace(action="skip", outcome="skipped", reason="that would be a downgrade")
    if seen.unresettable and row.needs_reset:
        return row._replace(action="skip", outcome="undone", reason=seen.unresettable)
    if switch.pending_node_guid is not None:
        return row._replace(reason="its reset also applies a pending GUID")
    return row
