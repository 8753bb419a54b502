"""The flash gateway's lock and single commands, each a few CR-space accesses."""

from functools import lru_cache

from ibspark.device import spi
from ibspark.errors import Code, IbsparkError
from ibspark.mad.link import TRIES, Ignored
from ibspark.mad.tasks import Patience
from ibspark.vsmad.crspace import CrSpace

_LOCKED = int.from_bytes(spi.Command(locked=1).raw)
_BUSY = int.from_bytes(spi.Command(busy=1).raw)
_LOCK_SECONDS = 1
_BUSY_SECONDS = 5


@lru_cache(maxsize=128)
def command_word(
    bank: int,
    opcode: int | None,
    *,
    address: bool = False,
    size: int = 0,
    read: bool = False,
    hold: bool = False,
) -> int:
    """Without an opcode, the command continues the transfer that the last one held open."""
    command = spi.Command(
        locked=1,
        busy=1,
        enable=1,
        bank=bank,
        opcode=opcode or 0,
        opcode_phase=opcode is not None,
        address_phase=address,
        data_phase=size > 0,
        log2_bytes=max(size.bit_length() - 1, 0),
        read=read,
        hold_select=hold,
    )
    return int.from_bytes(command.raw)


class Gateway:
    name = "flash gateway"

    def __init__(self, cr: CrSpace) -> None:
        self.cr = cr
        self.token: int | None = None
        self.seen_busy = False
        self.open_bank: int | None = None  # where a transfer may be holding chip select

    async def take(self, *, left: int | None, force: bool) -> None:
        """Reading the command word takes the lock if it is free."""
        patience = Patience(_LOCK_SECONDS, "The gateway was locked")
        seen: set[int] = set()
        lost_replies = 0
        while not (seen and patience.spent):
            self.token = None if seen else 1  # if the link dies now, we may hold it
            try:
                word = await self.cr.word(spi.COMMAND, tries=1)
            except Ignored:
                lost_replies += 1
                if lost_replies == TRIES:
                    raise
                continue
            if not word & _LOCKED:
                self.token = 1
                return
            seen.add(word)
            if not patience.spent:
                await patience.pause()
        # A live holder's commands change the word; a lost read of ours leaves the lock bit alone.
        abandoned = left is not None and len(seen) == 1
        if not (force or abandoned or (lost_replies and seen == {_LOCKED})):
            self.token = None
            state = "is in use" if len(seen) > 1 else "is locked, but idle: its holder may be dead"
            raise IbsparkError(Code.LOCKED, f"The switch's flash gateway {state}.")
        self.token = 1
        last = spi.Command(word.to_bytes(4))
        self.open_bank = last.bank if last.hold_select else None
        await self.end_transfer()

    async def release(self) -> None:
        if self.token is not None:
            await self.end_transfer()
            await self.cr.write_word(spi.COMMAND, 0)
            self.token = None

    async def run(
        self, word: int, address: int | None = None, data: bytes = b"", *, tries: int = TRIES
    ) -> None:
        await self.start(word, address, data, tries=tries)
        await self.wait()

    async def start(
        self, word: int, address: int | None = None, data: bytes = b"", *, tries: int = TRIES
    ) -> None:
        if data:
            await self.cr.write(spi.DATA, data)
        if address is not None:
            await self.cr.write_word(spi.ADDRESS, address)
        await self.cr.write_word(spi.COMMAND, word, tries=tries)

    async def wait(self) -> None:
        if await self.cr.word(spi.COMMAND) & _BUSY:
            self.seen_busy = True
            patience = Patience(_BUSY_SECONDS, "The flash gateway was busy")
            while await self.cr.word(spi.COMMAND) & _BUSY:
                await patience.pause()

    async def result(self, size: int, *, combined: bool) -> bytes:
        """The last command's data. `combined` reads the busy bit and the data in one MAD."""
        if combined:
            both = await self.cr.read(spi.COMMAND, spi.DATA - spi.COMMAND + size)
            if not int.from_bytes(both[:4]) & _BUSY:
                return both[-size:]
            self.seen_busy = True
        await self.wait()
        return await self.cr.read(spi.DATA, size)

    async def end_transfer(self) -> None:
        """Drop chip select, with a last block that programs nothing."""
        if self.open_bank is not None:
            await self.wait()
            last = command_word(self.open_bank, None, size=spi.BLOCK)
            await self.run(last, data=b"\xff" * spi.BLOCK)
            self.open_bank = None
