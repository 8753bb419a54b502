"""The Python API on a simulated fabric, in this process and on its virtual clock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ibspark.api.base import PathLike
from ibspark.api.connect import connect
from ibspark.api.fabric import Fabric
from ibspark.sim.fabric import SimFabric
from ibspark.sim.inprocess import SimTransport
from ibspark.sim.store import opened


def connect_model(
    model: SimFabric, state_dir: PathLike, **settings: Any
) -> AbstractContextManager[Fabric]:
    """`settings` are those of `ibspark.connect`. The host's journal and keys are never used."""
    settings["key_dir"] = settings.get("key_dir") or state_dir
    return connect(
        transport=SimTransport(model),
        clock=model.clock,
        state_dir=state_dir,
        lock_dir=state_dir,
        **settings,
    )


@contextmanager
def connect_folder(folder: PathLike, **settings: Any) -> Iterator[Fabric]:
    """What `--sim` does: the fabric that `ibspark sim create` made, saved again on exit."""
    with (
        opened(Path(folder)) as model,
        connect_model(model, Path(folder, "state"), **settings) as f,
    ):
        yield f
