"""Unmodified programs on a simulated fabric, through libumad2sim and in real time."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.sim.fabric import SimFabric
from ibspark.sim.umad2sim import Server

_LIBRARY_PLACES = ("lib/*-linux-*", "lib64", "lib", "local/lib")
# The first two would lead the library to another server; the last would bypass it.
_UNSET = ("IBSIM_SERVER_NAME", "IBSIM_SERVER_PORT", "IBSPARK_SIM")
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


class Served(NamedTuple):
    env: dict[str, str]  # the whole environment for a client
    cwd: Path  # a scratch folder; any writable one will do
    lock: AbstractContextManager[object]  # hold it to change the fabric while clients run


@contextmanager
def serve(
    fabric: SimFabric, latency: float = 0.0, env: Mapping[str, str] | None = None
) -> Iterator[Served]:
    """Answer any number of clients from a thread, adding `latency` seconds to each round trip."""
    environment = {k: v for k, v in {**os.environ, **(env or {})}.items() if k not in _UNSET}
    preload = f"{_library()} {environment.get('LD_PRELOAD', '')}".strip()
    with tempfile.TemporaryDirectory(prefix="ibspark-") as scratch:
        server = Server(fabric, latency)
        # Without a SIM_HOST, whatever it names, the library prints a warning.
        environment.update(LD_PRELOAD=preload, IBSIM_SOCKNAME=server.name, SIM_HOST="host")
        thread = threading.Thread(target=server.run, name="umad2sim", daemon=True)
        thread.start()
        try:
            yield Served(environment, Path(scratch), server.lock)
        finally:
            server.stop()
            thread.join()
            server.close()
            if server.failure:
                raise server.failure


def run_under(
    fabric: SimFabric,
    argv: Sequence[str | Path],
    *,
    latency: float = 0.0,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> int:
    """Run a command to its end, passing signals on. The result is its status as a shell has it.

    `env` is added to our own environment.
    """
    if not os.access(cwd or ".", os.W_OK):
        raise IbsparkError(
            Code.LOCAL_WRITE,
            "libumad2sim keeps its files in the current folder, which is not writable.",
            "Run the command from a folder that you can write to.",
        )
    with serve(fabric, latency, env) as served:
        try:
            child = subprocess.Popen(argv, env=served.env, cwd=cwd)
        except OSError as error:
            message = f"Cannot run {argv[0]}: {error.strerror}."
            raise IbsparkError(Code.USAGE, message, "Check the command after `--`.") from error
        with child, _passing_signals_to(child):
            status = child.wait()
    return status if status >= 0 else 128 - status


@contextmanager
def _passing_signals_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        # The terminal sends Ctrl-C to the child too, and a second one could mean more to it.
        if number not in _KEYBOARD_SIGNALS or not _in_foreground():
            child.send_signal(number)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (*_KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP):
                handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _library() -> Path:
    for place in _LIBRARY_PLACES:
        for path in Path("/usr").glob(f"{place}/umad2sim/libumad2sim.so"):
            return path
    raise IbsparkError(
        Code.NO_LIBRARY,
        "libumad2sim, which leads other programs to the simulator, is not installed.",
        "Install it with `apt install libumad2sim0` or `dnf install ibsim`.",
    )
