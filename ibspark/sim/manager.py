"""A stand-in for the subnet manager and its administrator, running on the host's port."""

from typing import TYPE_CHECKING

from ibspark.layout import Int, Record
from ibspark.mad.attributes import CLASS_PORT_INFO, PortState, SmInfo
from ibspark.mad.packet import MAD_SIZE, MAX_UNICAST_LID, Mad, Method, Status
from ibspark.mad.services import SA_NO_RECORDS, SaHeader, ServiceRecord
from ibspark.sim.agents import class_port_info
from ibspark.sim.port import SimPort
from ibspark.sim.reply import answer, refuse
from ibspark.sim.sma import GID_PREFIX

if TYPE_CHECKING:
    from ibspark.sim.fabric import SimFabric

_MASTER = 3
_FOREVER = 0xFFFFFFFF
_WHOLE_TRANSFER = 7  # RMPP flags: active, first and last


class PathRecord(Record):
    """Enough of it for infiniband-diags to turn a port GUID into a LID."""

    ID = 0x0035
    SIZE = 64
    destination_guid = Int(16, 8)
    destination_lid = Int(40, 2)
    source_lid = Int(42, 2)


class SubnetManager:
    def __init__(self, fabric: "SimFabric") -> None:
        self.enabled = True
        self.sweep_seconds = 2.0
        self.sweep_at = 0.0  # 0 while none is due
        self.top_lid = 0
        self.displaced = False  # by a real subnet manager, attached through libumad2sim
        self._fabric = fabric
        self._waiting: dict[SimPort, None] = {}  # links in Initialize, oldest first

    def runs_on(self, port: SimPort) -> bool:
        return port is self._fabric.router.host and (self.enabled or self.displaced)

    def move_to(self, host: SimPort) -> None:
        """Make another adapter the host."""
        self._fabric.router.start_from(host)
        for port in self._fabric.router.lids.values():
            port.sm_lid = host.lid
        self.wake()

    def notice(self, port: SimPort) -> None:
        """A link has come up."""
        self._waiting[port] = None
        self.wake()

    def wake(self) -> None:
        if self.enabled and self._waiting and not self.sweep_at:
            self.sweep_at = self._fabric.clock.time + self.sweep_seconds
            self._fabric.schedule(self.sweep_at, self.sweep)

    def sweep(self) -> None:
        """Give LIDs to the ends of each new link that the host can reach, and activate it."""
        self.sweep_at = 0.0
        if not self.enabled or self.displaced:
            return
        router = self._fabric.router
        reached = [
            port for port in self._waiting if router.way_in(_end_port(port), PortState.INITIALIZE)
        ]
        self._configure(router.host)
        for port in reached:
            del self._waiting[port]
            if port.peer is not None and port.state != PortState.DOWN:
                for end in (port, port.peer):
                    end.state = int(PortState.ACTIVE)
                    self._configure(_end_port(end))
        router.changed()

    def _configure(self, port: SimPort) -> None:
        node, router = port.node, self._fabric.router
        if router.lids.get(port.lid) is not port or (node.lid_changes and not node.configured):
            router.set_lid(port, self._unused_lid())
        node.configured = True
        port.sm_lid = router.host.lid

    def _unused_lid(self) -> int:
        lids = self._fabric.router.lids
        while self.top_lid < MAX_UNICAST_LID:
            self.top_lid += 1
            if self.top_lid not in lids:
                return self.top_lid
        return next((lid for lid in range(1, MAX_UNICAST_LID + 1) if lid not in lids), 0)

    def answer_sm_info(self, arrival: SimPort, mad: bytes) -> bytes | None:
        if not self.runs_on(arrival):
            return refuse(mad, Status.BAD_ATTRIBUTE)
        activity = self._fabric.mads & 0xFFFFFFFF
        return answer(mad, SmInfo(guid=arrival.guid, activity_count=activity, state=_MASTER))

    def answer_sa(self, arrival: SimPort, mad: bytes) -> bytes | None:
        if not self.runs_on(arrival):
            return None
        asked = Mad.method.read(mad), Mad.attribute.read(mad)
        if asked == (Method.GET, CLASS_PORT_INFO):
            return _sa_reply(mad, class_port_info(mad[1]))
        if asked == (Method.GET, PathRecord.ID):
            return self._path(mad)
        if asked == (Method.GET_TABLE, ServiceRecord.ID):
            return self._services(mad)
        return _sa_reply(mad, status=Status.BAD_ATTRIBUTE)

    def _path(self, mad: bytes) -> bytes:
        path, router = PathRecord(mad[SaHeader.SIZE :]), self._fabric.router
        port = next((p for p in router.lids.values() if p.guid == path.destination_guid), None)
        if port is None or not router.by_lid(port.lid):
            return _sa_reply(mad, status=SA_NO_RECORDS)
        path.destination_lid, path.source_lid = port.lid, router.host.lid
        return _sa_reply(mad, path)

    def _services(self, mad: bytes) -> bytes:
        """Every record in one message of any length, as the kernel hands an RMPP transfer over."""
        records = b"".join(
            ServiceRecord(
                gid_prefix=GID_PREFIX,
                port_guid=node.end_ports[0].guid,
                p_key=0xFFFF,
                lease=_FOREVER,
                **service._asdict(),
            ).raw
            for node in self._fabric.nodes
            for service in node.services
        )
        header = SaHeader(
            mad,
            is_reply=1,
            rmpp_version=1,
            rmpp_type=1,
            rmpp_flags=_WHOLE_TRANSFER,
            segment=1,
            payload_length=SaHeader.SIZE - SaHeader.sm_key.offset + len(records),
            sm_key=0,
            record_words=ServiceRecord.SIZE // 8 if records else 0,
        )
        return bytes(header) + records


def _end_port(port: SimPort) -> SimPort:
    return port.node.ports[0] if port.node.is_switch else port


def _sa_reply(mad: bytes, record: Record | None = None, status: int = 0) -> bytes:
    data = bytes(record) if record else b""
    header = SaHeader(mad, is_reply=1, status=status, sm_key=0, record_words=len(data) // 8)
    return (bytes(header) + data).ljust(MAD_SIZE, b"\0")
