"""Local files: bounded reads of what users wrote, and writes that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ibspark.errors import Code, IbsparkError

MAX_TEXT_BYTES = 64 << 20


def read_text(path: Path) -> str:
    """A user's text file, with any BOM dropped and every line ending made `\\n`."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise IbsparkError(Code.BAD_FILE, f"Cannot read {path}: {error.strerror}.") from error
    if len(text) > MAX_TEXT_BYTES:
        raise IbsparkError(Code.BAD_FILE, f"{path} is larger than {MAX_TEXT_BYTES >> 20} MiB.")
    if "\0" in text:
        raise IbsparkError(Code.BAD_FILE, f"{path} is not UTF-8 text (UTF-16, or binary).")
    return text


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered, stripped lines, without blank ones and those that start with `#`."""
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


@contextmanager
def new_file(path: Path, *, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Write `path` atomically. The place is checked on entry, before any work is spent."""
    _refuse_existing(path, overwrite)
    partial = path.parent / f".{path.name}.{os.urandom(4).hex()}.partial"
    with local_errors(path):
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _refuse_existing(path, overwrite)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def local_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IbsparkError(Code.LOCAL_WRITE, f"Cannot write {path}: {error.strerror}.") from error


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise IbsparkError(Code.LOCAL_WRITE, f"Cannot write {path}: it is a folder.")
    if not overwrite and os.path.lexists(path):
        raise IbsparkError(Code.FILE_EXISTS, f"{path} already exists.")
