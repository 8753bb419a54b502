"""The base GUID that Quantum firmware keeps as a configuration item (MNVDA)."""

from contextlib import suppress

from ibspark.device.device import Device
from ibspark.device.storage import GuidEdit
from ibspark.errors import Code, IbsparkError
from ibspark.mad.link import PROBE_TRIES, Ignored, Refused
from ibspark.vsmad.registers import Mnvda

_LENGTH = 16


async def read_base_addresses(device: Device) -> Mnvda | None:
    """The item as set, else as from the factory. None where the firmware has no such item."""
    if device.chip.mcc:
        registers = await device.registers()
        for factory in (0, 1):
            query = Mnvda(length=_LENGTH, item=Mnvda.BASE_ADDRESSES, factory_default=factory)
            with suppress(Ignored, Refused):
                if (item := await registers.read(query, tries=PROBE_TRIES)).base_guid:
                    return item
    return None


def plan_base_guid(device: Device, stored: Mnvda, guid: int) -> GuidEdit:
    async def apply() -> None:
        item = Mnvda(
            length=_LENGTH, item=Mnvda.BASE_ADDRESSES, base_mac=stored.base_mac, base_guid=guid
        )
        await device.link.confirm()
        await (await device.registers()).write(item)
        written = await read_base_addresses(device)
        if written is None or written.base_guid != guid:
            raise IbsparkError(Code.VERIFY_FAILED, "The switch did not store the new GUID.")

    return GuidEdit(None if stored.base_guid == guid else apply)
