"""Recording MADs for Wireshark, without their keys.

The file is a pcap of ERF records, in which capture interface 0 is outbound and 1 inbound. The
kernel does not show a MAD's packet headers, so they are rebuilt, and both CRCs are zero.
"""

import asyncio
import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import Struct
from typing import BinaryIO

from ibspark.errors import Code, IbsparkError
from ibspark.files import local_errors
from ibspark.mad.attributes import PortInfo, SmInfo
from ibspark.mad.packet import MAD_SIZE, PAYLOAD, PERMISSIVE_LID, SMP_CLASSES, Class, Header, Mad
from ibspark.mad.services import SaHeader, ServiceRecord
from ibspark.mad.transport import Clock, Receiver, Transport

_FILE_HEADER = Struct("<IHHiIII").pack(0xA1B2C3D4, 2, 4, 0, 0, 0xFFFF, 197)  # 197: ERF
_RECORD = Struct("<IIIIQ")  # pcap's header, then ERF's time
_ERF = Struct(">BBHHH")
_ERF_INFINIBAND, _ERF_VARIABLE_LENGTH = 21, 0x04
_HEADERS = Struct(">BBHHH BxHI4x II")  # local route, base transport and datagram headers
_CRCS = bytes(6)
_WIRE_SIZE = _HEADERS.size + MAD_SIZE + len(_CRCS)
_ERF_SIZE = 8 + _ERF.size + _WIRE_SIZE
_NEXT_IS_TRANSPORT, _DATAGRAM_SEND, _QP1_Q_KEY = 2, 0x64, 0x80010000

_CR_SPACE_BY_SMP = 0xFF50  # repeats the M_Key
_KEY_IN_SMP = {
    PortInfo.ID: PAYLOAD + PortInfo.m_key.offset,
    SmInfo.ID: PAYLOAD + SmInfo.sm_key.offset,
    _CR_SPACE_BY_SMP: PAYLOAD,
}
_SEGMENT = MAD_SIZE - SaHeader.SIZE


@contextmanager
def tracing(transport: Transport, path: Path, clock: Clock) -> Iterator[Transport]:
    with local_errors(path):
        try:
            file = path.open("xb", buffering=0)  # so that a kill loses nothing
        except FileExistsError:
            message = f"{path} already exists."
            raise IbsparkError(Code.FILE_EXISTS, message, "Choose another name.") from None
    with file:
        with local_errors(path):
            file.write(_FILE_HEADER)
        yield _Tracer(transport, file, clock)


class _Tracer:
    def __init__(self, transport: Transport, file: BinaryIO, clock: Clock) -> None:
        self.port, self.rivals = transport.port, transport.rivals
        self._transport = transport
        self._file = file
        self._clock = clock
        self._recording = True

    def start(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        def receive(sender: int, mad: bytes, timed_out: bool) -> None:
            if not timed_out:  # that is our own request, which the kernel hands back
                self._record(sender, mad, inbound=True)
            receiver(sender, mad, timed_out)

        self._transport.start(loop, receive)

    def send(self, lid: int, mad: bytes, timeout: float) -> None:
        self._transport.send(lid, mad, timeout)
        self._record(lid, mad, inbound=False)

    def wait(self, seconds: float) -> None:
        self._transport.wait(seconds)

    def close(self) -> None:
        self._transport.close()

    def _record(self, lid: int, mad: bytes, *, inbound: bool) -> None:
        if not self._recording:
            return
        own = PERMISSIVE_LID if lid == PERMISSIVE_LID else self.port.lid
        source, destination = (lid, own) if inbound else (own, lid)
        now = self._clock.now()
        try:
            for segment in _segments(without_keys(mad)):
                record = _packet(now, source, destination, segment, inbound)
                if self._file.write(record) != len(record):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:  # a trace is never worth a burn
            self._recording = False
            logging.getLogger("ibspark").warning("The trace ends here: %s.", error.strerror)


def without_keys(mad: bytes) -> bytearray:
    """A copy, at least one MAD long, in which every key is zero."""
    copy = bytearray(mad).ljust(MAD_SIZE, b"\0")
    header = SaHeader(copy)
    spans = [(SaHeader.sm_key if header.mad_class == Class.SA else Mad.key).span]
    if header.mad_class in SMP_CLASSES and (start := _KEY_IN_SMP.get(header.attribute)):
        spans.append(slice(start, start + Mad.key.size))
    elif header.mad_class == Class.SA and header.attribute == ServiceRecord.ID:
        stride, key = max(header.record_words * 8, ServiceRecord.SIZE), ServiceRecord.KEY
        starts = range(SaHeader.SIZE, len(copy), stride)
        spans += (slice(start + key.start, start + key.stop) for start in starts)
    for span in spans:
        copy[span] = bytes(len(copy[span]))
    return copy


def _segments(message: bytearray) -> Iterator[bytes]:
    """The MADs in which a long SA reply travelled, before the kernel joined them."""
    if len(message) == MAD_SIZE:
        yield bytes(message)
        return
    starts = range(SaHeader.SIZE, len(message), _SEGMENT)
    for number, start in enumerate(starts, 1):
        flags = 1 | 2 * (number == 1) | 4 * (number == len(starts))
        header = SaHeader(message, segment=number, rmpp_flags=flags)
        yield (bytes(header) + message[start : start + _SEGMENT]).ljust(MAD_SIZE, b"\0")


def _packet(time: float, source: int, destination: int, mad: bytes, inbound: bool) -> bytes:
    lane, qp, q_key = (
        (15, 0, 0) if Header.mad_class.read(mad) in SMP_CLASSES else (0, 1, _QP1_Q_KEY)
    )
    route = lane << 4, _NEXT_IS_TRANSPORT, destination, _WIRE_SIZE // 4, source
    return b"".join(
        (
            _RECORD.pack(int(time), int(time % 1 * 1e6), _ERF_SIZE, _ERF_SIZE, int(time * 2**32)),
            _ERF.pack(_ERF_INFINIBAND, _ERF_VARIABLE_LENGTH | inbound, _ERF_SIZE, 0, _WIRE_SIZE),
            _HEADERS.pack(*route, _DATAGRAM_SEND, 0xFFFF, qp, q_key, qp),
            mad,
            _CRCS,
        )
    )
