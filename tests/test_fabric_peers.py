"""The installed command, over the real libibumad, beside infiniband-diags, OpenSM and ibsim."""

import json
import os
import re
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from string import digits

import pytest

from ibspark.sim.blueprint import Blueprint, Cable, End, NodeSpec
from ibspark.sim.build import build, fat_tree, note_fabric
from ibspark.sim.server import Served
from tests.fabrics import NOTE_SWITCH
from tests.peers import peer, serve
from tests.test_sim_fabric_peers import fields, run, start, wait_for

IBSPARK = Path(sysconfig.get_path("scripts"), "ibspark")
KINDS = {"Switch": "switch", "Ca": "adapter"}
COUNTERS = {
    "SymbolErrorCounter": "symbol_errors",
    "LinkErrorRecoveryCounter": "link_error_recoveries",
    "LinkDownedCounter": "link_downed",
    "PortRcvErrors": "receive_errors",
    "PortRcvRemotePhysicalErrors": "remote_physical_errors",
    "PortRcvSwitchRelayErrors": "switch_relay_errors",
    "PortXmitDiscards": "transmit_discards",
    "PortXmitConstraintErrors": "transmit_constraint_errors",
    "PortRcvConstraintErrors": "receive_constraint_errors",
    "LocalLinkIntegrityErrors": "link_integrity_errors",
    "ExcessiveBufferOverrunErrors": "buffer_overruns",
    "VL15Dropped": "vl15_dropped",
    "PortXmitWait": "transmit_wait",
    "PortXmitData": "transmit_data",
    "PortRcvData": "receive_data",
    "PortXmitPkts": "transmit_packets",
    "PortRcvPkts": "receive_packets",
}


def ibspark(served, *arguments, status=0):
    command = [IBSPARK, *map(str, arguments)]
    done = subprocess.run(
        command,
        env=served.env,
        cwd=served.cwd,
        input="",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "simulated" not in done.stderr
    return done.stdout


def view(served, *arguments):
    return json.loads(ibspark(served, "show", *arguments, "--json"))


@contextmanager
def running(served, *command):
    with start(served, *command) as process:
        try:
            yield process
        finally:
            process.kill()


def ibsim_net(spines, leaves):
    """Two hosts a leaf, and every leaf cabled to every spine."""
    records, kinds = {}, {"host": "Hca 1", "leaf": "Switch 24", "spine": f"Switch {leaves}"}

    def cable(*ends):
        for (name, port), (other, other_port) in (ends, ends[::-1]):
            head = f'{kinds[name.rstrip(digits)]} "{name}"'
            records.setdefault(name, [head]).append(f'[{port}] "{other}"[{other_port}]')

    for leaf in range(leaves):
        for port in (1, 2):
            cable((f"host{2 * leaf + port}", 1), (f"leaf{leaf}", port))
        for spine in range(spines):
            cable((f"leaf{leaf}", 3 + spine), (f"spine{spine}", 1 + leaf))
    return "".join("\n".join(lines) + "\n\n" for lines in records.values())


@contextmanager
def plain_ibsim(folder, spines=0, leaves=1):
    """The simulator of infiniband-diags, which shares no code with ours."""
    (folder / "net").write_text(ibsim_net(spines, leaves))
    with serve(note_fabric()) as ours:  # only for the way to libumad2sim
        name = f"ibsim-{os.urandom(6).hex()}"
        env = ours.env | {"IBSIM_SOCKNAME": name, "SIM_HOST": "host1"}
    command = [peer("ibsim"), "-s", "-n", "-N", "1024", "-S", "512", "-P", "16384", "net"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env={"IBSIM_SOCKNAME": name}, cwd=folder, **quiet) as process:
        try:
            wait_for(lambda: f"{name}:ctl" in Path("/proc/net/unix").read_text(errors="replace"))
            yield Served(env, folder, None)
        finally:
            process.kill()


def as_ibnetdiscover_sees(served):
    nodes, links = set(), set()
    for record in run(served, "ibnetdiscover").split("\n\n"):
        head = re.search(r'(?m)^(Switch|Ca)\t(\d+) ".-(\w+)"\s+# "(.*)"', record)
        if head:
            guid, lid = int(head[3], 16), int(re.search(r"lid (\d+) lmc", record)[1])
            nodes.add((guid, KINDS[head[1]], int(head[2]), head[4], lid))
            cables = r'(?m)^\[(\d+)\]\S*\s+".-(\w+)"\[(\d+)\].* lid (\d+) (\d+x\w+)$'
            for port, far, far_port, far_lid, rate in re.findall(cables, record):
                links.add((guid, int(port), int(far, 16), int(far_port), int(far_lid), rate))
    return nodes, links


def as_we_see(served):
    listed, cabled = view(served, "nodes"), view(served, "links")
    assert listed["complete"] and cabled["complete"]
    nodes = [
        (int(n["node_guid"], 16), n["kind"], n["ports"], n["description"], n["lid"] or 0)
        for n in listed["nodes"]
    ]
    links = [
        (
            *(int(near["node_guid"], 16), near["port"], int(far["node_guid"], 16), far["port"]),
            *(far["lid"] or 0, f"{link['width']}x{link['speed'].upper()}"),
        )
        for link in cabled["links"]
        for near, far in ((link["local"], link["remote"]), (link["remote"], link["local"]))
    ]
    assert (len(set(nodes)), len(set(links))) == (len(nodes), len(links))
    return set(nodes), set(links)


def check_discovery(served, switches, cables):
    nodes, links = as_ibnetdiscover_sees(served)
    assert (sum(node[1] == "switch" for node in nodes), len(links)) == (switches, 2 * cables)
    assert len({node[-1] for node in nodes} - {0}) == len(nodes)
    assert as_we_see(served) == (nodes, links)


@pytest.mark.parametrize(
    ("make", "switches", "cables"), [(note_fabric, 1, 5), (lambda: fat_tree(240), 258, 4800)]
)
def test_discovery_equals_ibnetdiscover_on_our_simulator(make, switches, cables):
    with serve(make()) as served:
        check_discovery(served, switches, cables)


@pytest.mark.parametrize(("spines", "leaves"), [(0, 1), (18, 240)])
def test_discovery_equals_ibnetdiscover_on_ibsim_with_opensm(tmp_path, spines, leaves):
    with plain_ibsim(tmp_path, spines, leaves) as served:
        run(served, "opensm", "-o", "-f", "log")
        check_discovery(served, spines + leaves, leaves * (2 + spines))


def test_case_05_ibsim_before_any_subnet_manager(tmp_path):
    with plain_ibsim(tmp_path, 2, 2) as served:
        assert as_we_see(served) == as_ibnetdiscover_sees(served)
        assert "3 of 3 answered at route 0,1,3" in ibspark(served, "-d", "spine0", "ping")
        assert '"no-sm"' in ibspark(served, "-d", 8, "ping", "--json", status=4)


def chassis():
    """The note's switch with its uplinks. Port 16 leads to another host, as in its examples."""
    plan = [(1, 1), (2, 2), (16, 3)]
    nodes = [NodeSpec(NOTE_SWITCH, "Cisco Switch", "is3", lids={0: 8})]
    nodes += [NodeSpec(0x100 * n, f"host{n}", node_type=1, lids={1: n}) for _, n in plan]
    nodes += [NodeSpec(0x1B0D000000CAA6, "core", "is3", lids={0: 9})]
    cables = [Cable(End(0, port), End(n, 1)) for port, n in plan]
    cables += [Cable(End(0, port), End(4, port)) for port in (23, 24)]
    return build(Blueprint(nodes, cables, End(1, 1)))


@contextmanager
def ports_of(fabric):
    """Gives `port(target, number, ...)`: our command, then what ibportstate sees."""

    def port(target, number, *action):
        said = ibspark(served, "-y", "-d", target, "port", number, *action)
        with served.lock:
            fabric.settle()
        with running(served, "ibportstate", 8, number, "query") as process:
            seen = fields(process.communicate(timeout=60)[0])  # it warns of a speed not yet in use
        if action[-1:] in ((), ("query",)):
            assert fields(said) and fields(said).items() <= seen.items()
        return seen

    with serve(fabric) as served:
        yield port


def states(seen):
    return seen["LinkState"], seen["PhysLinkState"]


def speeds(seen):
    return seen["LinkSpeedEnabled"], seen["LinkSpeedActive"]


def test_the_notes_port_control_by_lid_and_by_guid():
    with ports_of(chassis()) as port:
        assert states(port(8, 16, "query")) == ("Active", "LinkUp")
        assert states(port(8, 16, "disable")) == ("Down", "Disabled")
        assert states(port(8, 16, "query")) == ("Down", "Disabled")
        assert states(port(8, 16, "enable")) == ("Active", "LinkUp")
        assert states(port(8, 16, "query")) == ("Active", "LinkUp")
        assert states(port(hex(NOTE_SWITCH), 2, "disable")) == ("Down", "Disabled")
        assert states(port(hex(NOTE_SWITCH), 2)) == ("Down", "Disabled")


def test_the_notes_speed_control():
    with ports_of(chassis()) as port:
        for number in (23, 24):
            assert speeds(port(8, number, "speed", 1)) == ("2.5 Gbps", "5.0 Gbps")
            assert speeds(port(8, number, "speed", "query")) == ("2.5 Gbps", "5.0 Gbps")
        seen = port(8, 23, "reset")
    assert (states(seen), speeds(seen)) == (("Active", "LinkUp"), ("2.5 Gbps", "2.5 Gbps"))


def test_an_extended_speed():
    with ports_of(note_fabric("quantum")) as port:
        before, after = port(8, 2), port(8, 2, "speed", "edr")
        assert {name for name in before if before[name] != after[name]} == {"LinkSpeedExtEnabled"}
        assert port(8, 2, "reset")["LinkSpeedExtActive"] == "25.78125 Gbps"


def test_a_port_query_equals_ibportstates_on_ibsim(tmp_path):
    with plain_ibsim(tmp_path) as served:
        run(served, "opensm", "-o", "-f", "log")
        ours = fields(ibspark(served, "-d", "leaf0", "port", 2))
        theirs = fields(run(served, "ibportstate", "-D", "0,1", 2, "query"))
    assert len(ours) >= 8 and ours.items() <= theirs.items()


def test_perfquery_reads_the_same_counters_and_sees_them_cleared():
    def perfquery(port):
        both = fields(run(served, "perfquery", 8, port))
        both |= fields(run(served, "perfquery", "-x", 8, port))
        return {ours: int(both[theirs]) for theirs, ours in COUNTERS.items()}

    fabric = note_fabric()
    values = {name: number for number, name in enumerate(COUNTERS.values(), 1)}
    for port in (2, 10):
        wide = {f"extended_{name}": (1 << 40) + value for name, value in values.items()}
        fabric.node(8).ports[port].counters = values | wide
    with serve(fabric) as served:
        before = perfquery(2)
        assert len(set(before.values()) - {0}) == len(COUNTERS)
        report = json.loads(ibspark(served, "-d", 8, "counters", 2, "--clear", "--json"))
        assert report["ports"][0]["values"] == before
        assert not any(perfquery(2).values())
        assert fields(run(served, "perfquery", 8, 2))["PortXmitData"] == "0"
        assert perfquery(10) == before
        ibspark(served, "-d", 8, "counters", "--clear")
        assert not any(perfquery(10).values())


def saved_services(names, port_guid):
    """OpenSM's SA database, from which it restores services at its start."""
    blank = "0x0000000000000000:0x0000000000000000"
    return "".join(
        f"Service Record: id={0x1000 + number:#018x} gid=0xfe80000000000000:{port_guid:#018x} "
        f"pkey=0xffff lease=0xffffffff key={blank} name='{name}' data8={blank} data16={blank} "
        f"data32={blank} data64={blank} modified_time=0x0 lease_period=0xffffffff\n\n"
        for number, name in enumerate(names)
    )


@pytest.fixture(params=["ibsim", "ours"])
def either_simulator(request, tmp_path):
    ours = request.param == "ours"
    with serve(note_fabric(sm=False)) if ours else plain_ibsim(tmp_path) as served:
        yield served


@pytest.mark.parametrize("names", [[], ["storage"], ["storage", "backup"]], ids=len)
def test_sm_and_services_equal_sminfo_and_saquery_with_a_real_opensm(either_simulator, names):
    served = either_simulator
    port_guid = int(fields(run(served, "smpquery", "-D", "nodeinfo", 0))["PortGuid"], 16)
    (served.cwd / "services").write_text(saved_services(names, port_guid))
    options = ("-p", 7, "-S", "services", "-d", 2, "-f", "log")
    with running(served, "opensm", *options):
        log = served.cwd / "log"
        wait_for(lambda: log.exists() and "SUBNET UP" in log.read_text())
        (manager,), services = view(served, "sm")["sm"], view(served, "services")
        sminfo, saquery = run(served, "sminfo"), run(served, "saquery", "-S")

    pattern = r"lid (\d+) sm guid (\w+), activity count (\d+) priority (\d+) state \d SMINFO_(\w+)"
    lid, guid, activity, priority, state = re.search(pattern, sminfo).groups()
    assert (manager["lid"], int(manager["port_guid"], 16)) == (int(lid), int(guid, 16))
    assert (
        (manager["priority"], manager["state"]) == (int(priority), state.lower()) == (7, "master")
    )
    assert 0 < manager["activity_count"] <= int(activity)

    # libumad2sim cuts a reply at 256 bytes, which hold one record. We say so; saquery does not.
    record = r"ServiceID\.+(\w+)\s+ServiceGID\.+(\S+)\s+ServiceP_Key\.+(\w+).*?ServiceName\.+(\w+)"
    theirs = [tuple(map(str.lower, found)) for found in re.findall(record, saquery, re.DOTALL)]
    ours = [(s["service_id"], s["gid"], s["p_key"], s["name"]) for s in services["services"]]
    assert ours == theirs and len(ours) == min(1, len(names))
    assert services["complete"] == (len(names) < 2)
