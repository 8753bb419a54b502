"""Zip files, with every way in which they fail put into words."""

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from ibspark.errors import Code, IbsparkError
from ibspark.image import limits
from ibspark.image.reading import damaged
from ibspark.values import inert

_ENCRYPTED = 1
_KEPT_IN_MEMORY = 16 << 20
_FAILURES = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
)


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        reason = inert(str(error)[:200]) or "it ends early"
        raise damaged(f"{source}: The zip is truncated or corrupt ({reason}).") from None


class Member:
    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, zip_source: str) -> None:
        self._archive = archive
        self._info = info
        self.size = info.file_size
        self.source = f"{zip_source}:{inert(info.filename)}"

    def _open(self) -> IO[bytes]:
        if self._info.flag_bits & _ENCRYPTED:
            problem = "is encrypted"
        # zipfile expands its other methods without a bound on memory.
        elif self._info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            problem = "is compressed by a method other than deflate"
        elif self._info.header_offset < 0:
            raise zipfile.BadZipFile("a member starts before the file")
        else:
            return self._archive.open(self._info)
        raise IbsparkError(
            Code.IMAGE_UNREADABLE, f"{self.source} {problem}.", "Unzip it, and give its contents."
        )

    def read(self, size: int) -> bytes:
        with _explained(self.source), self._open() as file:
            return file.read(size)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """A copy of the member: seeking inside the zip would expand it again each time."""
        limits.ARCHIVE_SIZE.check(self.size, self.source)
        with io.BytesIO() if self.size <= _KEPT_IN_MEMORY else tempfile.TemporaryFile() as copy:
            with _explained(self.source), self._open() as file:
                shutil.copyfileobj(file, copy)
            yield copy


class _Listing:
    """The file as zipfile sees it while it loads the directory, which it does in one read."""

    def __init__(self, file: IO[bytes], source: str) -> None:
        self._file = file
        self._source = source
        self.done = False

    def read(self, size: int = -1) -> bytes:
        if not self.done:
            limits.INDEX_SIZE.check(size, self._source)
        return self._file.read(size)

    def __getattr__(self, name: str) -> object:
        return getattr(self._file, name)


def members(file: IO[bytes], source: str) -> list[Member]:
    listing = _Listing(file, source)
    with _explained(source):
        archive = zipfile.ZipFile(cast("IO[bytes]", listing))
    listing.done = True
    infos = archive.infolist()
    return [Member(archive, info, source) for info in infos if not info.filename.endswith("/")]
