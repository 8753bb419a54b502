"""Where the real port and the simulator meet: whole MADs out, whole MADs in."""

import asyncio
import selectors
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

# Called with the sender's LID, the MAD, and whether it is our own request handed back unanswered.
Receiver = Callable[[int, bytes, bool], None]


class LocalPort(NamedTuple):
    adapter: str
    number: int
    guid: int
    link_layer: str
    state: int
    physical_state: int
    lid: int
    sm_lid: int
    capabilities: int
    p_keys: tuple[int, ...]
    sm_service_level: int = 0

    def __str__(self) -> str:
        return f"{self.adapter} port {self.number}"


class Transport(Protocol):
    port: LocalPort
    rivals: tuple[LocalPort, ...]  # as good as `port`, when the user chose none

    def start(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        """Deliver what arrives to `receiver`, from callbacks of `loop`."""

    def send(self, lid: int, mad: bytes, timeout: float) -> None:
        """Send once, without waiting. An SMP directed from here goes to the permissive LID."""

    def wait(self, seconds: float) -> None:
        """Block until something has been delivered, for no longer than `seconds`."""

    def close(self) -> None: ...


class Clock(Protocol):
    def new_loop(self) -> asyncio.AbstractEventLoop:
        """The event loop whose timers follow this clock."""

    def now(self) -> float:
        """Seconds since the epoch."""


class SystemClock:
    def new_loop(self) -> asyncio.AbstractEventLoop:
        # libumad2sim's descriptors work with poll alone; on a real port it costs nothing.
        return asyncio.SelectorEventLoop(selectors.PollSelector())

    def now(self) -> float:
        return time.time()
