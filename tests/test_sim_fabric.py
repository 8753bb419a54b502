"""The fabric model, MAD by MAD, with no client of ours in between."""

import asyncio
from random import Random

import pytest

from ibspark.errors import IbsparkError
from ibspark.mad.attributes import (
    Capability,
    NodeInfo,
    PhysicalState,
    PortCounters,
    PortCountersExtended,
    PortInfo,
    PortState,
    SmInfo,
    SwitchInfo,
)
from ibspark.mad.packet import PAYLOAD, PERMISSIVE_LID, Class, Mad, Method, Status, class_version
from ibspark.mad.services import (
    IoControllerProfile,
    IoUnitInfo,
    SaHeader,
    ServiceEntries,
    ServiceEntry,
    ServiceRecord,
)
from ibspark.sim.blueprint import Controller, Service
from ibspark.sim.build import fat_tree, note_fabric
from ibspark.sim.inprocess import SimTransport
from ibspark.vsmad.wire import VendorAttribute


def request(mad_class, attribute, modifier=0, method=Method.GET, data=b"", **fields):
    header = Mad(
        base_version=1,
        class_version=class_version(mad_class),
        mad_class=mad_class,
        method=method,
        attribute=attribute,
        modifier=modifier,
        **fields,
    )
    header.raw[PAYLOAD : PAYLOAD + len(data)] = data
    return bytes(header)


def ask(fabric, where, layout, modifier=0, change=None, *, status=0, via=PERMISSIVE_LID, key=0):
    """Get or Set at a LID, or along a route. The attribute that comes back, or None."""
    fields = {"key": key}
    if change is not None:
        fields |= {"method": Method.SET, "data": bytes(change)}
    lid, mad_class = where, layout.CLASS
    if isinstance(where, tuple):
        lid, mad_class = via, Class.DIRECTED_SMP
        fields |= {"path": bytes(where), "hop_count": len(where)}
        fields |= {"directed_source": PERMISSIVE_LID, "directed_destination": PERMISSIVE_LID}
    answered = fabric.exchange(lid, request(mad_class, layout.ID, modifier, **fields))
    if answered is None:
        return None
    assert (Mad(answered[1]).method, Mad(answered[1]).status) == (Method.GET_REPLY, status)
    return layout(answered[1][PAYLOAD:])


def swreset(fabric, lid):
    assert fabric.exchange(lid, request(Class.VENDOR_0A, VendorAttribute.RESET, 0, Method.SET))


def converse(fabric, lid, mads, timeout=1.0):
    """Send all at once through the transport. What arrives, with the seconds that it took."""
    loop, transport = fabric.clock.new_loop(), SimTransport(fabric)
    arrived, start = [], fabric.clock.now()
    transport.start(loop, lambda *seen: arrived.append((*seen, fabric.clock.now() - start)))
    for mad in mads:
        transport.send(lid, mad, timeout)
    loop.run_until_complete(asyncio.sleep(10 * timeout))
    transport.close()
    loop.close()
    return arrived


NODE_INFO = request(Class.SMP, NodeInfo.ID, transaction=7)


def test_the_three_kinds_of_route_reach_one_node():
    fabric = note_fabric()
    found = [
        ask(fabric, 4, NodeInfo),
        ask(fabric, (1, 2), NodeInfo),
        ask(fabric, (2,), NodeInfo, via=8),
    ]
    assert {(info.node_guid, info.port_guid) for info in found} == {
        (0x188B9097FE066E, 0x188B9097FE066F)
    }
    assert ask(fabric, 8, NodeInfo).local_port == 16
    assert ask(fabric, (), NodeInfo).node_guid == fabric.host.guid


@pytest.mark.parametrize("where", [0, 9, 0xC000, (2,), (1, 3), (1, 0), (1, 25), (1, 2, 1)])
def test_no_node_answers_where_there_is_none(where):
    assert ask(note_fabric(), where, NodeInfo) is None


def test_lids_are_reachable_exactly_when_a_path_of_links_is_up():
    random = Random(1)
    for _ in range(20):
        fabric = fat_tree(6, spines=3)
        cabled = [port for node in fabric.switches for port in node.ports.values() if port.peer]
        for port in random.sample(cabled, 14):
            fabric.faults.drop_link(port)
            reached, waiting = {fabric.host}, [fabric.host]
            while waiting:
                up = (p for p in waiting.pop().ports.values() if p.state == PortState.ACTIVE)
                waiting += (new := {p.peer.node for p in up} - reached)
                reached |= new
            assert {node for node in fabric.nodes if ask(fabric, node.lid, NodeInfo)} == reached


def test_a_reset_goes_from_silence_through_initialize_to_active():
    fabric = note_fabric("switchx")
    swreset(fabric, 8)
    assert ask(fabric, (1,), NodeInfo) is None
    assert ask(fabric, (), PortInfo, 1).state == PortState.DOWN
    fabric.clock.time += fabric.boot_seconds + 0.1
    assert ask(fabric, (1,), PortInfo, 16).state == PortState.INITIALIZE
    assert ask(fabric, (1,), PortInfo, 0).lid == 0
    assert ask(fabric, 8, NodeInfo) is None
    fabric.settle()
    assert ask(fabric, 8, PortInfo, 0).lid == 8
    assert ask(fabric, 4, PortCounters, 0, PortCounters(port=1)).link_downed == 1


def test_a_link_that_came_up_out_of_reach_is_activated_later():
    fabric = fat_tree(2)
    far = fabric.switches[1]
    fabric.faults.drop_link(fabric.router.host, seconds=60)
    far.power_cycle()
    fabric.settle()
    assert all(ask(fabric, node.lid, NodeInfo) for node in fabric.nodes)


def test_without_a_subnet_manager_only_routes_work():
    fabric = note_fabric(sm=False)
    fabric.settle()
    assert ask(fabric, 8, NodeInfo) is None
    assert ask(fabric, (1,), PortInfo, 2).state == PortState.INITIALIZE
    port = SimTransport(fabric).port
    assert (port.lid, port.sm_lid, port.state) == (0, 0, PortState.INITIALIZE)


def retrained(fabric, port):
    ask(fabric, 8, PortInfo, port, PortInfo(physical_state=PhysicalState.POLLING))
    fabric.settle()
    info = ask(fabric, 8, PortInfo, port)
    return info.state, info.speed_active, info.extended_speed_active


def test_extended_speeds_need_the_modifier_bit_and_a_new_training():
    fabric, with_bit = note_fabric("quantum2"), PortInfo.EXTENDED_SPEEDS_MODIFIER | 2
    assert ask(fabric, 8, PortInfo, 0).capabilities & Capability.EXTENDED_SPEEDS
    assert (
        ask(fabric, 8, PortInfo, 2, PortInfo(extended_speed_enabled=2)).extended_speed_enabled == 15
    )
    info = ask(fabric, 8, PortInfo, with_bit, PortInfo(extended_speed_enabled=2))
    assert (info.extended_speed_enabled, info.extended_speed_active) == (2, 8)
    assert retrained(fabric, 2) == (PortState.ACTIVE, 4, 2)
    ask(fabric, 8, PortInfo, with_bit, PortInfo(extended_speed_enabled=30, speed_enabled=1))
    assert retrained(fabric, 2) == (PortState.ACTIVE, 1, 0)
    ask(fabric, 8, PortInfo, with_bit, PortInfo(extended_speed_enabled=31, speed_enabled=15))
    assert retrained(fabric, 2) == (PortState.ACTIVE, 4, 8)


def test_ends_with_no_speed_in_common_stay_down():
    fabric = note_fabric()
    ask(fabric, 4, PortInfo, 1, PortInfo(lid=4, speed_enabled=2))
    ask(fabric, 8, PortInfo, 2, PortInfo(speed_enabled=1))
    assert retrained(fabric, 2)[0] == PortState.DOWN


@pytest.mark.parametrize(
    "wrong", [{"speed_enabled": 4}, {"width_enabled": 8}, {"state": 4}, {"physical_state": 5}]
)
def test_an_invalid_set_changes_nothing(wrong):
    fabric = note_fabric()
    before = bytes(ask(fabric, 8, PortInfo, 2))
    ask(fabric, 8, PortInfo, 2, PortInfo(**{"speed_enabled": 1} | wrong), status=Status.BAD_FIELD)
    assert bytes(ask(fabric, 8, PortInfo, 2)) == before


@pytest.mark.parametrize(("level", "shown"), [(0, 0x55), (1, 0), (2, None), (3, None)])
def test_a_wrong_m_key_meets_the_protection_level(level, shown):
    fabric = note_fabric()
    fabric.node(8).m_key, fabric.node(8).m_key_protection = 0x55, level
    info = ask(fabric, (1,), PortInfo, 0, key=1)
    assert (info and info.m_key) == shown
    assert ask(fabric, 8, PortInfo, 2, PortInfo(speed_enabled=1), key=1) is None
    assert ask(fabric, 8, PortInfo, 2, key=0x55).speed_enabled == 3


def test_a_wrong_vs_key_silences_vendor_mads_only():
    fabric = note_fabric("is4")
    fabric.node(8).vs_key = 0x66
    for key, answers in ((0, False), (0x66, True)):
        mad = request(Class.VENDOR_0A, VendorAttribute.GENERAL_INFO, key=key)
        assert bool(fabric.exchange(8, mad)) == answers
    assert not ask(fabric, 8, SwitchInfo).enhanced_port0


def test_counters_count_stop_at_their_limit_and_clear_as_selected():
    fabric = note_fabric()
    fabric.node(8).ports[2].counters = {"symbol_errors": 70000, "buffer_overruns": 3}
    for _ in range(5):
        ask(fabric, 4, NodeInfo)
    counters = ask(fabric, 8, PortCounters, 0, PortCounters(port=2))
    assert (counters.symbol_errors, counters.transmit_packets) == (0xFFFF, 5)
    counters = ask(fabric, 8, PortCounters, 0, PortCounters(port=2, select=1 | 1 << 14))
    assert (counters.symbol_errors, counters.transmit_packets) == (0, 0)
    assert (counters.buffer_overruns, counters.receive_packets) == (3, 5)
    assert (
        ask(fabric, 8, PortCountersExtended, 0, PortCountersExtended(port=2)).transmit_packets == 5
    )
    ask(fabric, 8, PortCounters, 0, PortCounters(port=25), status=Status.BAD_FIELD)


def test_device_management_lists_an_adapters_controllers():
    fabric = note_fabric()
    services = [Service(n, f"SRP.{n}") for n in range(6)]
    fabric.node(4).controllers = [Controller(0x77, "disks", services)]
    assert ask(fabric, 4, PortInfo, 1).capabilities & Capability.DEVICE_MANAGEMENT
    assert ask(fabric, 4, IoUnitInfo).controllers[:2] == b"\x1f\xff"
    profile = ask(fabric, 4, IoControllerProfile, 1)
    assert (profile.guid, profile.description, profile.service_entries) == (0x77, "disks", 6)
    entries = ask(fabric, 4, ServiceEntries, 1 << 16 | 5 << 8 | 4).raw
    assert ServiceEntry(entries[ServiceEntry.SIZE :]).name == "SRP.5"
    ask(fabric, 5, IoUnitInfo, status=Status.BAD_ATTRIBUTE)


def test_a_table_of_services_arrives_whole():
    fabric = note_fabric()
    fabric.node(5).services = [Service(n, f"service {n}") for n in range(3)]
    assert ask(fabric, 1, SmInfo).guid == fabric.router.host.guid
    [(_, reply, _, _)] = converse(
        fabric, 1, [request(Class.SA, ServiceRecord.ID, 0, Method.GET_TABLE)]
    )
    header = SaHeader(reply)
    starts = range(SaHeader.SIZE, len(reply), header.record_words * 8)
    assert header.method == Method.GET_TABLE_REPLY
    assert [ServiceRecord(reply[at:]).name for at in starts] == [f"service {n}" for n in range(3)]


def test_the_transport_behaves_as_the_kernel():
    fabric = note_fabric()
    [(sender, reply, timed_out, _), *_] = converse(fabric, 8, [NODE_INFO] * 3)
    assert (sender, timed_out, Mad(reply).transaction) == (8, False, 7)
    assert Mad(reply).agent != 0
    assert (fabric.node(8).peak_in_flight, fabric.node(8).in_flight) == (3, 0)
    [(_, returned, timed_out, seconds)] = converse(fabric, 9, [NODE_INFO], timeout=3600)
    assert (len(returned), Mad(returned).method, timed_out) == (24, Method.GET, True)
    assert seconds == pytest.approx(3600)


def test_random_mads_never_crash_the_model():
    random, answered = Random(2), 0
    fabric = note_fabric("quantum")
    fabric.node(4).controllers = [Controller(1, "c", [Service(1, "s")])]
    attributes = [1, *range(0x10, 0x21), 0x31, 0x35, 0xFF90]
    for _ in range(5000):
        mad = Mad(random.randbytes(256), base_version=1, key=0, attribute=random.choice(attributes))
        mad.mad_class = random.choice(list(Class))
        mad.class_version, mad.method = class_version(mad.mad_class), random.choice(list(Method))
        mad.modifier >>= random.choice([0, 27, 32])
        mad.hop_count >>= random.choice([0, 7])
        answered += bool(fabric.exchange(random.choice([1, 4, 8, PERMISSIVE_LID]), bytes(mad)))
    assert answered > 500


@pytest.mark.parametrize(("leaves", "switches"), [(4, 6), (60, 64), (240, 258), (1872, 2004)])
def test_fat_trees_have_their_size_and_are_all_in_reach(leaves, switches):
    fabric = fat_tree(leaves)
    assert len(fabric.switches) == switches
    assert [ask(fabric, s.lid, NodeInfo).node_guid for s in fabric.switches] == [
        switch.guid for switch in fabric.switches
    ]
    assert len({node.guid for node in fabric.nodes}) == len(fabric.nodes)


@pytest.mark.parametrize(
    "options", [{"leaves": 0}, {"leaves": 10**9}, {"leaves": 2, "chips": ["x"]}]
)
def test_an_impossible_tree_is_refused(options):
    with pytest.raises(IbsparkError):
        fat_tree(**options)
