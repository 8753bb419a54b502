"""Checks and questions that come before the first write."""

from ibspark.device import chips
from ibspark.errors import Code, IbsparkError
from ibspark.image.model import Image
from ibspark.ops.switch import OpenSwitch
from ibspark.values import ALL_ONES, Guids, guid_text

_GUID_NAMES = ("Node GUID", "System Image GUID")


def stores_base_guid(chip: chips.Chip) -> bool:
    return chip.image_format in ("fs3", "fs4")


def require_chip(chip: chips.Chip, revision: int | None, image: Image) -> None:
    if image.format != chip.image_format or chip.hardware_id not in image.hardware_ids:
        known = [chips.by_hardware_id(number) for number in image.hardware_ids]
        names = [
            c.title if c else f"chip {n:#x}" for c, n in zip(known, image.hardware_ids, strict=True)
        ]
        built_for = " or ".join(names) or "no stated chip"
        message = f"{image.source} is {image.format.upper()} firmware for {built_for}."
        raise IbsparkError(Code.WRONG_CHIP, f"{message} The switch's chip is {chip.title}.")
    if revision is not None and not image.supports(chip.hardware_id, revision):
        message = f"{image.source} does not support revision {revision:#x} of {chip.title}."
        raise IbsparkError(Code.WRONG_CHIP, message)


def require_consent(unsafe: str | None, no_failsafe: bool) -> None:
    if unsafe and not no_failsafe:
        raise IbsparkError(Code.NOT_FAILSAFE, f"This cannot be made power-safe: {unsafe}.")


def require_storable(switch: OpenSwitch, guids: Guids) -> None:
    for name, guid in zip(_GUID_NAMES, guids, strict=True):
        if guid is not None and not 0 < guid < ALL_ONES:
            raise IbsparkError(Code.GUID_REFUSED, f"{guid:#018x} cannot be a {name}.")
    if stores_base_guid(switch.chip) and guids.system not in (None, guids.node):
        raise IbsparkError(
            Code.GUID_REFUSED,
            f"{switch.chip.title} stores one base GUID, from which it derives the others.",
            "Leave out -sysguid; -guid sets the base.",
        )


async def require_unused(switch: OpenSwitch, guids: Guids) -> None:
    wanted = {guid for guid in guids if guid}
    if not wanted:
        return
    topology = await switch.session.subnet.discover()
    if topology.silent:
        switch.operator.notice("Some nodes do not answer, so their GUIDs could not be compared.")
    for node in topology.all_nodes:
        if node.guid == switch.guid:
            continue
        used = {node.guid, node.info.system_image_guid, *map(node.port_guid, node.end_ports)}
        for guid in wanted & used:
            raise IbsparkError(Code.GUID_REFUSED, f"{guid_text(guid)} is in use by {node}.")
    for guid in wanted:
        for change in switch.session.journal.changes(guid):
            other = topology.nodes.get(change.node_guid)
            if change.new_node_guid == guid and other and _last_given(switch, other.guid) == guid:
                message = f"{guid_text(guid)} was given to {other}, and awaits its reset."
                if other.guid != switch.guid:
                    raise IbsparkError(Code.GUID_REFUSED, message)


def _last_given(switch: OpenSwitch, node_guid: int) -> int | None:
    given = [change.new_node_guid for change in switch.session.journal.changes(node_guid)]
    return next(filter(None, reversed(given)), None)


def changed_guids(old: Guids, new: Guids) -> Guids:
    return Guids(*(guid if guid != before else None for before, guid in zip(old, new, strict=True)))


def guid_questions(switch: OpenSwitch, old: Guids, new: Guids) -> list[str]:
    place = "eeprom" if switch.chip.image_format == "img" else "flash"
    if stores_base_guid(switch.chip) and new.node is not None:
        switch.operator.notice(
            f"{switch.chip.title} stores one base GUID: its port and system image GUIDs follow it."
        )
    return [
        f"You are about to replace {name} in {place}:\n"
        f" Current value: {'none' if before is None else guid_text(before)}\n"
        f" New value:     {guid_text(guid)}"
        for name, before, guid in zip(_GUID_NAMES, old, new, strict=True)
        if guid is not None
    ]
