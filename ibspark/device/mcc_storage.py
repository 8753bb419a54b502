"""Firmware that the switch stores by itself: Quantum and Quantum-2, and all secured switches."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ibspark.device.device import Device
from ibspark.device.mcc import LARGE_BLOCK, PLAIN_BLOCK, Rejected, UpdateMachine
from ibspark.device.shortcuts import Reader, Readers
from ibspark.device.storage import Report, Storage, Stored, Update
from ibspark.errors import Code, IbsparkError
from ibspark.image.formats import parse_payload
from ibspark.image.model import MAGIC_SIZE, FlashImage, Image, Span
from ibspark.image.reading import pieces
from ibspark.layout import Bytes
from ibspark.mad.client import finishing
from ibspark.mad.link import PROBE_TRIES, Ignored, Refused
from ibspark.values import Guids, Version
from ibspark.vsmad.access import Registers
from ibspark.vsmad.registers import (
    ComponentCapabilities,
    ComponentVersion,
    Instruction,
    Mcam,
    Mcda,
    Mcqi,
    Mcqs,
    Register,
    UpdateState,
)

_PIECE = 16 << 10
_MAX_COMPONENTS = 64
_MAX_SIZE = 128 << 20


async def has_register(registers: Registers, kind: type[Register]) -> bool:
    group, bit = divmod(kind.ID - 0x9000, 0x80)
    with suppress(Ignored, Refused):
        present = (await registers.read(Mcam(group=group), tries=PROBE_TRIES)).present
        return bool(int.from_bytes(present) >> bit & 1)
    return False


async def boot_component(registers: Registers) -> int | None:
    """The index of the boot image, or None where the firmware offers no MCC."""
    if not registers.by_smp and await has_register(registers, Mcda):
        for index in range(_MAX_COMPONENTS):
            status = await registers.read(Mcqs(index=index))
            if status.kind == Mcqs.BOOT_IMAGE:
                return index
            if status.last:
                break
    return None


class MccStorage(Storage):
    def __init__(self, device: Device, registers: Registers, component: int) -> None:
        self.machine = UpdateMachine(registers, component)
        self.locks = [self.machine]
        self.pending: Version | None = None
        self._device = device
        self._registers = registers
        self._component = component

    async def survey(self) -> Stored | None:
        self.pending = await self.pending_version()
        running = self._device.running
        return Stored(self.pending or running.fw_version, running.psid, Guids())

    async def pending_version(self) -> Version | None:
        try:
            version = ComponentVersion(await self._info(Mcqi.VERSION, pending=True))
        except Refused:
            return None
        numbers = Version(version.major, version.minor, version.subminor)
        return Version.parse(version.text) or (numbers if any(numbers) else None)

    async def plan(self, image: Image, guids: Guids) -> Update:
        assert isinstance(image, FlashImage)
        payload, running = image.mcc_payload(), self._device.running
        if payload is None:
            message = (
                f"This switch takes updates only by MCC, and {image.source} is not built for it."
            )
            raise IbsparkError(Code.DOES_NOT_FIT, message)
        limits = await self._capabilities(pending=False)
        if len(payload) > limits.largest_size:
            message = (
                f"The image has {len(payload):,} bytes; the switch takes {limits.largest_size:,}."
            )
            raise IbsparkError(Code.DOES_NOT_FIT, message)
        large = min(limits.largest_write & ~3, LARGE_BLOCK) or PLAIN_BLOCK
        block = min(large, PLAIN_BLOCK) if self._device.conservative else large
        update = MccUpdate(self, payload, image.fw_version, block)
        if self.pending == image.fw_version and await self._holds(payload, pending=True):
            update.writes_spare, update.repair = False, None
        elif running.fw_version == image.fw_version and await self._holds(payload, pending=False):
            update.writes_spare = False
        return update

    async def verify(self, report: Report) -> Sequence[str]:
        return (await self.extract(report)).checked

    async def holds(self, image: Image) -> bool:
        payload = image.mcc_payload() if isinstance(image, FlashImage) else None
        return payload is not None and await self._holds(payload, pending=bool(self.pending))

    async def extract(self, report: Report) -> Image:
        return await self._extract(report, pending=self.pending is not None)

    async def extract_previous(self, report: Report) -> Image | None:
        if self.pending and await self._readable_size(pending=False):
            return await self._extract(report, pending=False)
        return None

    async def _extract(self, report: Report, *, pending: bool) -> Image:
        size = await self._readable_size(pending=pending)
        if size is None:
            raise IbsparkError(Code.UNSUPPORTED, "This switch's firmware cannot be read back.")
        readers, data = await self._start_reading(size, pending=pending), bytearray()
        for piece in pieces(Span(0, size), _PIECE):
            report(piece.address, size)
            data += await readers.read(piece)
        await self.machine.cancel()
        data[:MAGIC_SIZE] = b"\xff" * MAGIC_SIZE  # a pending update has struck the old magic out
        try:
            return parse_payload(bytes(data), "the switch's firmware")
        except IbsparkError as error:
            raise IbsparkError(Code.FLASH_DAMAGED, error.message) from error

    async def _holds(self, payload: Bytes, *, pending: bool) -> bool:
        """Where the switch will not show its firmware, an equal version has to do."""
        size = await self._readable_size(pending=pending)
        if size is None or size < len(payload):
            return size is None
        readers, same = await self._start_reading(size, pending=pending), True
        for piece in pieces(Span(MAGIC_SIZE, len(payload) - MAGIC_SIZE), _PIECE):
            same = same and await readers.read(piece) == payload[piece.address : piece.end]
        await self.machine.cancel()
        return same

    async def _readable_size(self, *, pending: bool) -> int | None:
        limits = await self._capabilities(pending=pending)
        readable = limits.readable and not self._device.running.encrypted
        return min(limits.current_size, _MAX_SIZE) if readable else None

    async def _start_reading(self, size: int, *, pending: bool) -> Readers:
        instruction = Instruction.READ_PENDING if pending else Instruction.READ
        await self.machine.instruct(instruction, UpdateState.UPLOAD, unless_in=UpdateState.LOCKED)

        async def read(block: int, offset: int) -> bytes:
            return await self.machine.read_block(offset, min(block, size - offset))

        blocks = [PLAIN_BLOCK] if self._device.conservative else [LARGE_BLOCK, PLAIN_BLOCK]
        return Readers(*(Reader(block, 1, partial(read, block)) for block in blocks))

    async def _capabilities(self, *, pending: bool) -> ComponentCapabilities:
        return ComponentCapabilities(await self._info(Mcqi.CAPABILITIES, pending=pending))

    async def _info(self, info_type: int, *, pending: bool) -> bytes:
        query = Mcqi(index=self._component, info_type=info_type, pending=pending, wanted=128)
        return (await self._registers.read(query)).info


class MccUpdate(Update):
    method = "MCC"

    def __init__(self, storage: MccStorage, payload: Bytes, version: Version, block: int) -> None:
        self._storage = storage
        self._machine = storage.machine
        self._payload = payload
        self._version = version
        self._block = block
        if storage.pending:
            self.repair = "Reinstating running image"

    async def prepare(self, report: Report) -> None:
        await self._machine.reinstate_running()
        self.changed = True

    async def write_spare(self, report: Report) -> None:
        try:
            await self._download(report)
        except (Ignored, Refused):
            if not self._drop_large_blocks():
                raise
            await self._download(report)

    async def verify_spare(self, report: Report) -> bool:
        try:
            await self._machine.instruct(
                Instruction.VERIFY, UpdateState.LOCKED, unless_in=UpdateState.DOWNLOAD
            )
        except Rejected as rejection:
            if rejection.may_be_transfer and self._drop_large_blocks():
                return False
            raise
        return True

    async def promote(self, report: Report) -> None:
        await self._machine.registers.link.confirm()
        with finishing():
            # The state is the same before and after, so only `verify_primary` can tell of a loss.
            await self._machine.instruct(Instruction.ACTIVATE, UpdateState.LOCKED, unless_in=None)

    async def verify_primary(self, report: Report) -> bool:
        self.fault = "the version that the switch reports as pending"
        return await self._storage.pending_version() == self._version

    async def _download(self, report: Report) -> None:
        machine, payload, block = self._machine, self._payload, self._block
        await machine.cancel()
        await machine.registers.link.confirm()
        self.changed = True
        await machine.instruct(
            Instruction.UPDATE,
            UpdateState.DOWNLOAD,
            unless_in=UpdateState.LOCKED,
            size=len(payload),
        )
        for offset in range(0, len(payload), block):
            if offset % _PIECE < block:
                report(offset, len(payload))
            await machine.write_block(offset, payload[offset : offset + block])

    def _drop_large_blocks(self) -> bool:
        was_large, self._block = self._block > PLAIN_BLOCK, min(self._block, PLAIN_BLOCK)
        return was_large
