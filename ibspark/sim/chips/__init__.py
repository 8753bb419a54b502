"""Models of the switch chips: vendor MAD in, reply out."""

from typing import Any

from ibspark.device.chips import CHIPS, unknown_chip
from ibspark.sim.chips.base import SimChip
from ibspark.sim.chips.eeprom import EepromChip
from ibspark.sim.chips.flash import FlashChip
from ibspark.sim.chips.options import OPTIONS
from ibspark.sim.chips.registers import RegisterChip
from ibspark.sim.chips.spec import UNKNOWN, ChipSpec, completed, next_sample
from ibspark.sim.node import Board
from ibspark.sim.samples import REVISION
from ibspark.values import Guids

__all__ = ["OPTIONS", "ChipSpec", "SimChip", "load_chip", "new_chip", "next_sample"]

_MODELS: dict[str | None, type[SimChip]] = {"img": EepromChip, None: RegisterChip}


def new_chip(board: Board, spec: ChipSpec) -> SimChip:
    """A chip as it leaves the factory, already running."""
    chip = _build(board, spec)
    if chip.options.image or chip.options.flash_size:
        # At once: the image may not fit, and is not part of the saved state.
        chip.boot(cold=True)
    # Blanking restarts the chip, which would undo the others.
    for name in sorted(spec.options, key=lambda name: name != "blank"):
        chip.apply_option(name)
    return chip


def load_chip(board: Board, state: dict[str, Any]) -> SimChip:
    """The chip whose `save` gave `state`."""
    spec = ChipSpec(**state["spec"])
    chip = _build(board, spec._replace(guids=Guids(*spec.guids)))
    chip.load(state)
    return chip


def _build(board: Board, spec: ChipSpec) -> SimChip:
    spec = completed(spec)
    if spec.name == UNKNOWN:
        return SimChip(board, unknown_chip(spec.options.get("device_id", 0)), spec, 0)
    chip = CHIPS[spec.name]
    return _MODELS.get(chip.image_format, FlashChip)(board, chip, spec, REVISION.get(spec.name, 0))
