"""Each fault of the fabric does what it says, and the same again from the same seed."""

import pytest

from ibspark.mad.attributes import NodeInfo, PortInfo
from ibspark.mad.packet import Mad, Method, Status
from ibspark.sim.build import fat_tree, note_fabric
from tests.test_sim_fabric import NODE_INFO, ask, converse, swreset


def test_losses_follow_the_rate_and_the_seed():
    def pattern(seed):
        fabric = note_fabric()
        fabric.faults.seed, fabric.faults.lose_requests = seed, 0.25
        return [fabric.exchange(8, NODE_INFO) is None for _ in range(400)]

    assert pattern(1) == pattern(1) != pattern(2)
    assert 70 < sum(pattern(1)) < 130


@pytest.mark.parametrize(
    ("fault", "speeds"), [("lose_requests", 3), ("busy", 3), ("lose_replies", 1)]
)
def test_only_a_lost_reply_leaves_the_request_carried_out(fault, speeds):
    fabric = note_fabric()
    setattr(fabric.faults, fault, 1)
    reply = ask(fabric, 8, PortInfo, 2, PortInfo(speed_enabled=1), status=Status.BUSY)
    assert (reply is not None) == (fault == "busy")
    setattr(fabric.faults, fault, 0)
    assert ask(fabric, 8, PortInfo, 2).speed_enabled == speeds


def test_late_doubled_and_stray_replies():
    fabric = note_fabric()
    [(_, true, _, _)] = converse(fabric, 8, [NODE_INFO])

    fabric.faults.late = 1
    [(_, _, timed_out, _), (_, reply, _, seconds)] = converse(fabric, 8, [NODE_INFO])
    assert timed_out and reply == true and seconds > 1

    fabric.faults.late, fabric.faults.doubled = 0, 1
    assert [reply for _, reply, _, _ in converse(fabric, 8, [NODE_INFO])] == [true, true]

    fabric.faults.doubled, fabric.faults.stray = 0, 1
    arrived = converse(fabric, 8, [NODE_INFO] * 30)
    assert [reply for _, reply, _, _ in arrived[30:]] == [true] * 30
    wrong = {
        (lid != 8, Mad(mad).transaction != 7, Mad(mad).attribute != NodeInfo.ID)
        for lid, mad, _, _ in arrived[:30]
    }
    assert wrong == {(True, False, False), (False, True, False), (False, False, True)}


@pytest.mark.parametrize(("seconds", "returns"), [(5, True), (float("inf"), False)])
def test_a_link_drops_at_its_mad(seconds, returns):
    fabric = note_fabric()
    fabric.faults.drop_link(fabric.node(8).ports[2], at=3, seconds=seconds)
    assert [bool(ask(fabric, 4, NodeInfo)) for _ in range(4)] == [True, True, False, False]
    fabric.clock.time += 4
    assert ask(fabric, (1, 2), NodeInfo) is None
    fabric.settle()
    assert bool(ask(fabric, 4, NodeInfo)) == returns


@pytest.mark.parametrize("blackout", [{}, {"blackout": 0}])
def test_two_lids_swap(blackout):
    fabric = fat_tree(2)
    one, other = fabric.switches[:2]
    fabric.faults.swap_lids(one, other, at=2, **blackout)
    assert ask(fabric, 1, NodeInfo).node_guid == one.guid
    assert bool(ask(fabric, 1, NodeInfo)) == bool(blackout)
    assert ask(fabric, (1,), PortInfo).lid == 2
    fabric.clock.time += 1
    assert ask(fabric, 1, NodeInfo).node_guid == other.guid


def test_a_switch_comes_back_with_another_lid_and_a_narrower_link():
    fabric = note_fabric("is4")
    switch = fabric.node(8)
    switch.lid_changes, switch.narrow_port = True, 2
    assert ask(fabric, 8, PortInfo, 2).width_active == 2
    swreset(fabric, 8)
    fabric.settle()
    assert ask(fabric, 8, NodeInfo) is None
    assert ask(fabric, switch.lid, PortInfo, 2).width_active == 1


def test_a_switch_stays_down_until_a_power_cycle():
    fabric = note_fabric("is4")
    fabric.node(8).stays_down = True
    swreset(fabric, 8)
    fabric.settle()
    assert ask(fabric, (1,), NodeInfo) is None
    fabric.node(8).power_cycle()
    fabric.settle()
    assert ask(fabric, 8, NodeInfo)


def test_keys_rotate_and_their_files_follow(tmp_path):
    def filed_key():
        words = (tmp_path / "guid2mkey").read_text().split()
        return int(words[words.index("0x0005ad0000000002") + 1], 16)

    fabric = note_fabric()
    fabric.faults.rotate_keys(tmp_path)
    fabric.faults.rotate_keys(tmp_path, at=3)
    first = filed_key()
    assert ask(fabric, 8, NodeInfo) is None
    assert ask(fabric, 8, NodeInfo, key=first)
    assert ask(fabric, 8, NodeInfo, key=first) is None
    assert ask(fabric, 8, NodeInfo, key=filed_key())
    assert f"{fabric.node(8).vs_key:#018x}" in (tmp_path / "guid2vskey").read_text()


def test_hooks_run_once_before_their_mad():
    fabric, seen = note_fabric(), []
    fabric.faults.at(2, lambda: seen.append(("second", fabric.mads)))
    fabric.faults.at(
        lambda _lid, mad: Mad(mad).method == Method.SET, lambda: seen.append(("set", fabric.mads))
    )
    for change in (None, None, None, PortInfo(), PortInfo()):
        ask(fabric, 8, PortInfo, 2, change)
    assert seen == [("second", 2), ("set", 4)]
