"""Saved ibnetdiscover output, as people really keep it."""

from pathlib import Path

import pytest

from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import NodeInfo
from ibspark.sim.build import build, from_topology
from ibspark.sim.port import SPEEDS
from ibspark.sim.topology import parse_topology, read_topology
from tests.test_sim_fabric import ask

OLD = Path(__file__).parent / "fixtures" / "topology-2007.txt"
CURRENT = OLD.with_name("topology-chassis.txt")


def test_an_old_truncated_file_gives_the_whole_chassis():
    fabric = from_topology(OLD)
    [switch] = fabric.switches
    assert (switch.lid, switch.guid, switch.system_guid) == (8, 0x1B0D5555000000, 0)
    assert (switch.description, switch.chip.spec.name) == ("Cisco Switch", "is3")
    hosts = {n: port.peer.node.lid for n, port in switch.ports.items() if port.peer}
    assert hosts == {2: 4, 10: 2, 13: 5, 14: 6, 16: 1}
    assert fabric.host.description == "svbu-dell10g-intel16 HCA-1"


def test_a_current_file_keeps_chips_rates_and_lids():
    fabric = from_topology(CURRENT)
    assert {switch.lid: switch.chip.spec.name for switch in fabric.switches} == {
        20: "quantum",
        21: "switchib2",
        22: "switchx",
        23: "unknown",
    }
    core = fabric.node(20)
    assert (core.managed, core.system_guid) == (True, 0xB8599F0300BB0000)
    assert [(port.width, port.speed) for port in core.ports.values() if port.peer] == [
        (4, SPEEDS["EDR"]),
        (4, SPEEDS["FDR10"]),
        (2, SPEEDS["HDR"]),
        (4, SPEEDS["QDR"]),
    ]
    assert fabric.node(21).description == 'rack "B" #2, lid 99 1xSDR'
    assert (fabric.router.host.number, fabric.router.host.lid) == (2, 4)
    assert ask(fabric, 3, NodeInfo).port_guid == 0xB8599F0300AA0011  # by its LMC
    assert ask(fabric, 23, NodeInfo).device_id == 0x7320


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n\n    ").expandtabs(),
        lambda text: text.replace("\t", "\u00a0").replace('"S-', "\u201cS-"),
        lambda text: text.replace('" lid ', '"\nlid '),
        lambda text: text.replace("b8599f", "B8599F").replace("Switch\t", "SWITCH "),
        lambda text: text + text,
    ],
)
def test_the_way_a_file_was_saved_makes_no_difference(tmp_path, saved):
    (tmp_path / "saved").write_bytes(saved(CURRENT.read_text()).encode())
    assert read_topology(tmp_path / "saved") == read_topology(CURRENT)


def test_a_file_cut_anywhere_gives_part_of_the_fabric_or_a_message():
    text, built = CURRENT.read_text(), 0
    guids = {node.guid for node in read_topology(CURRENT).nodes}
    for length in range(0, len(text), 7):
        try:
            fabric = build(parse_topology(text[:length], "cut"))
        except IbsparkError as error:
            assert error.code == Code.BAD_FILE and "line" not in error.message
        else:
            built += 1
            assert {node.guid for node in fabric.nodes} <= guids
    assert built > 200


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('[13]    "H', '[14]    "H', "line 13: a port has two cables"),
        ("[13] ", "[25] ", "line 13: the node has no port 25"),
        ("[13] ", "[0] ", "numbered from 1 to 254"),
        ("97fe0662", "97fe066", "line 13: it is not as ibnetdiscover writes it"),
        ('"H-00188b9097fe0662"', '"H-001b0d5555000000"', "two nodes of different kinds"),
        ('HCA-1" lid 5', '\nHCA-1" lid 5', "line 13: it is not as ibnetdiscover writes it"),
        ("lid 5", "lid 70000", "out of range"),
        ("devid=0xb924", "devid=0xb9240", "more than 16 bits"),
        ("Switch  24", "# Switch  24", "before the node that it belongs to"),
        ("lid 5", "lid 5" + " x" * 300, "longer than 512"),
    ],
)
def test_a_wrong_line_is_named(old, new, words):
    with pytest.raises(IbsparkError, match=words):
        parse_topology(OLD.read_text().replace(old, new), "site")


def test_other_listings_and_oversized_fabrics_are_refused():
    with pytest.raises(IbsparkError, match="describes no switch"):
        parse_topology(
            'Switch\t: 0x0002c90200000100 ports 24 "a" base port 0 lid 1 lmc 0\n', "site"
        )
    with pytest.raises(IbsparkError, match="more than 1,000,000 ports"):
        parse_topology("".join(f'Switch 254 "S-{n:016x}"\n' for n in range(4000)), "site")
