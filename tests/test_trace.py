"""`--trace`."""

import resource
import subprocess
import sys

import pytest

from ibspark.mad.packet import Class, Mad
from ibspark.mad.services import SaHeader
from ibspark.mad.trace import without_keys
from ibspark.sim.blueprint import Service
from ibspark.sim.build import note_fabric
from tests.peers import peer

RECORD = 16 + 16 + 290


def dissect(trace, *fields):
    """Each field's values, from the replies."""
    command = [peer("tshark"), "-r", trace, "-Y", "erf.flags.cap == 1", "-T", "fields"]
    command += [f"-einfiniband.{field}" for field in fields]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    columns = zip(*(line.split("\t") for line in out.splitlines()), strict=True)
    return [[value for value in column if value] for column in columns]


def test_wireshark_decodes_what_we_print(cli_on, tmp_path):
    model, trace = note_fabric(), tmp_path / "trace.pcap"
    ports = cli_on(model, "show", "ports", "--json", "--trace", trace).json["ports"]
    assert trace.stat().st_size == 24 + 2 * model.mads * RECORD
    guids, names, lids, states = dissect(
        trace,
        *("nodeinfo.nodeguid", "nodedescription.nodestring", "portinfo.lid", "portinfo.portstate"),
    )
    assert set(guids) == {port["node_guid"] for port in ports}
    assert set(names) == {port["description"] for port in ports}
    assert sorted(int(lid, 0) for lid in lids) == sorted(port["lid"] or 0 for port in ports)
    assert sorted(int(state, 0) for state in states) == sorted(
        {"down": 1, "active": 4}[port["state"]] for port in ports
    )


def test_wireshark_decodes_counters(cli_on, tmp_path):
    model, trace = note_fabric(), tmp_path / "trace.pcap"
    model.node(8).ports[3].counters = {"symbol_errors": 77}
    ran = cli_on(model, "-d", 8, "counters", 3, "--json", "--trace", trace)
    errors, senders = dissect(trace, "portcounters.symbolerrorcounter", "lrh.slid")
    assert errors == [str(ran.json["ports"][0]["values"]["symbol_errors"])] == ["77"]
    assert set(senders) == {"8"}


def test_a_long_reply_is_recorded_as_its_segments(cli_on, tmp_path):
    model, trace = note_fabric(), tmp_path / "trace.pcap"
    model.host.services = [Service(n, f"service-{n}") for n in range(3)]
    cli_on(model, "show", "services", "--trace", trace)
    recorded = trace.read_bytes()
    last = [recorded[-n * RECORD :][60:316] for n in (3, 2, 1)]
    assert [(SaHeader(m).segment, SaHeader(m).rmpp_flags) for m in last] == [(1, 3), (2, 1), (3, 5)]
    assert b"".join(mad[56:] for mad in last).count(b"service-") == 3


@pytest.mark.parametrize(
    ("mad_class", "attribute", "size", "keys"),
    [
        (Class.SMP, 0x0011, 256, [(24, 8)]),
        (Class.DIRECTED_SMP, 0x0015, 256, [(24, 8), (64, 8)]),
        (Class.SMP, 0xFF50, 256, [(24, 8), (64, 8)]),
        (Class.SMP, 0x0020, 256, [(24, 8), (72, 8)]),
        (Class.VENDOR_09, 0x0050, 256, [(24, 8)]),
        (Class.VENDOR_0A, 0x0015, 256, [(24, 8)]),
        (Class.SA, 0x0031, 408, [(36, 8), (88, 16), (264, 16)]),
    ],
)
def test_exactly_the_keys_are_blanked(mad_class, attribute, size, keys):
    mad = bytearray(Mad(b"\xee" * 256, mad_class=mad_class, attribute=attribute).raw)
    mad = mad.ljust(size, b"\xee")
    mad[SaHeader.record_words.span] = (22).to_bytes(2)
    expected = mad.copy()
    for start, length in keys:
        expected[start : start + length] = bytes(length)
    assert without_keys(bytes(mad)) == expected


def test_a_file_is_never_overwritten(cli_on, tmp_path):
    model, trace = note_fabric(), tmp_path / "trace.pcap"
    trace.write_text("mine")
    assert cli_on(model, "-d", 8, "ping", "--trace", trace).status == 3
    assert cli_on(model, "-d", 8, "ping", "--trace", tmp_path / "no/folder").status == 1
    assert (trace.read_text(), model.mads) == ("mine", 0)


def test_a_full_disk_ends_only_the_trace(cli, tmp_path):
    cli("sim", "create", tmp_path / "sim")
    room, trace = 1 << 20, tmp_path / "trace.pcap"
    command = ["--sim", tmp_path / "sim", "-d", "8", "ping", "-c", "2000", "--trace", trace]
    ran = subprocess.run(
        [sys.executable, "-m", "ibspark", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, trace.stat().st_size) == (0, room)
    assert "2000 of 2000" in ran.stdout
    assert ran.stderr.count("The trace ends here") == 1
