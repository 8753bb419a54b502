"""Finding images in files, zips and vendor archives, and fetching them again by their route."""

import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from ibspark.errors import Code, IbsparkError
from ibspark.image import limits
from ibspark.image.backup import MANIFEST_START
from ibspark.image.formats import HEAD_SIZE, is_image, parse_image, peek_payload
from ibspark.image.mfa import MFA2_MAGIC, MFA_MAGIC, Bundle, Mfa, Mfa2
from ibspark.image.model import Image
from ibspark.values import Version, inert

ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")

# The way to an image inside a file: the number of each zip member, then its address in an archive.
Route = tuple[int, ...]


class Origin(NamedTuple):
    path: Path
    route: Route = ()

    def then(self, step: int) -> "Origin":
        return Origin(self.path, (*self.route, step))


class Entry(NamedTuple):
    format: str | None  # None where only expanding the archive would tell
    fw_version: Version
    psid: str
    source: str
    hardware_ids: tuple[int, ...] | None
    origin: Origin


class Blob(Protocol):
    """A file, or a member of a zip."""

    source: str
    size: int

    def read(self, size: int) -> bytes:
        """Its first bytes."""

    def seekable(self) -> AbstractContextManager[IO[bytes]]: ...


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot read {inert(str(path))}: {error.strerror}."
        raise IbsparkError(Code.IMAGE_UNREADABLE, message) from None


class File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.source = inert(str(path))
        with readable(path):
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            message = f"{self.source} is a pipe, socket or device, not a file."
            raise IbsparkError(Code.IMAGE_UNREADABLE, message, "Save the firmware to a file first.")
        self.size = status.st_size

    def read(self, size: int) -> bytes:
        with self.seekable() as file:
            return file.read(size)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        with readable(self._path), self._path.open("rb") as file:
            yield file


def _bundle_type(head: bytes) -> type[Bundle] | None:
    return Mfa if head.startswith(MFA_MAGIC) else Mfa2 if head.startswith(MFA2_MAGIC) else None


def _members(file: IO[bytes], source: str) -> Sequence[Blob]:
    from ibspark.image.zips import members

    return members(file, source)


def _is_backup(members: Sequence[Blob]) -> bool:
    return any(first.read(len(MANIFEST_START)) == MANIFEST_START for first in members[:1])


def _parse(blob: Blob) -> Image:
    limits.IMAGE_SIZE.check(blob.size, blob.source)
    return parse_image(blob.read(blob.size), blob.source)


class Survey:
    """One pass over everything that the user named, within limits that hold for all of it."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.first_image: dict[Origin, Image] = {}  # most commands have one, and read it once
        self.ignored_img: str | None = None
        self._files = self._expanded = 0
        self._folders: set[tuple[int, int]] = set()

    def add_path(self, path: Path, depth: int = 0) -> None:
        with readable(path):
            status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            self._add_folder(path, status, depth)
        elif depth == 0 or stat.S_ISREG(status.st_mode):
            self._add(File(path), Origin(path), named=depth == 0)

    def _add_folder(self, path: Path, status: os.stat_result, depth: int) -> None:
        limits.FOLDER_DEPTH.check(depth + 1, inert(str(path)))
        if (status.st_dev, status.st_ino) not in self._folders:  # links can lead back
            self._folders.add((status.st_dev, status.st_ino))
            with readable(path):
                children = sorted(path.iterdir())
            self._count(len(children), 0, inert(str(path)))
            for child in children:
                self.add_path(child, depth + 1)

    def _count(self, files: int, expanded: int, source: str) -> None:
        self._files += files
        self._expanded += expanded
        limits.FILES.check(self._files, source)
        limits.EXPANDED_SIZE.check(self._expanded, source)
        limits.IMAGES.check(len(self.entries), source)

    def _add(self, blob: Blob, origin: Origin, *, named: bool = False) -> None:
        head = blob.read(HEAD_SIZE)
        if head.startswith(ZIP_MAGIC):
            limits.ZIP_DEPTH.check(len(origin.route) + 1, blob.source)
            with blob.seekable() as file:
                members = _members(file, blob.source)
                # A backup among firmware files is one switch's past, not a release to offer.
                if named or not _is_backup(members):
                    self._add_members(members, origin, blob.source)
        elif bundle_type := _bundle_type(head):
            with blob.seekable() as file:
                self._add_bundle(bundle_type(file, blob.source), origin)
        elif named or is_image(head):
            image = _parse(blob)
            self.first_image = self.first_image or {origin: image}
            ids = tuple(image.hardware_ids)
            self.entries.append(
                Entry(image.format, image.fw_version, image.psid, image.source, ids, origin)
            )
        elif blob.source.lower().endswith(".img"):
            self.ignored_img = blob.source
        self._count(0, 0, blob.source)

    def _add_members(self, members: Sequence[Blob], origin: Origin, source: str) -> None:
        self._count(len(members), sum(member.size for member in members), source)
        for number, member in enumerate(members):
            self._add(member, origin.then(number))

    def _add_bundle(self, bundle: Bundle, origin: Origin) -> None:
        self._count(0, max((item.span.end for item in bundle.items), default=0), bundle.source)
        unstated = (item.span.address for item in bundle.items if item.fw_version is None)
        peeked = {
            item.span: peek_payload(data, f"{bundle.source}:{item.psid}")
            for item, data in bundle.expand(unstated)
        }
        for item in bundle.items:
            source, inner = f"{bundle.source}:{item.psid}", origin.then(item.span.address)
            if item.fw_version is not None:
                self.entries.append(Entry(None, item.fw_version, item.psid, source, None, inner))
            elif seen := peeked[item.span]:
                self.entries.append(
                    Entry(seen.format, seen.fw_version, item.psid, source, seen.hardware_ids, inner)
                )


def fetch(blob: Blob, routes: Collection[Route]) -> Iterator[tuple[Route, Image]]:
    """The images at `routes`, checked in full. Each container is opened and streamed once."""
    if () in routes:
        yield (), _parse(blob)
        return
    onward = defaultdict(set)
    for first, *rest in routes:
        onward[first].add(tuple(rest))
    bundle_type = _bundle_type(blob.read(HEAD_SIZE))
    with blob.seekable() as file:
        if bundle_type:
            for item, data in bundle_type(file, blob.source).expand(onward):
                yield (item.span.address,), parse_image(data, f"{blob.source}:{item.psid}")
            return
        for number, member in enumerate(_members(file, blob.source)):
            if number in onward:
                for route, image in fetch(member, onward[number]):
                    yield (number, *route), image
