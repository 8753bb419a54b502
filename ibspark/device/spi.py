"""The flash gateway of InfiniScale IV and SwitchX, and the SPI flash parts behind it."""

from enum import IntEnum

from ibspark.layout import Bits, Record

COMMAND = 0xF0400
ADDRESS = 0xF0404
DATA = 0xF0410
BANK_MASK = 0xF0420  # SwitchX: bits 3:0 enable the banks
BLOCK = 16
PAGE = 256
SMALL_SECTOR = 4 << 10
LARGE_SECTOR = 64 << 10


class Opcode(IntEnum):
    WRITE_STATUS = 0x01
    PROGRAM = 0x02
    READ = 0x03
    STATUS = 0x05
    WRITE_ENABLE = 0x06
    ERASE_4K = 0x20
    JEDEC_ID = 0x9F
    ERASE_64K = 0xD8


class Command(Record):
    SIZE = 4
    locked = Bits(0, 31)  # reading it clear takes the lock; writing 0 releases it
    busy = Bits(0, 30)
    opcode = Bits(0, 23, 16)
    enable = Bits(0, 13)
    bank = Bits(0, 12, 11)
    log2_bytes = Bits(0, 10, 8)
    hold_select = Bits(0, 5)
    data_phase = Bits(0, 4)
    address_phase = Bits(0, 3)
    opcode_phase = Bits(0, 2)
    read = Bits(0, 0)


# Erase sizes by JEDEC vendor and type, the part's default first. Parts that need a status write or
# byte programming (Atmel AT25DF, SST25) are absent, and so refused.
_BOTH = (SMALL_SECTOR, LARGE_SECTOR)
ERASE_SIZES: dict[tuple[int, int], tuple[int, ...]] = {
    (0x20, 0x71): _BOTH,  # M25PX
    (0x20, 0xBA): _BOTH,  # N25Q
    (0xEF, 0x40): _BOTH,  # W25Q
    (0xEF, 0x70): _BOTH,  # W25Q
    (0xC2, 0x20): _BOTH,  # MX25L
    (0x01, 0x40): _BOTH,  # S25FL1-K
    (0x01, 0x60): _BOTH,  # S25FL-L
    (0x9D, 0x60): _BOTH,  # IS25LP
    (0xC8, 0x40): _BOTH,  # GD25
    (0x20, 0x20): (LARGE_SECTOR,),  # M25P
    (0x01, 0x02): (LARGE_SECTOR,),  # S25FL-P
    (0xEF, 0x30): (SMALL_SECTOR,),  # W25X
}
