"""Fuzz what `-d` and `speed` take. It needs `pip install atheris`.

    python fuzz/fuzz_targets.py -max_total_time=60

An input is a list of words of the grammar, and of raw text.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with atheris.instrument_imports(include=["ibspark.fabric", "ibspark.values"]):
    from ibspark.errors import IbsparkError
    from ibspark.fabric.rates import parse_speeds, speeds_text
    from ibspark.fabric.targets import parse_target
    from ibspark.mad.packet import MAX_HOPS, MAX_UNICAST_LID, Address
    from ibspark.sim.build import note_fabric
    from ibspark.sim.connect import connect_model
    from ibspark.values import ALL_ONES

CAPS = ["-max_len=64", "-timeout=5", "-rss_limit_mb=600"]
WORDS = [
    *("0", "1", "8", "16", "255", "49152", "9" * 500, "0" * 500, "0x", "0,1", ",1" * 31, "٣", "²"),
    *(",", ".", ":", "-", "_", " ", "lid-", "iblid-", "ibdr-", "/dev/mst/", "SW_MT47396_", "S-"),
    *(",mlx5_0", "0005ad0000000002", "00:05:ad:00", "Cisco Switch", "localhost HCA-1"),
    *("sdr", "ndr", "all", "unknown"),
]


def text_of(data):
    words = []
    while data.remaining_bytes():
        raw = data.ConsumeIntInRange(0, 3) == 0
        words.append(data.ConsumeUnicode(3) if raw else data.PickValueInList(WORDS))
    return "".join(words)


def try_input(topology, raw):
    text = text_of(atheris.FuzzedDataProvider(raw))
    with suppress(IbsparkError):
        speeds = parse_speeds(text)
        assert speeds is None or parse_speeds(speeds_text(speeds)) == speeds
    with suppress(IbsparkError):
        place = parse_target(text).place
        if isinstance(place, int):
            assert 0 <= place <= ALL_ONES
        elif isinstance(place, Address) and place.route is None:
            assert 0 < place.lid <= MAX_UNICAST_LID
        elif isinstance(place, Address):
            assert len(place.route) <= MAX_HOPS and all(0 < hop < 255 for hop in place.route)
        assert topology.find(place).node in topology.all_nodes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, connect_model(note_fabric(), scratch) as fabric:
        found = fabric.discover()
    atheris.Setup([sys.argv[0], *CAPS, *sys.argv[1:]], lambda raw: try_input(found, raw))
    atheris.Fuzz()
