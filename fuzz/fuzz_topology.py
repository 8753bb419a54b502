"""Fuzz the topology reader, and the building of what it accepts.

python fuzz/fuzz_topology.py SCRATCH tests/fixtures -max_total_time=45 -rss_limit_mb=1024 -timeout=5
"""

import sys

import atheris

with atheris.instrument_imports(include=["ibspark.sim.topology", "ibspark.sim.build"]):
    from ibspark.sim.build import build
    from ibspark.sim.topology import parse_topology

from ibspark.errors import IbsparkError
from ibspark.sim import sma


def read_and_build(data: bytes) -> None:
    try:
        fabric = build(parse_topology(data.decode(errors="replace"), "input"))
    except IbsparkError:
        return
    for node in fabric.nodes:
        for port in node.ports.values():
            if port.peer or port.number == 0:
                sma.node_info(port)
                sma.port_info(port, port)


if __name__ == "__main__":
    atheris.Setup(sys.argv, read_and_build)
    atheris.Fuzz()
