"""Timing one process against a simulated fabric."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ibspark.sim.chips import next_sample
from ibspark.sim.fabric import SimFabric
from ibspark.sim.server import serve

IBSPARK = str(Path(sys.executable).with_name("ibspark"))
_PEERS = Path(__file__).resolve().parent.parent / ".peers" / "bin"
Command = Sequence[str | int | Path]


class Measured(NamedTuple):
    seconds: float
    mads: int
    megabytes: float  # the peak of the largest process

    def __str__(self) -> str:
        mads = f"{self.mads:,} MADs, " if self.mads else ""
        return f"{self.seconds:.2f} s, {mads}{self.megabytes:.0f} MB"


def mstflint(chip: str) -> Path:
    return _PEERS / ("mstflint-4.16" if chip in ("is4", "switchx") else "mstflint-4.31")


def write_images(model: SimFabric, folder: Path) -> list[Path]:
    """A newer image for each chip of the fabric."""
    specs = {switch.chip.spec.name: switch.chip.spec for switch in model.switches}
    paths = []
    for name, content in map(next_sample, specs.values()):
        (folder / name).write_bytes(content)
        paths.append(folder / name)
    return paths


def measure(command: Command, model: SimFabric | None = None, latency: float = 0) -> Measured:
    """It must succeed. Without `model` it gets no fabric."""
    with tempfile.TemporaryDirectory(prefix="ibspark-bench-") as scratch:
        if model is None:
            return _timed(command, None, Path(scratch))
        model.clock.time += 60  # long since booted
        for switch in model.switches:
            _ = switch.chip.storage  # programmed at first use, which must not be on anyone's time
        before = model.mads
        state = {"IBSPARK_STATE_DIR": scratch, "IBSPARK_LOCK_DIR": scratch}
        with serve(model, latency, state) as served:
            return _timed(command, served.env, served.cwd)._replace(mads=model.mads - before)


def _timed(command: Command, env: dict[str, str] | None, cwd: Path) -> Measured:
    # GNU time is the parent, since a child of ours would count our memory as its own.
    words = ["/usr/bin/time", "-f", "%M", "-o", str(cwd / "peak"), *map(str, command)]
    start = time.perf_counter()
    done = subprocess.run(words, env=env, cwd=cwd, capture_output=True, text=True, input="")
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return Measured(seconds, 0, int((cwd / "peak").read_text()) / 1024)
