"""The registers by which Quantum's firmware describes and updates itself."""

from typing import TYPE_CHECKING

from ibspark.errors import IbsparkError
from ibspark.image.flash import mac_of
from ibspark.layout import Int
from ibspark.sim.chips.mcc import copy_size
from ibspark.sim.chips.registers import LARGEST_BLOCK, Refused, Served, served
from ibspark.vsmad.registers import (
    ComponentCapabilities,
    ComponentVersion,
    Mcc,
    Mcda,
    Mcqi,
    Mcqs,
    Mirc,
    Mnvda,
    Register,
)
from ibspark.vsmad.wire import RegisterStatus

if TYPE_CHECKING:
    from ibspark.sim.chips.flash import FlashChip

_IN_PROGRESS, _ACTIVE, _ACTIVE_PENDING_RESET = 1, 3, 4
_IN_USE = 2
_ADDRESSES_GIVEN = 8
_INFO_OFFSET = Int(0x10)


class Mqis(Register):
    """Names and descriptions. mstflint uses MCC only where this exists; here they are empty."""

    ID = 0x9064
    SIZE = 24


class _AddressCounts(Mnvda):
    """mstflint shows the base GUID only if this item exists too."""

    ITEM = 3
    guids = Int(0x10, 2)
    macs = Int(0x12, 2)


def _has_mcc(chip: "FlashChip") -> bool:
    return chip.chip.mcc and chip.options.mcc and not chip.in_recovery


def _mcqs(chip: "FlashChip", request: bytes) -> bytes:
    if Mcqs.index.read(request):
        raise Refused(RegisterStatus.BAD_PARAMETER)
    state = _ACTIVE_PENDING_RESET if chip.rom.pending() else _ACTIVE
    if chip.updater.locked and chip.updater.received:
        state = _IN_PROGRESS
    return bytes(Mcqs(last=1, kind=Mcqs.BOOT_IMAGE, presence=_IN_USE, update_state=state))


def _mcqi(chip: "FlashChip", request: bytes) -> bytes:
    query = Mcqi(request)
    pending = chip.rom.pending() if query.pending else None
    if query.index or (query.pending and pending is None):
        raise Refused(RegisterStatus.BAD_PARAMETER)
    if query.info_type == Mcqi.CAPABILITIES:
        copy = pending or chip.rom.running()
        capabilities = ComponentCapabilities(
            info_types=1 << Mcqi.CAPABILITIES | 1 << Mcqi.VERSION,
            current_size=copy_size(copy) if copy else 0,
            largest_size=chip.flash_size // 2,
            log2_word_size=2,
            largest_write=LARGEST_BLOCK,
            readable=chip.updater.readable,
            signed_only=chip.options.signed_only or chip.secured,
        )
        info = bytes(capabilities)
    elif query.info_type == Mcqi.VERSION:
        version = pending.fw_version if pending else chip.fw_version
        text = str(version)
        numbers = {"major": version.major & 0xFF, "minor": version.minor & 0xFF}
        info = bytes(
            ComponentVersion(
                text=text, text_length=len(text) + 1, subminor=version.subminor, **numbers
            )
        )
    else:
        raise Refused(RegisterStatus.BAD_PARAMETER)
    query.info_size = len(info)
    query.info = info[_INFO_OFFSET.read(request) :][: query.wanted]
    return bytes(query)


def _base_addresses(request: bytes) -> Mnvda:
    item = Mnvda(request)
    if item.item != Mnvda.BASE_ADDRESSES or item.length < Mnvda.SIZE - Mnvda.base_mac.offset:
        raise Refused(RegisterStatus.BAD_PARAMETER)
    return item


def _read_mnvda(chip: "FlashChip", request: bytes) -> bytes:
    if Mnvda.item.read(request) == _AddressCounts.ITEM:
        counts = _AddressCounts(request[: Mnvda.base_mac.offset], length=8)
        counts.guids = counts.macs = _ADDRESSES_GIVEN
        return bytes(counts)
    item = _base_addresses(request)
    stored = None if item.factory_default else chip.rom.running()
    item.base_guid = (stored or chip.spec).guids.node or 0
    item.base_mac = mac_of(item.base_guid)
    item.length = Mnvda.SIZE - Mnvda.base_mac.offset
    return bytes(item)


def _write_mnvda(chip: "FlashChip", request: bytes) -> bytes:
    item, copy = _base_addresses(request), chip.rom.running()
    if copy is None or item.factory_default:
        raise Refused(RegisterStatus.BAD_PARAMETER)
    try:
        edits = copy.guid_edits(item.base_guid)
    except IbsparkError:
        raise Refused(RegisterStatus.BAD_CONFIGURATION) from None
    for edit in edits:
        chip.rom.apply(edit)
    return b""


REGISTERS = served(
    Served(Mcqs, _has_mcc, _mcqs),
    Served(Mcqi, _has_mcc, _mcqi),
    Served(Mqis, _has_mcc, lambda chip, request: bytes(Mqis(request[:4]))),
    Served(
        Mcc,
        _has_mcc,
        lambda chip, request: chip.updater.read_mcc(request),
        lambda chip, request: chip.updater.write_mcc(request),
    ),
    Served(
        Mcda,
        _has_mcc,
        lambda chip, request: chip.updater.read_mcda(request),
        lambda chip, request: chip.updater.write_mcda(request),
    ),
    Served(
        Mirc,
        lambda chip: _has_mcc(chip) and chip.options.mirc,
        lambda chip, request: chip.updater.read_mirc(request),
        lambda chip, request: chip.updater.write_mirc(request),
    ),
    Served(Mnvda, lambda chip: chip.chip.mcc and chip.options.mnvda, _read_mnvda, _write_mnvda),
)
