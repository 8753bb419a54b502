"""Cisco's procedure for the SFS7000E, word for word, in process and through libibumad."""

import subprocess

import pytest

from tests.lab import IBSPARK
from tests.peers import peer

CHECKED = """\
- Checking primary image     -  OK
   Current FW Version:  1.0.0
   New FW Version:      1.0.0
"""
BURNT = """\
- Burning secondary image    -  OK
- Verifying secondary image  -  OK
- Burning primary image      -  OK
- Verifying primary image    -  OK
"""
ASKED = """\
    You are about to replace {} in eeprom:
 Current value: {}
 New value:     0x001b0d5555000000
    Is it OK ? (y/n) [n] : y
"""
QUERY = """\
Query:
  FW Version:            1.0.0
  Node GUID:             0x001b0d5555000000
  System Image GUID:     0x001b0d5555000000
  Node Description:      Cisco Switch
  Board Serial Number:   NONE
  PSID:                  0
"""
PROCEDURE = [
    ("-d 8 -i dell10g.img burn", CHECKED + BURNT),
    ("-d 8 swreset", "Resetting device 8 ...\n"),
    (
        "-d 8 -guid 0x001b0d5555000000 -i dell10g.img burn",
        CHECKED + ASKED.format("Node GUID", "0x0005ad0000000002") + BURNT,
    ),
    (
        "-d 8 -sysguid 0x001b0d5555000000 -I dell10g.img burn",
        CHECKED + ASKED.format("System Image GUID", "0x0000000000000000") + BURNT,
    ),
    ("-d 8 swreset", "Resetting device 8 ...\n"),
    ("-d 8 query", QUERY),
]
WRONG_LIDS = [
    ("-d 9 query", "ibvsmad: iberror: failed: cr access read to Lid 9 failed"),
    ("-d 0 query", "ibvsmad: iberror: failed: can't resolve destination port 0"),
]


@pytest.fixture
def folder(cli, tmp_path, monkeypatch):
    assert cli("sim", "create", tmp_path / "lab").status == 0
    monkeypatch.chdir(tmp_path / "lab")


def test_in_process(cli, folder):
    for line, printed in PROCEDURE:
        assert cli("--sim", ".", *line.split(), stdin="y\n")[:2] == (0, printed)
    for line, first in WRONG_LIDS:
        ran = cli("--sim", ".", *line.split())
        assert (ran.status, ran.out, ran.err.splitlines()[1]) == (4, "", first)


def test_through_libibumad(cli, folder):
    peer("ibsim")

    def run(line):
        command = [IBSPARK, "sim", "exec", ".", "--", IBSPARK, *line.split()]
        return subprocess.run(command, input="y\n", capture_output=True, text=True, timeout=60)

    assert cli("sim", "set", ".", "boot_seconds=0", "sweep_seconds=0").status == 0
    for line, printed in PROCEDURE:
        done = run(line)
        assert (done.returncode, done.stdout) == (0, printed), done.stderr
    for line, first in WRONG_LIDS:
        done = run(line)
        assert (done.returncode, done.stderr.splitlines()[1]) == (4, first)


def test_the_demo_plays_it(cli):
    ran = cli("demo")
    assert ran.status == 0 and "simulated" in ran.err
    assert ran.out.endswith("".join(f"\n$ ibspark {line}\n{out}" for line, out in PROCEDURE))
    last = cli("demo", "--json").json["steps"][-1]
    assert last["result"]["node_guid"] == "0x001b0d5555000000"


def test_a_host_without_infiniband_gets_an_error_and_no_simulation(cli):
    ran = cli("-d", 8, "query", "--json")
    assert ran.status == 4 and ran.json["error"]["code"] in (
        "no-adapter",
        "no-library",
        "no-module",
    )
