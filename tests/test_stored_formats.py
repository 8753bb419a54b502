"""What users stored opens in every later release. Never remake a fixture; add one per format."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(cli, tmp_path, monkeypatch):
    """A simulator folder with two burns pending, its journal, an .img and four backups."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format-1.zip", tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    return lambda *arguments: cli("--sim", ".", "--json", "-y", *arguments)


def test_the_simulator_folder(stored):
    pending = [switch["pending_fw_version"] for switch in stored("switches").json["switches"]]
    assert pending == [None, "9.3.8100", None, "31.2014.2184", None, None]


def test_the_journal(stored):
    changes = [(c["lid"], c["to_version"], c["outcome"]) for c in stored("history").json["history"]]
    assert changes == [(2, "9.3.8100", "done"), (4, "31.2014.2184", "done")]


def test_the_img(stored):
    assert stored("-d", 1, "-i", "is3.img", "burn").json["changed"]
    assert stored("-d", 1, "swreset", "--wait").json["switch"]["fw_version"] == "1.0.100"


@pytest.mark.parametrize(
    ("lid", "version"), [(1, None), (2, "9.3.8100"), (3, "15.2008.1604"), (4, "31.2014.2184")]
)
def test_each_backup_equals_its_switch(stored, lid, version):
    restored = stored("-d", lid, "restore", f"backup-{lid}.zip", "--no-failsafe").json
    assert (restored["new_fw_version"], restored["changed"]) == (version, False)
