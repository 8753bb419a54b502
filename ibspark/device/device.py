"""One switch chip: which it is, what it runs, and which ways into it are open."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from ibspark.device import chips
from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import SwitchInfo
from ibspark.mad.link import PROBE_TRIES, Ignored, Link, Refused
from ibspark.mad.packet import Class
from ibspark.values import Guids, Version
from ibspark.vsmad.access import Registers
from ibspark.vsmad.attributes import general_info, mgir_by_smp
from ibspark.vsmad.crspace import CrSpace
from ibspark.vsmad.registers import Mfpa, Mgir, Msgi

_SWITCHX_VERSION = 0x60040


class Running(NamedTuple):
    fw_version: Version | None = None
    psid: str | None = None
    uptime: int | None = None
    secured: bool = False  # only the firmware itself may touch the flash
    encrypted: bool = False


class Device:
    def __init__(self, link: Link, *, conservative: bool) -> None:
        assert link.node is not None
        self.link = link
        self.node = link.node
        self.conservative = conservative
        device_id = self.node.device_id
        self.chip = chips.by_device_id(device_id) or chips.unknown_chip(device_id)
        self.guids = Guids(self.node.node_guid, self.node.system_image_guid)
        self.running = Running()
        self.revision: int | None = None  # known once CR-space is open, unless it is locked
        self._cr: CrSpace | None = None
        self._registers: Registers | None = None
        self._lid_link: Link | None = None

    async def read_running(self) -> Running:
        """Ask the firmware about itself. A chip that we do not know is sent no vendor MAD."""
        if self.chip.mgir:
            mgir = await self._mgir()
            version = Version(mgir.major, mgir.minor, mgir.subminor)
            flags = bool(mgir.secured), bool(mgir.encrypted)
            self.running = Running(version, mgir.psid, mgir.uptime, *flags)
        elif self.chip.image_format:
            self.running = await self._general_info()
        return self.running

    async def by_lid(self) -> Link:
        self._lid_link = self._lid_link or await self.link.by_lid()
        return self._lid_link

    def after_silence(self, check: Callable[[], Awaitable[None]] | None) -> None:
        for link in filter(None, (self.link, self._lid_link)):
            link.after_silence = check

    async def cr(self) -> CrSpace:
        """CR-space. Opening it proves that the chip is the one that NodeInfo names."""
        if self._cr is None:
            link, address = self.link, chips.HARDWARE_ID
            classes = [Class.VENDOR_0A, Class.VENDOR_09, Class.SMP]
            if not self.chip.registers:  # the two oldest chips were long driven by 0x09
                classes = [Class.VENDOR_09, Class.VENDOR_0A, Class.SMP]
            if self.chip.image_format == "img":
                link, address, classes = await self.by_lid(), chips.HARDWARE_ID_IS3, classes[:2]
            space, word = await CrSpace.probe(link, classes, address)
            if word != chips.CR_SPACE_LOCKED:
                if word & 0xFFFF != self.chip.hardware_id:
                    raise IbsparkError(
                        Code.UNSUPPORTED,
                        f"The switch reports the device id of {self.chip.title}, but its chip "
                        f"has hardware id {word & 0xFFFF:#x}.",
                    )
                self.revision = word >> 16 & 0xFF
            self._cr = space
        return self._cr

    async def registers(self) -> Registers:
        """By class 0x0a where the firmware serves it, else by SMP."""
        if self._registers is None:
            self._registers = Registers(self.link, by_smp=True)
            if not self.link.directed and not self.conservative:
                with suppress(Ignored, Refused):
                    wide = Registers(self.link, by_smp=False)
                    await wide.read(Mfpa(), tries=PROBE_TRIES)
                    self._registers = wide
        return self._registers

    async def serial(self) -> str | None:
        if self.chip.mgir:
            with suppress(Ignored, Refused):
                return (
                    await (await self.registers()).read(Msgi(), tries=PROBE_TRIES)
                ).serial or None
        return None

    async def resets_in_band(self) -> bool:
        """A managed switch restarts through its own software, unless its firmware allows this."""
        if not (await self.link.get(SwitchInfo)).enhanced_port0:
            return True
        return bool((await general_info(await self.by_lid())).managed_reset)

    async def _mgir(self) -> Mgir:
        if not self.link.directed and not (self._registers and self._registers.by_smp):
            with suppress(Ignored, Refused):
                wide = Registers(self.link, by_smp=False)
                mgir = await wide.read(Mgir(), tries=PROBE_TRIES)
                self._registers = wide
                return mgir
        self._registers = self._registers or Registers(self.link, by_smp=True)
        return await mgir_by_smp(self.link)

    async def _general_info(self) -> Running:
        try:
            info = await general_info(await self.by_lid())
        except IbsparkError as error:
            if error.code is not Code.NO_SM:
                raise
            if not self.chip.registers:
                return Running()
            words = await (await self.cr()).read(_SWITCHX_VERSION, 8)
            return Running(Version(*(int.from_bytes(words[i : i + 2]) for i in (0, 4, 6))))
        version = Version(info.major, info.minor, info.subminor)
        if self.chip.image_format == "img" or not any(version):
            version = Version(info.short_major, info.short_minor, info.short_subminor)
        return Running(version, info.psid, info.uptime)
