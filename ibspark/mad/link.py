"""Requests to one node at one address: keys, retries, and proof of who is answering."""

import math
from collections.abc import Awaitable, Callable
from struct import Struct
from typing import TypeVar

from ibspark.errors import Code, IbsparkError
from ibspark.layout import Bytes
from ibspark.mad.attributes import Attribute, NodeInfo, NodeType, PortInfo
from ibspark.mad.client import Client
from ibspark.mad.keys import Keys
from ibspark.mad.packet import (
    MAD_SIZE,
    MAX_UNICAST_LID,
    PAYLOAD,
    PERMISSIVE_LID,
    Address,
    Class,
    Header,
    Mad,
    Method,
    Status,
    class_version,
)
from ibspark.mad.tasks import Patience
from ibspark.values import guid_text

A = TypeVar("A", bound=Attribute)

TIMEOUT = 1.0
TRIES = 8  # for a node known to be there: 2% loss fails one request in 10^13
PROBE_TRIES = 3  # where silence is a likely answer
_BUSY_SECONDS = 30
# LIDs can move unnoticed while we are silent, so a Set after such a pause is preceded by a check.
_QUIET_SECONDS = 0.25
_START = Struct(">BBBB12xH2xIQ")  # Header, then the key
_STATUS = Header.status.span
_VENDOR_CLASSES = (Class.VENDOR_09, Class.VENDOR_0A)


class NoAnswer(IbsparkError):
    def __init__(self, address: Address, message: str | None = None) -> None:
        super().__init__(Code.NO_ANSWER, message or f"No answer from {address}.")
        self.address = address


class Ignored(NoAnswer):
    """The node is there and is the right one, yet this request got no reply."""


class Refused(IbsparkError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(Code.SWITCH_REFUSED, message)
        self.status = status


class WrongNode(IbsparkError):
    def __init__(self, address: Address, expected: int, found: int) -> None:
        super().__init__(
            Code.SWITCH_CHANGED,
            f"{address} was switch {guid_text(expected)} and is now {guid_text(found)}.",
        )
        self.found = found


class Link:
    """`identify` ties a link to a node GUID; from then on it never knowingly talks to another."""

    def __init__(self, client: Client, keys: Keys, address: Address) -> None:
        self.client = client
        self.keys = keys
        self.node: NodeInfo | None = None
        self._port_guid: int | None = None
        self._guessed_key = 0
        # A further check, for `confirm` to make when the node has been out of touch.
        self.after_silence: Callable[[], Awaitable[None]] | None = None
        self.move(address)

    def move(self, address: Address) -> None:
        """Go on with the same node at another address."""
        self.address = address
        self._heard = -math.inf
        self._usurper: WrongNode | None = None
        self._blank = Mad()
        if address.route is not None:
            self._blank.hop_count = len(address.route)
            from_here = address.lid == PERMISSIVE_LID
            self._blank.directed_source = PERMISSIVE_LID if from_here else self.client.own_lid
            self._blank.directed_destination = PERMISSIVE_LID
            self._blank.path = bytes(address.route)

    def at(self, address: Address) -> "Link":
        """A second link to the same node."""
        other = Link(self.client, self.keys, address)
        other.node, other._port_guid = self.node, self._port_guid
        other._guessed_key, other.after_silence = self._guessed_key, self.after_silence
        return other

    @property
    def directed(self) -> bool:
        return self.address.route is not None

    @property
    def m_key(self) -> int:
        return self.keys.m.key(self._port_guid, self._guessed_key)

    async def identify(
        self, *, behind: tuple[int, int] | None = None, tries: int = PROBE_TRIES
    ) -> NodeInfo:
        """Ask who is at the address. `behind`, a neighbour's port GUID and port, hints at a key."""
        for index, key in enumerate(self.keys.guesses(behind or self.address.lid)):
            self._guessed_key = key
            if node := await self._node_info(tries if index == 0 else 1):
                self.node, self._port_guid = node, node.port_guid
                return node
        raise NoAnswer(self.address)

    async def confirm(self, tries: int = TRIES) -> None:
        """Raise unless the node that was identified still answers at this address."""
        assert self.node is not None
        heard = self._heard
        found = await self._node_info(tries)
        if found is None:
            # A usurper with an M_Key of its own is silent too; either way nothing more is sent.
            raise NoAnswer(self.address)
        if found.node_guid != self.node.node_guid:
            self._usurper = WrongNode(self.address, self.node.node_guid, found.node_guid)
            raise self._usurper
        if self.after_silence and self._heard - heard > _QUIET_SECONDS:
            await self.after_silence()

    async def by_lid(self) -> "Link":
        """This node by LID, which everything but an SMP needs."""
        if not self.directed:
            return self
        assert self.node is not None
        port = 0 if self.node.node_type == NodeType.SWITCH else self.node.local_port
        lid = (await self.get(PortInfo, port)).lid
        if not 0 < lid <= MAX_UNICAST_LID:
            raise IbsparkError(Code.NO_SM, f"The node at {self.address} has no LID yet.")
        link = self.at(Address(lid))
        await link.confirm(PROBE_TRIES)
        return link

    async def get(
        self, kind: type[A], modifier: int = 0, selector: A | None = None, *, tries: int = TRIES
    ) -> A:
        body = selector.raw if selector else b""
        reply = await self.request(kind.CLASS, Method.GET, kind.ID, modifier, body, tries=tries)
        return kind(reply[PAYLOAD:])

    async def set(self, value: A, modifier: int = 0, *, tries: int = TRIES) -> A:
        reply = await self.request(
            value.CLASS, Method.SET, value.ID, modifier, value.raw, tries=tries
        )
        return type(value)(reply[PAYLOAD:])

    async def request(
        self,
        mad_class: int,
        method: int,
        attribute: int,
        modifier: int = 0,
        body: Bytes = b"",
        offset: int = PAYLOAD,
        *,
        tries: int = TRIES,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """The whole reply to a MAD with `body` at `offset`. Pass `tries=1` unless repeatable."""
        if self._usurper:
            raise self._usurper
        loop = self.client.loop
        if method == Method.SET and self.node and loop.time() - self._heard > _QUIET_SECONDS:
            await self.confirm()
        patience = None
        while tries:
            mad = self._build(mad_class, method, attribute, modifier)
            mad[offset : offset + len(body)] = body
            reply = await self.client.exchange(self.address.lid, mad, timeout)
            if reply is None:
                tries -= 1
                self._heard = -math.inf
                self.keys.refresh()
                if self.node:
                    await self.confirm()
                continue
            self._heard = loop.time()
            status = int.from_bytes(reply[_STATUS]) & 0x7FFF
            if status == Status.OK:
                return reply
            if not status & Status.BUSY:
                raise Refused(self._about(mad, f"refused, with status {status:#x},"), status)
            patience = patience or Patience(_BUSY_SECONDS, f"{self.address} answered 'busy'")
            await patience.pause()
        if self.node:
            raise Ignored(self.address, self._about(mad, "is there, but does not answer"))
        raise NoAnswer(self.address)

    async def _node_info(self, tries: int) -> NodeInfo | None:
        patience = Patience(_BUSY_SECONDS, f"{self.address} answered 'busy'")
        while tries:
            mad = self._build(Class.SMP, Method.GET, NodeInfo.ID, 0)
            reply = await self.client.exchange(self.address.lid, mad, TIMEOUT)
            status = reply and Header.status.read(reply)
            if reply and status == Status.OK:
                self._heard = self.client.loop.time()
                return NodeInfo(reply[PAYLOAD:])
            if status == Status.BUSY:
                await patience.pause()
            else:
                tries -= 1
                self.keys.refresh()
        self._heard = -math.inf
        return None

    def _build(self, mad_class: int, method: int, attribute: int, modifier: int) -> bytearray:
        key = 0
        if mad_class == Class.SMP:
            key = self.m_key
            if self.address.route is not None:
                mad_class = Class.DIRECTED_SMP
        elif self.address.route is not None:
            raise IbsparkError(Code.UNSUPPORTED, f"Only SMPs can follow {self.address}.")
        elif mad_class in _VENDOR_CLASSES:
            key = self.keys.vs.key(self._port_guid)
        mad = self._blank.raw.copy() if mad_class == Class.DIRECTED_SMP else bytearray(MAD_SIZE)
        hops = mad[Header.hop_count.offset]
        version = class_version(mad_class)
        _START.pack_into(mad, 0, 1, mad_class, version, method, attribute, modifier, key)
        mad[Header.hop_count.offset] = hops
        return mad

    def _about(self, mad: bytearray, verb: str) -> str:
        sent = Header(mad)
        return f"{self.address} {verb} class {sent.mad_class:#04x} attribute {sent.attribute:#06x}."
