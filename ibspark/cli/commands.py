"""The table of commands. Only the one that is run gets imported, which keeps start-up short."""

from typing import NamedTuple


class Entry(NamedTuple):
    function: str  # module.function, within this package
    summary: str


GROUPS = {
    "One switch": {
        "query": Entry("inspect.query", "Show a switch's firmware and GUIDs, or a file's."),
        "verify": Entry(
            "inspect.verify", "Check every checksum of a switch's firmware, or a file."
        ),
        "burn": Entry("firmware.burn", "Write firmware, failsafe."),
        "set-guid": Entry("firmware.set_guid", "Change the node or system image GUID."),
        "swreset": Entry("firmware.swreset", "Restart a switch."),
        "backup": Entry("firmware.backup", "Save a switch's firmware and identity."),
        "restore": Entry("firmware.restore", "Write a backup to the switch that it came from."),
        "rollback": Entry("firmware.rollback", "Make the previous firmware boot again."),
        "port": Entry("ports.port", "Query, enable, disable or reset a port, or set its speed."),
        "counters": Entry("ports.counters", "Read or clear port counters."),
    },
    "The fabric": {
        "switches": Entry("switches.switches", "List the switches and their firmware."),
        "show": Entry("show.show", "Show nodes, ports, links, sm, services or iocs."),
        "upgrade": Entry("upgrade.upgrade", "Plan, burn, reset in order, and prove the result."),
        "history": Entry("history.history", "Show the journal of changes."),
    },
    "When something is wrong": {
        "ping": Entry("doctor.ping", "See whether a node answers, and how fast."),
        "doctor": Entry("doctor.doctor", "Check this host's way to the fabric."),
        "explain": Entry("explain.explain", "Explain an error code."),
    },
    "Without hardware": {
        "demo": Entry("demo.demo", "Play a firmware update on a simulated switch."),
        "sim": Entry("sim.app", "Create, change and serve simulated fabrics."),
        "image": Entry("pack.app", "Pack an InfiniScale III image."),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
FLINT_NAMES = {"q": "query", "b": "burn", "v": "verify", "sg": "set-guid", "ri": "backup"}
