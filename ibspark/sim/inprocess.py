"""The simulator as a transport, in this process and on a virtual clock."""

import asyncio
import struct

from ibspark.mad.packet import MAD_SIZE, Header
from ibspark.mad.transport import LocalPort, Receiver
from ibspark.sim import sma
from ibspark.sim.clock import VirtualClock
from ibspark.sim.fabric import SimFabric
from ibspark.sim.node import SimNode

__all__ = ["SimTransport", "VirtualClock"]

ROUND_TRIP_SECONDS = 200e-6
_AGENT = bytes.fromhex("00005157")  # stands for the kernel's half of the transaction id


_Arrival = tuple[SimNode | None, int, bytes, bool]  # who replied, then what `Receiver` takes


class SimTransport:
    """It treats MADs as the kernel does. Use it with a loop from `fabric.clock`."""

    rivals: tuple[LocalPort, ...] = ()

    def __init__(self, fabric: SimFabric, latency: float = ROUND_TRIP_SECONDS) -> None:
        self.fabric = fabric
        self.latency = latency
        fabric.catch_up()
        host = fabric.router.host
        info = sma.port_info(host, host)
        self.port = LocalPort(
            adapter="sim0",
            number=host.number,
            guid=host.guid,
            link_layer="InfiniBand",
            state=info.state,
            physical_state=info.physical_state,
            lid=info.lid,
            sm_lid=info.sm_lid,
            capabilities=info.capabilities,
            p_keys=struct.unpack(f">{sma.P_KEYS}H", sma.p_key_table(host)),
        )
        # Replies that are due at the same instant share one timer.
        self._batches: dict[float, list[_Arrival]] = {}
        self._open = False

    def start(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        self.close()
        self._loop = loop
        self._receiver = receiver
        self._open = True

    def send(self, lid: int, mad: bytes, timeout: float) -> None:
        fabric = self.fabric
        mad = b"".join((mad[:8], _AGENT, mad[12:])).ljust(MAD_SIZE, b"\0")
        answered = fabric.exchange(lid, mad)
        timed_out = None, lid, mad[: Header.SIZE], True
        if answered is None:
            self._later(timeout, timed_out)
            return
        node, reply = answered
        if fabric.faults.armed and (mishaps := fabric.faults.mishaps(lid, reply)):
            extra, uniform = (None, lid, reply, False), fabric.faults.random.uniform
            if mishaps.stray:
                self._later(self.latency / 2, (None, *mishaps.stray, False))
            if mishaps.doubled:
                self._later(self.latency * uniform(1.1, 5), extra)
            if mishaps.late:
                self._later(timeout, timed_out)
                self._later(timeout + self.latency * uniform(0.1, 5), extra)
                return
        node.depart()
        self._later(self.latency, (node, lid, reply, False))

    def wait(self, seconds: float) -> None:
        clock = self.fabric.clock
        until = min((clock.time + seconds, *self._batches))
        clock.time = max(clock.time, until)
        self._deliver_batch(until)

    def close(self) -> None:
        self._open = False
        while self._batches:
            self._deliver_batch(next(iter(self._batches)))

    def _later(self, seconds: float, arrival: _Arrival) -> None:
        due = self.fabric.clock.time + seconds
        if batch := self._batches.get(due):
            batch.append(arrival)
        else:
            self._batches[due] = [arrival]
            self._loop.call_at(due, self._deliver_batch, due)

    def _deliver_batch(self, due: float) -> None:
        for node, lid, mad, timed_out in self._batches.pop(due, ()):
            if node:
                node.in_flight -= 1
            if self._open:
                self._receiver(lid, mad, timed_out)
