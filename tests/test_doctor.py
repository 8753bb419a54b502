"""`ping`, `doctor`, and the cause that a timeout is given."""

import pytest

from ibspark.sim import sma
from ibspark.sim.build import note_fabric
from tests.fabrics import named, wired


def stop_sm(model):
    model.manager.enabled = False


def unplug(model):
    model.faults.drop_link(model.router.host)


def lock(protection):
    return lambda model: vars(model.node(8)).update(m_key=0xABCD, m_key_protection=protection)


def set_vs_key(model):
    model.node(8).vs_key = 0xABCD


def p_keys(*keys):
    def store(model):
        table = b"".join(key.to_bytes(2) for key in keys).ljust(64, b"\0")
        model.host.tables[sma._table_key(model.router.host, 0x16, 0)] = table

    return store


def flaws(ran):
    return {c["name"]: c["status"] for c in ran.json["checks"] if c["fix"]}


def test_ping_counts_what_is_lost(cli_on):
    model = note_fabric()
    model.faults.at(4, lambda: setattr(model.faults, "lose_requests", 1))
    model.faults.at(6, lambda: setattr(model.faults, "lose_requests", 0))
    ran = cli_on(model, "-d", 4, "ping", "-c", 5)
    assert ran.out.splitlines() == [
        'adapter 0x00188b9097fe066e "localhost HCA-1"',
        "3 of 5 answered at LID 4; min/avg/max 0.200/0.200/0.200 ms",
    ]
    assert cli_on(model, "-d", 4, "ping", "-c", 0).status == 2


@pytest.mark.parametrize("chip", ["is3", "is4", "quantum2", "unknown"])
def test_a_healthy_fabric(cli_on, chip):
    ran = cli_on(note_fabric(chip), "doctor", "--json")
    assert (ran.status, {check["status"] for check in ran.json["checks"]}) == (0, {"ok"})


@pytest.mark.parametrize(
    ("harm", "expected", "words"),
    [
        (stop_sm, {"subnet manager": "failed"}, "systemctl start opensm"),
        (unplug, {"port state": "failed"}, "Check the cable"),
        (lock(2), {"keys": "failed"}, "--m-key-file"),
        (lock(1), {"keys": "failed"}, "can read, but not change"),
        (lock(0), {"keys": "failed"}, "can read, but not change"),
        (set_vs_key, {"keys": "failed"}, "--vs-key-file"),
        (p_keys(0x8001), {"P_Key": "failed"}, "partitions.conf"),
        (p_keys(0x8001, 0x7FFF), {"P_Key": "warning"}, "limited member"),
    ],
)
def test_doctor_says_what_to_run(cli_on, harm, expected, words):
    harm(model := note_fabric())
    assert flaws(cli_on(model, "doctor", "--json")) == expected
    ran = cli_on(model, "doctor")
    assert ran.status == (4 if "failed" in expected.values() else 0)
    assert words in " ".join(ran.out.split())
    assert max(map(len, ran.out.splitlines())) < 80


def test_doctor_before_any_subnet_manager_and_with_duplicates(cli_on):
    ran = cli_on(wired("h:1-A:1 A:2-B:1 A:3-B':1", sm=False), "doctor", "--json")
    assert flaws(ran) == {"subnet manager": "failed", "fabric": "failed"}


def test_protection_without_an_m_key_locks_nothing(cli_on):
    model = note_fabric()
    model.node(8).m_key_protection = 2
    assert flaws(cli_on(model, "doctor", "--json")) == {}
    assert cli_on(model, "-d", 8, "port", 3, "disable").status == 0


def test_doctor_accepts_the_right_keys(cli_on, tmp_path):
    model = note_fabric()
    model.faults.rotate_keys(tmp_path / "keys")
    assert cli_on(model, "doctor", "--key-dir", tmp_path / "keys").status == 0


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ("0,2", "starts with 0,1"),
        ("0,1,5", '"A" port 5 is down'),
        ("0,1,9", "has no port 9"),
        ("0,1,3,1", "forwards nothing"),
        ("0,1,2", "is up, but nothing answers"),
    ],
)
def test_a_dead_route_says_where_it_ends(cli_on, route, words):
    model = wired("h:1-A:1 A:2-B:1 A:3-x:1")
    named(model, "B").silent = True
    ran = cli_on(model, "-d", route, "ping")
    assert ran.status == 4 and words in " ".join(ran.err.split())


def test_a_local_link_that_drops_is_named(cli_on):
    model = note_fabric()
    model.faults.drop_link(model.router.host, at=1)
    assert cli_on(model, "-d", 8, "ping", "--json").json["error"]["code"] == "no-active-port"


def test_a_lid_that_is_not_routed_offers_the_route(cli_on):
    model = wired("h:1-A:1 A:2-B:1")
    stop_sm(model)
    model.retrain(named(model, "A").ports[2])
    model.settle()
    assert "Try -d 0,1,2" in cli_on(model, "-d", named(model, "B").lid, "ping").err


def test_an_ignored_request_names_the_p_key(cli_on):
    p_keys(0x7FFF)(model := note_fabric())
    exchange = model.exchange
    model.exchange = lambda lid, mad: None if mad[1] == 4 else exchange(lid, mad)
    assert "P_Key is the likely cause" in cli_on(model, "-d", 8, "counters").err


def test_a_diagnosis_gives_up_in_time(cli_on):
    model = wired("h:1-S0:1 " + " ".join(f"S{n}:2-S{n + 1}:1 S{n}:3-x{n}:1" for n in range(9)))
    for node in model.nodes[1:]:
        node.silent = not node.is_switch
    began = model.clock.time
    ran = cli_on(model, "-d", 99, "ping")
    assert ran.status == 4 and "cr access read to Lid 99 failed" in ran.err
    assert model.clock.time - began < 20  # simulated; a whole discovery would take 45
