"""Unmodified infiniband-diags and OpenSM on the simulated fabric, through libumad2sim."""

import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from ibspark.mad.attributes import PortState
from ibspark.sim import store
from ibspark.sim.blueprint import Service
from ibspark.sim.build import fat_tree, from_topology, note_fabric
from ibspark.sim.server import run_under
from tests.peers import peer, serve
from tests.test_sim_fabric_topology import CURRENT

IBSPARK = [sys.executable, "-c", "from ibspark.cli.main import main; main()"]


def start(served, tool, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = served.env | {"OSM_TMP_DIR": str(served.cwd), "OSM_CACHE_DIR": str(served.cwd)}
    return subprocess.Popen([peer(tool), *map(str, arguments)], env=env, cwd=served.cwd, **pipes)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    assert status or not err or "validate_speed" in err  # a speed that awaits training
    return out


def run(served, *command, status=0):
    return finish(start(served, *command), status)


def fields(text):
    """The first value of each `Name:....value` line."""
    return dict(reversed(re.findall(r"^(\w+):\.+(.*)$", text, re.MULTILINE)))


def records(discovered):
    return sorted(re.sub(r"(?m)^#.*\n", "", discovered).strip().split("\n\n"))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def opensm(served):
    with start(served, "opensm", "-s", 1, "-f", "log") as process:
        try:
            yield
        finally:
            process.kill()


def test_ibnetdiscover_sees_the_notes_chassis():
    with serve(note_fabric()) as served:
        found = run(served, "ibnetdiscover")
    assert "Initiated from node 00188b9097fe0696 port 00188b9097fe0697" in found
    assert '"Cisco Switch" base port 0 lid 8 lmc 0' in found
    assert re.findall(r'(?m)^\[(\d+)\]\t"H-.* lid (\d) (\w+)$', found) == [
        ("2", "4", "4xDDR"),
        ("10", "2", "4xDDR"),
        ("13", "5", "4xDDR"),
        ("14", "6", "1xDDR"),
        ("16", "1", "4xDDR"),
    ]


@pytest.mark.parametrize(
    ("make", "switches", "cables"),
    [(lambda: fat_tree(240), 258, 240 * 20), (lambda: from_topology(CURRENT), 4, 6)],
)
def test_what_ibnetdiscover_saves_builds_the_same_fabric(tmp_path, make, switches, cables):
    with serve(make()) as served:
        (tmp_path / "saved").write_text(first := run(served, "ibnetdiscover"))
    assert (first.count("\nSwitch\t"), first.count("\n[")) == (switches, 2 * cables)
    with serve(from_topology(tmp_path / "saved")) as served:
        assert records(run(served, "ibnetdiscover")) == records(first)


def test_ibportstate_controls_a_port():
    def port(*operation):
        run(served, "ibportstate", *operation)
        with served.lock:
            fabric.settle()
        shown = fields(run(served, "ibportstate", 8, 2, "query"))
        return shown["LinkState"], shown["PhysLinkState"], shown["LinkSpeedActive"]

    fabric = note_fabric()
    with serve(fabric) as served:
        assert "Peer PortInfo" in run(served, "ibportstate", 8, 2, "query")
        assert port("-G", "0x5ad0000000002", 2, "disable") == ("Down", "Disabled", "2.5 Gbps")
        run(served, "smpquery", "nodeinfo", 4, status=255)
        assert port(8, 2, "enable") == ("Active", "LinkUp", "5.0 Gbps")
        assert port(8, 2, "speed", 1) == ("Active", "LinkUp", "5.0 Gbps")
        assert port("-D", "0,1", 2, "reset") == ("Active", "LinkUp", "2.5 Gbps")
        assert fields(run(served, "perfquery", 8, 2))["LinkDownedCounter"] == "2"


def test_ibportstate_sets_an_extended_speed():
    fabric = note_fabric("quantum")
    with serve(fabric) as served:
        assert fields(run(served, "ibportstate", 8, 2))["LinkSpeedExtActive"] == "53.125 Gbps"
        run(served, "ibportstate", 8, 2, "espeed", 1, "reset")
        with served.lock:
            fabric.settle()
        assert fields(run(served, "ibportstate", 8, 2))["LinkSpeedExtActive"] == "14.0625 Gbps"


def test_perfquery_counts_and_clears():
    with serve(note_fabric()) as served:
        for _ in range(3):
            run(served, "smpquery", "nodeinfo", 4)
        assert fields(run(served, "perfquery", "-r", 8, 2))["PortXmitPkts"] == "3"
        assert fields(run(served, "perfquery", 8, 2))["PortXmitPkts"] == "0"
        assert fields(run(served, "perfquery", "-x", 8, 2))["PortRcvData"] == str(3 * 72)


def test_the_stand_in_answers_sminfo_and_saquery():
    fabric = note_fabric()
    fabric.node(5).services = [Service(0x1234, "storage")]
    with serve(fabric) as served:
        assert re.search("lid 1 sm guid 0x188b9097fe0697, .* SMINFO_MASTER", run(served, "sminfo"))
        assert re.search(r"ServiceName\.+storage\n", run(served, "saquery", "-S"))


def test_m_key_from_the_real_tools():
    fabric = note_fabric()
    with serve(fabric) as served:
        run(served, "ibportstate", 8, 0, "mkey", "0x99", "mkeyprot", 2)
        run(served, "smpquery", "nodedesc", 8, status=255)
        assert "Cisco Switch" in run(served, "smpquery", "-y", "0x99", "nodedesc", 8)


def test_opensm_brings_up_a_fabric_that_has_no_lids():
    fabric = fat_tree(6, sm=False)
    fabric.switches[1].managed = True
    with serve(fabric) as served:
        run(served, "opensm", "-o", "-f", "log")
        log = (served.cwd / "log").read_text()
        assert "SUBNET UP" in log and "ERR" not in log
        lids = re.findall(r"lid (\d+) lmc", run(served, "ibswitches"))
        assert sorted(map(int, lids)) == sorted(switch.lid for switch in fabric.switches)
        assert "leaf-5" in run(served, "smpquery", "nodedesc", fabric.switches[4].lid)
    assert len({node.lid for node in fabric.nodes} - {0}) == len(fabric.nodes)


def test_a_running_opensm_takes_over_answers_and_recovers_a_restarted_switch():
    fabric = fat_tree(2)
    fabric.boot_seconds, fabric.manager.sweep_seconds, leaf = 0.1, 0, fabric.switches[1]
    with serve(fabric) as served:
        with opensm(served):
            wait_for(lambda: (served.cwd / "guid2lid").exists())
            assert "SMINFO_MASTER" in run(served, "sminfo")
            assert re.search(r"NodeDescription\.+leaf-2\n", run(served, "saquery", "NR", leaf.lid))
            with served.lock:
                leaf.power_cycle()
            wait_for(
                lambda: all(p.state == PortState.ACTIVE for p in leaf.ports.values() if p.peer)
            )
            assert leaf.tables, "only a real subnet manager writes tables"
        wait_for(lambda: not fabric.manager.displaced)
        assert "SMINFO_MASTER" in run(served, "sminfo")
        assert not list(served.cwd.glob("sys-*"))


def test_many_clients_share_the_server_and_their_mads_overlap():
    fabric = note_fabric()
    with serve(fabric, latency=0.5) as served:
        clients = [start(served, "smpquery", "-t", 60000, "nodedesc", 8) for _ in range(24)]
        assert all("Cisco Switch" in finish(client) for client in clients)
    assert fabric.node(8).peak_in_flight > 1


def test_the_real_tools_come_through_faults():
    fabric = fat_tree(4)
    with serve(fabric) as served:
        clean = run(served, "ibportstate", 2, 3)
        for name in ("lose_requests", "lose_replies", "late", "stray"):
            setattr(fabric.faults, name, 0.02)
        fabric.faults.doubled, before = 0.3, fabric.mads
        assert all(run(served, "ibportstate", 2, 3) == clean for _ in range(10))
    assert fabric.mads - before > 10 * before


def test_a_failure_in_the_model_is_raised_and_hangs_no_client():
    fabric = note_fabric()
    fabric.faults.at(1, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), serve(fabric) as served:
        run(served, "smpquery", "nodedesc", 8)


def test_a_killed_command_leaves_no_files(tmp_path):
    script = (
        f"{peer('smpquery')} -t 60000 nodedesc 8 & until [ -d sys-$!/sys/class/infiniband_mad ]"
    )
    script += "; do sleep 0.01; done; kill -9 $!; wait $!"
    assert run_under(note_fabric(), ["sh", "-c", script], latency=30, cwd=tmp_path) == 137
    assert not list(tmp_path.glob("sys-*"))


def test_exec_passes_on_folder_status_and_signals(tmp_path):
    store.create(tmp_path / "lab", note_fabric())
    script = f"trap 'exit 7' TERM; {peer('ibportstate')} 8 2 disable >out; "
    script += 'echo "$IBSPARK_STATE_DIR,$OSM_CACHE_DIR,$IBSPARK_SIM"; while :; do sleep 0.05; done'
    command = ["env", "IBSPARK_SIM=x", *IBSPARK, "sim", "exec", "lab", "--", "sh", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        said = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 7
        assert "simulated" in process.stderr.read()
    assert said == f"{tmp_path}/lab/state,{tmp_path}/lab/state,\n"
    assert "Disabled" in (tmp_path / "out").read_text()
    with store.opened(tmp_path / "lab") as fabric:
        assert fabric.node(8).ports[2].disabled


def test_served_time_keeps_its_lead_over_the_wall_clock(tmp_path, monkeypatch):
    def uptime():
        with store.opened(tmp_path / "lab", real_time=True) as again, serve(again) as served:
            return int(re.search(r"hw_uptime: +(\w+)", run(served, "vendstat", "-N", 8))[1], 16)

    fabric = note_fabric()
    fabric.clock.time += 5000
    store.create(tmp_path / "lab", fabric)
    first, wall = uptime(), time.time
    monkeypatch.setattr(time, "time", lambda: wall() + 1000)
    assert uptime() - first >= 1000
