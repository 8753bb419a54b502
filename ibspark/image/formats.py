"""Recognising an image by its content."""

from collections.abc import Callable
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.image import fs2, fs3, fs4, img
from ibspark.image.flash import Copy, FlashFile
from ibspark.image.model import MAGIC_SIZE, Extent, FlashImage, Image, Reading, StoredCopy
from ibspark.image.reading import DigestMismatch, naming, read_from
from ibspark.image.sparse import Sparse
from ibspark.image.toc_check import BLANK_MAGIC
from ibspark.image.toc_copy import TocCopy

__all__ = [
    "FLASH_FORMATS",
    "HEAD_SIZE",
    "DigestMismatch",
    "FlashFormat",
    "is_image",
    "parse_image",
    "parse_payload",
    "peek_payload",
    "read_from",
    "unknown_format",
]

HEAD_SIZE = fs4.Header.SIZE


class FlashFormat(NamedTuple):
    magic: bytes
    # Given a copy's start and the flash size. It does not look at the copy's magic.
    read_copy: Callable[[int, int], Reading[StoredCopy]]


FLASH_FORMATS = {
    copy.format: FlashFormat(copy.magic, copy.read)
    for copy in (fs2.Fs2Copy, fs3.Fs3Copy, fs4.Fs4Copy)
}


def is_image(head: bytes) -> bool:
    """Whether a file that starts with these `HEAD_SIZE` bytes claims to be an image."""
    if head.startswith(fs4.MAGIC):
        return fs4.Header(head).format != fs4.FS5_FORMAT
    return head.startswith((img.MAGIC, fs2.MAGIC)) or _toc_format(head) is not None


def parse_image(data: bytes, source: str) -> Image:
    """The image in a file, checked in full."""
    if data.startswith(img.MAGIC):
        return img.parse(data, source)
    if data.startswith(BLANK_MAGIC):
        return parse_payload(data, source)
    if data.startswith(fs4.MAGIC) and not is_image(data):
        raise IbsparkError(Code.IMAGE_UNKNOWN, f"{source} is FS5, which ibspark does not read.")
    if not is_image(data):
        raise unknown_format(source)
    copy = fs4.Fs4Copy if data.startswith(fs4.MAGIC) else _toc_format(data) or fs2.Fs2Copy
    return FlashFile(Sparse.of(data), copy.read_file(len(data)), source)


def parse_payload(data: bytes, source: str) -> FlashImage:
    """An FS3 or FS4 image as MCC carries it: no device sections, and as a rule no magic."""
    copy = _toc_format(data)
    if copy is None:
        raise unknown_format(source)
    file = Sparse.of(data).patched(Extent(0, BLANK_MAGIC))
    return FlashFile(file, copy.read_file(len(data), bare=True), source)


def peek_payload(data: bytes, source: str) -> Copy | None:
    """A payload's headers, without checking its code. None if it is neither FS3 nor FS4."""
    copy = _toc_format(data)
    if copy is None:
        return None
    with naming(source):
        reading = copy.read_file(len(data), bare=True)
        return read_from(reading, lambda span: data[span.address : span.end])


def unknown_format(source: str) -> IbsparkError:
    message = f"{source} is not a firmware image or archive that ibspark knows."
    if source.lower().endswith(".img"):
        message += " The vendor's InfiniScale III .img format is unpublished."
    return IbsparkError(Code.IMAGE_UNKNOWN, message)


def _toc_format(head: bytes) -> type[TocCopy] | None:
    magic = head[:MAGIC_SIZE]
    if magic in (fs3.MAGIC, BLANK_MAGIC) and fs3.Header(head).format == fs3.FORMAT:
        return fs3.Fs3Copy
    if magic in (fs4.MAGIC, BLANK_MAGIC) and fs4.Header(head).format == fs4.FORMAT:
        return fs4.Fs4Copy
    return None
