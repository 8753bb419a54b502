"""Which way of storing firmware to use on a switch."""

from ibspark.device.device import Device
from ibspark.device.flash_storage import FlashStorage
from ibspark.device.gateway_flash import GatewayFlash
from ibspark.device.mcc import NoUpdateUnderWay
from ibspark.device.mcc_storage import MccStorage, boot_component, has_register
from ibspark.device.mfba import RegisterFlash
from ibspark.device.storage import Memory, Storage
from ibspark.errors import Code, IbsparkError
from ibspark.image.model import FlashImage
from ibspark.vsmad.access import Registers
from ibspark.vsmad.registers import Mirc


async def host_driven(device: Device, memory: Memory) -> FlashStorage:
    if not device.chip.mgir:
        cr = await device.cr()
        owners = [field.of(await cr.word(field.offset)) for field in device.chip.flash_owned]
        if not any(owners):
            return FlashStorage(device, GatewayFlash(device, cr), memory)
    return FlashStorage(device, RegisterFlash(device, await device.registers()), memory)


async def firmware_driven(device: Device) -> MccStorage | None:
    if not device.chip.mcc:
        return None
    registers = await device.registers()
    if device.running.secured and device.link.directed:  # MCC does not fit in SMPs
        registers = Registers(await device.by_lid(), by_smp=False)
    component = await boot_component(registers)
    return None if component is None else MccStorage(device, registers, component)


async def for_survey(device: Device, memory: Memory) -> Storage:
    """The firmware's own word is the cheapest."""
    return await firmware_driven(device) or await for_reading(device, memory)


async def for_reading(device: Device, memory: Memory) -> Storage:
    if not device.running.secured:
        return await host_driven(device, memory)
    if storage := await firmware_driven(device):
        return storage
    raise IbsparkError(Code.UNSUPPORTED, "The switch is secured, and its firmware offers no MCC.")


async def for_burning(device: Device, memory: Memory, image: FlashImage) -> Storage:
    if device.running.secured:
        return await for_reading(device, memory)
    # The firmware itself would refuse another board's image, and has no slot to offer when blank.
    if image.psid == device.running.psid and any(device.running.fw_version or ()):
        storage = await firmware_driven(device)
        if storage and image.mcc_payload() is not None:
            stuck = await storage.pending_version() not in (None, image.fw_version)
            stuck = stuck and not await has_register(storage.machine.registers, Mirc)
            if not (stuck and image.burnable_by_host):
                return storage
    flash = await host_driven(device, memory)
    if device.chip.mcc:
        flash.locks = [NoUpdateUnderWay(await device.registers(), 0), *flash.locks]
    return flash
