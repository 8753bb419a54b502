"""Big-endian layouts, declared once; encoding and decoding follow from the declaration."""

from collections.abc import Iterator
from struct import Struct
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview

_WORDS = {1: Struct(">B"), 2: Struct(">H"), 4: Struct(">I"), 8: Struct(">Q")}


class Record:
    """A private copy of `SIZE` bytes, read and changed through the fields of a subclass.

    `NodeInfo(payload)` decodes, `bytes(NodeInfo(ports=36))` encodes, and both together change
    some fields and keep every other bit. Input is cut or zero-padded to `SIZE`.
    """

    SIZE: ClassVar[int]

    def __init__(self, source: Bytes = b"", /, **fields: int | str | Bytes) -> None:
        self.raw = bytearray(source[: self.SIZE]).ljust(self.SIZE, b"\0")
        for name, value in fields.items():
            getattr(type(self), name).__set__(self, value)

    def __bytes__(self) -> bytes:
        return bytes(self.raw)

    def fields(self) -> Iterator[tuple[str, Any]]:
        """Names and values in declared order. Secret fields are left out."""
        for name, field in vars(type(self)).items():
            if isinstance(field, Field) and not isinstance(field, Secret):
                yield name, getattr(self, name)


class Field(Generic[T]):
    def __init__(self, offset: int, size: int) -> None:
        self.offset = offset
        self.size = size
        self.span = slice(offset, offset + size)

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: Record, owner: type) -> T: ...
    def __get__(self, record: Record | None, owner: type) -> T | Self:
        return self if record is None else self.read(record.raw)

    def read(self, raw: Bytes) -> T:
        """This field's value in `raw`, for callers that need one field and no copy."""
        raise NotImplementedError


class Int(Field[int]):
    """An unsigned number of 1, 2, 4 or 8 bytes."""

    def __init__(self, offset: int, size: int = 4) -> None:
        super().__init__(offset, size)
        self._word = _WORDS[size]

    def read(self, raw: Bytes) -> int:
        value: int = self._word.unpack_from(raw, self.offset)[0]
        return value

    def __set__(self, record: Record, value: int) -> None:
        self._word.pack_into(record.raw, self.offset, value)


class Secret(Int):
    """A 64-bit key, which listings and traces leave out."""

    def __init__(self, offset: int) -> None:
        super().__init__(offset, 8)


class Bits(Int):
    """Bits `high` to `low` (0 is least significant) of the `size`-byte word at `offset`."""

    def __init__(self, offset: int, high: int, low: int | None = None, *, size: int = 4) -> None:
        super().__init__(offset, size)
        self._shift = high if low is None else low
        self._largest = (1 << (high - self._shift + 1)) - 1

    def read(self, raw: Bytes) -> int:
        word: int = self._word.unpack_from(raw, self.offset)[0]
        return word >> self._shift & self._largest

    def of(self, word: int) -> int:
        return word >> self._shift & self._largest

    def __set__(self, record: Record, value: int) -> None:
        if not 0 <= value <= self._largest:
            raise ValueError(f"{value:#x} does not fit its field")
        others = self._word.unpack_from(record.raw, self.offset)[0]
        others &= ~(self._largest << self._shift)
        self._word.pack_into(record.raw, self.offset, others | value << self._shift)


class Raw(Field[bytes]):
    """Bytes; a shorter value is zero-padded."""

    def read(self, raw: Bytes) -> bytes:
        return bytes(raw[self.span])

    def __set__(self, record: Record, value: Bytes) -> None:
        if len(value) > self.size:
            raise ValueError(f"{len(value)} bytes do not fit a field of {self.size}")
        record.raw[self.span] = bytes(value).ljust(self.size, b"\0")


class Text(Field[str]):
    """NUL-padded UTF-8. It comes from other hosts: show it through `values.inert`."""

    def read(self, raw: Bytes) -> str:
        return bytes(raw[self.span]).partition(b"\0")[0].decode(errors="replace")

    def __set__(self, record: Record, value: str) -> None:
        record.raw[self.span] = value.encode()[: self.size].ljust(self.size, b"\0")
