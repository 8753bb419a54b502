"""Simulator folders, and the `sim` commands that make and change them."""

import time

import pytest

from ibspark.mad.attributes import NodeInfo, PhysicalState, PortInfo, PortState
from ibspark.mad.services import IoUnitInfo
from ibspark.sim import snapshot, store
from ibspark.sim.build import fat_tree, note_fabric
from tests.test_sim_fabric import ask, swreset


@pytest.fixture
def lab(tmp_path):
    store.create(tmp_path / "lab", note_fabric("is4"))
    return tmp_path / "lab"


def test_the_default_is_the_notes_switch(cli, tmp_path):
    made = cli("sim", "create", tmp_path / "new", "--json").json
    assert (made["switches"], made["hosts"]) == (1, 5)
    assert made["images"] == [str(tmp_path / "new" / "dell10g.img")]
    with store.opened(tmp_path / "new") as fabric:
        info = ask(fabric, 8, NodeInfo)
    assert (info.node_guid, info.system_image_guid, info.device_id) == (0x5AD0000000002, 0, 0xB924)


@pytest.mark.parametrize(
    "wrong",
    [
        ["--chip", "z80"],
        ["--fat-tree", "0"],
        ["--fat-tree", "2", "--topology", "x"],
        ["--topology", "missing"],
        ["--option", "banks=3"],
        ["--option", "banks"],
    ],
)
def test_a_wrong_create_writes_nothing(cli, tmp_path, wrong):
    assert cli("sim", "create", tmp_path / "new", *wrong).status == 2
    assert not (tmp_path / "new").exists()


def test_a_folder_in_use_or_with_files_is_left_alone(cli, lab):
    assert cli("sim", "create", lab, "--json").json["error"]["code"] == "file-exists"
    with store.opened(lab):
        assert "in use" in cli("sim", "power-cycle", lab).err


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-3], "is damaged"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data.replace(b" 1\n", b" 2\n", 1), "has format 2"),
    ],
)
def test_a_damaged_or_later_folder_is_refused_and_kept(cli, lab, damage, words):
    file = lab / store.FABRIC_FILE
    file.write_bytes(damaged := damage(file.read_bytes()))
    ran = cli("sim", "set", lab)
    assert (ran.status, words in ran.err, file.read_bytes()) == (2, True, damaged)


def test_state_is_saved_even_after_an_exception(lab):
    with pytest.raises(KeyboardInterrupt), store.opened(lab) as fabric:
        ask(fabric, 8, PortInfo, 2, PortInfo(physical_state=PhysicalState.DISABLED))
        fabric.clock.time += 1000
        raise KeyboardInterrupt
    with store.opened(lab) as again:
        assert ask(again, 8, PortInfo, 2).physical_state == PhysicalState.DISABLED
        assert again.clock.now() >= fabric.clock.now() > time.time()


def test_a_restart_goes_on_across_commands(lab):
    with store.opened(lab, real_time=True) as fabric:
        fabric.boot_seconds = fabric.manager.sweep_seconds = 1000
        swreset(fabric, 8)
    states = []
    for _ in range(4):
        with store.opened(lab, real_time=True) as fabric:
            fabric.clock.time += 600
            states.append(ask(fabric, (), PortInfo, 1).state)
    assert states == [PortState.DOWN, PortState.INITIALIZE, PortState.INITIALIZE, PortState.ACTIVE]


def test_equal_sectors_are_stored_once(tmp_path):
    sizes = []
    for leaves in (1, 20):
        fabric = fat_tree(leaves, chips=["switchx"], code_size=1 << 17)
        for switch in fabric.switches:
            switch.power_cycle()
        fabric.settle()
        store.create(tmp_path / str(leaves), fabric)
        sizes.append((tmp_path / str(leaves) / store.FABRIC_FILE).stat().st_size)
    assert 1 << 17 < sizes[0] < sizes[1] < 2 * sizes[0]
    with store.opened(tmp_path / "20") as loaded:
        assert loaded.switches[7].chip.bootable() == fabric.switches[7].chip.bootable()


def test_settings_are_kept_and_listed(cli, lab):
    assert (
        cli("sim", "set", lab, "Lose-Replies=2%", "vs_key=0x1234abcd", "scattered=refused").status
        == 0
    )
    listed = cli("sim", "set", lab).out
    assert {"lose_replies=0.02", "vs_key=hidden", "scattered=refused"} <= set(listed.split("\n"))
    assert str(0x1234ABCD) not in listed


def test_planned_faults_wait_for_the_next_command(cli, lab):
    cli("sim", "set", lab, "-d", "8", "drop_link=2", "at=2")
    cli("sim", "set", lab, "-d", "0x00188b9097fe0662", "host=1", "io_controller=disks")
    with store.opened(lab) as fabric:
        assert [bool(ask(fabric, 4, NodeInfo)) for _ in range(2)] == [True, False]
        assert ask(fabric, 8, NodeInfo).local_port == 13
        assert ask(fabric, 5, IoUnitInfo).max_controllers == 1


@pytest.mark.parametrize(
    "wrong",
    [
        ["busy=2"],
        ["busy=nan"],
        ["late=soon"],
        ["nonsense=1"],
        ["banks=2"],
        ["reset=never"],
        ["at=5"],
        ["drop_link=3"],
        ["narrow_port=99"],
        ["swap_lids=77"],
        ["host=1"],
        ["-d", "4", "mcc=off"],
        ["-d", "0016"],
    ],
)
def test_a_wrong_setting_changes_nothing(cli, lab, wrong):
    def state():
        with store.opened(lab) as fabric:
            return snapshot.take(fabric) | {"time": 0}

    before = state()
    assert cli("sim", "set", lab, "seed=5", "silent=on", *wrong).status in (2, 4)
    assert state() == before


def test_power_cycle_says_what_boots(cli, lab):
    [switch] = cli("sim", "power-cycle", lab, "-d", "8", "--json").json["switches"]
    assert (switch["lid"], switch["boots"]) == (8, True)
    with store.opened(lab) as fabric:
        fabric.node(8).chip.storage.clear()
    assert "dead" in cli("sim", "power-cycle", lab).out
    with store.opened(lab) as fabric:
        assert ask(fabric, (), PortInfo, 1).state == PortState.DOWN
