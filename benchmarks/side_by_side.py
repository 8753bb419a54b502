"""The same work by ibspark and by the tools that it replaces."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import IBSPARK, Command, Measured, measure, mstflint, write_images
from ibspark.sim.build import fat_tree, note_fabric
from ibspark.sim.fabric import SimFabric

MIB = 1 << 20
_MODERN = ("switchx", "switchib", "switchib2", "quantum", "quantum2")
_LOOPED = 2  # switches of the plain loop that are really burnt


class Pair(NamedTuple):
    ours: Measured
    theirs: Measured


Case = Callable[[Path, float], Pair]


def _burnt(make: Callable[[], SimFabric], command: Command, latency: float, count: int) -> Measured:
    model = make()
    measured = measure(command, model, latency)
    newer = sum(s.chip.bootable()[0] > s.chip.fw_version for s in model.switches)
    if newer != count:
        raise RuntimeError(f"{command} burnt {newer} switches, not {count}")
    return measured


def burn(chip: str, folder: Path, latency: float, **options: Any) -> Pair:
    make = partial(note_fabric, chip, code_size=MIB, **options)
    (image,) = write_images(make(), folder)
    return Pair(
        _burnt(make, [IBSPARK, "-d", 8, "-i", image, "burn"], latency, 1),
        _burnt(make, [mstflint(chip), "-y", "-d", "lid-8", "-i", image, "burn"], latency, 1),
    )


def burn_again(chip: str, folder: Path, latency: float) -> Pair:
    model = note_fabric(chip, code_size=MIB)
    (image,) = write_images(model, folder)
    ours = [IBSPARK, "-d", 8, "-i", image, "burn"]
    measure(ours, model)
    model.node(8).power_cycle()
    model.settle()
    writes = model.node(8).chip.writes
    again = measure(ours, model, latency)
    if model.node(8).chip.writes != writes:
        raise RuntimeError("the same image was written again")
    theirs = [mstflint(chip), "-y", "-d", "lid-8", "-i", image, "burn"]
    return Pair(again, measure(theirs, model, latency))


def read(chip: str, ours: Command, theirs: Command, _folder: Path, latency: float) -> Pair:
    model = note_fabric(chip, code_size=MIB)
    return Pair(
        measure([IBSPARK, "-d", 8, *ours], model, latency),
        measure([mstflint(chip), "-d", "lid-8", *theirs], model, latency),
    )


def burn_64(chip: str, folder: Path, latency: float, *, parallel: bool) -> Pair:
    make = partial(fat_tree, 60, chips=[chip], code_size=MIB)
    (image,) = write_images(make(), folder)
    ours = _burnt(make, [IBSPARK, "upgrade", image, "--no-reset", "-y"], latency, 64)
    count, jobs = (64, 16) if parallel else (_LOOPED, 1)
    flint = shlex.join([str(mstflint(chip)), "-y", "-d", "lid-{}", "-i", str(image), "burn"])
    theirs = _burnt(
        make, ["sh", "-c", f"seq {count} | xargs -P{jobs} -I{{}} {flint}"], latency, count
    )
    scale = 64 // count
    return Pair(ours, theirs._replace(seconds=theirs.seconds * scale, mads=theirs.mads * scale))


def inventory(leaves: int, _folder: Path, latency: float) -> Pair:
    model = fat_tree(leaves, chips=_MODERN)
    old, new = mstflint("switchx"), mstflint("quantum")
    # Every fifth switch is a SwitchX, which only the older mstflint knows.
    script = (
        r"ibswitches | sed 's/.* lid \([0-9]*\) .*/\1/' | while read lid; do "
        f"flint={new}; [ $((lid % {len(_MODERN)})) = 1 ] && flint={old}; "
        '"$flint" -d lid-$lid query || exit; done'
    )
    return Pair(
        measure([IBSPARK, "switches"], model, latency),
        measure(["sh", "-c", f"PATH=$PATH:/usr/sbin; {script}"], model, latency),
    )


def cases() -> Iterator[tuple[str, Case]]:
    for chip in ("switchx", "switchib2", "quantum", "quantum2", "is4"):
        yield f"Burn 1 MiB, {chip}", partial(burn, chip)
    for chip, way in (("switchx", "MFBA"), ("switchib2", "MFBA"), ("quantum", "MCC")):
        yield (
            f"Burn, large writes refused, {chip} ({way})",
            partial(burn, chip, large_writes="refused"),
        )
    for chip in ("switchx", "switchib2", "quantum", "is4"):
        yield f"Verify 1 MiB, {chip}", partial(read, chip, ["verify"], ["verify"])
    yield "Back up 1 MiB, switchx", partial(read, "switchx", ["backup", "saved"], ["ri", "saved"])
    yield "Burn what is already there, switchx", partial(burn_again, "switchx")
    for chip in ("switchib2", "quantum"):
        yield f"Burn 64 {chip}, against xargs -P16", partial(burn_64, chip, parallel=True)
    yield "Burn 64 switchib2, against a loop", partial(burn_64, "switchib2", parallel=False)
    for leaves, count in ((60, 64), (240, 258)):
        yield f"Inventory of {count}", partial(inventory, leaves)
