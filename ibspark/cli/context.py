"""What every command that reaches a fabric shares: its options, connection and signals."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from typer import Option

from ibspark.cli import output
from ibspark.cli.dialogue import Dialogue
from ibspark.cli.options import Json
from ibspark.ops.events import Confirm, Progress

if TYPE_CHECKING:
    from ibspark.api.fabric import Fabric


class _Asking(TypedDict):
    confirm: Confirm
    progress: Progress
    dry_run: bool


def _connection(*names: str, help: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Connection", show_envvar=False, **more)


def _file(name: str, help: str) -> Any:
    return _connection(name, help=help, metavar="FILE", readable=False)


class Run:
    """One command's run. These parameters become options of each `@command`."""

    def __init__(
        self,
        yes: Annotated[bool, Option("-y", "--yes", help="Answer questions with yes.")] = False,
        json: Json = False,
        adapter: Annotated[
            str | None, _connection("-C", "--Ca", help="Local adapter.", metavar="NAME")
        ] = None,
        local_port: Annotated[
            int | None, _connection("-P", "--Port", help="Local port.", metavar="N")
        ] = None,
        key_dir: Annotated[
            Path | None,
            _connection("--key-dir", help="OpenSM's cache, for keys.", metavar="DIR", exists=True),
        ] = None,
        m_key_file: Annotated[
            Path | None, _file("--m-key-file", "Lines of GUID and M_Key.")
        ] = None,
        vs_key_file: Annotated[
            Path | None, _file("--vs-key-file", "Lines of GUID and VS key.")
        ] = None,
        node_name_map: Annotated[
            Path | None, _file("--node-name-map", "Names for node GUIDs.")
        ] = None,
        conservative: Annotated[
            bool, _connection("--conservative", help="Send only what mstflint would.")
        ] = False,
        trace: Annotated[Path | None, _file("--trace", "Record MADs for Wireshark.")] = None,
        sim: Annotated[
            Path | None,
            _connection(
                "--sim", help="Use a simulated fabric.", metavar="DIR", envvar="IBSPARK_SIM"
            ),
        ] = None,
    ) -> None:
        self.yes = yes
        self.json = json
        self.sim = sim
        self.adapter = adapter
        self.local_port = local_port
        self.dialogue = Dialogue(yes=yes, quiet_stdout=json)
        self.settings: dict[str, Any] = {
            "key_dir": key_dir,
            "m_key_file": m_key_file,
            "vs_key_file": vs_key_file,
            "node_name_map": node_name_map,
            "conservative": conservative,
            "trace": trace,
            "sim": sim,
        }

    def announce_simulator(self) -> None:
        if self.sim is not None:
            output.hint(f"[simulated fabric: {self.sim}]")

    @contextmanager
    def connect(self) -> Iterator["Fabric"]:
        from ibspark.entry import connect

        self.announce_simulator()
        connection = connect(self.adapter, self.local_port, **self.settings)
        with connection as fabric, self.stoppable(fabric):
            yield fabric

    @contextmanager
    def stoppable(self, fabric: "Fabric") -> Iterator[None]:
        """Ctrl-C and SIGTERM stop at a safe point; a hang-up stops nothing."""
        with ExitStack() as stack:
            stack.callback(self.dialogue.close)
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda *_: fabric.stop())
                stack.callback(signal.signal, number, before)
            before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGHUP, before)
            yield

    def asking(self, dry_run: bool) -> _Asking:
        dialogue = self.dialogue
        return {"confirm": dialogue.confirm, "progress": dialogue.progress, "dry_run": dry_run}

    @property
    def at_terminal(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty()

    def result(self, document: object, lines: Iterable[str] = ()) -> None:
        if self.json:
            output.say_json(document)
        else:
            output.say(*lines)


def command(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Make `function(run, ...)` a typer command that also takes `Run`'s options.

    It may return an exit status. Its docstring is the help, and ends in `Example: ...`.
    """
    shared = inspect.signature(Run).parameters
    own = list(inspect.signature(function).parameters.values())[1:]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]

    @functools.wraps(function)
    def with_run(**options: Any) -> int | None:
        return function(Run(**{name: options.pop(name) for name in shared}), **options)

    vars(with_run)["__signature__"] = inspect.Signature(parameters)
    with_run.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_run
