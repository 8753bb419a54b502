"""`port` and `counters`."""

import shlex

import pytest

from ibspark.errors import IbsparkError
from ibspark.journal import Journal
from ibspark.mad.attributes import PortCounters, PortInfo, PortState
from ibspark.sim import agents, sma
from ibspark.sim.build import fat_tree, note_fabric
from ibspark.sim.connect import connect_model
from tests.fabrics import NOTE_SWITCH, is_set, named, port_sets, watch, wired

RING = "h:1-A:1 A:2-B:1 A:3-C:1 B:2-C:2 B:3-x:1"
UP = "LinkState:.......................Active\nPhysLinkState:...................LinkUp\n"
DISABLED = "LinkState:.......................Down\nPhysLinkState:...................Disabled\n"
POLLING = DISABLED.replace("Disabled", "Polling")
RATES = """\
LinkWidthSupported:..............1X or 4X
LinkWidthEnabled:................1X or 4X
LinkWidthActive:.................4X
LinkSpeedSupported:..............2.5 Gbps or 5.0 Gbps
LinkSpeedEnabled:................2.5 Gbps or 5.0 Gbps
LinkSpeedActive:.................{} Gbps
"""
DDR, SDR = RATES.format("5.0"), RATES.format("2.5")


def journal(tmp_path):
    return [(c.command, c.detail, c.outcome) for c in Journal(tmp_path / "state").changes()]


def undo_arguments(ran):
    """The printed command, without the `ibspark --sim DIR` that `cli_on` supplies."""
    return shlex.split(ran.err.partition("To undo:\n")[2])[3:]


def port_bytes(model, port):
    return bytes(sma.port_info(port, model.router.host))


@pytest.mark.parametrize("target", [8, hex(NOTE_SWITCH)])
def test_the_notes_query_disable_and_enable(cli_on, tmp_path, target):
    def port(*action):
        ran = cli_on(model, "-d", target, "port", 16, *action)
        model.settle()
        return ran.out[ran.out.index("Initial") :] if action[1:] else ran.out

    model, head = note_fabric(), "PortInfo:\n# Port info: Lid 8 port 16\n"
    model.router.start_from(model.node(4).ports[1])  # the note works from another blade
    active = f"{head}{UP}{DDR}Peer PortInfo:\n# Port info: Lid 8 DR path 0,16 port 1\n{UP}{DDR}"
    after = head.replace("PortInfo:", "After PortInfo set:")
    assert port("query") == port() == active
    assert port("disable", "-y") == f"Initial {head}{UP}{DDR}{after}{DISABLED}"
    assert port("query") == f"{head}{DISABLED}{SDR}"
    assert port("enable", "-y") == f"Initial {head}{DISABLED}{SDR}{after}{POLLING}"
    assert port("query") == active
    assert journal(tmp_path) == [("port", f"port 16 {a}", "done") for a in ("disable", "enable")]


@pytest.mark.parametrize("speed", ["1", "sdr", "SDR"])
def test_the_notes_speed_change(cli_on, speed):
    model = note_fabric()
    ran = cli_on(model, "-d", 8, "port", 10, "speed", speed)
    assert ran.out.splitlines() == [
        "Initial PortInfo:",
        "# Port info: Lid 8 port 10",
        "LinkSpeedEnabled:................2.5 Gbps or 5.0 Gbps",
        "After PortInfo set:",
        "# Port info: Lid 8 port 10",
        "LinkSpeedEnabled:................2.5 Gbps",
        "LinkSpeedActive:.................5.0 Gbps",
    ]
    asked = cli_on(model, "-d", 8, "port", 10, "speed", "query")
    assert asked.out.splitlines()[1:] == ran.out.splitlines()[-3:]
    assert cli_on(model, "-d", 8, "port", 10, "reset", "-y").out.endswith(POLLING)
    model.settle()
    rows = [line.split()[1:] for line in cli_on(model, "show", "ports").out.splitlines()]
    assert ["10", "0", "active", "4x-sdr"] in rows


def test_case_14_the_peer_is_the_same_by_every_address(cli_on):
    model = wired(RING)
    b = named(model, "B")
    for target in (b.lid, hex(b.guid), "0,1,2", "0,1,3,2"):
        peer = cli_on(model, "-d", target, "port", 2, "--json").json["peer"]
        assert (peer["description"], peer["port"], peer["lid"]) == ("C", 2, named(model, "C").lid)


def test_a_peer_is_read_by_lid_without_a_discovery(cli_on):
    model = fat_tree(60)
    peer = cli_on(model, "-d", 9, "port", 3, "--json").json["peer"]
    assert peer["description"].startswith("spine") and model.mads < 12


def test_case_29_a_reset_is_one_set_even_if_its_reply_is_lost(cli_on):
    model = note_fabric()
    sent = watch(model)
    model.faults.at(is_set, lambda: setattr(model.faults, "lose_replies", 1))
    model.faults.at(
        lambda *_: port_sets(sent[:-1]), lambda: setattr(model.faults, "lose_replies", 0)
    )
    ran = cli_on(model, "-d", 8, "port", 16, "reset", stdin="y\n")
    assert ran.status == 0 and "briefly cuts off 5 nodes" in ran.out
    assert len(port_sets(sent)) == 1
    model.settle()
    assert model.router.host.state == PortState.ACTIVE


def test_case_29_cutting_off_nodes_lists_them_and_asks(cli_on, tmp_path):
    model = wired("h:1-A:1 A:2-B:1 B:2-x:1 A:3-y:1")
    ran = cli_on(model, "-d", "A", "port", 2, "disable")
    assert ran.status == 3
    assert '"B"' in ran.out and '"x"' in ran.out and '"y"' not in ran.out
    planned = cli_on(model, "-d", "A", "port", 2, "disable", "--dry-run", "--json")
    assert [node["description"] for node in planned.json["lost"]] == ["B", "x"]
    assert not named(model, "A").ports[2].disabled and journal(tmp_path) == []


def test_case_29_yes_never_cuts_our_own_path(cli_on):
    model = note_fabric()
    disable = ("-d", 8, "port", 16, "disable", "--json")
    assert cli_on(model, *disable, "-y").json["error"]["code"] == "own-path"
    assert cli_on(model, *disable, "--cut-own-path").json["error"]["code"] == "declined"
    model.faults.at(is_set, lambda: setattr(model.faults, "lose_replies", 1))
    ran = cli_on(model, *disable, "-y", "--cut-own-path")
    assert (ran.status, ran.json["after"]) == (0, None)
    assert "from a host that reaches the switch" in ran.err
    assert model.node(8).ports[16].disabled


def test_a_silent_peer_is_asked_about(cli_on):
    model = note_fabric()
    model.node(4).silent = True
    assert "peer does not answer" in cli_on(model, "-d", 8, "port", 2).err
    ran = cli_on(model, "-d", 8, "port", 2, "disable")
    assert ran.status == 3 and "whatever is behind it" in ran.out


@pytest.mark.parametrize("sm", [True, False])
def test_case_30_the_undo_works_after_our_route_is_disabled(cli_on, sm):
    model = wired(RING, sm=sm)
    ran = cli_on(model, "-d", "0,1,2", "port", 1, "disable")
    assert ran.status == 0 and "Is it OK" not in ran.out
    assert named(model, "B").ports[1].state == PortState.DOWN
    assert cli_on(model, *undo_arguments(ran)).status == 0
    model.settle()
    assert named(model, "B").ports[1].state > PortState.DOWN


def test_case_30_the_undo_keeps_the_connection_options(cli, tmp_path):
    folder, keys = tmp_path / "my fabric", tmp_path / "keys"
    keys.write_text("0x1234\n")
    cli("sim", "create", folder)
    options = ["--sim", str(folder), "-C", "sim0", "-P", "1", "--m-key-file", str(keys)]
    undo = shlex.split(cli(*options, "-d", 8, "port", 2, "disable", "-y", "--json").json["undo"])
    assert undo[:9] == ["ibspark", *options]
    assert cli(*undo[1:]).status == 0
    assert UP in cli("--sim", folder, "-d", 8, "port", 2).out


@pytest.mark.parametrize(
    ("speed", "active"), [("edr", "edr"), ("qdr", "qdr"), ("3", "ddr"), ("fdr,hdr", "hdr")]
)
def test_case_32_only_the_speed_changes_and_a_reset_applies_it(cli_on, speed, active):
    model = note_fabric("quantum2")
    port = model.node(8).ports[2]
    port.widths_off, port.speeds_off = 1, 2 * (speed == "edr")
    before = port_bytes(model, port)
    ran = cli_on(model, "-d", 8, "port", 2, "speed", speed)
    assert "LinkSpeedExtActive:..............106.25 Gbps" in ran.out
    assert "stays at NDR until the port is reset" in ran.err
    old, new = (dict(PortInfo(raw).fields()) for raw in (before, port_bytes(model, port)))
    assert {name for name in old if old[name] != new[name]} <= {
        "speed_enabled",
        "extended_speed_enabled",
    }
    for action, expected in (((), active), (undo_arguments(ran), "ndr")):
        assert not action or cli_on(model, *action).status == 0
        cli_on(model, "-d", 8, "port", 2, "reset", "-y")
        model.settle()
        assert cli_on(model, "-d", 8, "port", 2, "--json").json["port"]["speed"] == expected
    assert port_bytes(model, port) == before


def test_a_speed_that_the_peer_lacks_counts_as_a_cut(cli_on):
    model = note_fabric()
    model.router.host.speeds_off = model.node(4).ports[1].speeds_off = 2
    ran = cli_on(model, "-d", 8, "port", 2, "speed", "ddr")
    assert ran.status == 3 and "share no enabled speed" in ran.out
    own = ("-d", 8, "port", 16, "-y", "--json")
    assert cli_on(model, *own, "speed", "ddr").json["error"]["code"] == "own-path"
    assert cli_on(model, *own, "speed", "ddr", "--cut-own-path").status == 0
    assert cli_on(model, *own, "reset").json["error"]["code"] == "own-path"


@pytest.mark.parametrize("action", [("enable",), ("speed", "all"), ("speed", "15"), ("speed", "3")])
def test_what_is_already_so_sends_nothing(cli_on, action):
    model = note_fabric()
    sent = watch(model)
    ran = cli_on(model, "-d", 8, "port", 2, *action)
    assert (ran.status, port_sets(sent)) == (0, [])
    assert "nothing was changed" in ran.err


def test_a_lost_set_is_sent_again(cli_on):
    model = note_fabric()
    sent = watch(model)
    model.faults.at(is_set, lambda: setattr(model.faults, "lose_requests", 1))
    model.faults.at(
        lambda *_: port_sets(sent[:-1]), lambda: setattr(model.faults, "lose_requests", 0)
    )
    assert cli_on(model, "-d", 8, "port", 2, "disable", "-y").status == 0
    assert len(port_sets(sent)) == 2 and model.node(8).ports[2].disabled


@pytest.mark.parametrize(
    "words",
    ["25", "0 disable", "2 speed qdr", "2 speed 0", "2 speed 9", "2 off", "2 enable 1", "x"],
)
def test_wrong_ports_speeds_and_actions(cli_on, words):
    model = note_fabric()
    sent = watch(model)
    assert cli_on(model, "-d", 8, "port", *words.split(), "-y").status == 2
    assert port_sets(sent) == []


def test_python_answers_no_unless_told(tmp_path):
    with connect_model(note_fabric(), tmp_path) as fabric:
        switch = fabric.switch(8)
        with pytest.raises(IbsparkError, match="Declined"):
            switch.change_port(2, "disable")
        change = switch.change_port(2, "disable", confirm=lambda question: "1 node" in question)
        assert [node.lid for node in change.lost] == [4]
        assert switch.port(2).port.state is PortState.DOWN


def test_counters_are_read_in_64_bits_and_cleared(cli_on, tmp_path):
    model = note_fabric()
    ports = model.node(8).ports
    ports[3].counters = {"symbol_errors": 70000, "extended_transmit_data": 1 << 40}
    ports[4].counters = {"link_downed": 2, "transmit_wait": 5}
    ran = cli_on(model, "-d", "0,1", "counters")
    assert ran.out.splitlines()[3].split() == f"3 {1 << 42} 0 symbol errors 65535+".split()
    assert "largest value" in ran.err
    assert "Would clear" in cli_on(model, "-d", 8, "counters", 3, "--clear", "--dry-run").out
    assert journal(tmp_path) == []

    def totals(*arguments):
        found = cli_on(model, "-d", 8, "counters", *arguments, "--json").json["ports"]
        return [sum(port["values"].values()) for port in found if port["port"] in (3, 4)]

    assert totals(3, "--clear") == [65535 + (1 << 40)]
    assert totals("--clear") == [0, 7]
    assert totals() == [0, 0]
    assert [entry[1] for entry in journal(tmp_path)] == ["clear port 3", "clear all ports"]


def test_counters_of_a_switch_without_the_optional_ones(cli_on, monkeypatch):
    plain = agents.class_port_info
    monkeypatch.setattr(agents, "class_port_info", lambda mad_class, _: plain(mad_class))
    model = note_fabric()
    model.node(8).ports[3].counters = {"receive_data": 1 << 33}
    sent = watch(model)
    report = cli_on(model, "-d", 8, "counters", 3, "--clear", "--json").json
    assert (report["traffic_bits"], report["ports"][0]["saturated"]) == (32, ["receive_data"])
    assert "transmit_wait" not in report["ports"][0]["values"]
    assert [PortCounters(mad[64:]).select2 for mad in sent if is_set(0, mad)] == [0]


def test_counters_need_a_subnet_manager(cli_on):
    ran = cli_on(note_fabric(sm=False), "-d", "0,1", "counters", "--json")
    assert ran.json["error"]["code"] == "no-sm"


def chain(length):
    return "h:1-S1:1 " + " ".join(f"S{n}:2-S{n + 1}:1" for n in range(1, length))


def test_a_peer_past_the_longest_route_is_left_out(cli_on):
    ran = cli_on(wired(chain(64)), "-d", "S63", "port", 2, "--json")
    assert (ran.status, ran.json["port"]["state"], ran.json["peer"]) == (0, "active", None)


def test_a_detour_past_the_longest_route_is_no_path(cli_on):
    ran = cli_on(wired(chain(70) + " S70:2-S1:3"), "-y", "-d", "S2", "port", 1, "disable", "--json")
    assert ran.json["error"]["code"] == "own-path"
