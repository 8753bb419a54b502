"""The two 16-bit CRCs of the flash formats."""

from collections.abc import Callable
from functools import cache
from typing import cast

from ibspark.layout import Bytes

CRC16_OF_NOTHING = 0x0955


@cache
def _function(initial: int, reflected: bool, final: int) -> Callable[..., int]:
    import crcmod

    return cast("Callable[..., int]", crcmod.mkCrcFun(0x1100B, initial, reflected, final))


def crc16(data: Bytes, so_far: int = CRC16_OF_NOTHING) -> int:
    return _function(CRC16_OF_NOTHING, False, 0xFFFF)(data, so_far)


def sealed(data: Bytes) -> bytes:
    """`data`, then a dword that holds its CRC."""
    return bytes(data) + crc16(data).to_bytes(4)


def is_sealed(data: Bytes) -> bool:
    return crc16(data[:-4]) == int.from_bytes(data[-2:])


def pointer_crc(address: int) -> int:
    """What follows an FS4 hardware pointer."""
    crc = _function(0, True, 0)(address.to_bytes(4) + bytes(2))
    return int.from_bytes(crc.to_bytes(2), "little")
