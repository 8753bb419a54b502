"""The real mstflint and vendstat against the chip models: the evidence that these are right."""

import re
import subprocess
from contextlib import contextmanager

import pytest

from ibspark.image.formats import parse_image
from ibspark.sim.build import note_fabric
from ibspark.sim.chips import next_sample
from ibspark.values import Guids
from tests.peers import peer, serve

NEW_GUID = 0x001B0D5555000000


class Switch:
    def __init__(self, fabric, served):
        self.fabric, self.served, self.chip = fabric, served, fabric.node(8).chip
        name, content = next_sample(self.chip.spec)
        self.file = served.cwd / name
        self.file.write_bytes(content)
        self.new_version = parse_image(content, name).fw_version

    def run(self, tool, *arguments, ok=True):
        done = subprocess.run(
            [peer(tool), *arguments],
            env=self.served.env,
            cwd=self.served.cwd,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout + done.stderr

    def flint(self, *arguments, device="lid-8", ok=True):
        tool = "mstflint-4.16" if self.chip.chip.image_format == "fs2" else "mstflint-4.31"
        return self.run(tool, "-y", "-d", device, *arguments, ok=ok)

    def reset(self, *flags):
        self.flint(*flags, "swreset")
        with self.served.lock:
            self.fabric.settle()


@contextmanager
def switch_of(chip, **options):
    fabric = note_fabric(chip, **options)
    with serve(fabric) as served:
        yield Switch(fabric, served)


def version_in(output, label="FW Version"):
    found = re.search(rf"^{re.escape(label)}: +(\d+)\.(\d+)\.(\d+)", output, re.MULTILINE)
    assert found, output
    return tuple(map(int, found.groups()))


@pytest.mark.parametrize(
    ("chip", "options", "flags", "device"),
    [
        ("is4", {}, [], "lid-8"),
        ("is4", {"gateway_busy_polls": 1, "program_ms": 0.5, "flash_part": 0x2020}, [], "lid-8"),
        ("switchx", {}, [], "lid-8"),
        ("switchx", {"banks": 2, "cr_classes": "smp", "erase_64k": False}, [], "lid-8"),
        ("switchx", {"firmware_owns_flash": False, "banks": 2}, ["-ocr"], "lid-8"),
        ("switchib", {}, [], "lid-8"),
        ("switchib", {"banks": 2}, [], "ibdr-0.1"),
        ("switchib2", {}, [], "lid-8"),
        ("quantum", {}, [], "lid-8"),
        ("quantum", {}, ["--no_fw_ctrl"], "lid-8"),
        ("quantum", {"mcc": False}, [], "lid-8"),
        ("quantum2", {}, [], "lid-8"),
        ("quantum2", {}, ["--no_fw_ctrl"], "lid-8"),
        ("quantum2", {}, [], "ibdr-0.1"),
        ("quantum2", {"secured": True}, [], "lid-8"),
    ],
    ids=str,
)
def test_mstflint_queries_verifies_burns_and_resets(chip, options, flags, device):
    with switch_of(chip, **options) as switch:
        model, guids = switch.chip, switch.chip.guids
        query = switch.flint(*flags, "query", device=device)
        assert version_in(query) == model.fw_version != switch.new_version
        assert model.psid in query and f"{guids.node:016x}" in query

        switch.flint(*flags, "-i", switch.file, "burn", device=device)
        by_mcc = model.updater.last_command_at > 0
        assert by_mcc == (model.chip.mcc and model.options.mcc and (flags, device) == ([], "lid-8"))
        assert not model.locked and not model.running_copy_harmed
        verified = switch.flint(*flags, "verify", device=device)
        assert "Image is bootable" in verified
        assert model.chip.image_format != "fs2" or "(Full Image) - OK" in verified
        if model.chip.runs_from_flash and device == "lid-8":  # MGIR does not fit an SMP
            query = switch.flint(*flags, "query", device=device)
            assert version_in(query) == switch.new_version
            assert version_in(query, "FW Version(Running)") == model.fw_version

        switch.reset(*flags)
        assert (model.fw_version, model.guids) == (switch.new_version, guids)
        assert model.bootable(cold=True) == (switch.new_version, guids)


@pytest.mark.parametrize(
    ("chip", "flags"),
    [
        ("is4", ["--guid"]),
        ("switchx", ["--guid"]),
        ("switchib", ["-ocr", "--uid"]),
        ("switchib2", ["-ocr", "--uid"]),
        ("quantum", ["--uid"]),
        ("quantum", ["--no_fw_ctrl", "--uid"]),
        ("quantum2", ["--uid"]),
        ("quantum2", ["--no_fw_ctrl", "--uid"]),
    ],
    ids=str,
)
def test_mstflint_sets_guids(chip, flags):
    with switch_of(chip) as switch:
        switch.flint(*flags, hex(NEW_GUID), "sg")
        assert switch.chip.guids.node != NEW_GUID and not switch.chip.running_copy_harmed
        switch.reset()
        assert switch.chip.guids == Guids(NEW_GUID, NEW_GUID + 3 * ("--guid" in flags))
        assert f"{NEW_GUID:016x}" in switch.flint("query")


def test_mstflint_gives_a_blank_flash_its_firmware():
    with switch_of("is4", blank=True) as switch:
        switch.flint("--nofs", "--guid", hex(NEW_GUID), "-i", switch.file, "burn")
        switch.reset()
        assert (switch.chip.fw_version, switch.chip.guids.node) == (switch.new_version, NEW_GUID)


def test_mstflint_updates_encrypted_firmware():
    with switch_of("quantum2", encrypted=True) as switch:
        switch.flint("-i", switch.file, "burn")
        switch.reset()
        assert version_in(switch.flint("query")) == switch.new_version


def test_mstflint_burns_again_before_a_reset_by_mirc():
    with switch_of("quantum") as switch:
        switch.flint("-i", switch.file, "burn")
        assert "pending reset" in switch.flint("-i", switch.file, "burn", ok=False)
        switch.flint("ir")
        assert switch.chip.bootable()[0] == switch.chip.fw_version
        switch.flint("-i", switch.file, "burn")
        assert switch.chip.bootable()[0] == switch.new_version
        assert not switch.chip.running_copy_harmed


def test_mstflint_overwrites_the_running_copy_on_a_second_burn():
    with switch_of("switchx") as switch:
        for harmed in (False, True):
            switch.flint("-i", switch.file, "burn")
            assert switch.chip.running_copy_harmed == harmed


@pytest.mark.parametrize(
    ("chip", "options", "words"),
    [
        ("is4", {"lock_held": "gateway"}, "semaphore"),
        ("switchx", {"stuck_bits": "0x80003:0xff", "stuck_at": 0}, "verif"),
        ("quantum", {"mcc_error": 0xF}, "forbidden"),
        ("quantum", {"mcc_error": 2}, "digest"),
        ("quantum", {"mcc_steps": 1}, "unexpected state"),
    ],
    ids=str,
)
def test_mstflint_names_the_fault(chip, options, words):
    with switch_of(chip, **options) as switch:
        assert words.lower() in switch.flint("-i", switch.file, "burn", ok=False).lower()
        assert switch.chip.bootable()[0] == switch.chip.fw_version


@pytest.mark.parametrize("chip", ["is3", "is4", "switchx"])
def test_vendstat_reads_general_info_and_cr_space(chip):
    with switch_of(chip) as switch:
        output = switch.run("vendstat", "-N", "8")
        assert version_in(output, "fw_version") == switch.chip.fw_version
        assert f"'{switch.chip.psid}'" in output
        scattered = switch.run("vendstat", "-R", f"{switch.chip.ID_ADDRESS:#x},0xffffffff", "8")
        assert f"{switch.chip.chip.hardware_id:x}" in scattered
