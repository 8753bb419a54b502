"""`python -m benchmarks [PATTERN]` prints the figures of docs/performance.md, or matching rows."""

import compileall
import re
import sys
import tempfile
from pathlib import Path

import ibspark
from benchmarks import alone, side_by_side


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(pattern: str = "") -> None:
    compileall.compile_dir(Path(ibspark.__file__).parent, quiet=1)  # as installing a wheel does
    row("Work", "Added µs", "ibspark", "Peer", "Faster by")
    row(*["---"] * 5)
    for title, compare in side_by_side.cases():
        for microseconds in (200, 0):
            if re.search(pattern, f"{title} @{microseconds}"):
                with tempfile.TemporaryDirectory() as folder:
                    ours, theirs = compare(Path(folder), microseconds / 1e6)
                row(title, microseconds, ours, theirs, f"{theirs.seconds / ours.seconds:.2f}x")
    print()
    row("Work", "ibspark")
    row("---", "---")
    for title, run in alone.cases():
        if re.search(pattern, title):
            with tempfile.TemporaryDirectory() as folder:
                row(title, run(Path(folder)))


main(*sys.argv[1:2])
