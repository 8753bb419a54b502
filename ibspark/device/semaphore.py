"""Quantum-2's flash semaphore: a lock on lease, which lapses if its holder dies."""

import math
from contextlib import suppress

from ibspark.errors import Code, IbsparkError
from ibspark.mad.link import TRIES, Ignored, Link, Refused
from ibspark.mad.packet import Method
from ibspark.mad.tasks import Patience
from ibspark.vsmad.attributes import semaphore
from ibspark.vsmad.wire import Semaphore

_WAIT_SECONDS = 1
_LAPSE_SECONDS = 120


class FlashSemaphore:
    name = "flash semaphore"

    def __init__(self, link: Link) -> None:
        self.token: int | None = None
        self._link = link
        self._renew_at = math.inf

    async def take(self, *, left: int | None, force: bool) -> None:
        try:
            if not (await semaphore(self._link, Method.GET, Semaphore())).highest_address:
                return
        except Refused:
            return
        if left is not None:
            self.token = left
            await self.release()
        # Nothing can break this lock, so `force` waits for its lease to lapse.
        patience = Patience(_LAPSE_SECONDS if force else _WAIT_SECONDS, "The semaphore was held")
        while not patience.spent:
            try:
                if self._granted(await self._send(Semaphore.LOCK, tries=1)):
                    return
            except Ignored:  # it may be ours, under a token that we never saw
                patience = Patience(_LAPSE_SECONDS, "The semaphore was held")
            if not patience.spent:
                await patience.pause()
        raise IbsparkError(Code.LOCKED, "The switch's flash semaphore is held.")

    async def keep(self) -> None:
        if self._link.client.loop.time() < self._renew_at:
            return
        try:
            extended = self._granted(await self._send(Semaphore.EXTEND))
        except Refused:
            extended = False
        if not extended:
            self.token = None
            await self.take(left=None, force=False)

    async def release(self) -> None:
        if self.token is not None:
            with suppress(Refused):  # the lease has lapsed
                await self._send(Semaphore.RELEASE)
            self.token, self._renew_at = None, math.inf

    async def _send(self, operation: int, tries: int = TRIES) -> Semaphore:
        request = Semaphore(operation=operation, address=Semaphore.FLASH, token=self.token or 0)
        return await semaphore(self._link, Method.SET, request, tries=tries)

    def _granted(self, reply: Semaphore) -> bool:
        if reply.token:
            self.token = reply.token
            lease = 0.05 * (1 << reply.lease_exponent) if reply.leased else math.inf
            self._renew_at = self._link.client.loop.time() + lease / 2
        return bool(reply.token)
