"""Timing a node's answers. It asks the management agent, so no server runs on the node."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.topology import identity, node_kind
from ibspark.mad.link import NoAnswer
from ibspark.ops.session import Session

MAX_COUNT = 100_000
_PAUSE = 0.1


class Ping(NamedTuple):
    node_guid: int
    description: str
    kind: str
    address: str
    sent: int
    milliseconds: list[float]  # one for each answer


async def ping(session: Session, target: int | str, count: int) -> Ping:
    if not 1 <= count <= MAX_COUNT:
        raise IbsparkError(Code.USAGE, f"The count runs from 1 to {MAX_COUNT}.")
    link = await session.subnet.resolve(target)
    name, now = await session.subnet.name_of(link), link.client.loop.time
    times = []
    for index in range(count):
        if index:
            await asyncio.sleep(_PAUSE)
        began = now()
        with suppress(NoAnswer):
            await link.confirm(tries=1)
            times.append(round((now() - began) * 1000, 3))
    if not times:
        raise NoAnswer(link.address)
    info = identity(link)
    return Ping(info.node_guid, name, node_kind(info), str(link.address), count, times)
