"""The real transport on a stand-in for libibumad: what needs a real host to go wrong."""

import errno
import importlib

import pytest

from ibspark.mad import umad
from ibspark.mad.link import TIMEOUT
from ibspark.sim.blueprint import Service
from ibspark.sim.build import note_fabric
from ibspark.sim.clock import VirtualClock
from tests.fabrics import is_set, watch
from tests.libibumad import SM_DISABLED, Library, Port

DOWN = {"state": 1, "physical_state": 2}


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def host(monkeypatch, clock):
    """`host(*ports)` gives this process those ports. Each must be closed again in the end."""
    made = []

    def install(*ports):
        made.append(Library(*ports))
        return made[-1]

    monkeypatch.setattr(umad, "load_library", lambda: made[-1])
    connect = importlib.import_module("ibspark.api.connect")
    monkeypatch.setattr(connect, "SystemClock", lambda: clock)
    yield install
    assert not any(library.files for library in made)


def roce(adapter, number=1):
    return Port(adapter, number=number, link_layer="Ethernet", guid=0xE0 + number)


def senders(library):
    return {(sent.adapter, sent.mad_class) for sent in library.sent}


def test_case_01_an_active_roce_port_is_passed_over(host, cli):
    library = host(roce("mlx5_0"), Port("mlx5_1", guid=1, **DOWN), Port("mlx5_2", note_fabric()))
    ran = cli("doctor")
    assert ran.status == 0 and "mlx5_2 port 1 is InfiniBand" in ran.out
    assert {sent.adapter for sent in library.sent} == {"mlx5_2"}
    assert cli("-d", 8, "port", 3, "disable").status == 0


def test_case_02_each_port_is_listed_when_none_is_infiniband(host, cli):
    host(roce("mlx5_0"), roce("mlx5_0", 2), roce("mlx5_1"))
    ran = cli("-d", 8, "ping", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (4, "no-adapter")
    assert ran.json["error"]["message"] == (
        "None of these ports is InfiniBand: "
        "mlx5_0 port 1 (Ethernet), mlx5_0 port 2 (Ethernet), mlx5_1 port 1 (Ethernet)."
    )


@pytest.mark.parametrize(
    ("ports", "options", "words"),
    [
        ([], [], "This host has no InfiniBand adapter."),
        ([Port("mlx5_0", **DOWN)], [], "No InfiniBand port has a link: mlx5_0 port 1."),
        ([Port("mlx5_0")], ["-P", 2], "This host has: mlx5_0 port 1 (InfiniBand)."),
        ([Port("mlx5_0"), roce("mlx5_1")], ["-C", "mlx5_1"], "mlx5_1 port 1 (Ethernet)"),
    ],
)
def test_no_port_to_use(host, cli, ports, options, words):
    host(*ports)
    ran = cli("show", "nodes", *options)
    assert ran.status == 4 and words in ran.err


@pytest.mark.parametrize("change", ["port 3 disable", "counters --clear"])
def test_case_03_with_two_subnets_a_write_needs_a_chosen_port(host, cli, change):
    one, other = note_fabric(), note_fabric()
    host(Port("mlx5_0", one), Port("mlx5_1", other, guid=0x2001))
    sent_to_one, sent_to_other = watch(one), watch(other)
    ran = cli("-y", "-d", 8, *change.split())
    assert ran.status == 3 and "mlx5_0 port 1, mlx5_1 port 1" in ran.err
    assert cli("-d", 8, "port", 3).status == 0
    assert not any(is_set(0, mad) for mad in sent_to_one + sent_to_other)

    assert cli("-C", "mlx5_1", "-d", 8, *change.split()).status == 0
    assert not any(is_set(0, mad) for mad in sent_to_one)
    assert any(is_set(0, mad) for mad in sent_to_other)


@pytest.mark.parametrize(
    ("failure", "code", "hint", "check"),
    [
        ((-errno.EOPNOTSUPP, errno.ENOENT), "no-module", "modprobe ib_umad", "module"),
        ((-errno.EIO, errno.ENOENT), "no-device-node", "udevadm trigger", "permission"),
        ((-errno.EINVAL, errno.ENOENT), "no-device-node", "udevadm trigger", "permission"),
        ((-errno.EIO, errno.EACCES), "no-permission", "Run as root", "permission"),
        ((-errno.EIO, errno.EMFILE), "transport", "Too many open files", "permission"),
    ],
)
def test_case_04_each_failure_to_open_has_its_own_hint(host, cli, failure, code, hint, check):
    host(Port("mlx5_0", open_failure=failure))
    ran = cli("-d", 8, "ping", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (4, code) and hint in ran.err
    checks = cli("doctor", "--json").json["checks"]
    assert [c["name"] for c in checks if c["status"] == "failed"] == [check]


def test_case_04_a_missing_library(cli, monkeypatch):
    class WithoutLibrary:
        def dlopen(self, name):
            raise OSError(name)

    monkeypatch.setattr(umad, "ffi", WithoutLibrary())
    ran = cli("-d", 8, "ping")
    assert ran.status == 4 and "apt install libibumad3" in ran.err


@pytest.mark.parametrize(
    ("p_keys", "index"), [((0x8001, 0xFFFF), 1), ((0x7FFF, 0, 0xFFFF), 2), ((0x8001, 0x7FFF), 1)]
)
def test_case_06_the_management_p_key_is_looked_up(host, cli, p_keys, index):
    library = host(Port("mlx5_0", note_fabric(), p_keys=p_keys))
    assert cli("doctor").status == cli("-d", 8, "counters", 2).status == 0
    used = {(sent.mad_class, sent.p_key_index) for sent in library.sent}
    assert used == {(0x01, 0), (0x81, 0), (0x04, index), (0x0A, index)}


def planes(fabric, **second):
    return (
        Port("mlx5_0", fabric, capabilities=SM_DISABLED),
        Port("smi0", fabric, smps_only=True, **DOWN),
        Port("smi0", fabric, number=2, smps_only=True, **second),
    )


@pytest.mark.parametrize("options", [(), ("-C", "mlx5_0"), ("-C", "smi0")])
def test_a_multi_plane_adapter_takes_smps_on_a_plane_that_is_up(host, cli, options):
    library = host(*planes(note_fabric()))
    transport = umad.UmadTransport(library)
    assert [file.port.number for file in library.files.values()] == [1, 2]
    transport.close()
    assert cli("-d", "0,1", "counters", "--clear", *options).status == 0
    assert senders(library) == {("smi0", 0x01), ("smi0", 0x81), ("mlx5_0", 0x04)}


def test_a_plane_that_cannot_be_opened_leaves_nothing_open(host, cli):
    library = host(*planes(note_fabric(), open_failure=(-errno.EIO, errno.EACCES)))
    assert "No permission to open smi0 port 2" in cli("doctor").out
    assert not library.files


def test_ports_without_smps_are_neither_chosen_nor_rivals(host, cli):
    fabric = note_fabric()
    virtual = [Port(f"mlx5_{n}", fabric, guid=n, capabilities=SM_DISABLED) for n in (0, 1)]
    library = host(*virtual, Port("mlx5_2", fabric))
    assert cli("-d", 8, "port", 3, "disable").status == 0
    assert {sent.adapter for sent in library.sent} == {"mlx5_2"}
    ran = cli("-C", "mlx5_1", "-d", 8, "ping")
    assert ran.status == 4 and "on mlx5_1 port 1 failed: Protocol not supported" in ran.err


def test_the_kernels_timeout_ends_a_try_and_the_kernel_never_resends(host, cli, clock):
    fabric = note_fabric()
    library, began = host(Port("mlx5_0", fabric)), clock.time
    fabric.faults.at(1, lambda: setattr(fabric.faults, "lose_requests", 1))
    fabric.faults.at(3, lambda: setattr(fabric.faults, "lose_requests", 0))
    assert cli("-d", 8, "ping", "-c", 1).status == 0
    assert {(sent.timeout_ms, sent.retries) for sent in library.sent} == {(1000 * TIMEOUT, 0)}
    assert clock.time - began == pytest.approx(2 * TIMEOUT, abs=0.03)  # our own deadline is later


def test_a_route_that_the_kernel_refuses_is_diagnosed(host, cli, clock):
    host(Port("mlx5_0", note_fabric()))
    began, ran = clock.time, cli("-d", "0,2", "ping")
    assert ran.status == 4 and "A route from this host starts with 0,1" in ran.err
    assert clock.time - began < TIMEOUT


def test_an_adapter_that_rejects_its_own_hosts_key(host, cli, tmp_path):
    fabric = note_fabric()
    fabric.host.m_key, fabric.host.m_key_protection = 0x77, 2
    host(Port("mlx5_0", fabric))
    assert "it may want an M_Key" in " ".join(cli("show", "nodes").err.split())
    (keys := tmp_path / "keys").write_text(f"0x1 0x66\n0x2 0x66\n{fabric.router.host.guid:#x} 0x77")
    assert cli("show", "nodes", "--m-key-file", keys, "--json").json["complete"]


def test_any_other_failure_to_send_is_reported(host, cli):
    host(Port("mlx5_0", note_fabric())).send_errno = errno.ENOMEM
    ran = cli("show", "nodes")
    assert ran.status == 4 and "Sending on mlx5_0 port 1 failed: Cannot allocate" in ran.err


@pytest.mark.parametrize("count", [0, 1, 2, 500])
def test_a_table_of_any_length_arrives_whole(host, cli, count):
    fabric = note_fabric()
    fabric.node(5).services = [Service(n, f"service-{n}") for n in range(count)]
    library = host(Port("mlx5_0", fabric, sm_sl=3))
    document = cli("show", "services", "--json").json
    assert document["complete"]
    assert [service["name"] for service in document["services"]] == [
        service.name for service in fabric.node(5).services
    ]
    assert [sent.sl for sent in library.sent if sent.mad_class == 0x03] == [3]
    assert {sent.sl for sent in library.sent if sent.mad_class != 0x03} == {0}
