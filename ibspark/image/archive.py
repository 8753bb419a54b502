"""The firmware that a user names: images, zips, vendor archives, and folders of any of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.image.containers import Entry, File, Origin, Survey, fetch
from ibspark.image.formats import unknown_format
from ibspark.image.model import FlashImage, Image
from ibspark.image.reading import damaged
from ibspark.values import inert

__all__ = ["Entry", "Library", "open_firmware"]


def open_firmware(paths: Sequence[Path]) -> "Library":
    """List what `paths` hold. Each of them must hold some firmware."""
    survey = Survey()
    for path in dict.fromkeys(paths):
        known = len(survey.entries)
        survey.add_path(path)
        # A folder is surveyed once, so one that lies inside an earlier one adds nothing.
        if len(survey.entries) == known and not _inside(path, survey.entries):
            if survey.ignored_img:
                raise unknown_format(survey.ignored_img)
            message = f"{inert(str(path))} holds no firmware that ibspark knows."
            raise IbsparkError(Code.IMAGE_UNKNOWN, message)
    is_plain = [entry.origin for entry in survey.entries] == [Origin(path) for path in paths[:1]]
    return Library(survey.entries, survey.first_image, is_archive=not is_plain)


def _inside(folder: Path, entries: Iterable[Entry]) -> bool:
    folder = folder.resolve()
    return any(entry.origin.path.resolve().is_relative_to(folder) for entry in entries)


class Library:
    def __init__(
        self, entries: list[Entry], held: dict[Origin, Image], *, is_archive: bool
    ) -> None:
        self.entries = entries
        self.is_archive = is_archive  # False for a single plain image
        self._held = held
        self._sharing: dict[Origin, list[Entry]] = defaultdict(list)
        self._by_psid: dict[str, list[Entry]] = defaultdict(list)
        self._newest: dict[str, Entry | None] = {}
        for entry in entries:
            self._sharing[entry.origin].append(entry)
            self._by_psid[entry.psid].append(entry)

    def load(self, entries: Sequence[Entry]) -> list[Image]:
        """The image of each entry, checked in full. Ask for all at once: it costs one pass."""
        images = dict(self._images(entry.origin for entry in entries))
        return [images[entry.origin] for entry in entries]

    def verify_all(self) -> Iterator[tuple[Entry, Image]]:
        """Every entry with its image, holding one image at a time."""
        for origin, image in self._images(self._sharing):
            for entry in self._sharing[origin]:
                yield entry, image

    def newest(self, psid: str) -> Entry | None:
        if psid not in self._newest:
            entries = self._by_psid[psid]
            version = max((entry.fw_version for entry in entries), default=None)
            rivals = {entry.origin: entry for entry in entries if entry.fw_version == version}
            self._newest[psid] = self._one_of(rivals) if rivals else None
        return self._newest[psid]

    def _one_of(self, rivals: dict[Origin, Entry]) -> Entry:
        """The same firmware may be found twice; a whole file then wins over its bare payload."""
        if len(rivals) == 1:
            return next(iter(rivals.values()))
        distinct: dict[str, Entry] = {}
        for origin, image in self._images(rivals):
            fingerprint = _fingerprint(image)
            if fingerprint not in distinct or not _is_bare(image):
                distinct[fingerprint] = rivals[origin]
        first, *others = distinct.values()
        if others:
            raise IbsparkError(
                Code.AMBIGUOUS_IMAGE,
                f"{first.source} and {others[0].source} are different images, "
                f"and both are version {first.fw_version} for PSID {first.psid}.",
            )
        return first

    def _images(self, origins: Iterable[Origin]) -> Iterator[tuple[Origin, Image]]:
        routes = defaultdict(set)
        for origin in dict.fromkeys(origins):
            if origin in self._held:
                yield origin, self._held[origin]
            else:
                routes[origin.path].add(origin.route)
        for path, wanted in routes.items():
            file = File(path)
            for route, image in fetch(file, frozenset(wanted)):
                self._require_as_listed(Origin(path, route), image)
                wanted.discard(route)
                yield Origin(path, route), image
            if wanted:
                raise damaged(f"{file.source} changed while it was in use.")

    def _require_as_listed(self, origin: Origin, image: Image) -> None:
        listed = self._sharing.get(origin, [])
        versions, psids = {one.fw_version for one in listed}, {one.psid for one in listed}
        if versions != {image.fw_version} or image.psid not in psids:
            raise damaged(
                f"{image.source} holds version {image.fw_version} for PSID {image.psid}, "
                f"which is not how it was listed."
            )


def _is_bare(image: Image) -> bool:
    return isinstance(image, FlashImage) and image.bare


def _fingerprint(image: Image) -> str:
    import hashlib

    payload = image.mcc_payload() if isinstance(image, FlashImage) else None
    return image.sha256 if payload is None else hashlib.sha256(payload).hexdigest()
