"""Checking a host that may not even be able to connect."""

from typing import Any

from ibspark.api.connect import connect
from ibspark.errors import IbsparkError
from ibspark.ops.checks import HOST_PASSED, Check, checks_until


def doctor(adapter: str | None = None, port: int | None = None, **settings: Any) -> list[Check]:
    """The checks of this host, then those of `Fabric.doctor`. It takes what `connect` takes."""
    try:
        with connect(adapter, port, **settings) as fabric:
            return [*HOST_PASSED, *fabric.doctor()]
    except IbsparkError as error:
        return checks_until(error)
