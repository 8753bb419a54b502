"""Bytes that are mostly 0xff, as flash images are, held without the blank stretches."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby

from ibspark.image.model import Extent, Span
from ibspark.image.reading import PIECE, pieces
from ibspark.layout import Bytes

_BLANK = memoryview(b"\xff" * PIECE)


def blank(span: Span) -> Iterator[Extent]:
    return (Extent(piece.address, _BLANK[: piece.size]) for piece in pieces(span))


class Sparse:
    def __init__(self, extents: Iterable[Extent], size: int) -> None:
        """`extents` must be disjoint."""
        self.size = size
        self.extents = sorted(
            (Extent(address, memoryview(data)) for address, data in extents if len(data)),
            key=lambda extent: extent.address,
        )

    @classmethod
    def of(cls, data: bytes) -> "Sparse":
        extents = []
        for is_blank, group in groupby(
            range(0, len(data), PIECE), lambda address: data.startswith(_BLANK, address)
        ):
            if not is_blank:
                run = list(group)
                extents.append(Extent(run[0], data[run[0] : run[-1] + PIECE]))
        return cls(extents, len(data))

    def views(self, span: Span) -> Iterator[Extent]:
        """Every byte of `span`, in order, copying none."""
        address = span.address
        first = bisect_right(self.extents, address, key=lambda extent: extent.end)
        for extent in self.extents[first:]:
            low, high = max(address, extent.address), min(span.end, extent.end)
            if low >= high:
                break
            yield from blank(Span(address, low - address))
            yield Extent(low, extent.data[low - extent.address : high - extent.address])
            address = high
        yield from blank(Span(address, span.end - address))

    def read(self, span: Span) -> Bytes:
        parts = [view.data for view in self.views(span)]
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def patched(self, *patches: Extent) -> "Sparse":
        """These bytes with disjoint `patches` over them."""
        kept: list[Extent] = []
        address = 0
        for patch in sorted(patches, key=lambda extent: extent.address):
            kept += [*self.views(Span(address, patch.address - address)), patch]
            address = patch.end
        return Sparse([*kept, *self.views(Span(address, self.size - address))], self.size)

    def __bytes__(self) -> bytes:
        return bytes(self.read(Span(0, self.size)))

    def sha256(self) -> str:
        import hashlib

        digest = hashlib.sha256()
        for view in self.views(Span(0, self.size)):
            digest.update(view.data)
        return digest.hexdigest()
