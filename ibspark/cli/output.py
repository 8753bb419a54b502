"""Results on stdout, everything else on stderr. A closed terminal or pipe stops nothing."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, TextIO

import typer

from ibspark.errors import IbsparkError
from ibspark.values import Version, guid_text, inert

UNKNOWN = "unknown"


def write(stream: TextIO, text: str) -> None:
    try:
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Later writes, and the flush at exit, must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*lines: str) -> None:
    """Print results. The caller has made foreign text inert; `table` and `fields` do that."""
    write(sys.stdout, "".join(f"{line}\n" for line in lines))


def hint(text: str) -> None:
    write(sys.stderr, "".join(f"{inert(line)}\n" for line in text.split("\n")))


def coloured(text: str, colour: str, stream: TextIO) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty()
    return text if plain else typer.style(text, fg=colour)


def report(error: IbsparkError, *, as_json: bool) -> None:
    if as_json:
        say_json({"error": describe(error)})
    first, *rest = error.message.split("\n")
    write(sys.stderr, coloured(inert(first), "red", sys.stderr) + "\n")
    hint("\n".join([*rest, error.next_step, f"More: ibspark explain {error.code}"]))


def report_gaps(problems: Sequence[str]) -> None:
    if problems:
        hint("\n".join(["This list may be incomplete:", *(f"  {cell(p)}" for p in problems)]))


def describe(error: IbsparkError) -> dict[str, str]:
    return {"code": str(error.code), "message": error.message, "next_step": error.next_step}


def say_json(document: object) -> None:
    import json

    say(json.dumps(plain(document), indent=2))


def plain(value: Any, name: str = "") -> Any:
    """`value` as JSON values. A number whose name ends in `guid` becomes its hex text."""
    if isinstance(value, IbsparkError):
        return describe(value)
    if isinstance(value, Version | Path):
        return str(value)
    if isinstance(value, Enum):
        return value.name.lower()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, name.removesuffix("s")) for item in value]
    return guid_text(value) if isinstance(value, int) and name.endswith("guid") else value


def cell(value: object) -> str:
    return "-" if value is None else inert(str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(headings), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def table_with_notes(
    headings: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[object]
) -> Iterator[str]:
    """A note goes under its row, which keeps the table within 80 columns."""
    for line, note in zip(table(headings, rows), (None, *notes), strict=True):
        yield line
        if note:
            yield f"     {cell(note)}"


def fields(pairs: Iterable[tuple[str, object]], width: int = 22) -> list[str]:
    """`  Name:   value` lines, as `query` prints them."""
    return [
        f"  {name + ':':{width}} {UNKNOWN if value is None else cell(value)}".rstrip()
        for name, value in pairs
    ]


def say_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import csv
    import io

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    for row in rows:
        cells = ["" if value is None else cell(value) for value in row]
        # A spreadsheet would run a cell that starts like a formula.
        writer.writerow(f"'{c}" if c.lstrip().startswith(tuple("=+-@")) else c for c in cells)
    write(sys.stdout, text.getvalue())
