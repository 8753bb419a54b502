"""One simulated switch with firmware to burn, and ways to interrupt what is done to it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from ibspark.device.chips import CHIPS
from ibspark.sim.build import ALL_CHIPS, fat_tree, note_fabric
from ibspark.sim.connect import connect_model
from ibspark.sim.samples import sample_image
from tests.peers import serve

IBSPARK = str(Path(sys.executable).with_name("ibspark"))
NEW_GUID = 0x001B0D5555000000
FLASH_CHIPS = ALL_CHIPS[1:]
# Each chip, by each way in which it can be written.
PATHS = {
    **{chip: (chip, {}) for chip in ALL_CHIPS},
    "switchx-gateway": ("switchx", {"firmware_owns_flash": False}),
    "quantum-mfba": ("quantum", {"mcc": False}),
    "quantum2-mfba": ("quantum2", {"mcc": False}),
    "quantum2-secured": ("quantum2", {"secured": True}),
}


def yes(_question):
    return True


class Killed(Exception):
    pass


@contextmanager
def killed_at(model, state, when):
    """As after SIGKILL: from that MAD on, nothing reaches the fabric or the journal."""
    journal, exchange, saved = state / "journal.sqlite", model.exchange, []
    start = model.mads

    def until_killed(lid, mad):
        due = when(lid, mad) if callable(when) else model.mads - start + 1 >= when
        if not saved and due:
            saved.append(journal.read_bytes() if journal.exists() else b"")
        if saved:
            raise Killed
        return exchange(lid, mad)

    model.exchange = until_killed
    try:
        yield saved
    except Killed:
        if journal.exists():
            journal.write_bytes(saved[0])
    finally:
        del model.exchange


class Lab:
    def __init__(self, folder, images, path, *, code_size=1024, neighbour=False, **options):
        """The switch has LID 8; with a `neighbour` of its own kind, LID 2."""
        name, preset = PATHS.get(path, (path, {}))
        options = {"code_size": code_size, **preset, **options}
        self.folder, self.state, self.images = folder, folder / "state", images
        if neighbour:
            self.model = fat_tree(2, spines=1, hosts_per_leaf=1, chips=[name], **options)
            self.node, self.neighbour = self.model.node(2), self.model.node(3)
        else:
            self.model = note_fabric(name, **options)
            self.node = self.model.node(8)
        self.chip = self.node.chip
        self.old, self.guids, self.psid = self.chip.fw_version, self.chip.guids, self.chip.psid
        self.new, self.newer = self.version(100), self.version(200)

    def version(self, step):
        return self.old._replace(subminor=self.old.subminor + step)

    def image(self, version=None, *, chip=None, psid=None, **options):
        chip, own = chip or self.chip.spec.name, self.chip.options
        signed = CHIPS[chip].mcc and (own.secured or own.signed_only)
        usual = {
            "code_size": self.chip.spec.code_size,
            "signed": signed,
            "encrypted": own.encrypted,
        }
        named, options = (chip, version or self.new, psid or self.psid), usual | options
        path = self.images / f"{'-'.join(map(str, (*named, *options.values())))}.bin"
        if not path.exists():
            path.write_bytes(sample_image(*named, **options))
        return path

    @contextmanager
    def connect(self, **settings):
        with connect_model(self.model, self.state, **settings) as fabric:
            yield fabric

    def do(self, method, *arguments, target=None, **options):
        """One run of the program, which calls this method of the switch."""
        with self.connect() as fabric:
            return getattr(fabric.switch(target or self.node.lid), method)(*arguments, **options)

    def burn(self, version=None, **options):
        return self.do("burn", self.image(version), **{"confirm": yes} | options)

    def reset(self):
        return self.do("swreset", wait=True)

    def power_cycle(self):
        self.node.power_cycle()
        self.model.settle()

    def killed_at(self, when):
        return killed_at(self.model, self.state, when)

    def after_writes(self, count):
        """For hooks: true once the chip has seen this many more programs and erases."""
        goal = self.chip.writes + count
        return lambda _lid, _mad: self.chip.writes >= goal

    def serve(self, latency=0.0):
        """For other processes. Restarts take no time."""
        self.model.boot_seconds = self.model.manager.sweep_seconds = 0.01
        self.model.clock.time += 60
        return serve(self.model, latency, {"IBSPARK_STATE_DIR": str(self.state)})

    def assert_boots(self, versions, guids=None):
        """After a power cut and after a reset alike, and the running copy is whole."""
        for cold in (True, False):
            found = self.chip.bootable(cold=cold)
            assert found is not None, "the switch would not boot"
            assert found[0] in versions and found[1] in (guids or [self.guids]), found
        assert not self.chip.running_copy_harmed


def run_served(served, *command, status=0, stdin=""):
    """Run a program through the real libibumad."""
    done = subprocess.run(
        [str(word) for word in command],
        env=served.env,
        cwd=served.cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
