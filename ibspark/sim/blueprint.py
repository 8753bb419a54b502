"""A fabric in plain values. Every simulated fabric is built from one of these."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ibspark.mad.attributes import NodeType

MELLANOX = 0x0002C9
MAX_PORTS = 254


class Service(NamedTuple):
    service_id: int
    name: str


class Controller(NamedTuple):
    """An I/O controller, which device management lists."""

    guid: int
    description: str
    services: Sequence[Service] = ()


class NodeSpec(NamedTuple):
    """A node. `lids` and `port_guids` go by port number, which for a switch is 0."""

    guid: int
    description: str
    chip: str | None = None  # a switch's, from the chip table; else judged by `device_id`
    node_type: int = NodeType.SWITCH
    ports: int = 0  # 0: as many as the chip has, or the cables need
    lids: Mapping[int, int] = {}  # the subnet manager hands out those that are missing
    lmc: int = 0
    port_guids: Mapping[int, int] = {}  # by default the node GUID plus the port number
    system_guid: int | None = None  # by default the node GUID
    vendor_id: int = MELLANOX
    device_id: int = 0  # 0: the chip's own
    managed: bool = False
    # ChipSpec's fw_version, psid, serial and code_size, and any chip option.
    chip_options: Mapping[str, Any] = {}
    controllers: Sequence[Controller] = ()
    services: Sequence[Service] = ()  # registered with the subnet administrator


class End(NamedTuple):
    node: int  # a position in `Blueprint.nodes`, since two nodes can share a GUID
    port: int


class Cable(NamedTuple):
    """`width` and `speed` are the most that it carries. None leaves that to its two ends."""

    one: End
    other: End
    width: int | None = None  # lanes
    speed: str | None = None  # SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR


class Blueprint(NamedTuple):
    nodes: Sequence[NodeSpec]
    cables: Sequence[Cable]
    host: End  # the adapter port that we sit on
