"""Seeded faults of the fabric. Those of one switch are attributes of its node or its chip."""

import math
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from ibspark.files import local_errors, new_file
from ibspark.mad.packet import MAX_UNICAST_LID, PERMISSIVE_LID, Header
from ibspark.sim.node import SimNode
from ibspark.sim.port import SimPort
from ibspark.values import guid_text

if TYPE_CHECKING:
    from ibspark.sim.fabric import SimFabric

RATES = ("lose_requests", "lose_replies", "late", "doubled", "stray", "busy")
BLACKOUT_SECONDS = 0.1

Predicate = Callable[[int, bytes], object]  # given a request's destination LID and the MAD


class Mishaps(NamedTuple):
    """What happens to one reply. Each transport times these in its own way."""

    late: bool
    doubled: bool
    stray: tuple[int, bytes] | None  # a sender and a MAD, to arrive ahead of the reply


class Faults:
    """Rates are plain attributes, from 0 to 1.

    `at=N` means just before the Nth request from now, and `at=0` at once.
    """

    lose_requests = lose_replies = late = doubled = stray = busy = 0.0
    armed = False  # whether anything here needs to see each MAD

    def __init__(self, fabric: "SimFabric") -> None:
        self._fabric = fabric
        self._hooks: list[tuple[Predicate, Callable[[], object]]] = []
        self._dark: dict[int, float] = {}
        # Kept as data so that a folder can hold it: a MAD's number, a method, its arguments.
        self.planned: list[list[Any]] = []
        self.seed = 0

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (*RATES, "planned") and value:
            self.armed = True
        elif name == "seed":
            self.random = Random(value)
        super().__setattr__(name, value)

    def at(self, when: int | Predicate, action: Callable[[], object]) -> None:
        """Run `action` once, before that request is carried. A folder does not keep these."""
        if isinstance(when, int):
            fabric, number = self._fabric, self._fabric.mads + when
            self._hooks.append((lambda _lid, _mad: fabric.mads >= number, action))
        else:
            self._hooks.append((when, action))
        self.armed = True

    def drop_link(self, port: SimPort, *, at: int = 0, seconds: float = math.inf) -> None:
        """With `seconds=0` a link that was dropped for good comes back."""
        self._plan(at, "_drop_link", port.node.index, port.number, seconds)

    def swap_lids(
        self, one: SimNode, other: SimNode, *, at: int = 0, blackout: float = BLACKOUT_SECONDS
    ) -> None:
        """For `blackout` seconds MADs to either LID are lost, as while tables are rewritten."""
        self._plan(at, "_swap_lids", one.index, other.index, blackout)

    def rotate_keys(self, folder: Path, *, at: int = 0) -> None:
        """Give every node new keys, and write them to `folder` as OpenSM does."""
        with local_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._plan(at, "_rotate_keys", str(folder.resolve()))

    def strikes(self, rate: float) -> bool:
        return rate > 0 and self.random.random() < rate

    def loses_request(self, lid: int, mad: bytes) -> bool:
        """Do what is due before this request, and say whether it is lost."""
        while self.planned and self.planned[0][0] <= self._fabric.mads:
            _, method, *arguments = self.planned.pop(0)
            getattr(self, method)(*arguments)
        for hook in tuple(self._hooks):
            if hook[0](lid, mad):
                self._hooks.remove(hook)
                hook[1]()
        return self._dark.get(lid, 0) > self._fabric.clock.time or self.strikes(self.lose_requests)

    def mishaps(self, lid: int, reply: bytes) -> Mishaps | None:
        if not (self.late or self.doubled or self.stray):
            return None
        stray = self._stray(lid, reply) if self.strikes(self.stray) else None
        return Mishaps(self.strikes(self.late), self.strikes(self.doubled), stray)

    def _stray(self, lid: int, reply: bytes) -> tuple[int, bytes]:
        """The reply with random contents, and with a wrong id, attribute or sender."""
        header = Header(reply)
        wrong = self.random.randrange(2 if lid == PERMISSIVE_LID else 3)
        if wrong == 0:
            header.transaction ^= 1 << 31
        elif wrong == 1:
            header.attribute ^= 1
        else:
            lid = lid % MAX_UNICAST_LID + 1
        return lid, bytes(header) + self.random.randbytes(len(reply) - Header.SIZE)

    def _plan(self, at: int, method: str, *arguments: object) -> None:
        self.armed = True
        if at:
            self.planned.append([self._fabric.mads + at, method, *arguments])
            self.planned.sort(key=lambda entry: entry[0])
        else:
            getattr(self, method)(*arguments)

    def _drop_link(self, node: int, number: int, seconds: float) -> None:
        port = self._fabric.nodes[node].ports[number]
        for end in (port, port.peer or port):
            end.down_until = self._fabric.clock.time + seconds
        self._fabric.retrain(port)

    def _swap_lids(self, one: int, other: int, blackout: float) -> None:
        fabric = self._fabric
        ports = [max(fabric.nodes[n].end_ports, key=lambda p: p.lid > 0) for n in (one, other)]
        lids = [(port.lid, port.lmc) for port in ports]
        for port, (lid, lmc) in zip(reversed(ports), lids, strict=True):
            fabric.router.set_lid(port, lid, lmc)
            self._dark[lid] = fabric.clock.time + blackout

    def _rotate_keys(self, folder: str) -> None:
        files: dict[str, list[str]] = {"guid2mkey": [], "guid2vskey": [], "guid2lid": []}
        for node in self._fabric.nodes:
            if not node.m_key:
                node.m_key_protection = 2
            node.m_key, node.vs_key = (self.random.getrandbits(64) | 1 for _ in range(2))
            for port in node.end_ports:
                guid, last = guid_text(port.guid), port.lid + (1 << port.lmc) - 1
                files["guid2mkey"].append(f"{guid} {node.m_key:#018x}\n\n")
                files["guid2vskey"].append(f"{guid} {node.vs_key:#018x}\n\n")
                if port.lid:
                    files["guid2lid"].append(f"{guid} {port.lid:#06x} {last:#06x}\n\n")
        for name, lines in files.items():
            with new_file(Path(folder, name), overwrite=True) as file:
                file.write("".join(lines).encode())
