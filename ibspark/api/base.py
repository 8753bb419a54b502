"""Running asynchronous operations for synchronous callers."""

import os
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from types import FrameType
from typing import Any, TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.mad.link import Link, NoAnswer
from ibspark.ops.session import Session

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Target = int | str  # a LID or GUID as a number, or any form that -d takes


class Connection:
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def mads_sent(self) -> int:
        return self._session.subnet.client.sent

    def stop(self) -> None:
        """For signal handlers: end the running operation at its next safe point.

        It raises INTERRUPTED there, after releasing its locks.
        """
        client = self._session.subnet.client
        if self._session.at_rest or not client.loop.is_running():
            raise IbsparkError(Code.INTERRUPTED, "Interrupted.")
        client.stop()

    def _run(self, operation: Coroutine[Any, Any, T]) -> T:
        client = self._session.subnet.client
        # Python's own Ctrl-C handler would raise at any line, even in mid-commit.
        guard = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if guard:
            signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            return client.loop.run_until_complete(self._diagnosed(operation))
        except IbsparkError as error:
            if guard and error.code is Code.INTERRUPTED:
                raise KeyboardInterrupt from error
            raise
        finally:
            client.stopping = False
            if guard:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self.stop()

    async def _diagnosed(self, operation: Coroutine[Any, Any, T]) -> T:
        try:
            return await operation
        except NoAnswer as silence:
            from ibspark.ops.doctor import diagnose

            raise await diagnose(self._session, silence) from silence


class Targeted:
    """Operations on one node. Each resolves the target once, and then holds to that node GUID."""

    def __init__(self, connection: Connection, target: Target) -> None:
        self._connection = connection
        self._target = target

    def _run(self, operation: Callable[..., Awaitable[T]], /, *arguments: Any) -> T:
        """Call `operation(session, link, *arguments)` on the switch."""
        session = self._connection._session

        async def on_switch() -> T:
            link: Link = await session.subnet.resolve_switch(self._target)
            return await operation(session, link, *arguments)

        return self._connection._run(on_switch())
