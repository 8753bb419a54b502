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
    infiniband = [port for port in named if port.link_layer in ("InfiniBand", "IB")]
    if not infiniband:
        raise IbsparkError(Code.NO_ADAPTER, _why_none(ports, named))
    usable = [port for port in infiniband if port.state == PortState.ACTIVE] or [
        port for port in infiniband if port.physical_state == PhysicalState.LINK_UP
    ]
    if not usable:
        names = ", ".join(map(str, infiniband))
        raise IbsparkError(Code.NO_ACTIVE_PORT, f"No InfiniBand port has a link: {names}.")

    # A multi-plane adapter shows one port as two devices, of which one refuses SMPs.
    planes = [usable[0], *(port for port in ports if port.guid == usable[0].guid)]
    general = next((p for p in planes if p.capabilities & Capability.SM_DISABLED), planes[0])
    smp = next((p for p in planes if not p.capabilities & Capability.SM_DISABLED), planes[0])
    return Choice(general, smp, tuple(port for port in usable if port.guid != general.guid))


def management_p_key_index(port: LocalPort) -> int | None:
    """Where the default partition sits in the port's table; index 0 may be a tenant's."""
    for p_key in (_FULL_MANAGEMENT_P_KEY, _LIMITED_MANAGEMENT_P_KEY):
        if p_key in port.p_keys:
            return port.p_keys.index(p_key)
    return None


def _why_none(ports: Sequence[LocalPort], named: Sequence[LocalPort]) -> str:
    if not ports:
        return "This host has no InfiniBand adapter."
    listing = ", ".join(f"{port} ({port.link_layer})" for port in named or ports)
    if named:
        return f"None of these ports is InfiniBand: {listing}."
    return f"No port matches -C and -P. This host has: {listing}."
