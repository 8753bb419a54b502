"""Opening a fabric."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ibspark.api.base import PathLike
from ibspark.api.fabric import Fabric
from ibspark.fabric.subnet import Subnet
from ibspark.journal import Journal, default_state_dir
from ibspark.mad.client import Client
from ibspark.mad.keys import Keys, opensm_cache
from ibspark.mad.transport import Clock, SystemClock, Transport
from ibspark.ops.session import Session

# All users must share it, and on most distributions only root may write to /run/lock.
_LOCK_DIR = "/dev/shm"


@contextmanager
def connect(
    adapter: str | None = None,
    port: int | None = None,
    *,
    key_dir: PathLike | None = None,
    m_key_file: PathLike | None = None,
    vs_key_file: PathLike | None = None,
    node_name_map: PathLike | None = None,
    conservative: bool = False,
    trace: PathLike | None = None,
    state_dir: PathLike | None = None,
    lock_dir: PathLike | None = None,
    transport: Transport | None = None,
    clock: Clock | None = None,
) -> Iterator[Fabric]:
    """The fabric behind one of this host's InfiniBand ports, or behind `transport`."""
    keys = Keys(Path(key_dir or opensm_cache()), _path(m_key_file), _path(vs_key_file))
    clock = clock or SystemClock()
    with ExitStack() as stack:
        loop = stack.enter_context(closing(clock.new_loop()))
        if transport is None:
            from ibspark.mad.umad import UmadTransport, load_library

            transport = UmadTransport(load_library(), adapter, port)
        stack.callback(transport.close)
        if trace is not None:
            from ibspark.mad.trace import tracing

            transport = stack.enter_context(tracing(transport, Path(trace), clock))
        subnet = Subnet(Client(transport, loop), keys, transport.port, _path(node_name_map))
        journal = stack.enter_context(closing(Journal(Path(state_dir or default_state_dir()))))
        locks = Path(lock_dir or os.environ.get("IBSPARK_LOCK_DIR") or _LOCK_DIR)
        yield Fabric(
            Session(
                subnet, clock, journal, locks, rivals=transport.rivals, conservative=conservative
            )
        )


def _path(name: PathLike | None) -> Path | None:
    return None if name is None else Path(name)
