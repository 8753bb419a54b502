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
        self._batches: dict[float, list[tuple[SimNode, int, bytes]]] = {}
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
        if answered is None:
            self._later(timeout, lid, mad[: Header.SIZE], timed_out=True)
            return
        node, reply = answered
        if fabric.faults.armed and (mishaps := fabric.faults.mishaps(lid, reply)):
            if mishaps.stray:
                self._later(self.latency / 2, *mishaps.stray)
            if mishaps.doubled:
                self._later(self.latency * fabric.faults.random.uniform(1.1, 5), lid, reply)
            if mishaps.late:
                self._later(timeout, lid, mad[: Header.SIZE], timed_out=True)
                self._later(
                    timeout + self.latency * fabric.faults.random.uniform(0.1, 5), lid, reply
                )
                return
        node.depart()
        due = fabric.clock.time + self.latency
        if batch := self._batches.get(due):
            batch.append((node, lid, reply))
        else:
            self._batches[due] = [(node, lid, reply)]
            self._loop.call_at(due, self._deliver_batch, due)

    def close(self) -> None:
        self._open = False
        while self._batches:
            self._deliver_batch(next(iter(self._batches)))

    def _deliver_batch(self, due: float) -> None:
        for node, lid, reply in self._batches.pop(due, ()):
            node.in_flight -= 1
            if self._open:
                self._receiver(lid, reply, False)

    def _later(self, seconds: float, lid: int, mad: bytes, *, timed_out: bool = False) -> None:
        def deliver() -> None:
            if self._open:
                self._receiver(lid, mad, timed_out)

        self._loop.call_later(seconds, deliver)
