"""Every form of -d, and the node name map."""

import pytest

from ibspark.errors import IbsparkError
from ibspark.sim.build import note_fabric
from ibspark.sim.connect import connect_model
from tests.fabrics import NOTE_SWITCH, guid, named, port_sets, watch, wired

BY_LID = [
    *("8", " 8 ", "0x8", "0X0008", "lid-8", "LID-0x0008", "iblid-8", "lid-8,sim0,1"),
    *("/dev/mst/SW_MT47396_Cisco_Switch_lid-0x0008", "SW_MT47396_lid-0x0008,sim0,1"),
    *("0x5ad0000000002", "0x0005AD0000000002", "00:05:ad:00:00:00:00:02", "0005ad0000000002"),
    *("S-0005ad0000000002", "0005:ad00:0000:0002", "Cisco Switch", "cisco switch"),
]
BY_ROUTE = ["0,1", "0, 1", "ibdr-0.1", "ibdr-0,1", "ibdr-0.1,sim0,1"]


def failure(cli_on, model, target, *command):
    ran = cli_on(model, "-d", target, *(command or ("port", 2)), "--json")
    return ran.status, ran.json["error"]["code"], ran.json["error"]["message"]


@pytest.mark.parametrize("target", [*BY_LID, *BY_ROUTE, 8, NOTE_SWITCH])
def test_each_form_reaches_the_switch(tmp_path, target):
    with connect_model(note_fabric(), tmp_path) as fabric:
        found = fabric.ping(target, 1)
        assert fabric.discover().match(target).guid == NOTE_SWITCH
    assert found.node_guid == NOTE_SWITCH
    assert found.address == ("route 0,1" if target in BY_ROUTE else "LID 8")


def test_a_lid_costs_one_request(tmp_path):
    with connect_model(note_fabric(), tmp_path) as fabric:
        fabric._run(fabric._session.subnet.resolve_switch(8))
        assert fabric.mads_sent == 1


def test_case_05_without_a_subnet_manager_only_lids_fail(cli_on):
    model = note_fabric(sm=False)
    began = model.clock.time
    assert failure(cli_on, model, 8)[:2] == (4, "no-sm")
    for target in (hex(NOTE_SWITCH), "0,1", "Cisco Switch"):
        assert "# Port info: DR path 0,1 port 2\n" in cli_on(model, "-d", target, "port", 2).out
    assert model.clock.time - began < 1  # simulated; no request timed out


def test_a_lid_that_leads_elsewhere_is_not_used(tmp_path):
    model = wired("h:1-A:1 A:2-B:1")
    a, b = model.switches
    model.faults.at(lambda lid, _: lid == a.lid, lambda: model.faults.swap_lids(a, b, blackout=0))
    with connect_model(model, tmp_path) as fabric:
        found = fabric.ping("A", 1)
    assert (found.node_guid, found.address) == (guid("A"), "route 0,1")


@pytest.mark.parametrize("target", ["0x00188b9097fe06fa", "0x00188b9097fe06fb", "6", "0,1,14"])
def test_case_10_an_adapter_names_its_switch(cli_on, target):
    status, code, message = failure(cli_on, note_fabric(), target)
    assert (status, code) == (3, "not-a-switch")
    assert message.startswith("This is an adapter")
    assert '0x0005ad0000000002 "Cisco Switch" port 14 (LID 8)' in message
    assert cli_on(note_fabric(), "-d", target, "ping").status == 0


def test_a_port_guid_means_that_port(cli_on):
    model = wired("h:1-A:1 A:2-x:1 A:3-x:2")
    second = named(model, "x").ports[2]
    assert cli_on(model, "-d", hex(second.guid), "ping", "--json").json["address"] == (
        f"LID {second.lid}"
    )
    assert '"A" port 3' in failure(cli_on, model, hex(second.guid))[2]


@pytest.mark.parametrize(
    ("target", "status", "first", "second"),
    [
        (9, 4, "ibvsmad: iberror: failed: cr access read to Lid 9 failed", "No node has LID 9."),
        (0, 4, "ibvsmad: iberror: failed: can't resolve destination port 0", "No node has LID 0"),
        (4, 3, "This is an adapter, not a switch: 0x00188b9097fe066e", "Its port 1 is cabled"),
    ],
)
def test_case_11_each_wrong_lid_has_its_message(cli_on, target, status, first, second):
    ran = cli_on(note_fabric(), "-d", target, "port", 2)
    _, *lines = ran.err.splitlines()
    assert (ran.status, ran.out) == (status, "")
    assert lines[0].startswith(first) and lines[1].startswith(second)
    assert "`ibspark switches`" in lines[2]


def test_case_13_a_duplicated_guid_is_refused_and_a_route_works(cli_on):
    model = wired("h:1-A:1 A:2-B:1 A:3-B':1")
    sent = watch(model)
    status, code, message = failure(cli_on, model, hex(guid("B")), "port", 5, "disable", "-y")
    assert (status, code, port_sets(sent)) == (3, "duplicate-guid", [])
    assert "0,1,2 and 0,1,3" in message
    undo = cli_on(model, "-d", "0,1,3", "port", 5, "disable", "--json").json["undo"]
    assert undo.endswith("-d 0,1,3 port 5 enable")
    assert [named(model, name).ports[5].disabled for name in ("B", "B'")] == [False, True]


@pytest.mark.parametrize(
    ("target", "readings"),
    [
        ("0016", ["LID 16", "LID 22", "LID 14"]),
        ("lid-010", ["LID 10", "LID 16", "LID 8"]),
        ("8x", ["description '8x'", "LID 8"]),
        ("localhost HCA-1", ["4 nodes", "0x00188b9097fe066e", "0x00188b9097fe06fa"]),
    ],
)
def test_case_35_two_readings_are_refused_with_both(cli_on, target, readings):
    status, code, message = failure(cli_on, note_fabric(), target)
    assert (status, code) == (2, "bad-target")
    assert all(reading in message for reading in readings)


@pytest.mark.parametrize("target", ["0,257", "0,255", "0,0", "1,1", "ibdr-0.256", "0" + ",1" * 64])
def test_case_36_a_hop_never_wraps(cli_on, target):
    model = note_fabric()
    assert failure(cli_on, model, target)[:2] == (2, "bad-target")
    assert model.mads == 0


@pytest.mark.parametrize(
    "target",
    [
        *("", "49152", "0xffff", "65544", "+8", "0,1,", "0.1", "lid-8,mlx5_0,1", "9" * 5000),
        *("0x10005ad0000000002", "00:05:ad:00:00:00:02", "0x0005ad000000000g"),
    ],
)
def test_malformed_targets(cli_on, target):
    assert failure(cli_on, note_fabric(), target)[:2] == (2, "bad-target")


@pytest.mark.parametrize("target", [-1, 1 << 64])
def test_a_number_out_of_range(tmp_path, target):
    with connect_model(note_fabric(), tmp_path) as fabric, pytest.raises(IbsparkError, match="64"):
        fabric.ping(target)


def test_a_missing_node_may_be_behind_a_silent_port(cli_on):
    model = wired("h:1-A:1 A:2-B:1")
    named(model, "B").silent = True
    status, code, message = failure(cli_on, model, hex(guid("B")))
    assert (status, code) == (4, "not-found")
    assert '"A" port 2' in message


@pytest.mark.parametrize(
    "text",
    [
        '0x0005ad0000000002 "rack 1"',
        '\ufeff# names\r\n\r\n  0X5AD0000000002\t"rack 1"  # blade\r\n',
        "00:05:ad:00:00:00:00:02 rack 1 # unquoted\n",
        '0x5ad0000000002 "rack 1"\n0x5ad0000000002 "later"\n0x1\n',
    ],
)
def test_the_name_map_names_nodes_and_targets(cli_on, tmp_path, text):
    (names := tmp_path / "names").write_bytes(text.encode())
    for target in ("rack 1", "Cisco Switch"):
        ran = cli_on(note_fabric(), "--node-name-map", names, "-d", target, "ping", "--json")
        assert ran.json["description"] == "rack 1"


@pytest.mark.parametrize("line", ['rack "0x1"', '0x1,"rack"', '0x1 "rack', "0x1 “rack”"])
def test_a_bad_name_map_names_its_line(cli_on, tmp_path, line):
    (names := tmp_path / "names").write_text(f"\n{line}\n")
    ran = cli_on(note_fabric(), "--node-name-map", names, "show", "nodes")
    assert ran.status == 2 and "names, line 2" in ran.err
