"""The real tools that tests compare ibspark with. `scripts/install-peers` installs them."""

import os
import shutil
from pathlib import Path

import pytest

from ibspark.sim import server

UNPACKED = Path(__file__).resolve().parent.parent / ".peers" / "bin"


def peer(name: str, *, in_band: bool = True) -> str:
    """The tool's full path. Without it the test is skipped; in CI it fails.

    `in_band=False` says that mstflint only reads a file, which needs no root.
    """
    path = shutil.which(
        name, path=os.pathsep.join([str(UNPACKED), *os.get_exec_path(), "/usr/sbin"])
    )
    if path is None:
        unavailable(f"{name} is not installed; run scripts/install-peers")
    if in_band and name.startswith("mstflint") and os.geteuid() != 0:
        unavailable(f"{name} reaches a switch only as root")
    return path


def serve(fabric, *arguments, **options):
    """The simulator's `serve`, for tests: it needs libumad2sim, which ibsim's package brings."""
    peer("ibsim")
    return server.serve(fabric, *arguments, **options)


def unavailable(reason: str):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
