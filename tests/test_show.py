"""`show`."""

import pytest

from ibspark.sim.blueprint import Controller, Service
from ibspark.sim.build import fat_tree, note_fabric
from tests.fabrics import guid, named, wired

VIEWS = ("nodes", "ports", "links", "sm", "services", "iocs")
SERVICES = [Service(0x1000 + n, f"SRP.T10:{n}") for n in range(6)]


def storage(name="disks"):
    controllers = [Controller(0xC1, name, SERVICES), Controller(0xC2, "tape")]
    spec = {"controllers": controllers, "services": [*SERVICES[:2], Service(1 << 63, name)]}
    return wired("h:1-A:1 A:2-x:1 A:3-y:1", x=spec, y={"services": SERVICES[5:]})


def test_ports_have_the_notes_columns(cli_on):
    rows = [line.split() for line in cli_on(note_fabric(), "show", "ports").out.splitlines()]
    assert rows[0] == ["node-guid", "port", "lid", "state", "link"]
    assert rows[1:4] == [
        ["00:05:ad:00:00:00:00:02", "0", "8", "active", "4x-sdr"],
        ["00:05:ad:00:00:00:00:02", "1", "0", "down", "4x-sdr"],
        ["00:05:ad:00:00:00:00:02", "2", "0", "active", "4x-ddr"],
    ]
    assert rows[-1] == ["00:18:8b:90:97:fe:06:fa", "1", "6", "active", "1x-ddr"]
    assert len(rows) == 1 + 25 + 5


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("device", [(), ("-d", 8), ("-d", 1)])
def test_views_fit_80_columns_and_give_json(cli_on, view, device):
    model = note_fabric()
    model.host.controllers, model.host.services = [Controller(1, "disks", SERVICES)], SERVICES
    ran = cli_on(model, *device, "show", view)
    assert ran.status == 0
    assert max(map(len, ["", *ran.out.splitlines()])) <= 80
    document = cli_on(model, "show", view, *device, "--json").json
    assert document["complete"] is True
    assert bool(document[view]) == bool(ran.out)


def test_naming_a_node_gives_its_properties(cli_on):
    def lines(*arguments):
        return {" ".join(line.split()) for line in cli_on(model, *arguments).out.splitlines()}

    model = note_fabric()
    assert {"Device ID: 0xb924", "Linear FDB top: 8"} <= lines("-d", 8, "show", "nodes")
    assert {"Port 14:", "Width: 1", "Neighbor MTU: 4"} <= lines("-d", 8, "show", "ports", 14)
    assert {"Peer LID: 8", "Peer port: 14", "Link: 1x-ddr"} <= lines("-d", 6, "show", "links")
    assert {"State: master", "Subnet prefix: 0xfe80000000000000"} <= lines("-d", 1, "show", "sm")


def test_links_are_listed_once_or_from_the_named_side(cli_on):
    model = fat_tree(3)
    assert len(cli_on(model, "show", "links", "--json").json["links"]) == 3 * 4
    links = cli_on(model, "-d", "spine-1", "show", "links", "--json").json["links"]
    assert [(link["local"]["port"], link["remote"]["description"]) for link in links] == [
        (n, f"leaf-{n}") for n in (1, 2, 3)
    ]


def test_case_33_chips_are_grouped_by_chassis(cli_on):
    director, unset = {"system_guid": 0xD1}, {"system_guid": 0}
    model = wired("h:1-A:1 A:2-B:1 B:2-C:1 C:2-D:1", A=director, C=director, B=unset, D=unset)
    lines = cli_on(model, "show", "nodes").out.splitlines()
    assert lines[1] == "chassis 0x00000000000000d1, 2 chips:"
    assert [line.split()[-1] for line in lines if line.startswith("  ")] == ["A", "C"]
    nodes = cli_on(model, "show", "nodes", "--json").json["nodes"]
    assert [node["description"] for node in nodes if node["chassis_guid"]] == ["A", "C"]


def test_case_13_an_incomplete_view_says_why(cli_on):
    model = wired("h:1-A:1 A:2-B:1 A:3-B':1 A:4-x:1")
    named(model, "x").silent = True
    ran = cli_on(model, "show", "nodes", "--json")
    assert (ran.status, ran.json["complete"]) == (0, False)
    assert ran.json["duplicates"] == [{"guid": f"{guid('B'):#018x}", "routes": ["0,1,2", "0,1,3"]}]
    assert [(port["description"], port["port"]) for port in ran.json["silent"]] == [("A", 4)]
    assert '"A" port 4' in ran.err and "0,1,2 and 0,1,3" in ran.err
    assert len(ran.json["nodes"]) == 4


def test_services_of_the_fabric_and_of_one_node(cli_on):
    services = cli_on(storage(), "show", "services", "--json").json["services"]
    assert [(s["name"], int(s["service_id"], 16)) for s in services] == [
        ("SRP.T10:0", 0x1000),
        ("SRP.T10:1", 0x1001),
        ("disks", 1 << 63),
        ("SRP.T10:5", 0x1005),
    ]
    (own,) = cli_on(storage(), "-d", "y", "show", "services", "--json").json["services"]
    assert (own["gid"], own["p_key"]) == ("fe80::2:c903:0:791", "0xffff")


def test_io_units_controllers_and_their_services(cli_on):
    (unit,) = cli_on(storage(), "show", "iocs", "--json").json["iocs"]
    disks, tape = unit["controllers"]
    assert [(int(s["service_id"], 16), s["name"]) for s in disks["services"]] == SERVICES
    assert (tape["slot"], tape["description"], tape["services"]) == (2, "tape", [])
    assert disks["properties"]["io_class"] == "0x0100"


def test_an_io_unit_that_stops_answering_is_a_gap(cli_on):
    model = storage()
    model.faults.at(lambda _, mad: mad[1] == 6, lambda: setattr(named(model, "x"), "silent", True))
    ran = cli_on(model, "show", "iocs", "--json")
    assert (ran.status, ran.json["complete"]) == (0, False)
    assert "claims to be an I/O unit" in ran.err


def test_without_a_subnet_manager(cli_on):
    model = note_fabric(sm=False)
    assert "No subnet managers found" in cli_on(model, "show", "sm").err
    assert cli_on(model, "show", "services", "--json").json["error"]["code"] == "no-sm"
    assert "initialize" in cli_on(model, "show", "ports").out


@pytest.mark.parametrize(
    "command", [*(f"show {view}" for view in VIEWS), "ping", "port 1", "port 2 disable", "doctor"]
)
def test_foreign_text_stays_inert(cli_on, command):
    model = storage("\x1b[2J\nforged")
    for node in model.nodes:
        node.description = "\x1b[2J\nforged"
    named_nodes = [("-d", target) for target in ("0", "0,1", "0,1,2", "ibdr-0")]
    text = "".join("".join(cli_on(model, *d, *command.split())[1:]) for d in [(), *named_nodes])
    assert "\x1b" not in text and "\nforged" not in text


@pytest.mark.parametrize("words", ["show cables", "show ports 3", "-d 8 show ports 99"])
def test_wrong_usage(cli_on, words):
    assert cli_on(note_fabric(), *words.split()).status == 2
