"""Firmware in InfiniScale III's EEPROMs, found through the field map that an image brings."""

from collections.abc import Sequence

from ibspark.device.device import Device
from ibspark.device.eeprom import Eeproms, differences
from ibspark.device.storage import Memory, Report, Storage, Stored, Update, unreported
from ibspark.errors import Code, IbsparkError
from ibspark.image.img import EepromCopy, EepromImage
from ibspark.image.model import Image
from ibspark.values import Guids, guid_text


class EepromStorage(Storage):
    def __init__(
        self, device: Device, eeproms: Eeproms, mapped: EepromImage, memory: Memory
    ) -> None:
        self.eeproms = eeproms
        self.held: dict[str, EepromCopy] = {}
        self._device = device
        self._mapped = mapped
        self._memory = memory
        self._good = "primary"

    async def survey(self) -> Stored:
        """Prove on the switch itself that the map fits it."""
        self.held.clear()
        self._good = "primary"
        if fault := await self._fault("primary"):
            self._good = "secondary"
            if second_fault := await self._fault("secondary"):
                raise IbsparkError(
                    Code.DOES_NOT_FIT,
                    f"The map of {self._mapped.source} does not fit this switch. Under it the "
                    f"primary image {fault}, and the secondary {second_fault}.",
                    "Use an image packed for this board. If another host has changed the GUID, "
                    "reset the switch first.",
                )
            self.warning = f"The primary image {fault}; the switch boots from the secondary."
        return self._stored()

    @property
    def both_intact(self) -> bool:
        return all(copy.checksums_hold() for copy in self.held.values())

    def _stored(self) -> Stored:
        good, running = self.held[self._good], self._device.running
        # The map has no place for the version, so it is told by the content or by the journal.
        version = self._memory.pending_version or running.fw_version
        if self._is(self._mapped):
            version = self._mapped.fw_version
        return Stored(version, running.psid, good.guids)

    async def plan(self, image: Image, guids: Guids) -> Update:
        assert isinstance(image, EepromImage)
        await self.read("secondary", unreported)
        identity = self.held[self._good]
        wanted = {name: copy.personalised(identity, guids) for name, copy in image.copies.items()}
        return EepromUpdate(self, wanted, primary_damaged=self._good != "primary")

    async def verify(self, report: Report) -> Sequence[str]:
        for name in self._mapped.copies:
            if fault := await self._fault(name, report):
                raise IbsparkError(
                    Code.FLASH_DAMAGED,
                    f"The {name} image {fault}. The other one is good, and boots.",
                    "Burn the switch again to repair it.",
                )
        return [f"checksums and node GUID of the {name} image" for name in self._mapped.copies]

    async def holds(self, image: Image) -> bool:
        return isinstance(image, EepromImage) and self._is(image)

    def _is(self, image: EepromImage) -> bool:
        good = self.held[self._good]
        return image.copies[self._good].personalised(good, Guids()) == good

    async def extract(self, report: Report) -> Image:
        version = self._stored().fw_version
        assert version is not None
        copies = self._mapped.copies
        good = self.held[self._good]
        if _datas(copies["primary"]) == _datas(copies["secondary"]):  # they mirror each other
            held = {name: copy.holding(_datas(good)) for name, copy in copies.items()}
        else:
            held = {name: await self.read(name, report) for name in copies}
        if not all(copy.checksums_hold() for copy in held.values()):
            raise IbsparkError(Code.FLASH_DAMAGED, "One of the two images is damaged.")
        return self._mapped.with_copies(held["secondary"], held["primary"], version)

    async def read(self, name: str, report: Report, *, afresh: bool = False) -> EepromCopy:
        if afresh or name not in self.held:
            copy = self._mapped.copies[name]
            self.held[name] = copy.holding(await self.eeproms.read(copy.segments, report))
        return self.held[name]

    async def _fault(self, name: str, report: Report = unreported) -> str | None:
        copy = await self.read(name, report)
        if not copy.checksums_hold():
            return "fails its checksums"
        guid = copy.guids.node or 0
        if guid != self._device.guids.node and guid not in self._memory.attempted_node_guids:
            return f"holds the node GUID {guid_text(guid)}, which is not the switch's"
        return None


class EepromUpdate(Update):
    """Both copies are rewritten, one at a time, and only where they differ."""

    method = "I2C"
    promotion = "Burning primary image"

    def __init__(
        self, storage: EepromStorage, wanted: dict[str, EepromCopy], *, primary_damaged: bool
    ) -> None:
        self._storage = storage
        self._wanted = wanted
        self._written: set[str] = set()
        if primary_damaged:
            self.repair = "Repairing primary image"

    async def prepare(self, report: Report) -> None:
        for _ in range(2):
            await self._write("primary", report)
            if await self._verify("primary", report):
                return
        raise IbsparkError(Code.VERIFY_FAILED, f"Verification keeps failing at {self.fault}.")

    async def write_spare(self, report: Report) -> None:
        await self._write("secondary", report)

    async def verify_spare(self, report: Report) -> bool:
        return await self._verify("secondary", report)

    async def promote(self, report: Report) -> None:
        await self._write("primary", report)

    async def verify_primary(self, report: Report) -> bool:
        return await self._verify("primary", report)

    async def _write(self, name: str, report: Report) -> None:
        if blocks := differences(self._wanted[name].segments, _datas(self._storage.held[name])):
            self.changed = True
            self._written.add(name)
            await self._storage.eeproms.write(blocks, report)

    async def _verify(self, name: str, report: Report) -> bool:
        """All of the copy is read again: a write that wraps spoils its neighbours."""
        held = await self._storage.read(name, report, afresh=name in self._written)
        self._written.discard(name)
        if wrong := differences(self._wanted[name].segments, _datas(held)):
            self.fault = f"EEPROM {wrong[0].slave:#x}, offset {wrong[0].offset:#x}"
            self._storage.eeproms.drop_shortcuts()
        return not wrong


def _datas(copy: EepromCopy) -> list[bytes]:
    return [segment.data for segment in copy.segments]
