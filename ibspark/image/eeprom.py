"""One copy of InfiniScale III firmware, and the map that says where everything in it lies."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple, cast

from ibspark.errors import Code, IbsparkError
from ibspark.layout import Text
from ibspark.values import Guids


class Place(NamedTuple):
    slave: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size

    def contains(self, other: "Place") -> bool:
        return self.slave == other.slave and self.offset <= other.offset and other.end <= self.end

    def overlaps(self, other: "Place") -> bool:
        return self.slave == other.slave and self.offset < other.end and other.offset < self.end


class Segment(NamedTuple):
    slave: int
    offset: int
    data: bytes


class Checksum(NamedTuple):
    crc: str  # one of crcmod's predefined names
    place: Place
    byte_order: Literal["big", "little"]
    covers: Sequence[Place]


class CopyMap(NamedTuple):
    segments: Sequence[Place]
    fields: Mapping[str, Place]
    checksums: Sequence[Checksum]  # computed in this order


@cache
def crc_function(name: str) -> Callable[[bytes], int]:
    from crcmod.predefined import mkPredefinedCrcFun

    return cast("Callable[[bytes], int]", mkPredefinedCrcFun(name))


class EepromCopy(NamedTuple):
    map: CopyMap
    segments: Sequence[Segment]

    @classmethod
    def of(cls, copy_map: CopyMap, datas: Sequence[bytes]) -> "EepromCopy":
        if [len(data) for data in datas] != [place.size for place in copy_map.segments]:
            raise ValueError("the data does not have the sizes of the map's segments")
        pairs = zip(copy_map.segments, datas, strict=True)
        return cls(copy_map, tuple(Segment(at.slave, at.offset, bytes(data)) for at, data in pairs))

    def holding(self, datas: Sequence[bytes]) -> "EepromCopy":
        """The same map over other bytes, one for each segment."""
        return self.of(self.map, datas)

    def checksums_hold(self) -> bool:
        return all(self._read(one.place) == self._computed(one) for one in self.map.checksums)

    @property
    def guids(self) -> Guids:
        stored = (self._field("node_guid"), self._field("system_guid"))
        return Guids(*(None if guid is None else int.from_bytes(guid) for guid in stored))

    @property
    def description(self) -> str | None:
        return self._text("description")

    @property
    def serial(self) -> str | None:
        return self._text("serial")

    def personalised(self, source: "EepromCopy", guids: Guids) -> "EepromCopy":
        """This copy with the identity of `source`, and `guids` over that."""
        values = {name: source._field(name) for name in self.map.fields}
        for name, guid in zip(("node_guid", "system_guid"), guids, strict=True):
            if guid is not None:
                if name not in values:
                    raise IbsparkError(
                        Code.GUID_REFUSED,
                        "The image's map has no place for a system image GUID.",
                        "Leave out -sysguid, or add system_guid to the map.",
                    )
                values[name] = guid.to_bytes(8)
        return self.with_fields({name: data for name, data in values.items() if data is not None})

    def with_fields(self, values: Mapping[str, bytes]) -> "EepromCopy":
        """This copy with new bytes in the named fields, and its checksums recomputed."""
        copy = self
        for name, data in values.items():
            place = self.map.fields[name]
            copy = copy._written(place, data[: place.size].ljust(place.size, b"\0"))
        for checksum in self.map.checksums:
            copy = copy._written(checksum.place, copy._computed(checksum))
        return copy

    def _field(self, name: str) -> bytes | None:
        place = self.map.fields.get(name)
        return None if place is None else self._read(place)

    def _text(self, name: str) -> str | None:
        data = self._field(name)
        return None if data is None else Text(0, len(data)).read(data.rstrip(b"\xff"))

    def _find(self, place: Place) -> tuple[int, slice]:
        index = next(i for i, segment in enumerate(self.map.segments) if segment.contains(place))
        start = place.offset - self.segments[index].offset
        return index, slice(start, start + place.size)

    def _read(self, place: Place) -> bytes:
        index, inside = self._find(place)
        return self.segments[index].data[inside]

    def _written(self, place: Place, data: bytes) -> "EepromCopy":
        index, inside = self._find(place)
        datas = [segment.data for segment in self.segments]
        datas[index] = datas[index][: inside.start] + data + datas[index][inside.stop :]
        return self.holding(datas)

    def _computed(self, checksum: Checksum) -> bytes:
        crc = crc_function(checksum.crc)(b"".join(map(self._read, checksum.covers)))
        return crc.to_bytes(checksum.place.size, checksum.byte_order)
