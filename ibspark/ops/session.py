"""What every operation works with: the subnet, the journal, and the person at the controls."""

import fcntl
import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.fabric.subnet import Subnet
from ibspark.files import local_errors
from ibspark.journal import Change, Journal, Outcome
from ibspark.mad.transport import Clock, LocalPort
from ibspark.ops.events import Confirm, Event, Notice, Progress, Step
from ibspark.values import guid_text


class Operator(NamedTuple):
    """Without `confirm`, every question is answered no."""

    progress: Progress | None = None
    confirm: Confirm | None = None
    dry_run: bool = False

    def tell(self, event: Event) -> None:
        if self.progress:
            self.progress(event)

    def notice(self, text: str) -> None:
        self.tell(Notice(text))

    def reporting(self, title: str) -> Callable[[int, int], None]:
        return lambda done, total: self.tell(Step(title, done, total))


class Session:
    def __init__(
        self,
        subnet: Subnet,
        clock: Clock,
        journal: Journal,
        lock_dir: Path,
        *,
        rivals: tuple[LocalPort, ...],
        conservative: bool,
    ) -> None:
        self.subnet = subnet
        self.clock = clock
        self.journal = journal
        self.conservative = conservative
        self.at_rest = False
        self._lock_dir = lock_dir
        self._rivals = rivals

    @contextmanager
    def resting(self) -> Iterator[None]:
        """A stretch that sends nothing, so a signal handler may end it by raising."""
        self.at_rest = True
        try:
            yield
        finally:
            self.at_rest = False

    def ask(self, operator: Operator, question: str) -> None:
        with self.resting():
            agreed = operator.confirm is not None and operator.confirm(question)
        if not agreed:
            raise IbsparkError(Code.DECLINED, "Declined; nothing was changed.")

    def require_one_port(self) -> None:
        if self._rivals:
            ports = ", ".join(map(str, (self.subnet.port, *self._rivals)))
            raise IbsparkError(Code.CHOOSE_PORT, f"Several ports are active: {ports}.")

    @contextmanager
    def sole_writer(self, node_guid: int) -> Iterator[None]:
        """Keep every other ibspark on this host, whoever runs it, from writing to the switch."""
        self.require_one_port()
        path = self._lock_dir / f"ibspark-{node_guid:016x}.lock"
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with local_errors(path):
            self._lock_dir.mkdir(parents=True, exist_ok=True)
            # In a sticky folder, O_CREAT on another user's file is refused even to root.
            with suppress(FileExistsError):
                created = os.open(path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(created, 0o444)
                os.close(created)
            descriptor = os.open(path, flags)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = f"Another process holds {path}, for switch {guid_text(node_guid)}."
                raise IbsparkError(Code.BUSY_HERE, message) from None
            yield
        finally:
            os.close(descriptor)

    def has_writer(self, node_guid: int) -> bool:
        """True, too, where we cannot tell."""
        with suppress(IbsparkError), self.sole_writer(node_guid):
            return False
        return True

    @contextmanager
    def recorded(self, change: Change, operator: Operator) -> Iterator[None]:
        """Journal a change. The entry is on disk before the first write to the switch."""
        entry = self.journal.begin(
            change._replace(user=_user(), host=os.uname().nodename, time=self.clock.now())
        )
        outcome: Outcome = "failed"
        message = None
        try:
            yield
            outcome = "done"
        except IbsparkError as error:
            outcome = "interrupted" if error.code is Code.INTERRUPTED else "failed"
            message = error.message
            raise
        finally:
            try:
                self.journal.finish(entry, outcome, message)
            except IbsparkError as error:  # it must not hide what happened to the switch
                operator.notice(f"{error.message} The outcome ({outcome}) is not recorded.")


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # in a container, a uid often has no name
        return f"uid {os.getuid()}"
