"""`explain`: the error catalogue."""

import textwrap
from typing import Annotated

from typer import Argument

from ibspark.cli import output
from ibspark.cli.options import Json
from ibspark.errors import Code, IbsparkError


def explain(
    code: Annotated[str | None, Argument(metavar="[CODE]", help="Without one, list them.")] = None,
    json: Json = False,
) -> None:
    """Give an error's cause, its effect on the switch, and the way to recover.

    Example: ibspark explain wrong-psid
    """
    if code is None:
        if json:
            output.say_json({"errors": [_entry(known) for known in Code]})
        else:
            output.say(*output.table(("code", "exit"), ((c, c.exit.value) for c in Code)))
        return
    found = Code.__members__.get(code.strip().upper().replace("-", "_"))
    if found is None:
        raise IbsparkError(
            Code.USAGE, f"There is no code {code!r}.", "`ibspark explain` lists them."
        )
    if json:
        output.say_json(_entry(found))
        return
    output.say(f"{found} (exit {found.exit.value})")
    for part in ("cause", "effect", "recovery"):
        label = f"  {part.capitalize() + ':':10}"
        output.say(
            textwrap.fill(
                getattr(found, part), 79, initial_indent=label, subsequent_indent=" " * 12
            )
        )


def _entry(code: Code) -> dict[str, object]:
    return {
        "code": str(code),
        "exit": code.exit.value,
        "cause": code.cause,
        "effect": code.effect,
        "recovery": code.recovery,
    }
