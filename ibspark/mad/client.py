"""Requests in flight on one port: transaction ids, windows, deadlines and reply matching."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from struct import Struct

from ibspark.errors import Code, IbsparkError
from ibspark.mad.packet import MAD_SIZE, SMP_CLASSES, Class, Header, Mad
from ibspark.mad.transport import Transport

# SMPs have no flow control, and share their queues with the subnet manager's.
SMP_WINDOW = 4
GENERAL_WINDOW = 64
# By this age a request has left every queue, so it stops holding others up: silent nodes then
# cost overlapping timeouts.
_OVERDUE = 0.1
# The kernel reports a timeout itself; our deadline is for when it does not.
_GRACE = 0.05
# A task that has the port to itself awaits each reply in place, which spares two turns of the
# event loop. After this long the loop gets its turn, for the sake of other tasks' timers.
_TURN = 0.01

_TRANSACTION = Struct(">I")
_ID = Header.transaction.span
_ATTRIBUTE = Header.attribute.span
_CLASS = Header.mad_class.offset
_METHOD = Header.method.offset
_HOPS = Header.hop_count.offset

_finishing = ContextVar("finishing", default=False)


@contextmanager
def finishing() -> Iterator[None]:
    """What is sent inside still goes out after `Client.stop`: a commit, or a lock's release."""
    token = _finishing.set(True)
    try:
        yield
    finally:
        _finishing.reset(token)


class _Request:
    __slots__ = ("lid", "mad", "reply", "sent", "timeout", "window")

    def __init__(
        self,
        lid: int,
        mad: bytes,
        timeout: float,
        window: asyncio.Semaphore,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.lid = lid
        self.mad = mad
        self.timeout = timeout
        self.window: asyncio.Semaphore | None = window
        self.sent = loop.time()
        self.reply: asyncio.Future[bytes | None] = loop.create_future()

    def leave_window(self) -> None:
        if self.window is not None:
            self.window.release()
            self.window = None

    def is_answered_by(self, sender: int, mad: bytes) -> bool:
        if not mad[_METHOD] & 0x80:
            return False
        if mad[_CLASS] == Class.DIRECTED_SMP:
            path = slice(Mad.path.offset, Mad.path.offset + self.mad[_HOPS])
            return len(mad) >= MAD_SIZE and mad[path] == self.mad[path]
        return sender == self.lid and (len(mad) >= MAD_SIZE or mad[_CLASS] == Class.SA)


class Client:
    """Serves any number of nodes at once. It sends each request once; `Link` does the retrying."""

    def __init__(self, transport: Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.own_lid = transport.port.lid
        self.sent = 0
        self.stopping = False
        self._transport = transport
        self._requests: dict[bytes, _Request] = {}
        self._last_id = int.from_bytes(os.urandom(4))
        self._smp_window = asyncio.Semaphore(SMP_WINDOW)
        self._general_window = asyncio.Semaphore(GENERAL_WINDOW)
        self._sweeping = False
        self._lone_task: object = None
        self._turn_ends = 0.0
        transport.start(loop, self._receive)

    def stop(self) -> None:
        """Make every later request fail with INTERRUPTED. Safe to call from a signal handler."""
        self.stopping = True

    async def exchange(self, lid: int, mad: bytearray, timeout: float) -> bytes | None:
        """Send `mad` under a fresh id. The reply, or None if none came in time."""
        window = self._smp_window if mad[_CLASS] in SMP_CLASSES else self._general_window
        await window.acquire()
        self._last_id = (self._last_id + 1) & 0xFFFFFFFF
        mad[_ID] = transaction = _TRANSACTION.pack(self._last_id)
        request = _Request(lid, bytes(mad), timeout, window, self.loop)
        self._requests[transaction] = request
        try:
            if self.stopping and not _finishing.get():
                raise IbsparkError(Code.INTERRUPTED, "Interrupted.")
            self._transport.send(lid, request.mad, timeout)
            self.sent += 1
            if not self._sweeping:
                self._sweep()
            alone, task = len(self._requests) == 1, asyncio.current_task(self.loop)
            if alone and task is self._lone_task and request.sent < self._turn_ends:
                self._transport.wait(_TURN)
                if request.reply.done():
                    return request.reply.result()
            reply = await request.reply
            self._lone_task, self._turn_ends = task, self.loop.time() + _TURN
            return reply
        finally:
            del self._requests[transaction]
            request.leave_window()

    def _receive(self, sender: int, mad: bytes, timed_out: bool) -> None:
        request = self._requests.get(mad[_ID])
        if (
            request is None
            or request.reply.done()
            or mad[_CLASS] != request.mad[_CLASS]
            or mad[_ATTRIBUTE] != request.mad[_ATTRIBUTE]
        ):
            return
        if timed_out:
            request.reply.set_result(None)
        elif request.is_answered_by(sender, mad):
            request.reply.set_result(mad)

    def _sweep(self) -> None:
        """One timer for all requests, which is much cheaper than one each."""
        now = self.loop.time()
        for request in self._requests.values():
            if now - request.sent >= _OVERDUE:
                request.leave_window()
            if now - request.sent >= request.timeout + _GRACE and not request.reply.done():
                request.reply.set_result(None)
        self._sweeping = bool(self._requests)
        if self._sweeping:
            self.loop.call_later(_OVERDUE / 2, self._sweep)
