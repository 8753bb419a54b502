"""Every other command, with no peer to compare: small and large, command line and Python."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import IBSPARK, Command, Measured, measure, mstflint, write_images
from benchmarks.side_by_side import MIB
from ibspark.sim import store
from ibspark.sim.build import fat_tree, note_fabric
from ibspark.sim.samples import sample_image
from ibspark.values import Version

LATENCY = 200e-6
_REPEATS = 7
Case = Callable[[Path], Measured | str]


def median(run: Callable[[], Measured]) -> Measured:
    return sorted(run() for _ in range(_REPEATS))[_REPEATS // 2]


def start_up(command: Command, _folder: Path) -> Measured:
    return median(lambda: measure(command))


def on_one(chip: str, command: Command, _folder: Path) -> Measured:
    model = note_fabric(chip)
    return median(lambda: measure(command, model, LATENCY))


def on_tree(leaves: int, command: Command, _folder: Path) -> Measured:
    return measure(command, fat_tree(leaves), LATENCY)


def change(chip: str, words: Command, folder: Path, *, after_burn: bool = False) -> str:
    model = note_fabric(chip, code_size=MIB)
    (image,) = write_images(model, folder)
    if after_burn:
        measure([IBSPARK, "-d", 8, "-i", image, "burn"], model)
        model.node(8).power_cycle()
        model.settle()
    before = model.node(8).chip.writes
    command = [IBSPARK, "-y", "-d", 8, *(image if word == "IMAGE" else word for word in words)]
    measured = measure(command, model, LATENCY)
    return f"{measured}, {model.node(8).chip.writes - before:,} writes"


def large_file(folder: Path) -> str:
    image = folder / "large.bin"
    larger = {"FLASH_SIZE": {"quantum2": 32 * MIB}, "LOG2_SLOT": 24}
    with patch.multiple("ibspark.sim.samples.flash", **larger):
        image.write_bytes(sample_image("quantum2", Version(31, 1, 1), "MT_1", code_size=12 * MIB))
    ours = median(lambda: measure([IBSPARK, "-i", image, "verify"]))
    theirs = median(lambda: measure([mstflint("quantum2"), "-i", image, "verify"]))
    return f"{ours}; mstflint {theirs}"


def many_at_once(folder: Path) -> Measured:
    model = fat_tree(238, spines=18, chips=["switchib2"], code_size=MIB)
    (image,) = write_images(model, folder)
    return measure([IBSPARK, "upgrade", image, "--no-reset", "-y", "-j", 256], model, LATENCY)


def whole_upgrade(leaves: int, spines: int | None, folder: Path) -> str:
    """In process, so the simulator's own time and memory are included."""
    model = fat_tree(leaves, spines=spines, code_size=1024)
    store.create(folder / "lab", model)
    measured = measure([IBSPARK, "--sim", folder / "lab", "upgrade", folder / "lab", "-y"])
    count = len(model.switches)
    each = (
        f"{1000 * measured.seconds / count:.0f} ms and {1024 * measured.megabytes / count:.0f} kB"
    )
    return f"{count:,} switches: {measured}; {each} each"


def python(statement: str) -> Command:
    return [sys.executable, "-c", f"import ibspark\nwith ibspark.connect() as fabric: {statement}"]


def cases() -> Iterator[tuple[str, Case]]:
    for flag in ("--version", "--help"):
        yield f"`{flag}`", partial(start_up, [IBSPARK, flag])
    for chip in ("is3", "is4", "switchx", "switchib2", "quantum2"):
        yield f"`query`, {chip}", partial(on_one, chip, [IBSPARK, "-d", 8, "query"])
    yield (
        "Python `query()`, quantum2",
        partial(on_one, "quantum2", python("fabric.switch(8).query()")),
    )
    for words in ("port 16", "counters", "ping", "doctor"):
        target = [] if words == "doctor" else ["-d", 8]
        yield f"`{words}`", partial(on_one, "quantum2", [IBSPARK, *target, *words.split()])
    for words in ("switches", "show ports", "show links", "-d leaf-9 query", "-d 9 port 3"):
        yield f"`{words}`, 258 switches", partial(on_tree, 240, [IBSPARK, *words.split()])
    yield "Python `switches()`, 258 switches", partial(on_tree, 240, python("fabric.switches()"))
    guid = ["-guid", "0x1b0d5555000000"]
    yield "`burn`, is3, 128 KiB", partial(change, "is3", ["-i", "IMAGE", "burn"])
    yield "`set-guid`, is3", partial(change, "is3", [*guid, "-i", "IMAGE", "set-guid"])
    yield "`set-guid`, switchx", partial(change, "switchx", [*guid, "set-guid"])
    yield "`rollback`, switchib2", partial(change, "switchib2", ["rollback"], after_burn=True)
    yield "`-i FILE verify`, 32 MiB with 12 MiB of code", large_file
    yield "256 burns of 1 MiB at once", many_at_once
    yield "`--sim upgrade`, small", partial(whole_upgrade, 186, 14)
    yield "`--sim upgrade`, large", partial(whole_upgrade, 1872, None)
