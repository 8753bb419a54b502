"""libibumad and the kernel's user_mad, as far as libumad2sim differs from them.

Offsets are those of `struct ib_user_mad`, written out again so that they check the transport's.
"""

import asyncio
import errno
import os
import sys
from collections import deque
from typing import NamedTuple

from ibspark.mad.umad import ffi

HEAD = 64
SM_DISABLED = 0x400


class Port(NamedTuple):
    adapter: str
    fabric: object = None  # the model behind it
    number: int = 1
    link_layer: str = "InfiniBand"
    guid: int = 0x0002C90300001001
    state: int = 4
    physical_state: int = 5
    capabilities: int = 0x02514868
    p_keys: tuple = (0xFFFF,)
    sm_sl: int = 0
    smps_only: bool = False
    open_failure: tuple | None = None  # the result, and errno


class Sent(NamedTuple):
    adapter: str
    mad_class: int
    qp: int
    q_key: int
    lid: int
    sl: int
    p_key_index: int
    timeout_ms: int
    retries: int


class _File:
    def __init__(self, port):
        self.port = port
        self.agents = {}  # class, version and RMPP version, by id
        self.queue = deque()


class Library:
    def __init__(self, *ports):
        self.ports = ports
        self.files = {}
        self.sent = []
        self.send_errno = 0
        self._memory = []

    def umad_get_cas_names(self, names, most):
        adapters = sorted({port.adapter for port in self.ports}) or ["mthca0"]
        for index, name in enumerate(adapters[:most]):
            names[index] = name.encode()
        return len(adapters[:most])

    def umad_get_ca(self, name, adapter):
        ports = [port for port in self.ports if port.adapter.encode() == ffi.string(name)]
        for port in ports:
            p_keys = ffi.new("uint16_t[]", port.p_keys)
            values = {
                "ca_name": port.adapter.encode(),
                "portnum": port.number,
                "base_lid": port.fabric.host.lid if port.fabric else 0,
                "sm_sl": port.sm_sl,
                "state": port.state,
                "phys_state": port.physical_state,
                "capmask": int.from_bytes(port.capabilities.to_bytes(4), sys.byteorder),
                "port_guid": int.from_bytes(port.guid.to_bytes(8), sys.byteorder),
                "pkeys_size": len(port.p_keys),
                "pkeys": p_keys,
                "link_layer": port.link_layer.encode(),
            }
            adapter.ports[port.number] = made = ffi.new("umad_port_t *", values)
            self._memory += p_keys, made
        return 0 if ports else -errno.ENOENT

    def umad_release_ca(self, adapter):
        self._memory.clear()
        return 0

    def umad_open_port(self, name, number):
        (port,) = (p for p in self.ports if (p.adapter.encode(), p.number) == (name, number))
        if port.open_failure:
            return _fail(*port.open_failure)
        descriptor = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_NONBLOCK)
        self.files[descriptor] = _File(port)
        return descriptor

    def umad_close_port(self, descriptor):
        del self.files[descriptor]
        os.close(descriptor)
        return 0

    def umad_register(self, descriptor, mad_class, version, rmpp, methods):
        file, smp = self.files[descriptor], mad_class in (0x01, 0x81)
        if file.port.capabilities & SM_DISABLED if smp else file.port.smps_only:
            return _fail(-errno.EPERM, errno.EPROTONOSUPPORT)
        if rmpp and mad_class not in (0x03, 0x06):
            return _fail(-errno.EPERM, errno.EINVAL)
        file.agents[agent := len(file.agents)] = mad_class, version, rmpp
        return agent

    def umad_unregister(self, descriptor, agent):
        del self.files[descriptor].agents[agent]
        return 0

    def umad_send(self, descriptor, agent, pointer, length, timeout_ms, retries):
        file, raw = self.files[descriptor], bytes(ffi.buffer(pointer, HEAD + length))
        port, (mad_class, version, rmpp) = file.port, file.agents[agent]
        mad = raw[HEAD : HEAD + 8] + (agent + 0x70).to_bytes(4) + raw[HEAD + 12 :]
        assert (mad[1], mad[2], length, raw[32]) == (mad_class, version, 256, 0)
        qp, q_key, lid = (int.from_bytes(raw[a:b]) for a, b in ((20, 24), (24, 28), (28, 30)))
        index = int.from_bytes(raw[56:58], sys.byteorder)
        self.sent.append(
            Sent(port.adapter, mad_class, qp, q_key, lid, raw[30], index, timeout_ms, retries)
        )
        if self.send_errno:
            return _fail(-errno.EIO, self.send_errno)
        if mad_class == 0x81 and mad[7] and mad[129] != port.fabric.router.host.number:
            return _fail(-errno.EIO, errno.EINVAL)

        if mad_class in (0x01, 0x81):
            arrives = qp == 0
        else:
            arrives = (qp, q_key, port.p_keys[index] & 0x7FFF) == (1, 0x80010000, 0x7FFF)
        answered = port.fabric.exchange(lid, mad) if arrives else None
        if not answered and mad_class == 0x81 and not mad[7]:  # our own adapter rejects it
            return _fail(-errno.EIO, errno.EINVAL)
        if timeout_ms and answered:
            self._queue(descriptor, agent, 0, lid, answered[1] if rmpp else answered[1][:256])
        elif timeout_ms:
            seconds, handed_back = (
                timeout_ms * (retries + 1) / 1000,
                (errno.ETIMEDOUT, lid, mad[:24]),
            )
            asyncio.get_running_loop().call_later(
                seconds, self._queue, descriptor, agent, *handed_back
            )
        return 0

    def _queue(self, descriptor, agent, status, lid, mad):
        head = bytearray(HEAD)
        head[4:8], head[28:30] = status.to_bytes(4, sys.byteorder), lid.to_bytes(2)
        self.files[descriptor].queue.append((agent, head + mad))
        os.eventfd_write(descriptor, 1)

    def umad_recv(self, descriptor, pointer, length, timeout_ms):
        assert timeout_ms == 0, "the event loop must not block"
        queue, room = self.files[descriptor].queue, length[0]
        assert HEAD + room <= len(pointer)
        if not queue:
            return _fail(-errno.EAGAIN, errno.EAGAIN)
        agent, raw = queue[0]
        length[0] = len(raw) - HEAD
        if room < length[0]:
            code = errno.ENOSPC if room >= 256 else errno.EINVAL
            return _fail(-code, code)
        queue.popleft()
        os.eventfd_read(descriptor)
        ffi.memmove(pointer, raw, len(raw))
        return agent

    def umad_poll(self, descriptor, timeout_ms):
        assert timeout_ms == 0, "the event loop must not block"
        return 0 if self.files[descriptor].queue else -errno.ETIMEDOUT


def _fail(result, number):
    ffi.errno = number
    return result
