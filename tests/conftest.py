import io
import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pytest

from ibspark.cli.main import run


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the fault tests at full length")


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Sample files are megabytes long, so all tests share them."""
    return tmp_path_factory.mktemp("images")


@pytest.fixture
def new_lab(tmp_path, images):
    """Make any number of `Lab`s, each with a folder of its own."""
    from tests.lab import Lab

    return lambda chip, **options: Lab(Path(mkdtemp(dir=tmp_path)), images, chip, **options)


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    """No test reads or writes this host's journal, locks or keys."""
    for name in ("IBSPARK_STATE_DIR", "IBSPARK_LOCK_DIR", "OSM_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "state"))
    monkeypatch.delenv("IBSPARK_SIM", raising=False)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""

    def ibspark(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr())

    return ibspark


@pytest.fixture
def cli_on(cli, tmp_path, monkeypatch):
    """Run the command line on a model that the test holds, so it can look inside and add faults."""
    from ibspark.sim import connect

    def ibspark(model, *arguments, stdin="", state=tmp_path / "state"):
        def connect_folder(_folder, **settings):
            return connect.connect_model(model, state, **settings)

        with monkeypatch.context() as patch:
            patch.setattr(connect, "connect_folder", connect_folder)
            return cli("--sim", tmp_path, *arguments, stdin=stdin)

    return ibspark


@pytest.fixture
def on(cli_on):
    """Run the command line on a `Lab`'s switch."""

    def ibspark(lab, *arguments, stdin=""):
        return cli_on(lab.model, "-d", lab.node.lid, *arguments, stdin=stdin, state=lab.state)

    return ibspark


def pytest_terminal_summary(terminalreporter):
    """The figures of docs/safety.md."""
    if terminalreporter.config.getoption("--soak"):
        totals = Counter()
        for report in terminalreporter.stats.get("passed", ()):
            totals.update(dict(report.user_properties))
        for name, total in sorted(totals.items()):
            terminalreporter.write_line(f"{total:7,} {name}")
