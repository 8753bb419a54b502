"""InfiniScale III: four EEPROMs on an I2C bus, kept in storage at slave << 16 | offset."""

from typing import ClassVar

from ibspark.device.chips import HARDWARE_ID_IS3
from ibspark.errors import Code, IbsparkError
from ibspark.image.eeprom_map import EEPROM_SIZE
from ibspark.image.img import EepromImage
from ibspark.mad.packet import Header, Status
from ibspark.sim.chips.base import (
    GET,
    VENDOR_HANDLERS,
    Firmware,
    Handlers,
    SimChip,
    serving,
)
from ibspark.sim.chips.options import numbers
from ibspark.sim.chips.spec import factory_image
from ibspark.sim.chips.storage import Storage, wrap_in_page
from ibspark.sim.reply import refuse, reply
from ibspark.sim.samples import boot_is3
from ibspark.vsmad.wire import VENDOR_PAYLOAD, I2cAccess, VendorAttribute

SLAVES = (0x56, 0x57, 0x52, 0x53)


class EepromChip(SimChip):
    STATE = (*SimChip.STATE, "ready_at")
    ID_ADDRESS = HARDWARE_ID_IS3
    ready_at: tuple[float, ...] = (0.0,) * len(SLAVES)

    def empty_storage(self) -> Storage:
        return Storage((max(SLAVES) + 1) * EEPROM_SIZE)

    def manufacture(self, storage: Storage) -> None:
        spec, image = self.spec, factory_image(self.spec)
        if not isinstance(image, EepromImage):
            raise IbsparkError(Code.USAGE, f"The factory's image is not for {self.chip.title}.")
        node, system = (guid or 0 for guid in spec.guids)
        identity = {
            "node_guid": node.to_bytes(8),
            "system_guid": system.to_bytes(8),
            "description": spec.description.encode(),
            "serial": (spec.serial or "").encode(),
        }
        for copy in image.copies.values():
            mapped = {name: identity[name] for name in identity if name in copy.map.fields}
            for slave, offset, data in copy.with_fields(mapped).segments:
                storage.write(slave * EEPROM_SIZE + offset, data)

    def _answers(self, slave: int) -> bool:
        return slave in SLAVES and slave not in numbers(self.options.absent_slaves)

    def read_eeprom(self, slave: int, offset: int, size: int) -> bytes:
        """As the bus gives it: the offset wraps, and no slave reads as ones."""
        if not self._answers(slave):
            return b"\xff" * size
        base, offset = slave * EEPROM_SIZE, offset % EEPROM_SIZE
        before_end = min(size, EEPROM_SIZE - offset)
        read = self.storage.read
        return read(base + offset, before_end) + read(base, size - before_end)

    def find_firmware(self, *, cold: bool) -> Firmware | None:
        for copy in ("primary", "secondary"):
            if found := boot_is3(self.read_eeprom, copy):
                return Firmware(found.fw_version, found.psid, found.guids)
        return None

    def i2c_access(self, mad: bytes) -> bytes:
        access = I2cAccess(mad[VENDOR_PAYLOAD:])
        slave, length, now = access.slave, access.length, self.board.now()
        # A slave that is absent and one that is still writing both fail to acknowledge.
        if (
            Header.modifier.read(mad) != I2cAccess.PORT_1
            or length % 4
            or not 0 < length <= min(self.options.i2c_limit, I2cAccess.data.size)
            or not self._answers(slave)
            or now < self.ready_at[SLAVES.index(slave)]
        ):
            return refuse(mad, Status.BAD_FIELD)
        if mad[3] == GET:
            access.data = self.read_eeprom(slave, access.offset, length)
            return reply(mad, VENDOR_PAYLOAD, bytes(access))
        done_at = now + self.options.eeprom_write_ms / 1000
        pairs = zip(SLAVES, self.ready_at, strict=True)
        self.ready_at = tuple(done_at if each == slave else at for each, at in pairs)
        self._write_page(slave * EEPROM_SIZE + access.offset % EEPROM_SIZE, access.data[:length])
        return reply(mad)

    def _write_page(self, address: int, data: bytes) -> None:
        size = self.options.eeprom_page
        offset = address % size
        if offset + len(data) > size:
            address -= offset
            data = wrap_in_page(self.storage.read(address, size), offset, data)
        self.storage.change(address, data)

    HANDLERS: ClassVar[Handlers] = {
        **VENDOR_HANDLERS,
        **serving(i2c_access, VendorAttribute.EXTERNAL_PORT),
    }
