"""The server side of libumad2sim, which turns a program's umad device into Unix datagrams."""

import errno
import os
import select
import shutil
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from struct import Struct

from ibspark.mad.attributes import SmInfo
from ibspark.mad.packet import MAD_SIZE, PERMISSIVE_LID, SMP_CLASSES, Class, Header
from ibspark.sim import sma
from ibspark.sim.fabric import SimFabric
from ibspark.sim.node import SimNode

_CONTROL = Struct("=IIII64s")  # magic, client, type, length, data
_CONNECTION = Struct("=III32s")  # pid (in the reply, the client's number), QP, is SM, node name
_VENDOR = Struct("=III4xQ")  # vendor, part, hardware version, firmware version
_PACKET = Struct(">H2xH2xIII4xQ256s")  # to LID, from LID, to QP, from QP, status, length, MAD

_MAGIC = 0xDEADBEEF
_FAILED, _CONNECT, _DISCONNECT, _GET_VENDOR = 0, 1, 2, 4
_GET_NODE_INFO, _GET_PORT_INFO, _SET_IS_SM, _GET_P_KEYS = 7, 8, 9, 10
_TIMED_OUT = 110
_ID = Header.transaction.span

_REAP_SECONDS = 0.5
_SPIN_SECONDS = 100e-6  # a sleep can overrun by about this much, so the end of a wait is polled


class _Client:
    def __init__(self, number: int, pid: int, name: str) -> None:
        self.number = number
        self.address = f"\0{name}:in{pid}\0"
        # The library builds a fake sysfs here, and removes it only at a normal exit.
        self.sysfs = Path(os.path.realpath(f"/proc/{pid}/cwd"), f"sys-{pid}")
        self.backlog: deque[bytes] = deque()
        self.held: dict[int, list[tuple[int, bytes]]] = {}  # by class: see `_mishandle`
        self.socket = _bound_socket(f"{name}:out{number}")

    def is_alive(self) -> bool:
        return self.socket.connect_ex(self.address) != errno.ECONNREFUSED


class Server:
    """`run` serves until `stop`. Hold `lock` to change the fabric from another thread."""

    def __init__(self, fabric: SimFabric, latency: float) -> None:
        self.name = f"ibspark-{os.urandom(6).hex()}"
        self.lock = threading.Lock()
        self.failure: Exception | None = None
        self._fabric = fabric
        self._latency = latency
        self._clients: dict[int, _Client] = {}  # by descriptor
        self._sm: _Client | None = None
        self._in_flight: deque[tuple[float, _Client, SimNode | None, bytes]] = deque()
        self._running = True
        self._control = _bound_socket(f"{self.name}:ctl")
        self._poller = select.epoll()
        self._poller.register(self._control, select.EPOLLIN)
        # The lead never shrinks, so uptimes keep pace with the wall clock between commands.
        fabric.clock_lead = max(fabric.clock_lead, fabric.clock.time - time.time())
        self._epoch = time.time() + fabric.clock_lead - time.monotonic()
        self._tick()

    def run(self) -> None:
        reap_at = 0.0
        while self._running:
            ready = self._wait()
            with self.lock:
                now = self._tick()
                for descriptor, events in ready:
                    if client := self._clients.get(descriptor):
                        self._attend(client, events)
                    else:
                        self._answer_control()
                self._deliver_due()
                if now > reap_at:
                    reap_at = now + _REAP_SECONDS
                    self._reap()

    def _wait(self) -> list[tuple[int, int]]:
        if not self._in_flight:
            return self._poller.poll(_REAP_SECONDS)
        seconds = self._in_flight[0][0] - time.monotonic() - _SPIN_SECONDS
        if seconds > 0:  # epoll would round up to a whole millisecond
            select.select([self._poller], [], [], seconds)
        return self._poller.poll(0)

    def stop(self) -> None:
        self._running = False
        with suppress(BlockingIOError):
            self._control.sendto(b"", self._control.getsockname())

    def close(self) -> None:
        self._tick()
        self._fabric.catch_up()
        for client in list(self._clients.values()):
            self._remove(client)
        self._deliver_due(float("inf"))
        self._control.close()
        self._poller.close()

    def _tick(self) -> float:
        now, clock = time.monotonic(), self._fabric.clock
        if self._epoch + now < clock.time:  # someone has called `settle`
            self._fabric.clock_lead += clock.time - now - self._epoch
            self._epoch = clock.time - now
        clock.time = self._epoch + now
        return now

    def _answer_control(self) -> None:
        with suppress(OSError):  # the client may be gone already
            message, sender = self._control.recvfrom(_CONTROL.size)
            if len(message) == _CONTROL.size and sender:
                magic, number, kind, length, data = _CONTROL.unpack(message)
                result = self._control_result(number, kind, data) if magic == _MAGIC else None
                kind = _FAILED if result is None else kind
                self._control.sendto(
                    _CONTROL.pack(magic, number, kind, length, result or b""), sender
                )

    def _control_result(self, number: int, kind: int, data: bytes) -> bytes | None:
        self._fabric.catch_up()
        host = self._fabric.router.host
        if kind == _CONNECT:
            return self._connect(data)
        if kind == _GET_VENDOR:
            return _VENDOR.pack(host.node.vendor_id, host.node.device_id, 0xA0, 0)
        if kind == _GET_NODE_INFO:
            return bytes(sma.node_info(host))
        if kind == _GET_PORT_INFO:
            return bytes(sma.port_info(host, host))
        if kind == _GET_P_KEYS:
            return sma.p_key_table(host)
        client = self._client(number)
        if client is None or kind not in (_SET_IS_SM, _DISCONNECT):
            return None
        if kind == _DISCONNECT:
            self._remove(client)
        elif any(data[:4]):
            self._set_sm(client)
        elif client is self._sm:
            self._set_sm(None)
        return data

    def _client(self, number: int) -> _Client | None:
        return next((client for client in self._clients.values() if client.number == number), None)

    def _connect(self, data: bytes) -> bytes:
        pid, queue_pair, is_sm, node_name = _CONNECTION.unpack_from(data)
        taken = {client.number for client in self._clients.values()}
        client = _Client(next(n for n in count() if n not in taken), pid, self.name)
        client.socket.connect_ex(client.address)
        self._clients[client.socket.fileno()] = client
        self._poller.register(client.socket, select.EPOLLIN)
        return _CONNECTION.pack(client.number, queue_pair, is_sm, node_name)

    def _set_sm(self, client: _Client | None) -> None:
        self._sm = client
        self._fabric.manager.displaced = client is not None
        self._fabric.manager.wake()

    def _reap(self) -> None:
        for client in [client for client in self._clients.values() if not client.is_alive()]:
            self._remove(client)

    def _remove(self, client: _Client) -> None:
        if client is self._sm:
            self._set_sm(None)
        del self._clients[client.socket.fileno()]
        self._poller.unregister(client.socket)
        gone = not client.is_alive()
        client.socket.close()
        if (gone or not self._running) and os.path.isdir(client.sysfs / "sys/class/infiniband"):  # noqa: PTH112
            shutil.rmtree(client.sysfs, ignore_errors=True)

    def _attend(self, client: _Client, events: int) -> None:
        if events & select.EPOLLOUT:
            self._flush(client)
        try:
            packet = client.socket.recv(_PACKET.size)
        except OSError:
            return
        if len(packet) != _PACKET.size:
            return
        to_lid, _, to_qp, from_qp, _, length, mad = _PACKET.unpack(packet)
        if length < MAD_SIZE:  # the rest is whatever lay on the client's stack
            mad = mad[:length].ljust(MAD_SIZE, b"\0")
        if self._sm and self._relay(client, to_lid, to_qp, from_qp, length, mad):
            return
        if mad[3] & 0x80:
            return
        try:
            answered = self._fabric.exchange(to_lid, mad)
        except Exception as error:  # a client would wait for ever on a dead server
            self.failure, answered = self.failure or error, None

        def send(node: SimNode | None, sender: int, content: bytes, status: int = 0) -> None:
            own_lid, size = self._fabric.router.host.lid, min(len(content), MAD_SIZE)
            packet = _PACKET.pack(own_lid, sender, from_qp, to_qp, status, size, content)
            self._dispatch(client, node, packet)

        if answered and self._fabric.faults.armed:
            ahead, on_time = self._mishandle(client, to_lid, answered[1])
            for extra in ahead:
                send(None, *extra)
            answered = answered if on_time else None
        if answered:
            send(answered[0], to_lid, answered[1])
        else:  # the client's timeout never reaches us, so a lost MAD is handed back at once
            send(None, to_lid, mad, _TIMED_OUT)

    def _mishandle(
        self, client: _Client, lid: int, reply: bytes
    ) -> tuple[list[tuple[int, bytes]], bool]:
        """The senders and MADs to go ahead of this reply, and whether it goes itself.

        The library crashes or hangs on a MAD that follows its program's last reply. So an extra
        MAD goes only just ahead of a reply of its class, and never has that reply's id.
        """
        extras = client.held.pop(reply[1], [])
        mishaps = self._fabric.faults.mishaps(lid, reply)
        if mishaps:
            extras += [mishaps.stray] if mishaps.stray else []
            extras += [(lid, reply)] * (mishaps.late + mishaps.doubled)
        client.held[reply[1]] = [extra for extra in extras if extra[1][_ID] == reply[_ID]]
        ahead = [extra for extra in extras if extra[1][_ID] != reply[_ID]]
        return ahead, not (mishaps and mishaps.late)

    def _relay(
        self, client: _Client, to_lid: int, to_qp: int, from_qp: int, length: int, mad: bytes
    ) -> bool:
        """Pass questions to a real subnet manager, and its answers back by a mark in their id."""
        host = self._fabric.router.host
        directed = to_lid == PERMISSIVE_LID and not Header.hop_count.read(mad)
        is_sm_info = mad[1] in SMP_CLASSES and Header.attribute.read(mad) == SmInfo.ID
        if client is self._sm and mad[3] & 0x80:
            receiver, mark = self._client(int.from_bytes(mad[8:10])), 0
        elif (mad[1] == Class.SA or is_sm_info) and (to_lid == host.lid or directed):
            receiver, mark = self._sm, client.number
        else:
            return False
        if receiver:
            mad = mad[:8] + mark.to_bytes(2) + mad[10:]
            sender = PERMISSIVE_LID if directed else host.lid
            packet = _PACKET.pack(to_lid, sender, to_qp, from_qp, 0, length, mad)
            self._dispatch(receiver, None, packet)
        return True

    def _dispatch(self, client: _Client, node: SimNode | None, packet: bytes) -> None:
        if node:
            node.depart()
        self._in_flight.append((time.monotonic() + self._latency, client, node, packet))
        self._deliver_due()

    def _deliver_due(self, now: float = 0) -> None:
        now = now or time.monotonic()
        while self._in_flight and self._in_flight[0][0] <= now:
            _, client, node, packet = self._in_flight.popleft()
            if node:
                node.in_flight -= 1
            if client.backlog or not _sent(client, packet):
                client.backlog.append(packet)
                with suppress(ValueError):  # it has been removed meanwhile
                    self._poller.modify(client.socket, select.EPOLLIN | select.EPOLLOUT)

    def _flush(self, client: _Client) -> None:
        while client.backlog and _sent(client, client.backlog[0]):
            client.backlog.popleft()
        if not client.backlog:
            self._poller.modify(client.socket, select.EPOLLIN)


def _sent(client: _Client, packet: bytes) -> bool:
    """False if the client's queue is full. We never block: it may be stuck in a send itself."""
    try:
        client.socket.send(packet)
    except BlockingIOError:
        return False
    except OSError:
        pass  # it has died, and will be reaped
    return True


def _bound_socket(name: str) -> socket.socket:
    bound = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    bound.bind(f"\0{name}\0")
    return bound
