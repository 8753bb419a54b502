"""The real transport: the kernel's user_mad interface, through libibumad."""

import asyncio
import errno
import os
import select
import socket
import sys
from struct import Struct
from time import perf_counter
from typing import Any, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.mad._libibumad import ffi as _ffi
from ibspark.mad.local_port import choose_port, management_p_key_index
from ibspark.mad.packet import MAD_SIZE, SMP_CLASSES, Class, Header, class_version
from ibspark.mad.transport import LocalPort, Receiver

ffi: Any = _ffi

_MAX_ADAPTERS = 256
_QP1_Q_KEY = 0x80010000
# Waking from a sleep can take as long as a switch's answer, so a wait begins by polling.
# Where that does not pay, with a slow switch or a busy host, it is tried only now and then.
_SPIN_SECONDS = 400e-6
_SLEEPS_AFTER_MISS = 32
# struct ib_user_mad up to the MAD: QP, Q_Key, LID and service level, all big-endian, then the
# P_Key index in host order.
_ENVELOPE = Struct("=20xIIHB25xH6x")
_HEAD = _ENVELOPE.size
_LID = slice(28, 30)
_ARRIVAL = Struct(">4xI20xH")  # the status, which matters only as zero or not, and the LID
_CLASS = Header.mad_class.offset


class _Agent(NamedTuple):
    descriptor: int
    number: int
    buffer: bytearray  # its envelope is filled in, but for the LID
    pointer: Any


def load_library() -> Any:
    try:
        library = ffi.dlopen("libibumad.so.3")
    except OSError as error:
        raise IbsparkError(Code.NO_LIBRARY, "Cannot load libibumad.so.3.") from error
    library.umad_init()
    return library


def list_ports(library: Any) -> list[LocalPort]:
    names = ffi.new("char[][20]", _MAX_ADAPTERS)
    ports: list[LocalPort] = []
    for index in range(library.umad_get_cas_names(names, _MAX_ADAPTERS)):
        adapter = ffi.new("umad_ca_t *")
        # With no adapter at all the library makes up the name mthca0, which fails here.
        if library.umad_get_ca(names[index], adapter) == 0:
            ports.extend(_describe(port) for port in adapter.ports if port != ffi.NULL)
            library.umad_release_ca(adapter)
    return sorted(ports)


def _describe(port: Any) -> LocalPort:
    return LocalPort(
        adapter=ffi.string(port.ca_name).decode(),
        number=port.portnum,
        guid=int.from_bytes(port.port_guid.to_bytes(8, sys.byteorder)),
        link_layer=ffi.string(port.link_layer).decode(),
        state=port.state,
        physical_state=port.phys_state,
        lid=port.base_lid,
        sm_lid=port.sm_lid,
        capabilities=socket.ntohl(port.capmask),
        p_keys=tuple(port.pkeys[index] for index in range(port.pkeys_size)),
        sm_service_level=port.sm_sl,
    )


class UmadTransport:
    def __init__(self, library: Any, adapter: str | None = None, number: int | None = None) -> None:
        self._library = library
        self.port, smp_port, self.rivals = choose_port(list_ports(library), adapter, number)
        self._smp_port = smp_port
        self._descriptors: dict[LocalPort, int] = {}
        self._agents: dict[int, _Agent] = {}  # by class
        self._loop: asyncio.AbstractEventLoop | None = None
        self._poller = select.poll()
        self._sleeps_due = 0
        self._length = ffi.new("int *")
        self._make_room(MAD_SIZE)
        try:
            for port in dict.fromkeys((self.port, smp_port)):
                self._descriptors[port] = self._open(port)
        except IbsparkError:
            self.close()
            raise

    def start(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        self._loop, self._receiver = loop, receiver
        for descriptor in self._descriptors.values():
            loop.add_reader(descriptor, self._receive_all, descriptor)
            self._poller.register(descriptor, select.POLLIN)

    def send(self, lid: int, mad: bytes, timeout: float) -> None:
        mad_class = mad[_CLASS]
        descriptor, agent, buffer, pointer = self._agents.get(mad_class) or self._register(
            mad_class
        )
        buffer[_LID] = lid.to_bytes(2)
        buffer[_HEAD:] = mad
        # The kernel must not resend, since only the caller knows what is repeatable. It must have
        # a timeout, or it would drop the reply.
        milliseconds = int(timeout * 1000) or 1
        if self._library.umad_send(descriptor, agent, pointer, MAD_SIZE, milliseconds, 0) < 0:
            if mad_class != Class.DIRECTED_SMP or ffi.errno != errno.EINVAL or self._loop is None:
                raise _failure(f"Sending on {self.port}")
            # What a node would drop in silence, the kernel refuses: a route that leaves by another
            # port, or an SMP that our own adapter rejects.
            self._loop.call_soon(self._receiver, lid, mad, True)

    def wait(self, seconds: float) -> None:
        for descriptor, _ in self._spin() or self._poller.poll(seconds * 1000):
            self._receive(descriptor)

    def _spin(self) -> list[tuple[int, int]]:
        if self._sleeps_due:
            self._sleeps_due -= 1
            return []
        deadline = perf_counter() + _SPIN_SECONDS
        while not (ready := self._poller.poll(0)) and perf_counter() < deadline:
            pass
        if not ready:
            self._sleeps_due = _SLEEPS_AFTER_MISS
        return ready

    def close(self) -> None:
        for descriptor in self._descriptors.values():
            if self._loop is not None:
                self._loop.remove_reader(descriptor)
        for agent in self._agents.values():
            self._library.umad_unregister(agent.descriptor, agent.number)
        for descriptor in self._descriptors.values():
            self._library.umad_close_port(descriptor)
        self._descriptors.clear()
        self._agents.clear()

    def _open(self, port: LocalPort) -> int:
        descriptor: int = self._library.umad_open_port(port.adapter.encode(), port.number)
        if descriptor >= 0:
            return descriptor
        if descriptor == -errno.EOPNOTSUPP:
            raise IbsparkError(Code.NO_MODULE, f"Cannot open {port}: ib_umad is not loaded.")
        if descriptor == -errno.EIO and ffi.errno in (errno.EACCES, errno.EPERM):
            raise IbsparkError(Code.NO_PERMISSION, f"No permission to open {port}.")
        if descriptor == -errno.EINVAL or (descriptor == -errno.EIO and ffi.errno == errno.ENOENT):
            raise IbsparkError(Code.NO_DEVICE_NODE, f"{port} has no umad device.")
        raise _failure(f"Opening {port}")

    def _register(self, mad_class: int) -> _Agent:
        descriptor = self._descriptors[self._smp_port if mad_class in SMP_CLASSES else self.port]
        rmpp = mad_class == Class.SA  # has the kernel reassemble long replies
        version = class_version(mad_class)
        number = self._library.umad_register(descriptor, mad_class, version, rmpp, ffi.NULL)
        if number < 0:
            raise _failure(f"Registering for MAD class {mad_class:#04x} on {self.port}")
        buffer = bytearray(_HEAD + MAD_SIZE)
        if mad_class not in SMP_CLASSES:  # for an SMP all of these are zero
            qp, q_key = socket.htonl(1), socket.htonl(_QP1_Q_KEY)
            level = self.port.sm_service_level if mad_class == Class.SA else 0
            p_key_index = management_p_key_index(self.port) or 0
            _ENVELOPE.pack_into(buffer, 0, qp, q_key, 0, level, p_key_index)
        self._agents[mad_class] = _Agent(descriptor, number, buffer, ffi.from_buffer(buffer))
        return self._agents[mad_class]

    def _make_room(self, size: int) -> None:
        self._incoming = bytearray(_HEAD + size)
        self._incoming_pointer = ffi.from_buffer(self._incoming)

    def _receive_all(self, descriptor: int) -> None:
        # libumad2sim's read would block on an empty queue.
        while self._receive(descriptor) and self._library.umad_poll(descriptor, 0) == 0:
            pass

    def _receive(self, descriptor: int) -> bool:
        """Deliver one MAD. After a failed read, the requests' deadlines take over."""
        length = self._length
        length[0] = len(self._incoming) - _HEAD
        result = self._library.umad_recv(descriptor, self._incoming_pointer, length, 0)
        if result == -errno.ENOSPC:  # a reassembled reply, still queued
            self._make_room(length[0])
            return self._receive(descriptor)
        if result < 0:
            return False
        status, lid = _ARRIVAL.unpack_from(self._incoming)
        self._receiver(lid, bytes(self._incoming[_HEAD : _HEAD + length[0]]), status != 0)
        return True


def _failure(action: str) -> IbsparkError:
    return IbsparkError(Code.TRANSPORT, f"{action} failed: {os.strerror(ffi.errno)}.")
