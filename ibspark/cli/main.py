"""The entry point: find the command, run it, and turn failures into messages and exit codes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from ibspark import __version__
from ibspark.cli import output
from ibspark.cli.commands import COMMANDS, FLINT_NAMES, GROUPS
from ibspark.cli.help import GroupedCommand, write_example
from ibspark.errors import Code, IbsparkError


@cache
def _load(name: str) -> Any:
    module, _, function = COMMANDS[name].function.partition(".")
    app = getattr(import_module(f"ibspark.cli.{module}"), function)
    if not isinstance(app, typer.Typer):
        callback, app = app, typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(name, cls=GroupedCommand)(callback)
    return get_command(app)


class _Root(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # shell completion, which does not pass through `run`
            with suppress(IbsparkError):
                args = command_first(args)
        return super().parse_args(ctx, args)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        name = FLINT_NAMES.get(cmd_name, cmd_name)
        return _load(name) if name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, entries in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{n:8}", entry.summary) for n, entry in entries.items()])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        write_example(formatter, "ibspark -d 8 -i firmware.bin burn\nibspark -d 8 swreset --wait")


app = typer.Typer(cls=_Root, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", "-v", help="Show the version.")] = False,
) -> None:
    """Maintain InfiniBand switches in-band. A command's options go before or after it."""
    if version:
        output.say(f"ibspark {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        output.say(context.get_help())


def command_first(arguments: Sequence[str]) -> list[str]:
    """The arguments with the command's words moved to the front, where the parser wants them."""
    words = list(arguments)
    for index, word in enumerate(words):
        if word == "--":
            break
        name = FLINT_NAMES.get(word, word)
        if name not in COMMANDS:
            continue
        command = _load(name)
        length = 2 if isinstance(command, TyperGroup) else 1
        if index == 0 or words[index - 1] not in _options_with_values(command):
            return words[index : index + length] + words[:index] + words[index + length :]
    if words and words[0].startswith("-") and len(words) > 1 and "completion" not in words[0]:
        if {"-h", "--help"} & set(words):
            return ["--help"]
        raise IbsparkError(Code.USAGE, "No command given.", "`ibspark --help` lists the commands.")
    return words


def _options_with_values(command: Any) -> Iterator[str]:
    for inner in getattr(command, "commands", {"": command}).values():
        for parameter in inner.params:
            if parameter.param_type_name == "option" and not parameter.is_flag:
                yield from parameter.opts


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit status."""
    try:
        status = app(command_first(arguments), prog_name="ibspark", standalone_mode=False)
    except IbsparkError as error:
        failure = error
    except typer.TyperException as error:
        failure = IbsparkError(Code.USAGE, getattr(error, "format_message", error.__str__)())
    else:
        return status or 0
    output.report(failure, as_json="--json" in arguments)
    return failure.code.exit


def main() -> None:
    sys.exit(run(sys.argv[1:]))
