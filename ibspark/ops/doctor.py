"""Why a node is silent."""

from ibspark.errors import IbsparkError
from ibspark.mad.link import NoAnswer
from ibspark.ops.session import Session


async def diagnose(session: Session, silence: NoAnswer) -> IbsparkError:
    if silence.address.route is None:
        await session.subnet.require_sm(str(silence.address))
    return IbsparkError(silence.code, silence.message)
