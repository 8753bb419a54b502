"""Fuzz the readers of key files, OpenSM's cache and name maps. It needs `pip install atheris`.

    python fuzz/fuzz_keys.py -max_total_time=60

An input is a list of words of these files, and of raw bytes. Every reader gets the same file.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with atheris.instrument_imports(include=["ibspark"]):
    from ibspark.errors import IbsparkError
    from ibspark.fabric.names import read_name_map
    from ibspark.mad.keys import MAX_GUESSES, Keys
    from ibspark.values import ALL_ONES

CAPS = ["-max_len=64", "-timeout=5", "-rss_limit_mb=600"]
SECRET = "5ec2e75ec2e7abcd"
WORDS = [
    *("0x0005ad0000000002", "00:05:ad:00:00:00:00:02", f"0x{SECRET}", SECRET, "0x", "0", "1"),
    *("9" * 20, "9" * 5000, " " * 5000, '"leaf 1"', "leaf", "\ufeff", "\u2028", "\u00a0", "٣"),
    *' \t\n\r,;:#"-',
]


def content_of(data):
    words = []
    while data.remaining_bytes():
        raw = data.ConsumeIntInRange(0, 3) == 0
        words.append(data.ConsumeBytes(2) if raw else data.PickValueInList(WORDS).encode())
    return b"".join(words)


def try_input(folder, raw):
    (path := folder / "input").write_bytes(content_of(atheris.FuzzedDataProvider(raw)))
    with suppress(IbsparkError):
        assert all(0 <= guid <= ALL_ONES and name for guid, name in read_name_map(path).items())
    try:
        assert all(0 <= key <= ALL_ONES for key in Keys(m_keys=path).guesses(None))
    except IbsparkError as error:
        assert SECRET not in error.message
    for place in (1, (0x0005AD0000000002, 1)):
        assert 0 < len(list(Keys(folder).guesses(place))) <= MAX_GUESSES + 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        (cache / "guid2mkey").write_text("0x0005ad0000000002 0x1\n")
        for name in ("guid2lid", "neighbors"):
            (cache / name).symlink_to("input")
        atheris.Setup([sys.argv[0], *CAPS, *sys.argv[1:]], lambda raw: try_input(cache, raw))
        atheris.Fuzz()
