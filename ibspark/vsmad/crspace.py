"""The chip's configuration registers (CR-space)."""

from collections.abc import Sequence
from functools import lru_cache

from ibspark.layout import Bytes
from ibspark.mad.link import PROBE_TRIES, TRIES, Ignored, Link, Refused
from ibspark.mad.packet import PAYLOAD, Class, Method
from ibspark.vsmad.wire import (
    SMP_CR_PAYLOAD,
    VENDOR_PAYLOAD,
    CrModifier,
    CrRecord,
    VendorAttribute,
)


@lru_cache(maxsize=256)
def _modifier(mode: int, count: int, address: int = 0) -> int:
    fields = CrModifier(
        mode=mode, count=count, address_high=address >> 16, address_low=address & 0xFFFF
    )
    return int.from_bytes(fields.raw)


class Scatter:
    """Several dwords, anywhere in CR-space, for one MAD. Made once, then filled for each use."""

    def __init__(self, addresses: Sequence[int]) -> None:
        self.modifier = _modifier(CrModifier.SCATTERED, len(addresses))
        self._records = bytearray().join(
            CrRecord(address=a, mask=0xFFFFFFFF).raw for a in addresses
        )

    def holding(self, data: Bytes) -> bytearray:
        """The records, with the dwords of `data` in turn."""
        records = self._records.copy()
        values = memoryview(records).cast("I")[CrRecord.data.offset // 4 :: CrRecord.SIZE // 4]
        values[:] = memoryview(data).cast("I")
        return records


class CrSpace:
    def __init__(self, link: Link, mad_class: Class) -> None:
        self.link = link
        self._class = mad_class

    @classmethod
    async def probe(
        cls, link: Link, classes: Sequence[Class], address: int
    ) -> tuple["CrSpace", int]:
        """The first of `classes` that the switch serves, and the word at `address`."""
        *others, last = [Class.SMP] if link.directed else classes
        for mad_class in others:
            space = cls(link, mad_class)
            try:
                return space, await space.word(address, tries=PROBE_TRIES)
            except (Ignored, Refused):
                continue
        space = cls(link, last)
        return space, await space.word(address)

    async def word(self, address: int, *, tries: int = TRIES) -> int:
        return int.from_bytes(await self.read(address, 4, tries=tries))

    async def read(self, address: int, size: int, *, tries: int = TRIES) -> bytes:
        return await self._access(Method.GET, address, bytes(size), tries)

    async def write_word(self, address: int, word: int, *, tries: int = TRIES) -> None:
        await self._access(Method.SET, address, word.to_bytes(4), tries)

    async def write(self, address: int, data: Bytes) -> None:
        await self._access(Method.SET, address, data, TRIES)

    async def read_scattered(self, address: int) -> int:
        scatter = Scatter([address])
        reply = await self._scattered(Method.GET, scatter, bytes(4), PROBE_TRIES)
        return CrRecord(reply[VENDOR_PAYLOAD:]).data

    async def write_scattered(self, scatter: Scatter, data: Bytes, *, tries: int = TRIES) -> None:
        await self._scattered(Method.SET, scatter, data, tries)

    async def _scattered(self, method: Method, scatter: Scatter, data: Bytes, tries: int) -> bytes:
        return await self.link.request(
            Class.VENDOR_0A,
            method,
            VendorAttribute.CR_SPACE,
            scatter.modifier,
            scatter.holding(data),
            VENDOR_PAYLOAD,
            tries=tries,
        )

    async def _access(self, method: Method, address: int, data: Bytes, tries: int) -> bytes:
        size = len(data)
        modifier = _modifier(CrModifier.CONSECUTIVE, size // 4, address)
        if self._class == Class.SMP:
            attribute, offset, start = VendorAttribute.SMP_CR_SPACE, PAYLOAD, SMP_CR_PAYLOAD
            data = self.link.m_key.to_bytes(8) + data
        else:
            attribute, offset, start = VendorAttribute.CR_SPACE, VENDOR_PAYLOAD, VENDOR_PAYLOAD
        reply = await self.link.request(
            self._class, method, attribute, modifier, data, offset, tries=tries
        )
        return reply[start : start + size]
