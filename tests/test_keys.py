"""M_Keys and VS keys: found in files, followed through rotation, never shown."""

import pytest

from ibspark.mad.keys import KeyFile
from ibspark.sim.build import note_fabric
from tests.fabrics import NOTE_SWITCH, is_set

KEY = 0x5EC2E75EC2E7ABCD
COMMANDS = [
    *("ping", "port 2", "port 3 disable", "port 3 speed sdr", "counters 2 --clear"),
    *("show nodes", "show ports", "show links", "show sm", "show services", "show iocs"),
]


def locked(protection=2):
    model = note_fabric()
    model.node(8).m_key, model.node(8).m_key_protection = KEY, protection
    return model


@pytest.mark.parametrize("target", [8, hex(NOTE_SWITCH), "0,1", "Cisco Switch"])
def test_case_07_every_command_takes_keys_and_shows_none(cli_on, tmp_path, target):
    model = note_fabric()
    model.faults.rotate_keys(keys := tmp_path / "keys")
    seen = b""
    for number, command in enumerate(COMMANDS):
        trace = tmp_path / f"{number}.pcap"
        for extra in (("--trace", trace), ("--json",)):
            ran = cli_on(model, "--key-dir", keys, "-d", target, *command.split(), *extra)
            assert ran.status == 0 and "incomplete" not in ran.err, ran.err
            seen += (ran.out + ran.err).encode()
        seen += trace.read_bytes()
    seen += (tmp_path / "state/journal.sqlite").read_bytes()
    for node in model.nodes:
        for form in (b"%x" % node.m_key, b"%d" % node.m_key, node.m_key.to_bytes(8)):
            assert form not in seen


@pytest.mark.parametrize("target", [8, "0,1", hex(NOTE_SWITCH)])
def test_case_07_a_timeout_names_keys(cli_on, target):
    ran = cli_on(locked(), "-d", target, "ping")
    assert ran.status == 4 and "M_Key" in ran.err


@pytest.mark.parametrize("protection", [0, 1])
def test_a_key_that_only_reads_changes_nothing(cli_on, protection):
    model = locked(protection)
    ran = cli_on(model, "-d", 8, "port", 3, "disable")
    assert ran.status == 4 and "M_Key that this host lacks" in ran.err
    assert (model.node(8).m_key, model.node(8).ports[3].disabled) == (KEY, False)


def test_case_08_a_key_rotated_in_mid_change_is_reread(cli_on, tmp_path):
    model = locked(1)
    model.faults.rotate_keys(keys := tmp_path / "keys")
    model.faults.at(is_set, lambda: model.faults.rotate_keys(keys))
    assert cli_on(model, "--key-dir", keys, "-d", 8, "port", 3, "disable").status == 0
    switch = model.node(8)
    assert switch.ports[3].disabled and switch.m_key_protection == 1
    assert f"{switch.m_key:#018x}" in (keys / "guid2mkey").read_text()


@pytest.mark.parametrize(
    "text",
    [
        f"0x0005ad0000000002 {KEY:#x}\n\n",
        f"\ufeff# keys\r\n00:05:AD:00:00:00:00:02\t{KEY:#X}  # chassis\r\n",
        f"0x1 0x2\r0x5ad0000000002,{KEY}",
        f"{KEY:#x}",
    ],
)
def test_key_files_as_people_save_them(cli_on, tmp_path, text):
    (keys := tmp_path / "keys").write_bytes(text.encode())
    assert cli_on(locked(), "--m-key-file", keys, "-d", 8, "ping").status == 0


@pytest.mark.parametrize(
    "line", ["0x1 {:x}", "0x1 {:#x} 0x3", "switch {:#x}", "0x1 {:#x}0", "0x9 {:#x}", "0x1 0{}"]
)
def test_a_bad_key_file_names_the_line_but_never_quotes_it(cli_on, tmp_path, line):
    (keys := tmp_path / "keys").write_text("0x9 0x1\n" + line.format(KEY))
    ran = cli_on(locked(), "--m-key-file", keys, "-d", 8, "ping")
    assert ran.status == 2 and "keys, line 2" in ran.err
    assert f"{KEY:x}" not in ran.err and str(KEY) not in ran.err


def test_an_empty_key_file_is_refused_only_if_the_user_named_it(cli_on, tmp_path):
    (keys := tmp_path / "guid2mkey").touch()
    ran = cli_on(note_fabric(), "--m-key-file", keys, "-d", 8, "ping")
    assert ran.status == 2 and "holds no key" in ran.err
    assert cli_on(note_fabric(), "--key-dir", tmp_path, "-d", 8, "ping").status == 0


def test_keys_outlast_the_rewriting_of_their_file(tmp_path):
    (path := tmp_path / "keys").write_text("0x1 0x11\n")
    keys, seen = KeyFile(path), []
    for text in ("", "0x1 0x", "0x1 0x222\n"):
        path.write_text(text)
        keys.refresh()
        seen.append(keys.key(1))
    assert seen == [0x11, 0x11, 0x222]
