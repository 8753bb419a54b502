"""The way into a fabric, real or simulated, for programs and the command line alike."""

import os
import warnings
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypedDict, Unpack

from ibspark.api import connect as real
from ibspark.api.base import PathLike
from ibspark.api.fabric import Fabric
from ibspark.errors import IbsparkError

if TYPE_CHECKING:
    from ibspark.ops.checks import Check


class Settings(TypedDict, total=False):
    key_dir: PathLike | None
    m_key_file: PathLike | None
    vs_key_file: PathLike | None
    node_name_map: PathLike | None
    conservative: bool
    trace: PathLike | None
    state_dir: PathLike | None
    lock_dir: PathLike | None


def connect(
    adapter: str | None = None,
    port: int | None = None,
    *,
    sim: PathLike | None = None,
    **settings: Unpack[Settings],
) -> AbstractContextManager[Fabric]:
    """The fabric behind one of this host's ports, or the simulated one in the folder `sim`."""
    if (folder := _simulator(sim)) is None:
        return real.connect(adapter, port, **settings)
    from ibspark.sim.connect import connect_folder

    # A simulated change must never reach the real journal.
    settings.pop("state_dir", None)
    settings.pop("lock_dir", None)
    return connect_folder(folder, **settings)


def doctor(
    adapter: str | None = None,
    port: int | None = None,
    *,
    sim: PathLike | None = None,
    **settings: Unpack[Settings],
) -> "list[Check]":
    """The checks of this host, which may be unable to connect, then those of `Fabric.doctor`."""
    from ibspark.ops.checks import HOST_PASSED, checks_until

    if (folder := _simulator(sim)) is not None:
        with connect(sim=folder, **settings) as fabric:
            return fabric.doctor()
    try:
        with connect(adapter, port, **settings) as fabric:
            return [*HOST_PASSED, *fabric.doctor()]
    except IbsparkError as error:
        return checks_until(error)


def _simulator(given: PathLike | None) -> PathLike | None:
    """Whoever exports IBSPARK_SIM to try a script must not reach the real fabric with it."""
    if given is None and (given := os.environ.get("IBSPARK_SIM") or None):
        warnings.warn(f"IBSPARK_SIM is set: the fabric is simulated, in {given}", stacklevel=3)
    return given
