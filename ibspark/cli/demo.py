"""`demo`: Cisco's procedure for the SFS7000E, on a simulated one."""

import io
import json as json_module
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from ibspark.cli import output
from ibspark.cli.options import Json

_PROCEDURE = (
    "switches",
    "-d 8 query",
    "-d 8 -i dell10g.img burn",
    "-d 8 swreset",
    "-d 8 -guid 0x001b0d5555000000 -i dell10g.img burn",
    "-d 8 -sysguid 0x001b0d5555000000 -I dell10g.img burn",
    "-d 8 swreset",
    "-d 8 query",
)


def demo(json: Json = False) -> int:
    """Burn firmware, change both GUIDs and reset, on a simulated switch in a temporary folder.

    Example: ibspark demo
    """
    from ibspark.cli.main import run
    from ibspark.sim import build, store

    steps, status = [], 0
    with tempfile.TemporaryDirectory(prefix="ibspark-") as folder, chdir(folder):
        store.create(Path(), build.note_fabric(), as_in_note=True)
        for line in _PROCEDURE:
            arguments = [*line.split(), "--sim", ".", "-y"]
            if json:
                with redirect_stdout(io.StringIO()) as printed:
                    status = run([*arguments, "--json"])
                result = json_module.loads(printed.getvalue())
                steps.append({"command": f"ibspark {line}", "result": result})
            else:
                output.say(f"\n$ ibspark {line}")
                status = run(arguments)
            if status:
                break
    if json:
        output.say_json({"steps": steps})
    output.hint(
        "\nTo try more: ibspark sim create lab --fat-tree 4 && ibspark --sim lab upgrade lab"
    )
    return status
