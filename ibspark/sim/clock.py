"""Simulated time, and an asyncio loop that jumps through it instead of sleeping."""

import asyncio
import selectors
import time

_POLL_EVERY = 16
_LONG_JUMP = 0.01


class VirtualClock:
    def __init__(self, start: float | None = None) -> None:
        self.time = time.time() if start is None else start

    def now(self) -> float:
        return self.time

    def new_loop(self) -> asyncio.AbstractEventLoop:
        return _VirtualLoop(self)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(_JumpingSelector(clock))
        self._clock = clock
        # A float this large cannot hold asyncio's nanosecond, and timers would never fall due.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._clock.time


class _JumpingSelector(selectors.PollSelector):
    """Real descriptors bring only signals and wake-ups here, so they are polled now and then."""

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__()
        self._clock = clock
        self._calls = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            return super().select(None)
        self._calls += 1
        if (timeout > _LONG_JUMP or not self._calls % _POLL_EVERY) and (ready := super().select(0)):
            return ready
        self._clock.time += timeout
        return []
