"""Firmware in a flash that the host can reach: which copy to keep, and where the next one goes."""

from collections.abc import Sequence

from ibspark.device.device import Device
from ibspark.device.flash import Flash
from ibspark.device.flash_copies import FlashCopies, size_of
from ibspark.device.flash_update import FlashUpdate, plan_sectors, touches, without_magic
from ibspark.device.storage import GuidEdit, Memory, Report, Storage, Stored, Update
from ibspark.errors import Code, IbsparkError
from ibspark.image.model import MAGIC_SIZE, Edit, Extent, FlashImage, Image, Span, StoredCopy
from ibspark.mad.client import finishing
from ibspark.values import Guids


class FlashStorage(Storage):
    def __init__(self, device: Device, flash: Flash, memory: Memory) -> None:
        self.locks = self.survey_locks = flash.locks
        self._device = device
        self._flash = flash
        self._memory = memory
        self._copies = FlashCopies(device, flash, memory)

    async def survey(self) -> Stored | None:
        await self._copies.find()
        valid, running = self._copies.valid, self._device.running.fw_version
        if not valid:
            return None
        if len(valid) > 1:
            self.warning = "The flash holds two bootable copies; a burn was interrupted."
        # Of two, either may boot, so the one that is not running counts as pending.
        shown = next((copy for copy in valid if copy.fw_version != running), valid[0])
        return Stored(shown.fw_version, shown.psid, valid[0].guids)

    async def plan(self, image: Image, guids: Guids) -> Update:
        assert isinstance(image, FlashImage)
        if not image.burnable_by_host:
            raise IbsparkError(
                Code.UNSUPPORTED,
                f"{image.source} can only be handed to the switch's firmware (MCC), which this "
                "switch or this way of addressing it does not offer.",
                "Give the plain .bin image, or name the switch by LID or GUID.",
            )
        copies, retired = self._copies, await self._copies.retired()
        await self._refuse_aliased_banks()
        current = next(iter(copies.valid or retired), None)
        if current is None:
            return await self._plan_on_blank(image, guids)
        for copy in copies.valid:
            if await self._is_stored(copy, image, current, guids):
                return self._keeping(copy)
        running = self._running_copy([*copies.valid, *retired], current)
        if not copies.has_magic(running.start) and await self._is_stored(
            running, image, current, guids
        ):
            update = self._keeping(running)
        elif image.failsafe and running.failsafe:
            start = 0 if running.start else image.slot_size
            alike = any(c.start == start and c.fw_version == image.fw_version for c in retired)
            update = self._writing(image, start, current, guids, running, may_match=alike)
        else:
            update = self._writing(image, 0, current, guids, None)
            which = "image" if running.failsafe else "firmware in the flash"
            update.unsafe = f"the {which} is not built for two copies"
        update.running_copy = running.start
        if update.repair and not copies.has_magic(running.start):
            update.first_sector = await copies.read(Span(running.start, self._flash.erase_sizes[0]))
        return update

    async def plan_guid(self, base_guid: int) -> GuidEdit:
        copy = self._boot_copy()
        edits = copy.guid_edits(base_guid)
        unsafe = None
        if self._device.chip.image_format == "fs3":
            unsafe = "this chip keeps its GUID in one sector, which must be erased and rewritten"
        elif any(self._endangers(edit, copy) for edit in edits):
            unsafe = "this flash erases in blocks that hold other device data too"

        async def apply() -> None:
            await self._flash.link.confirm()
            with finishing():
                for edit in edits:
                    await self._copies.apply(edit)

        return GuidEdit(apply if edits else None, unsafe)

    async def verify(self, report: Report) -> Sequence[str]:
        copy = self._boot_copy()
        return await self._copies.parse(copy.verify(), report, size_of(copy))

    async def holds(self, image: Image) -> bool:
        assert isinstance(image, FlashImage)
        return await self._is_stored(self._boot_copy(), image, self._boot_copy(), Guids())

    async def extract(self, report: Report) -> Image:
        return await self._extract(self._boot_copy(), report)

    async def extract_previous(self, report: Report) -> Image | None:
        shown = await self.survey()
        for copy in [*self._copies.valid, *await self._copies.retired()]:
            if shown is None or copy.fw_version != shown.fw_version:
                try:
                    return await self._extract(copy, report)
                except IbsparkError as error:
                    if error.code not in (Code.FLASH_DAMAGED, Code.IMAGE_DAMAGED):
                        raise
        return None

    async def _extract(self, copy: StoredCopy, report: Report) -> Image:
        reading = copy.extract(f"the copy at {copy.start:#x}")
        return await self._copies.parse(reading, report, size_of(copy))

    def _boot_copy(self) -> StoredCopy:
        if not self._copies.valid:
            raise IbsparkError(Code.FLASH_DAMAGED, "The flash is blank, or no copy in it reads.")
        return self._copies.valid[0]

    def _running_copy(self, copies: list[StoredCopy], booting: StoredCopy) -> StoredCopy:
        """The copy that a burn must leave alone."""
        device, memory = self._device, self._memory
        found = [copy for copy in copies if copy.fw_version == device.running.fw_version]
        if memory.running_copy is not None:
            found = [copy for copy in found if copy.start == memory.running_copy]
        if device.chip.image_format == "fs2":
            found = [copy for copy in found if copy.guids == device.guids] or found
        if len(found) > 1 and memory.restarted:
            found = found[:1]
        if len(found) == 1:
            return found[0]
        if not device.chip.runs_from_flash:  # it was only to be kept for a rollback
            return booting
        raise IbsparkError(
            Code.RESET_FIRST,
            "Both copies in the flash have the running version, and nothing shows which one runs."
            if found
            else f"The flash has no intact copy of the running {device.running.fw_version}.",
        )

    async def _is_stored(
        self, copy: StoredCopy, image: FlashImage, current: StoredCopy, guids: Guids
    ) -> bool:
        built_alike = (copy.failsafe, copy.slot_size) == (image.failsafe, image.slot_size)
        if copy.fw_version != image.fw_version or not built_alike:
            return False
        extents = image.lay_out(copy.start, self._flash.size, current, guids)
        return await self._copies.holds(without_magic(extents, copy.start)[1:])

    def _keeping(self, copy: StoredCopy) -> Update:
        update = FlashUpdate(self._copies, copy.start, [], copy)
        update.writes_spare = False
        return update

    def _writing(
        self,
        image: FlashImage,
        start: int,
        current: StoredCopy | None,
        guids: Guids,
        kept: StoredCopy | None,
        *,
        may_match: bool = False,
    ) -> Update:
        extents = image.lay_out(start, self._flash.size, current, guids)
        keep = [*(current.protected() if current else ()), *(kept.occupied() if kept else ())]
        sectors = plan_sectors(without_magic(extents, start), self._flash.erase_sizes, keep)
        return FlashUpdate(self._copies, start, sectors, kept, may_match=may_match)

    async def _plan_on_blank(self, image: FlashImage, guids: Guids) -> Update:
        if guids.node is None:
            raise IbsparkError(
                Code.GUID_REFUSED,
                "The flash is blank, or no copy in it reads, so it has no GUID to keep.",
                "Add -guid with the GUID on the switch's label, and --no-failsafe.",
            )
        guids = guids.over(Guids(system=guids.node))
        for extent in image.lay_out(0, self._flash.size, None, guids):
            if extent.address >= 2 * image.slot_size and image.format != "fs2":
                await self._refuse_other_device_data(extent)
        update = self._writing(image, 0, None, guids, None)
        update.unsafe = "the flash holds no firmware to fall back on"
        return update

    async def _refuse_other_device_data(self, extent: Extent) -> None:
        """What is there must be blank, or the start of these very bytes."""
        there = await self._flash.read(Span(extent.address, len(extent.data)))
        if int.from_bytes(extent.data) & ~int.from_bytes(there):
            raise IbsparkError(
                Code.FLASH_DAMAGED,
                "No copy in the flash reads, but it has device data that this image would replace.",
                "Restore a backup of this switch, with -guid and --no-failsafe.",
            )

    async def _refuse_aliased_banks(self) -> None:
        """Early Switch-IB firmware shows one flash part as two: the spare is the running copy."""
        valid, bank = self._copies.valid, self._flash.bank_size
        if len(valid) > 1 and (valid[0].start - valid[1].start) % bank == 0:
            size = min(span.size for copy in valid for span in copy.occupied()[:1]) - MAGIC_SIZE
            body = await self._flash.read(Span(valid[0].start + MAGIC_SIZE, size))
            if await self._copies.holds([Extent(valid[1].start + MAGIC_SIZE, body)]):
                raise IbsparkError(
                    Code.UNSUPPORTED,
                    "This firmware shows one flash bank as two, so no burn can be failsafe.",
                    "Update it once with the vendor's tool.",
                )

    def _endangers(self, edit: Edit, copy: StoredCopy) -> bool:
        others = [span for span in copy.protected() if not touches(edit.extent, [span])]
        return edit.erase and any(touches(s, others) for s in self._copies.sectors_of(edit.extent))
