"""Sending a reset, and finding the switch again with proof that it restarted."""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from ibspark.device.device import Device
from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import Topology
from ibspark.mad.link import Ignored, Link, NoAnswer, WrongNode
from ibspark.mad.packet import Address
from ibspark.ops.session import Session
from ibspark.ops.uptime import MIN_UPTIME, Moment
from ibspark.values import guid_text
from ibspark.vsmad.attributes import send_reset

# mstflint's value, and probably a delay. The tools of InfiniScale III's time sent 0.
_TIMER = 15
_GRACE_SECONDS = _TIMER + 5
_POLL_SECONDS = 1
_SEARCH_SECONDS = 30
_SENDS = 3


class Sought(NamedTuple):
    """A switch as it was just before its reset."""

    guids: Collection[int]  # any node GUID that it may come back with
    address: Address  # best a route, which outlives a change of LID
    fw_version: str | None
    moment: Moment


class NotRestarted(IbsparkError):
    def __init__(self) -> None:
        message = "The switch is still running as before: the reset had no effect."
        super().__init__(Code.NOT_BACK, message, "Try again, or power-cycle it.")


class Restarts:
    """Serves any number of switches at once; those that are missing share one discovery."""

    def __init__(self, session: Session, timeout: float) -> None:
        self._session = session
        self._timeout = timeout
        self._searching = asyncio.Lock()
        self._searched = -math.inf
        self._topology: Topology | None = None

    async def restart(self, device: Device, sought: Sought, *, wait: bool) -> Link | None:
        """The switch by its LID once it is back, or None if we do not wait for that."""
        timer = 0 if device.chip.image_format == "img" else _TIMER
        link = await device.by_lid()
        for sends_left in reversed(range(_SENDS)):
            await link.confirm()
            acknowledged = False
            with suppress(NoAnswer, WrongNode):  # it may have gone down before it could reply
                await send_reset(link, timer)
                acknowledged = True
            if acknowledged and not wait:
                return None
            try:
                return await self.await_return(sought, self._session.clock.now())
            except NotRestarted:
                if acknowledged or not sends_left:
                    raise
        raise AssertionError("the last send returns or raises")

    async def await_return(self, sought: Sought, sent: float) -> Link:
        clock, address = self._session.clock, sought.address
        seen_away = False
        while True:
            waited = clock.now() - sent
            state = "It does not answer."
            try:
                link = await self._at(address, sought)
                state = "It answers by route, but no subnet manager has given it a working LID."
                link = await link.by_lid()
                if await self._has_restarted(link, sought, seen_away):
                    return link
                if waited > _GRACE_SECONDS:
                    raise NotRestarted
                state = "It has not gone down yet."
            except WrongNode as other:
                state = f"Switch {guid_text(other.found)} answers in its place."
            except IbsparkError as error:
                if isinstance(error, NotRestarted) or error.code is Code.INTERRUPTED:
                    raise
                seen_away = seen_away or not isinstance(error, Ignored)
            if waited >= self._timeout:
                message = f"The switch is not back {waited:.0f} s after its reset. {state}"
                raise IbsparkError(Code.NOT_BACK, message)
            if waited > _SEARCH_SECONDS:
                address = await self._search(sought) or address
            await asyncio.sleep(_POLL_SECONDS)

    async def _at(self, address: Address, sought: Sought) -> Link:
        subnet = self._session.subnet
        link = Link(subnet.client, subnet.keys, address)
        guid = (await link.identify(tries=1)).node_guid
        if guid not in sought.guids:
            raise WrongNode(link.address, min(sought.guids), guid)
        return link

    async def _has_restarted(self, link: Link, sought: Sought, seen_away: bool) -> bool:
        running = await Device(link, conservative=self._session.conservative).read_running()
        if str(running.fw_version) != sought.fw_version:
            return True
        if running.uptime is None or sought.moment.uptime < MIN_UPTIME:  # it counts no uptime
            return seen_away
        return Moment(self._session.clock.now(), running.uptime).restarted_since(sought.moment)

    async def _search(self, sought: Sought) -> Address | None:
        """The cable that led to it may be the one that did not come back."""
        async with self._searching:
            if self._session.clock.now() - self._searched > _SEARCH_SECONDS:
                with suppress(NoAnswer):
                    self._topology = await self._session.subnet.discover()
                self._searched = self._session.clock.now()
        nodes = self._topology.nodes if self._topology else {}
        return next((Address(route=nodes[g].route) for g in sought.guids if g in nodes), None)
