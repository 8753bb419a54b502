"""Discovery, compared with the model that it ran on."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibspark.fabric.rates import Speed, Width
from ibspark.mad.attributes import NodeInfo
from ibspark.mad.packet import Header
from ibspark.sim.build import fat_tree, note_fabric
from ibspark.sim.connect import connect_model
from tests.fabrics import NOTE_SWITCH, guid, named, watch, wired

SQUARE = "h:1-A:1 A:2-B:1 A:3-C:1 B:2-D:1 C:2-D:2 D:3-x:1 B:3-y:1"


def discover(model):
    with connect_model(model, "/nonexistent") as fabric:
        return fabric.discover()


def cables_found(topology):
    return Counter(
        frozenset((end.node.description, end.port) for end in cable[:2])
        for cable in topology.cables
    )


def cables_of(model):
    ports = [port for node in model.nodes for port in node.ports.values() if port.peer]
    return Counter({frozenset((p.node.description, p.number) for p in (q, q.peer)) for q in ports})


def names(nodes):
    return sorted(node.name for node in nodes)


def test_the_notes_chassis():
    topology = discover(note_fabric())
    (switch,) = topology.switches
    assert (switch.guid, switch.lid, switch.route) == (NOTE_SWITCH, 8, (1,))
    assert sorted(switch.ports) == list(range(25))
    assert topology.host.lid == 1
    assert topology.complete
    narrow = topology.cable_at(switch, 14)
    assert (str(narrow.width), str(narrow.speed)) == ("1x", "DDR")
    assert narrow.width < Width.X2 < Width.X4 and Speed.SDR < narrow.speed < Speed.FDR
    assert topology.uses(0x00188B9097FE06FB) is narrow.b.node
    assert topology.uses(1) is None


@pytest.mark.parametrize("sm", [True, False])
def test_every_cable_is_found_once_without_a_timeout(sm):
    model = fat_tree(9, sm=sm)
    began = model.clock.time
    topology = discover(model)
    assert cables_found(topology) == cables_of(model)
    assert {n.guid: n.lid for n in topology.all_nodes} == {
        n.guid: n.lid or None for n in model.nodes
    }
    assert model.clock.time - began < 1
    assert max(node.peak_in_flight for node in model.nodes) <= 4
    ports = sum(len(node.ports) for node in model.nodes)
    assert model.mads <= ports + 2 * len(topology.cables) + len(model.nodes)


def test_loops_and_second_ports_are_not_duplicates():
    model = wired(f"{SQUARE} A:4-B:4 A:5-A:6 D:7-D:7 C:3-x:2 D:4-h:2")
    topology = discover(model)
    assert topology.complete
    assert cables_found(topology) == cables_of(model)
    assert topology.uses(guid("x") + 1) is topology.uses(guid("x") + 2) is topology.match("x")


@pytest.mark.parametrize(
    ("cables", "twin", "routes"),
    [
        ("h:1-A:1 A:2-B:1 A:3-B':1 B':2-x:1", "B", [(1, 2), (1, 3)]),
        ("h:1-A:1 A:2-B:1 A:3-B':2 B':3-x:1", "B", [(1, 2), (1, 3)]),
        ("h:1-A:1 A:2-B:1 A:3-B':2 B:2-x:1 B':1-y:1", "B", [(1, 2), (1, 3)]),
        ("h:1-A:1 A:5-A':6 A:6-A':5 A':2-x:1", "A", [(1,), (1, 5)]),
        ("h:1-A:1 A:2-B:1 B:2-A':1", "A", [(1,), (1, 2, 2)]),
        ("h:1-A:1 A:2-x:1 A:3-x':1", "x", [(1, 2), (1, 3)]),
    ],
)
def test_case_13_a_duplicate_is_listed_with_both_routes(cables, twin, routes):
    model = wired(cables)
    topology = discover(model)
    assert dict(topology.duplicates)[guid(twin)] == tuple(routes)
    assert not topology.complete
    assert cables_found(topology) == cables_of(model)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.data())
def test_any_wiring_with_or_without_a_twin(data):
    switches = ["A", "B", "C", "D", data.draw(st.sampled_from(["E", "B'", "D'"]))]
    free = {name: data.draw(st.permutations(range(1, 9))) for name in switches}

    def end(name):
        return f"{name}:{free[name].pop()}"

    pairs = [(data.draw(st.sampled_from(switches[:n])), switches[n]) for n in range(1, 5)]
    more = st.lists(st.sampled_from(switches), min_size=2, max_size=2, unique=True)
    pairs += data.draw(st.lists(more, max_size=3))
    model = wired(" ".join([f"h:1-{end('A')}", *(f"{end(a)}-{end(b)}" for a, b in pairs)]))
    topology = discover(model)
    assert topology.complete == (switches[-1] == "E")
    assert names(topology.all_nodes) == sorted(["h", *switches])
    assert cables_found(topology) == cables_of(model)


def test_silent_nodes_are_listed_and_their_timeouts_overlap():
    model = fat_tree(6, hosts_per_leaf=4)
    quiet = [node for node in model.nodes if not node.is_switch][4:]
    for node in quiet:
        node.silent = True
    began = model.clock.time
    topology = discover(model)
    assert {(switch.guid, port) for switch, port in topology.silent} == {
        (node.ports[1].peer.node.guid, node.ports[1].peer.number) for node in quiet
    }
    assert not topology.complete
    assert model.clock.time - began < len(quiet) / 2  # simulated seconds; each timeout takes 1


def test_a_switch_may_vanish_after_any_request():
    whole = wired(SQUARE)
    discover(whole)
    for moment in range(1, whole.mads):
        model = wired(SQUARE)
        model.faults.at(moment, lambda model=model: setattr(named(model, "B"), "silent", True))
        topology = discover(model)
        assert {"A", "C", "D", "h", "x"} <= set(names(topology.all_nodes))
        assert not topology.duplicates
        assert not topology.complete or cables_found(topology) == cables_of(model)


@pytest.mark.parametrize(("switch", "port"), [("B", 1), ("B", 2), ("C", 2)])
@pytest.mark.parametrize("comes_up", [True, False])
def test_a_link_that_changes_in_mid_sweep_is_no_duplicate(switch, port, comes_up):
    for moment in range(1, 70, 2):
        model = wired(SQUARE)
        cable = named(model, switch).ports[port]
        if comes_up:
            cable.drop()
            model.faults.at(moment, lambda model=model, cable=cable: model.train(cable))
        else:
            model.faults.drop_link(cable, at=moment)
        topology = discover(model)
        assert not topology.duplicates
        assert {"D", "x"} <= set(names(topology.all_nodes)) or not topology.complete
        assert not cables_found(topology) - cables_of(model)


def test_case_09_lost_stray_late_and_doubled_replies_change_nothing():
    model = fat_tree(12)
    faults = model.faults
    faults.lose_requests = faults.lose_replies = faults.late = 0.01
    faults.stray = faults.doubled = faults.busy = 0.1
    topology = discover(model)
    assert topology.complete
    assert cables_found(topology) == cables_of(model)


def test_a_chain_longer_than_a_route_ends_in_a_silent_port():
    chain = " ".join(f"S{n}:2-S{n + 1}:1" for n in range(1, 65))
    topology = discover(wired(f"h:1-S1:1 {chain}", sm=False))
    assert len(topology.switches) == 63
    assert [(switch.name, port) for switch, port in topology.silent] == [("S63", 2)]


def test_who_is_cut_off():
    topology = discover(wired(f"{SQUARE} C:3-z:1 z:2-B:5 D:4-h:2"))
    a, b, c = map(topology.match, "ABC")
    assert names(topology.cut_off([b])) == ["y"]
    assert names(topology.cut_off([b.guid, c.guid])) == ["D", "x", "y", "z"]
    assert topology.cut_off(without_cables=[topology.cable_at(a, 2)]) == []
    # Neither an adapter nor this host's second port carries anything on.
    cables = [topology.cable_at(a, 2), topology.cable_at(c, 2)]
    assert names(topology.cut_off(without_cables=cables)) == ["B", "D", "x", "y"]
    assert names(topology.neighbours(a.guid)) == ["B", "C", "h"]


def test_opensms_neighbours_file_saves_wrong_guesses(tmp_path):
    model = wired("h:1-A:1 A:2-B:1 A:3-C:1")
    model.faults.rotate_keys(tmp_path)
    ports = [port for node in model.nodes for port in node.ports.values() if port.peer]
    ends = [[f"{p.guid or p.node.guid:#x}:{p.number}" for p in (q, q.peer)] for q in ports]
    (tmp_path / "neighbors").write_text("".join(f"{a} {b}\n\n" for a, b in ends))
    sent = watch(model)
    with connect_model(model, tmp_path) as fabric:
        assert fabric.discover().complete
    assert not any(node.m_key_violations for node in model.nodes)
    assert sum(Header(mad).attribute == NodeInfo.ID for mad in sent) == 4
