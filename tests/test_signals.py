"""Real processes and real signals, in the middle of a burn through libibumad."""

import json
import signal
import subprocess
import threading

import pytest

from tests.lab import IBSPARK, run_served

LOCKING = ["is4", "quantum", "quantum2-mfba"]


def start_burn(lab, served):
    """The process, held in mid-burn until the event that comes with it is set."""
    reached, proceed = threading.Event(), threading.Event()
    is_mcda = b"\x90\x63"

    def hold():
        reached.set()
        proceed.wait(30)

    lab.model.faults.at(lambda _lid, mad: lab.chip.writes > 3 or mad[36:38] == is_mcda, hold)
    process = subprocess.Popen(
        [IBSPARK, "-d", "8", "-i", lab.image(), "burn"],
        env=served.env,
        cwd=served.cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert reached.wait(30)
    return process, proceed


def outcomes(served):
    history = json.loads(run_served(served, IBSPARK, "history", "--json").stdout)["history"]
    return [entry["outcome"] for entry in history]


@pytest.mark.parametrize("path", ["is3", *LOCKING])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_case_16_a_catchable_signal_stops_at_a_safe_point(new_lab, path, number):
    lab = new_lab(path, code_size=16_000)
    with lab.serve() as served:
        process, proceed = start_burn(lab, served)
        process.send_signal(number)
        proceed.set()
        _, said = process.communicate(timeout=30)
        assert process.returncode == 1 and "still boots its old firmware" in said
        assert outcomes(served) == ["interrupted"]
    assert not lab.chip.locked
    lab.assert_boots([lab.old])


def test_case_37_a_hang_up_and_closed_pipes_stop_nothing(new_lab):
    lab = new_lab("switchx", code_size=16_000)
    with lab.serve() as served:
        process, proceed = start_burn(lab, served)
        process.stdout.close()
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
        proceed.set()
        assert process.wait(30) == 0
        assert outcomes(served) == ["done"]
    lab.assert_boots([lab.new])


@pytest.mark.parametrize("path", LOCKING)
def test_case_16_sigkill_then_the_same_command(new_lab, path):
    lab = new_lab(path, code_size=16_000)
    with lab.serve() as served:
        process, proceed = start_burn(lab, served)
        process.kill()
        process.communicate()
        proceed.set()
        assert lab.chip.locked
        again = run_served(served, IBSPARK, "-d", 8, "-i", lab.image(), "burn")
        assert "was killed" in again.stderr and outcomes(served) == ["started", "done"]
    lab.assert_boots([lab.new])


def test_two_processes_never_write_one_switch(new_lab):
    lab = new_lab("switchx", code_size=16_000)
    with lab.serve() as served:
        process, proceed = start_burn(lab, served)
        process.send_signal(signal.SIGSTOP)
        proceed.set()
        second = [IBSPARK, "-d", "0,1", "-i", lab.image(lab.newer), "burn"]
        assert "busy-here" in run_served(served, *second, status=3).stderr
        process.send_signal(signal.SIGCONT)
        process.communicate(timeout=30)
        assert process.returncode == 0
    lab.assert_boots([lab.new])
