"""`ping` and `doctor`."""

from collections.abc import Iterator
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ibspark.cli.context import Run, command
from ibspark.cli.options import Device
from ibspark.errors import Exit
from ibspark.values import guid_text, inert

if TYPE_CHECKING:
    from ibspark.ops.checks import Check

_MARGIN = 25


@command
def ping(
    run: Run,
    device: Device,
    count: Annotated[int, Option("-c", "--count", metavar="N", help="How many to send.")] = 3,
) -> None:
    """See whether a switch or adapter answers, and how fast. It needs no server there.

    Example: ibspark -d 8 ping
    """
    with run.connect() as fabric:
        result = fabric.ping(device, count)
    times = result.milliseconds
    run.result(
        result._asdict() | {"received": len(times)},
        (
            f'{result.kind} {guid_text(result.node_guid)} "{inert(result.description)}"',
            f"{len(times)} of {result.sent} answered at {result.address}; "
            f"min/avg/max {min(times):.3f}/{sum(times) / len(times):.3f}/{max(times):.3f} ms",
        ),
    )


@command
def doctor(run: Run) -> int:
    """Check the library, module, permission, link layer, port, subnet manager, P_Key and keys.

    Each failure says what to run. The exit status is 4 if any check fails.

    Example: ibspark doctor -C mlx5_0 -P 1
    """
    from ibspark import entry

    run.announce_simulator()
    checks = entry.doctor(run.adapter, run.local_port, **run.settings)
    healthy = all(check.status != "failed" for check in checks)
    run.result({"checks": checks, "ok": healthy}, (line for c in checks for line in _lines(c)))
    return Exit.DONE if healthy else Exit.UNREACHABLE


def _lines(check: "Check") -> Iterator[str]:
    margin = f"{check.name:16}{check.status.upper() if check.fix else check.status}"
    for text in (check.detail, check.fix):
        for line in wrap(inert(text or ""), 79 - _MARGIN, break_on_hyphens=False):
            yield f"{margin:{_MARGIN}}{line}"
            margin = ""
    if margin:
        yield margin
