"""Steps, progress bars and questions, in the words and spacing of the original tool."""

import sys
import time
from contextlib import suppress
from typing import Any, TextIO

from ibspark.cli import output
from ibspark.ops.events import Event, Notice, Resetting, Step, Versions
from ibspark.values import inert

_LOG_SECONDS = 10


class Dialogue:
    def __init__(self, *, yes: bool, quiet_stdout: bool) -> None:
        self._yes = yes
        self._quiet_stdout = quiet_stdout
        self._title = ""
        self._bar: Any = None
        self._began = self._logged = 0.0

    @property
    def _stream(self) -> TextIO:
        return sys.stderr if self._quiet_stdout else sys.stdout

    def progress(self, event: Event) -> None:
        match event:
            case Step(title, finished=True, failed=failed):
                self.close()
                verdict, colour = ("FAILED", "red") if failed else ("OK", "green")
                self._print(f"- {title:26} -  {output.coloured(verdict, colour, self._stream)}\n")
            case Step():
                self._advance(event)
            case Versions(current, new):
                self._print(f"   Current FW Version:  {current or output.UNKNOWN}\n")
                self._print(f"   New FW Version:      {new}\n")
            case Resetting(lid):
                self._print(f"Resetting device {lid} ...\n")
            case Notice(text):
                if self._bar is not None:
                    self._bar.clear()
                output.hint(text)

    def confirm(self, question: str) -> bool:
        self.close()
        self._print("".join(f"{inert(line)}\n" for line in f"    {question}".split("\n")))
        self._print("    Is it OK ? (y/n) [n] : ")
        answer = "y" if self._yes else _read_answer()
        if self._yes or not (
            answer.endswith("\n") and sys.stdin.isatty() and self._stream.isatty()
        ):
            self._print(f"{inert(answer.strip())}\n")  # no terminal has echoed it
        return answer.strip().lower() in ("y", "yes")

    def say(self, *lines: str) -> None:
        """What the operator must see before a question, even when stdout is for JSON."""
        self._print("".join(f"{line}\n" for line in lines))

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()
        self._bar, self._title = None, ""

    def _print(self, text: str) -> None:
        output.write(self._stream, text)

    def _advance(self, step: Step) -> None:
        if not step.total:
            return
        now = time.monotonic()
        if step.title != self._title:
            self.close()
            self._title, self._began, self._logged = step.title, now, now
            if sys.stderr.isatty():
                self._bar = _new_bar(step)
        if self._bar is not None:
            with suppress(OSError):
                self._bar.total = step.total
                self._bar.update(step.done - self._bar.n)
        elif step.done and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            left = (now - self._began) * (step.total - step.done) / step.done
            output.hint(f"{step.title}: {step.done / step.total:.0%}, about {left:.0f} s left")


def _new_bar(step: Step) -> Any:
    from tqdm import tqdm

    return tqdm(
        desc=f"- {step.title}",
        total=step.total,
        leave=False,
        dynamic_ncols=True,
        bar_format="{desc:28} {percentage:3.0f}% |{bar}| {remaining} left",
    )


def _read_answer() -> str:
    try:
        return sys.stdin.readline() if sys.stdin else ""
    except (OSError, UnicodeError):
        return ""
