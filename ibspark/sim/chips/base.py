"""What every modelled chip has: vendor MADs, CR-space, GeneralInfo, reset and saved state."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from struct import Struct, pack
from typing import Any, ClassVar, NamedTuple

from ibspark.device.chips import CR_SPACE_LOCKED, HARDWARE_ID, Chip
from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import CLASS_PORT_INFO
from ibspark.mad.packet import SMP_CLASSES, Class, Header, Method, Status
from ibspark.sim.agents import class_port_info
from ibspark.sim.chips.options import FIXED_AT_FACTORY, Options, numbers, parse_option
from ibspark.sim.chips.part import Part
from ibspark.sim.chips.spec import ChipSpec
from ibspark.sim.chips.storage import PowerCut, Storage
from ibspark.sim.node import Board
from ibspark.sim.reply import refuse, reply
from ibspark.values import Guids, Version
from ibspark.vsmad.wire import (
    SMP_CR_PAYLOAD,
    VENDOR_PAYLOAD,
    CrModifier,
    CrRecord,
    GeneralInfo,
    VendorAttribute,
)

RECOVERY_GUID = 0x0002C9000100D050  # what a chip with nothing to boot calls itself
GET, SET = int(Method.GET), int(Method.SET)
_ALL_BITS = 0xFFFFFFFF
_MOST_RECORDS = 18
_RECORD = Struct(">3I")  # a CrRecord
# By class: its name in the option `cr_classes`, where its data starts, and how many dwords fit.
_CR_ROUTES: dict[int, tuple[str, int, int]] = {
    Class.VENDOR_09: ("09", VENDOR_PAYLOAD, 56),
    Class.VENDOR_0A: ("0a", VENDOR_PAYLOAD, 56),
    **dict.fromkeys(SMP_CLASSES, ("smp", SMP_CR_PAYLOAD, 14)),
}

Handler = Callable[[Any, bytes], bytes | None]
Handlers = dict[bytes, Handler]


class Firmware(NamedTuple):
    fw_version: Version
    psid: str
    guids: Guids
    start: int = 0  # where in flash it came from


def serving(
    handler: Handler, attribute: int, classes: Any = (Class.VENDOR_0A,), methods: Any = (GET, SET)
) -> Handlers:
    """Entries for `HANDLERS`, whose keys are a MAD's first four bytes and its attribute."""
    return {
        bytes([1, mad_class, 1, method]) + attribute.to_bytes(2): handler
        for mad_class in classes
        for method in methods
    }


@lru_cache(maxsize=1024)
def _cr_modifier(raw: bytes) -> tuple[int, int, int]:
    fields = CrModifier(raw)
    return fields.mode, fields.address_high << 16 | fields.address_low, fields.count


class SimChip(Part):
    """A chip that answers no vendor MAD, with the makings of those that do."""

    STATE: ClassVar[tuple[str, ...]] = ("running", "booted_at")
    HANDLERS: ClassVar[Handlers] = {}
    ID_ADDRESS = HARDWARE_ID
    running = True
    booted_at = 0.0

    def __init__(self, board: Board, chip: Chip, spec: ChipSpec, revision: int) -> None:
        assert spec.fw_version is not None and spec.psid is not None
        self.board, self.chip, self.spec, self.revision = board, chip, spec, revision
        self.options = Options(**spec.options)
        self.device_id = self.options.device_id or chip.device_ids[0]
        self.firmware = Firmware(spec.fw_version, spec.psid, spec.guids)
        self.guids = spec.guids
        self.booted_at = board.now()
        self.words: dict[int, int] = {}  # CR-space that is plain memory
        self.parts: dict[str, Part] = {}

    # What tests look at

    @property
    def fw_version(self) -> Version:
        return self.firmware.fw_version

    @property
    def psid(self) -> str:
        return self.firmware.psid

    @property
    def writes(self) -> int:
        return self.storage.operations if self._storage_in_use else 0

    @property
    def running_copy_harmed(self) -> bool:
        return self._storage_in_use and self.storage.harmed

    @property
    def locked(self) -> bool:
        return False

    def bootable(self, cold: bool = True) -> tuple[Version, Guids] | None:
        """What the boot ROM would start now."""
        found = self.find_firmware(cold=cold)
        return found and (found.fw_version, found.guids)

    # Storage and booting

    @cached_property
    def storage(self) -> Storage:
        """Programmed at first use, so that a switch which is only asked its name costs nothing."""
        storage = self.storage = self.empty_storage()
        self.manufacture(storage)
        return storage

    @property
    def _storage_in_use(self) -> bool:
        return "storage" in vars(self)

    def empty_storage(self) -> Storage:
        return Storage(0)

    def manufacture(self, storage: Storage) -> None:
        """Program what the factory does."""

    def find_firmware(self, *, cold: bool) -> Firmware | None:
        return self.firmware

    def boot(self, *, cold: bool) -> None:
        found = self.find_firmware(cold=cold)
        if found is None and self.options.blank:
            found = Firmware(Version(0, 0, 0), "", Guids(RECOVERY_GUID, RECOVERY_GUID))
        self.running = found is not None
        self.firmware = found or self.firmware
        self.guids = self.firmware.guids
        self.booted_at = self.board.now()
        self.words.clear()
        for part in self.parts.values():
            part.power_on()

    @property
    def uptime(self) -> int:
        return max(0, int(self.board.now() - self.booted_at)) & _ALL_BITS

    # Options and saved state

    def set_option(self, name: str, value: object) -> None:
        value = parse_option(name, value)
        if name in FIXED_AT_FACTORY:
            raise IbsparkError(Code.USAGE, f"{name} can be set only when a switch is created.")
        self.options = self.options._replace(**{name: value})
        self.apply_option(name)

    def apply_option(self, name: str) -> None:
        """Do what an option does once, at the moment when it is set."""
        options = self.options
        if name == "blank" and options.blank:
            self.storage.clear()
            self.boot(cold=True)
        elif name == "cut_at":
            self.storage.cut_operation = options.cut_at and self.writes + options.cut_at
        elif name in ("cut_torn", "stuck_bits", "stuck_at"):
            self._set_faults()

    def _set_faults(self) -> None:
        stuck = numbers(self.options.stuck_bits)
        self.storage.stuck = stuck and [*stuck, self.options.stuck_at]
        self.storage.tear_seed = self.options.cut_torn

    def save(self) -> dict[str, Any]:
        """Everything that `load_chip` needs, as a flat dict of JSON values and bytes."""
        sections = {name: part.save() for name, part in self.parts.items()}
        sections["chip"] = super().save()
        if self._storage_in_use:
            sections["storage"] = self.storage.save()
        changed = zip(Options._fields, self.options, Options(), strict=True)
        return {
            "spec": self.spec._replace(options=_storable(self.spec.options))._asdict(),
            "options": _storable({name: now for name, now, usual in changed if now != usual}),
            "firmware": self.firmware,
            "words": list(self.words.items()),
        } | {f"{name}.{key}": v for name, state in sections.items() for key, v in state.items()}

    def load(self, state: dict[str, Any]) -> None:
        def section(name: str) -> dict[str, Any]:
            prefix = f"{name}."
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        super().load(section("chip"))
        self.options = Options(**state["options"])
        version, psid, guids, start = state["firmware"]
        self.firmware = Firmware(Version(*version), psid, Guids(*guids), start)
        self.guids = self.firmware.guids
        self.words = dict(state["words"])
        for name, part in self.parts.items():
            part.load(section(name))
        if stored := section("storage"):
            self.storage = self.empty_storage()
            self.storage.load(stored)
            self._set_faults()

    # MADs

    def answer(self, mad: bytes) -> bytes | None:
        if not self.running:
            return None
        handler = self.HANDLERS.get(mad[:4] + mad[16:18])
        if handler is None:
            return self.unsupported(mad)
        try:
            return handler(self, mad)
        except PowerCut:
            self.board.restart(cold=True)
            return None

    def unsupported(self, mad: bytes) -> bytes | None:
        header = Header(mad)
        if header.is_reply or self.options.silent_refusals:
            return None
        if (header.base_version, header.class_version) != (1, 1):
            return refuse(mad, Status.BAD_VERSION)
        known_method = header.method in (GET, SET)
        return refuse(mad, Status.BAD_ATTRIBUTE if known_method else Status.BAD_METHOD)

    def class_port_info(self, mad: bytes) -> bytes:
        return reply(mad, Header.SIZE, bytes(class_port_info(Class.VENDOR_0A)))

    def general_info(self, mad: bytes) -> bytes:
        major, minor, subminor = self.fw_version
        options = self.options
        # vendstat knows InfiniScale IV by its hardware id alone.
        device_id = self.chip.hardware_id if self.chip.name == "is4" else self.device_id
        info = GeneralInfo(
            revision=self.revision,
            device_id=device_id,
            uptime=self.uptime,
            short_major=major & 0xFF,
            short_minor=minor & 0xFF,
            short_subminor=subminor & 0xFF,
            psid=self.psid,
        )
        if self.chip.name != "is3":
            served = self.chip.registers and options.class_a_registers
            advertised = {"truthfully": served, "always": True, "never": False}
            info.register_access = advertised[options.advertise_registers]
            info.managed_reset = options.managed_reset
            if options.general_info_version:
                info.major, info.minor, info.subminor = self.fw_version
        return reply(mad, VENDOR_PAYLOAD, bytes(info))

    def software_reset(self, mad: bytes) -> bytes | None:
        if self.options.reset == "refused":
            return self.unsupported(mad)
        if self.options.reset != "ignored":
            self.board.restart(cold=False)
        return reply(mad)

    # CR-space

    def cr_access(self, mad: bytes) -> bytes | None:
        route, at, most = _CR_ROUTES[mad[1]]
        if route not in self.options.cr_classes:
            return self.unsupported(mad)
        mode, address, count = _cr_modifier(mad[20:24])
        if mode == CrModifier.SCATTERED:
            return self._scattered(mad, route, count)
        if mode != CrModifier.CONSECUTIVE or address % 4 or not 0 < count <= most:
            return refuse(mad, Status.BAD_FIELD)
        if mad[3] == GET:
            if self.options.cr_locked:
                return reply(mad, at, CR_SPACE_LOCKED.to_bytes(4) * count)
            return reply(mad, at, self.read_words(address, count))
        if not self.options.cr_locked:
            self.write_words(address, mad[at : at + 4 * count])
        return reply(mad)

    def _scattered(self, mad: bytes, route: str, count: int) -> bytes:
        manner, locked = self.options.scattered, self.options.cr_locked
        served = manner != "refused" and route in (("0a",) if manner == "class_a" else ("09", "0a"))
        if not served or not 0 < count <= _MOST_RECORDS:
            return refuse(mad, Status.BAD_FIELD)
        records = list(_RECORD.iter_unpack(mad[VENDOR_PAYLOAD:][: count * CrRecord.SIZE]))
        order = -1 if manner == "reversed" else 1
        read = []
        for address, data, mask in records[::order]:
            if address % 4:
                return refuse(mad, Status.BAD_FIELD)
            if mad[3] == GET:
                data = CR_SPACE_LOCKED if locked else self.read_word(address)
                read.append(_RECORD.pack(address, data, mask))
            elif not locked:
                if mask != _ALL_BITS:
                    data = self.read_word(address) & ~mask | data & mask
                self.write_word(address, data)
        return reply(mad, VENDOR_PAYLOAD, b"".join(read[::order]))

    def read_words(self, address: int, count: int) -> bytes:
        return pack(f">{count}I", *map(self.read_word, range(address, address + 4 * count, 4)))

    def write_words(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), 4):
            self.write_word(address + offset, int.from_bytes(data[offset : offset + 4]))

    def read_word(self, address: int) -> int:
        if address == self.ID_ADDRESS:
            return self.revision << 16 | self.chip.hardware_id
        return self.words.get(address, 0)

    def write_word(self, address: int, word: int) -> None:
        self.words[address] = word


VENDOR_HANDLERS = {
    **serving(SimChip.class_port_info, CLASS_PORT_INFO, methods=(GET,)),
    **serving(SimChip.general_info, VendorAttribute.GENERAL_INFO, methods=(GET,)),
    **serving(SimChip.software_reset, VendorAttribute.RESET, methods=(SET,)),
    **serving(SimChip.cr_access, VendorAttribute.CR_SPACE, (Class.VENDOR_09, Class.VENDOR_0A)),
}


def _storable(options: Any) -> dict[str, Any]:
    """Without the factory's image, which is in the saved storage already."""
    return {name: value for name, value in options.items() if name != "image"}
