"""The chip table."""

from typing import Literal, NamedTuple

from ibspark.layout import Bits

HARDWARE_ID = 0xF0014  # bits 15:0 the id, 23:16 the revision
HARDWARE_ID_IS3 = 0x60014
CR_SPACE_LOCKED = 0xBAD0CAFE


class BootAddress(NamedTuple):
    """The CR-space word that tells a software reset which copy to start."""

    address: int
    shift: int = 0
    low_bits: int = 0

    def word(self, start: int) -> int:
        return start << self.shift | self.low_bits


class Chip(NamedTuple):
    name: str
    title: str
    hardware_id: int
    device_ids: tuple[int, ...]  # in NodeInfo
    image_format: Literal["img", "fs2", "fs3", "fs4"] | None = None  # None: never written
    boot_address: BootAddress | None = None
    # CR-space fields (offsets are addresses) that are non-zero while firmware owns the flash.
    flash_owned: tuple[Bits, ...] = ()
    registers: bool = False
    mgir: bool = False
    mcc: bool = False
    semaphore: bool = False
    runs_from_flash: bool = False
    last_magic: int = 0x1000000  # the highest address at which a copy can start


_OWNED_BY_CACHE = (Bits(0xF0408, 25, 0), Bits(0xF040C, 23, 16))

_SWITCHIB = Chip(
    "switchib",
    "Switch-IB",
    0x247,
    (0xCB20,),
    "fs3",
    BootAddress(0xF0000, shift=8),
    _OWNED_BY_CACHE,
    registers=True,
    mgir=True,
    runs_from_flash=True,
)

CHIPS = {
    chip.name: chip
    for chip in (
        Chip("is3", "InfiniScale III", 0xB924, (0xB924,), "img"),
        Chip(
            "is4",
            "InfiniScale IV",
            0x1B3,
            (0xBD36, 0xBD35, 0xBD34),
            "fs2",
            # mstflint added the 6 for as long as this chip was current; its meaning is unknown.
            BootAddress(0xF0000, shift=8, low_bits=6),
            last_magic=0x100000,
        ),
        Chip(
            "switchx",
            "SwitchX",
            0x245,
            (0xC738, 0xC739, 0xC73A, 0xC73B),
            "fs2",
            BootAddress(0xF0000, shift=8),
            _OWNED_BY_CACHE,
            registers=True,
            runs_from_flash=True,
        ),
        _SWITCHIB,
        _SWITCHIB._replace(
            name="switchib2", title="Switch-IB 2", hardware_id=0x24B, device_ids=(0xCF08,)
        ),
        Chip(
            "quantum",
            "Quantum",
            0x24D,
            (0xD2F0,),
            "fs4",
            BootAddress(0xF0080),
            (Bits(0xF0440, 25, 0), Bits(0xF0448, 23, 16)),
            registers=True,
            mgir=True,
            mcc=True,
            runs_from_flash=True,
        ),
        Chip(
            "quantum2",
            "Quantum-2",
            0x257,
            (0xD2F2,),
            "fs4",
            BootAddress(0xF1000),
            (Bits(0xF0484, 31, 0), Bits(0xF0488, 31, 24)),
            registers=True,
            mgir=True,
            mcc=True,
            semaphore=True,
            runs_from_flash=True,
        ),
        Chip("quantum3", "Quantum-3", 0x25B, (0xD2F4,), registers=True, mgir=True),
    )
}


def by_hardware_id(hardware_id: int) -> Chip | None:
    return next((chip for chip in CHIPS.values() if chip.hardware_id == hardware_id), None)


def by_device_id(device_id: int) -> Chip | None:
    return next((chip for chip in CHIPS.values() if device_id in chip.device_ids), None)


def unknown_chip(device_id: int) -> Chip:
    return Chip(f"unknown-{device_id:#06x}", f"device {device_id:#06x}", 0, (device_id,))
