"""Non-volatile memory: sparse, shared between switches until written, and open to faults."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import Any

from ibspark.layout import Bytes

SECTOR = 4 << 10
_BLANK = b"\xff" * SECTOR


class PowerCut(Exception):
    """Ends whatever the chip was doing."""


@lru_cache(maxsize=4096)
def _shared(sector: bytes) -> bytes:
    return sector


class Memory:
    """Bytes that start as 0xff. `read` and `write` go past every rule of the part, for tests."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.generation = 0  # moves with every change
        self._sectors: dict[int, bytes | bytearray] = {}
        # Only the sector last written is private; on moving on, it joins its equals.
        self._open_number = -1
        self._open = bytearray()

    def read(self, address: int, size: int) -> bytes:
        number, offset = divmod(address, SECTOR)
        if offset + size <= SECTOR:
            return bytes(self._sectors.get(number, _BLANK)[offset : offset + size])
        numbers = range(number, -(-(address + size) // SECTOR))
        return b"".join([self._sectors.get(n, _BLANK) for n in numbers])[offset : offset + size]

    def write(self, address: int, data: Bytes) -> None:
        self.generation += 1
        number, offset = divmod(address, SECTOR)
        if number == self._open_number and offset + len(data) <= SECTOR:
            self._open[offset : offset + len(data)] = data
            return
        done = 0
        while done < len(data):
            number, offset = divmod(address + done, SECTOR)
            if number != self._open_number:
                self._close()
                self._open_number = number
                self._open = self._sectors[number] = bytearray(self._sectors.get(number, _BLANK))
            piece = data[done : done + SECTOR - offset]
            self._open[offset : offset + len(piece)] = piece
            done += len(piece)

    def clear(self) -> None:
        self.generation += 1
        self._sectors.clear()
        self._open_number = -1

    def _close(self) -> None:
        if self._open_number < 0:
            return
        if self._open == _BLANK:
            del self._sectors[self._open_number]
        else:
            self._sectors[self._open_number] = _shared(bytes(self._open))
        self._open_number = -1

    def save(self) -> dict[str, Any]:
        self._close()
        return {"numbers": list(self._sectors), "sectors": b"".join(self._sectors.values())}

    def load(self, state: dict[str, Any]) -> None:
        self.clear()
        for index, number in enumerate(state["numbers"]):
            self._sectors[number] = _shared(state["sectors"][index * SECTOR : (index + 1) * SECTOR])


class Storage(Memory):
    """Memory as the chip changes it: each operation is counted, and can go wrong."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.operations = 0
        self.cut_operation = 0  # the count at which the power fails
        self.tear_seed = 0
        self.stuck: Sequence[int] = ()  # address, mask, value
        self.guarded: Sequence[Sequence[int]] = ()  # start and end of what firmware runs from
        self.harmed = False

    def program(self, address: int, data: bytes) -> None:
        """NOR flash: bits can only be cleared."""
        size = len(data)
        old = self.read(address, size)
        if old != _BLANK[:size]:
            data = (int.from_bytes(old) & int.from_bytes(data)).to_bytes(size)
        self.change(address, data)

    def erase(self, address: int, size: int) -> None:
        self.change(address, b"\xff" * size)

    def change(self, address: int, data: bytes) -> None:
        """One operation that leaves `data`, as an EEPROM's page write does."""
        self.operations += 1
        end = address + len(data)
        for guarded_start, guarded_end in self.guarded:
            if address < guarded_end and guarded_start < end:
                self.harmed = True
        cut = self.operations == self.cut_operation
        if cut and self.tear_seed:
            random = Random(self.tear_seed << 32 | self.operations)
            data = _torn(self.read(address, len(data)), data, random)
        self.write(address, data)
        if self.stuck and address <= self.stuck[0] < end:
            at, mask, value = self.stuck
            self.write(at, bytes([data[at - address] & ~mask | mask * value]))
        if cut:
            raise PowerCut

    def save(self) -> dict[str, Any]:
        kept = ("operations", "cut_operation", "guarded", "harmed")
        return super().save() | {name: getattr(self, name) for name in kept}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.operations, self.cut_operation = state["operations"], state["cut_operation"]
        self.guarded, self.harmed = state["guarded"], state["harmed"]


def _torn(old: bytes, new: bytes, random: Random) -> bytes:
    """Part-way from `old` to `new`: the front, the back, or a scattering of the changing bits."""
    before, after = int.from_bytes(old), int.from_bytes(new)
    changing = before ^ after
    if not changing:
        return old
    lowest = (changing & -changing).bit_length()
    back = (1 << random.randint(lowest, max(lowest, changing.bit_length() - 1))) - 1
    reached = random.choice((~back, back, random.getrandbits(8 * len(old))))
    return (before ^ changing & reached).to_bytes(len(old))


def wrap_in_page(page: bytes, offset: int, data: bytes) -> bytes:
    """A part's page buffer after `data` has come in from `offset`, wrapping at the page's end."""
    buffer = bytearray(page)
    for position, byte in enumerate(data, offset):
        buffer[position % len(page)] = byte
    return bytes(buffer)
