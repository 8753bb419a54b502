"""The manual is true: a page's `sh` and `python` blocks run, in order, from an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ibspark
from ibspark.cli.commands import COMMANDS
from tests.lab import IBSPARK
from tests.peers import peer

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SUBCOMMANDS = ("sim create", "sim exec", "sim set", "sim power-cycle", "image pack")


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path):
    shell = blocks(page, "sh")
    if "sim exec" in shell:
        peer("ibnetdiscover")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    for command in (["sh", "-exc", shell], [sys.executable, "-c", blocks(page, "python")]):
        env = {**os.environ, "PATH": path}
        done = subprocess.run(command, cwd=tmp_path, env=env, input=b"", capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-2000:]


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    methods = [name for kind in (ibspark.Fabric, ibspark.Switch) for name in dir(kind)]
    public = {name for name in (*ibspark.__all__, *methods) if not name.startswith("_")}
    assert {name for name in public if not re.search(rf"[`.]{name}\b", page)} == set()


def test_the_readmes_transcript_is_what_is_printed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = re.findall(r"^\$ ibspark (.*)\n((?:[^$].*\n)*)", blocks(PAGES[0], "console"), re.M)
    assert cli("sim", "create", "lab", "--chip", "switchib2").status == 0 and steps
    monkeypatch.chdir("lab")
    for command, printed in steps:
        assert cli("--sim", ".", *command.split()).out == printed


def test_every_link_leads_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            text = (page.parent / name if name else page).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in ("", *anchors), f"{page.name}: {link}"


def test_troubleshooting_comes_from_the_catalogue():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/generate_troubleshooting.py"])
    assert made == (ROOT / "docs/troubleshooting.md").read_bytes()


@pytest.mark.parametrize("command", [*sorted(COMMANDS.keys() - {"sim", "image"}), *SUBCOMMANDS])
def test_help_fits_a_terminal_and_ends_in_an_example(cli, command):
    lines = cli(*command.split(), "--help").out.splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) <= 50
    assert "Example:" in lines and command.split()[-1] in lines[-1]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("up", "upgrade"), ("-d 8 bu", "burn"), ("-d 8 burn --al", "--allow-psid-change")],
)
def test_the_shell_completes(typed, offered):
    words = {"COMP_WORDS": f"ibspark {typed}", "COMP_CWORD": str(len(typed.split()))}
    env = {**os.environ, **words, "_IBSPARK_COMPLETE": "complete_bash"}
    assert subprocess.check_output([IBSPARK], env=env, text=True).split() == [offered]
