"""Choosing which of this host's ports to use."""

from collections.abc import Sequence
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.mad.attributes import Capability, PhysicalState, PortState
from ibspark.mad.transport import LocalPort

_FULL_MANAGEMENT_P_KEY = 0xFFFF
_LIMITED_MANAGEMENT_P_KEY = 0x7FFF


class Choice(NamedTuple):
    general: LocalPort  # for all but SMPs
    smp: LocalPort  # the same port, except on a multi-plane adapter
    rivals: tuple[LocalPort, ...]


def choose_port(ports: Sequence[LocalPort], adapter: str | None, number: int | None) -> Choice:
    named = [p for p in ports if adapter in (None, p.adapter) and number in (None, p.number)]
    infiniband = [port for port in named if _is_infiniband(port)]
    if not infiniband:
        raise IbsparkError(Code.NO_ADAPTER, _why_none(ports, named))
    usable = [port for port in infiniband if port.state == PortState.ACTIVE] or [
        port for port in infiniband if port.physical_state == PhysicalState.LINK_UP
    ]
    if not usable:
        names = ", ".join(map(str, infiniband))
        raise IbsparkError(Code.NO_ACTIVE_PORT, f"No InfiniBand port has a link: {names}.")

    pairs: dict[int, tuple[LocalPort, LocalPort]] = {}
    for port in usable:
        pairs.setdefault(port.guid, _pair(port, ports))
    # Every command needs SMPs, so a port without them, such as a virtual function's, comes last.
    chosen, *others = [pair for pair in pairs.values() if _takes_smps(pair[1])] or pairs.values()
    return Choice(*chosen, tuple(general for general, _ in others))


def management_p_key_index(port: LocalPort) -> int | None:
    """Where the default partition sits in the port's table; index 0 may be a tenant's."""
    for p_key in (_FULL_MANAGEMENT_P_KEY, _LIMITED_MANAGEMENT_P_KEY):
        if p_key in port.p_keys:
            return port.p_keys.index(p_key)
    return None


def _is_infiniband(port: LocalPort) -> bool:
    return port.link_layer in ("InfiniBand", "IB")


def _takes_smps(port: LocalPort) -> bool:
    return not port.capabilities & Capability.SM_DISABLED


def _pair(port: LocalPort, ports: Sequence[LocalPort]) -> tuple[LocalPort, LocalPort]:
    """A multi-plane adapter shows one port that refuses SMPs, and for SMPs one for each plane."""
    alike = (p for p in ports if port.guid and p.guid == port.guid and _is_infiniband(p))
    planes = [port, *sorted(alike, key=lambda plane: plane.state <= PortState.DOWN)]
    general = next((plane for plane in planes if not _takes_smps(plane)), port)
    return general, next(filter(_takes_smps, planes), port)


def _why_none(ports: Sequence[LocalPort], named: Sequence[LocalPort]) -> str:
    if not ports:
        return "This host has no InfiniBand adapter."
    listing = ", ".join(f"{port} ({port.link_layer})" for port in named or ports)
    if named:
        return f"None of these ports is InfiniBand: {listing}."
    return f"No port matches -C and -P. This host has: {listing}."
