"""What a real InfiniHost adapter answered about itself, from a public ibping trace."""

from ibspark.fabric.rates import Speed, Width, active_speed, active_width
from ibspark.mad.attributes import NodeInfo, NodeType, PhysicalState, PortInfo, PortState

NODE_INFO = bytes.fromhex(
    "0101 0102 0019 bbff ff00 389b 0019 bbff ff00 3898 0019 bbff ff00 3899 0040 6278"
    "0000 00a0 0100 08f1 0000 60da 176a ffff 0000 f6c2 c17b 6500 0000 0000 0000 0000"
)
PORT_INFO = bytes.fromhex(
    "0000 0000 0000 0000 fe80 0000 0000 0000 0002 0001 0251 0a68 0000 0000 0103 0302"
    "1452 0011 4040 0008 0804 ff40 0000 0000 0000 2012 1088 0000 0000 0000 0000 0000"
)


def test_node_info():
    assert dict(NodeInfo(NODE_INFO).fields()) == {
        "base_version": 1,
        "class_version": 1,
        "node_type": NodeType.ADAPTER,
        "ports": 2,
        "system_image_guid": 0x0019BBFFFF00389B,
        "node_guid": 0x0019BBFFFF003898,
        "port_guid": 0x0019BBFFFF003899,
        "partition_cap": 64,
        "device_id": 0x6278,
        "revision": 0xA0,
        "local_port": 1,
        "vendor_id": 0x0008F1,
    }


def test_port_info():
    port = PortInfo(PORT_INFO)
    assert (port.lid, port.sm_lid) == (2, 1)
    assert (port.state, port.physical_state) == (PortState.ACTIVE, PhysicalState.LINK_UP)
    assert (active_width(port), active_speed(port, extended=False)) == (Width.X4, Speed.SDR)
    assert Speed.SDR.gbps == "2.5"
