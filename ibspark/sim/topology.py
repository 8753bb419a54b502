"""A saved `ibnetdiscover` output, old or current, as a blueprint.

Lines that are no part of a record (prompts, warnings, chassis headings) are passed over. A node
whose own record was cut off is known from the cables that lead to it.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ibspark.errors import Code, IbsparkError
from ibspark.files import read_text
from ibspark.mad.attributes import NodeType
from ibspark.mad.packet import MAX_UNICAST_LID
from ibspark.sim.blueprint import MAX_PORTS, Blueprint, Cable, End, NodeSpec
from ibspark.sim.port import SPEEDS, WIDTHS

MAX_NODES = MAX_UNICAST_LID
MAX_TOTAL_PORTS = 1_000_000
MAX_LINE = 512


def _pattern(text: str) -> re.Pattern[str]:
    parts = {
        "NAME": r'"([shr])-([0-9a-f]{16})"',
        "PORT": r"\[(\d{1,3})\](?:\[ext \d+\])? ?(?:\(([0-9a-f]{1,16})\))?",
        "COMMENT": r" ?(?:#(.*))?",
    }
    for name, part in parts.items():
        text = text.replace(name, part)
    return re.compile(text.replace(" ?", r"\s*").replace(" ", r"\s+"), re.IGNORECASE | re.ASCII)


_RECORD_START = _pattern(r"\[\d+\]|(?:switch|ca|hca|rt) \d+ \"|(?:vendid|devid|sysimgguid) ?=")
_IDENTIFIER = _pattern(r"(vendid|devid|sysimgguid) ?= ?0x([0-9a-f]{1,16})COMMENT")
_NODE = _pattern(r"(?:switch|ca|hca|rt) (\d{1,3}) NAMECOMMENT")
_CABLE = _pattern(r"PORT ?NAMEPORTCOMMENT")
_ORIGIN = _pattern(r"# ?Initiated from node ([0-9a-f]{16}) port ([0-9a-f]{16})")
_LID = _pattern(r"\blid (\d+)(?: lmc (\d+))?")
_RATE = _pattern(r"\b(\d{1,2})x(FDR10|[A-Z]DR)?(?![0-9A-Z])")
_PORT_0 = _pattern(r"\b(base|enhanced) port 0")

_TYPES = {"s": NodeType.SWITCH, "h": NodeType.ADAPTER, "r": NodeType.ROUTER}
_IDENTIFIERS = {"vendid": ("vendor_id", 24), "devid": ("device_id", 16)}
_IDENTIFIERS["sysimgguid"] = ("system_guid", 64)
_AS_TYPED = str.maketrans("\u201c\u201d\u00a0", '"" ')  # what word processors and web pages do


def read_topology(path: Path) -> Blueprint:
    return parse_topology(read_text(path), str(path))


def parse_topology(text: str, name: str) -> Blueprint:
    reader = _Reader()
    text = text.translate(_AS_TYPED)
    last = text.count("\n") + 1  # a line with no end may have been cut short
    for number, line in _record_lines(text):
        try:
            if not reader.read(line) and number != last:
                raise ValueError("it is not as ibnetdiscover writes it")
        except ValueError as error:
            raise IbsparkError(Code.BAD_FILE, f"{name}, line {number}: {error}.") from None
    origin = _ORIGIN.search(text)
    try:
        return reader.blueprint(*(int(guid, 16) for guid in origin.groups()) if origin else ())
    except ValueError as error:
        advice = "Save the output of `ibnetdiscover`, run with no option or with -g."
        raise IbsparkError(Code.BAD_FILE, f"{name} {error}.", advice) from None


def _record_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines of records, each joined to a `lid ...` that was wrapped onto the next."""
    held = None
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if held and _LID.match(line):
            held = held[0], f"{held[1]} {line}"[: MAX_LINE + 1]
        elif line:
            if held:
                yield held
            held = (number, line) if _RECORD_START.match(line) else None
    if held:
        yield held


class _Reader:
    def __init__(self) -> None:
        self._nodes: list[dict[str, Any]] = []  # NodeSpec's fields, as far as they are known
        self._places: dict[int, int] = {}  # by GUID
        self._cables: dict[End, Cable] = {}  # by either end
        self._identifiers: dict[str, int] = {}
        self._current: int | None = None

    def read(self, line: str) -> bool:
        if len(line) > MAX_LINE:
            raise ValueError(f"it is longer than {MAX_LINE} characters")
        if line.partition("#")[2].count('"') == 1:  # cut or wrapped in mid-description
            return False
        if found := _IDENTIFIER.fullmatch(line):
            field, bits = _IDENTIFIERS[found[1].lower()]
            if int(found[2], 16) >> bits:
                raise ValueError(f"{found[1]} has more than {bits} bits")
            self._identifiers[field], self._current = int(found[2], 16), None
        elif found := _NODE.fullmatch(line):
            self._read_node(*found.groups(""))
        elif found := _CABLE.fullmatch(line):
            self._read_cable(*found.groups(""))
        return found is not None

    def _read_node(self, ports: str, letter: str, guid: str, comment: str) -> None:
        self._current = self._place(letter, guid)
        node = self._nodes[self._current]
        # A record leaves out a system image GUID of 0.
        node |= {"ports": _port_number(ports), "system_guid": 0, **self._identifiers}
        self._identifiers = {}
        _, description, after = _around_description(comment)
        if description is None:  # the oldest releases put no quotes around it
            description = _PORT_0.split(comment)[0].strip()
        node["description"] = node["description"] or description
        if node["node_type"] == NodeType.SWITCH and (port_0 := _PORT_0.search(after)):
            node["managed"] = port_0[1].lower() == "enhanced"
            self._note_lid(End(self._current, 0), after)

    def _read_cable(self, *fields: str) -> None:
        port, port_guid, letter, guid, far_port, far_port_guid, comment = fields
        if self._current is None:
            raise ValueError("a cable is listed before the node that it belongs to")
        near = End(self._current, _port_number(port))
        far = End(self._place(letter, guid), _port_number(far_port))
        if near.port > self._nodes[near.node]["ports"]:
            raise ValueError(f"the node has no port {near.port}")
        for end, given in ((near, port_guid), (far, far_port_guid)):
            if given:
                self._nodes[end.node]["port_guids"][end.port] = int(given, 16)

        before, description, after = _around_description(comment)
        if description is not None:
            self._nodes[far.node]["description"] = (
                self._nodes[far.node]["description"] or description
            )
            self._note_lid(near, before)
            self._note_lid(far, after)
        elif self._nodes[near.node]["node_type"] != NodeType.SWITCH:
            self._note_lid(near, comment)

        known = self._cables.get(near) or self._cables.get(far)
        if near == far or (known and {known.one, known.other} != {near, far}):
            raise ValueError("a port has two cables, as if the file mixed two fabrics or two runs")
        if known is None or known.width is None:
            self._cables[near] = self._cables[far] = Cable(near, far, *_rate(after))

    def _place(self, letter: str, guid: str) -> int:
        place = self._places.setdefault(int(guid, 16), len(self._nodes))
        node_type = _TYPES[letter.lower()]
        if place == len(self._nodes):
            if place == MAX_NODES:
                raise ValueError(f"there are more than {MAX_NODES} nodes")
            fresh = {"guid": int(guid, 16), "description": "", "lids": {}, "port_guids": {}}
            self._nodes.append({**fresh, "node_type": node_type})
        elif self._nodes[place]["node_type"] != node_type:
            raise ValueError(f"two nodes of different kinds have the GUID 0x{guid}")
        return place

    def _note_lid(self, end: End, text: str) -> None:
        """The first mention counts, since the file's last line may end in mid-number."""
        if found := _LID.search(text):
            node = self._nodes[end.node]
            lid, lmc = int(found[1]), int(found[2] or 0)
            if lid > 0xFFFF or lmc > 7:
                raise ValueError(f"{found[0]!r} is out of range")
            if 0 < lid <= MAX_UNICAST_LID:  # any other means that no subnet manager had run
                node["lids"].setdefault(
                    0 if node["node_type"] == NodeType.SWITCH else end.port, lid
                )
                node["lmc"] = max(lmc, node.get("lmc", 0))

    def blueprint(self, origin: int | None = None, origin_port: int | None = None) -> Blueprint:
        nodes = [NodeSpec(**node) for node in self._nodes]
        if not any(node.node_type == NodeType.SWITCH for node in nodes):
            raise ValueError("describes no switch")
        sizes = [node.ports for node in nodes]
        for end in self._cables:
            sizes[end.node] = max(sizes[end.node], end.port)
        if sum(sizes) > MAX_TOTAL_PORTS:
            raise ValueError(f"has more than {MAX_TOTAL_PORTS:,} ports")
        seats = [end for end in self._cables if nodes[end.node].node_type == NodeType.ADAPTER]
        if not seats:
            raise ValueError("has no cabled adapter for this host to be")

        def likeness(end: End) -> tuple[bool, bool]:
            node = nodes[end.node]
            port_guid = node.port_guids.get(end.port, node.guid + end.port)
            return node.guid == origin, port_guid == origin_port

        cables = list(dict.fromkeys(self._cables.values()))
        return Blueprint(nodes, cables, max(seats, key=likeness))


def _port_number(text: str) -> int:
    if not 1 <= int(text) <= MAX_PORTS:
        raise ValueError(f"ports are numbered from 1 to {MAX_PORTS}, not {text}")
    return int(text)


def _around_description(comment: str) -> tuple[str, str | None, str]:
    """A description can hold quotes, or read like the fields around it."""
    before, _, rest = comment.partition('"')
    description, closed, after = rest.rpartition('"')
    return (before, description, after) if closed else ("", None, comment)


def _rate(text: str) -> tuple[int | None, str | None]:
    found = _RATE.search(text)
    if found is None or int(found[1]) not in WIDTHS:
        return None, None
    speed = (found[2] or "").upper().replace("XDR", "NDR")  # the fastest that is modelled
    return int(found[1]), speed if speed in SPEEDS else None
