"""Fuzz the commands with replies that no sound node sends. It needs `pip install atheris`.

    python fuzz/fuzz_replies.py -max_total_time=60

An input is a command line and a list of changes to the simulator's replies. A change strikes the
Nth reply with some attribute, or all from there on. The command line turns IbsparkError into an
exit status, so whatever escapes is a finding.
"""

import io
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

LAYERS = [f"ibspark.{name}" for name in ("cli", "device", "fabric", "mad", "ops", "vsmad")]
with atheris.instrument_imports(include=LAYERS):
    from ibspark.cli.main import run
    from ibspark.mad.packet import MAD_SIZE, PAYLOAD, Class, Header
    from ibspark.sim import connect
    from ibspark.sim.blueprint import Controller, Service
    from tests.fabrics import wired

CAPS = ["-max_len=48", "-len_control=0", "-timeout=10", "-rss_limit_mb=600"]
VIEWS = [f"show {view}" for view in ("nodes", "ports", "links", "sm", "services", "iocs")]
PORTS = ["port 2", "port 4 disable", "port 2 reset", "port 2 speed sdr", "port 5 speed all"]
COMMANDS = [
    *VIEWS,
    "doctor",
    *(f"-d {target} {view}" for target in ("A", "x") for view in VIEWS),
    *(
        f"-d {target} {command}"
        for target in ("2", "0,1,2", "B", "x")
        for command in (*PORTS, "counters", "counters 2 --clear", "ping", "query")
    ),
]
SERVICES = [Service(number, "service") for number in range(5)]
STORAGE = {"controllers": [Controller(1, "disks", SERVICES)], "services": SERVICES[:2]}
CHIPS = ["is3", "is4", "switchx", "quantum"]
SPANS = [(PAYLOAD, 127), (PAYLOAD, 103), (Header.SIZE, 103), (3, MAD_SIZE - 1)]


class Change(NamedTuple):
    kind: int  # counts the pairs of class and attribute, in the order of their first use
    nth: int
    lasting: bool
    at: int
    new: bytes  # nothing loses the reply, or cuts a table short


def changes_of(data):
    while data.remaining_bytes() > 4:
        kind, nth = data.ConsumeIntInRange(0, 7), data.ConsumeIntInRange(0, 31)
        start, end = data.PickValueInList(SPANS)
        at, lasting = data.ConsumeIntInRange(start, end), data.ConsumeBool()
        yield Change(kind, nth // 4 if lasting else nth, lasting, at, data.ConsumeBytes(nth % 4))


def garbling(exchange, changes):
    seen = Counter()

    def garbled(lid, mad):
        answered = exchange(lid, mad)
        if answered is None:
            return None
        node, reply = answered[0], bytearray(answered[1])
        key = mad[1] & 0x7F, Header.attribute.read(mad)
        count, seen[key] = seen[key], seen[key] + 1
        for kind, nth, lasting, at, new in changes:
            if kind == list(seen).index(key) and (count >= nth if lasting else count == nth):
                if not new and mad[1] != Class.SA:
                    return None
                reply[at : at + len(new) if new else None] = new
        return node, bytes(reply if mad[1] == Class.SA else reply[:MAD_SIZE])

    return garbled


def try_input(scratch, raw):
    data = atheris.FuzzedDataProvider(raw)
    words = data.PickValueInList(COMMANDS).split() + ["--json"] * data.ConsumeBool()
    switch = {"chip": data.PickValueInList(CHIPS), "ports": 5, "chip_options": {"code_size": 256}}
    model = wired("h:1-A:1 A:2-B:1 A:3-B:3 B:2-x:1 B:4-x:2", A=switch, B=switch, x=STORAGE)
    model.exchange = garbling(model.exchange, list(changes_of(data)))
    connect.connect_folder = lambda _, **settings: connect.connect_model(model, scratch, **settings)
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(out):
        run(["--sim", scratch, "-y", *words])
    assert out.getvalue().replace("\n", "").isprintable(), words


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, atheris.instrument_imports(include=LAYERS):
        atheris.Setup([sys.argv[0], *CAPS, *sys.argv[1:]], lambda raw: try_input(folder, raw))
        atheris.Fuzz()
