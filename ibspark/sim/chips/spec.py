"""What a switch is ordered as, and the firmware that it leaves the factory with."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ibspark.device.chips import CHIPS
from ibspark.errors import Code, IbsparkError
from ibspark.image.formats import parse_image
from ibspark.image.model import Image
from ibspark.sim.chips.options import parse_option
from ibspark.sim.samples import FLASH_SIZE, sample_image
from ibspark.values import Guids, Version

UNKNOWN = "unknown"

_DEFAULTS = {
    "is3": (Version(1, 0, 0), "0"),
    "is4": (Version(7, 4, 2200), "MT_0C20110003"),
    "switchx": (Version(9, 3, 8000), "MT_1010110021"),
    "switchib": (Version(11, 2008, 1604), "MT_1880110032"),
    "switchib2": (Version(15, 2008, 1604), "MT_2640110032"),
    "quantum": (Version(27, 2012, 2200), "MT_0000000063"),
    "quantum2": (Version(31, 2014, 2084), "MT_0000000579"),
    "quantum3": (Version(35, 2014, 2084), "MT_0000001120"),
    UNKNOWN: (Version(0, 0, 0), ""),
}


class ChipSpec(NamedTuple):
    name: str  # a key of CHIPS, or "unknown"
    guids: Guids
    fw_version: Version | None = None
    psid: str | None = None
    description: str = ""
    serial: str | None = None
    code_size: int = 8192
    options: Mapping[str, Any] = {}


def completed(spec: ChipSpec) -> ChipSpec:
    """`spec` with its gaps filled and its options checked."""
    if spec.name not in _DEFAULTS:
        raise IbsparkError(
            Code.USAGE, f"No chip is called {spec.name!r}.", f"Use one of {', '.join(CHIPS)}."
        )
    options = {name: parse_option(name, value) for name, value in spec.options.items()}
    version, psid = _DEFAULTS[spec.name]
    if (image := options.get("image")) is not None:
        options["image"] = image = image if isinstance(image, Image) else _parsed(bytes(image))
        spec = spec._replace(fw_version=image.fw_version, psid=image.psid)
        if image.format in ("fs3", "fs4"):  # such a file reaches to the end of its flash
            least = FLASH_SIZE.get(spec.name, 0) if image.format == "fs3" else 0
            options.setdefault("flash_size", max(least, 1 << (image.size - 1).bit_length()))
    node = spec.guids.node or 0
    serial = "NONE" if spec.name == "is3" else f"SIM{node & 0xFFFFFFFFFF:010X}"
    return spec._replace(
        guids=spec.guids.over(Guids(node, node)),
        fw_version=Version(*(spec.fw_version or version)),
        psid=psid if spec.psid is None else spec.psid,
        serial=serial if spec.serial is None else spec.serial,
        options=options,
    )


def factory_image(spec: ChipSpec) -> Image:
    image: Image | None = spec.options.get("image")
    return image or _factory_sample(_build_of(spec))


def next_sample(spec: ChipSpec, *, as_in_note: bool = False) -> tuple[str, bytes]:
    """The name and content of a newer image for such a switch. The note's is no newer."""
    spec = completed(spec)
    if spec.name == UNKNOWN or CHIPS[spec.name].image_format is None:
        raise IbsparkError(Code.USAGE, f"There is no sample firmware for {spec.name}.")
    build = _build_of(spec)
    if as_in_note:
        return "dell10g.img", sample_image(**build._asdict(), seed=1)
    newer = build.version._replace(subminor=build.version.subminor + 100)
    name = "is3.img" if spec.name == "is3" else f"{spec.name}.bin"
    return name, sample_image(**build._replace(version=newer)._asdict(), seed=1)


class _Build(NamedTuple):
    """The arguments of `sample_image`."""

    chip: str
    version: Version
    psid: str
    code_size: int
    signed: bool
    encrypted: bool


def _build_of(spec: ChipSpec) -> _Build:
    assert spec.fw_version is not None and spec.psid is not None
    can_sign = CHIPS[spec.name].mcc
    encrypted = can_sign and spec.options.get("encrypted", False)
    signed = can_sign and any(map(spec.options.get, ("encrypted", "secured", "signed_only")))
    return _Build(spec.name, spec.fw_version, spec.psid, spec.code_size, signed, encrypted)


@lru_cache(maxsize=64)
def _factory_sample(build: _Build) -> Image:
    return parse_image(sample_image(**build._asdict()), "the factory's image")


@lru_cache(maxsize=1)
def _parsed(data: bytes) -> Image:
    return parse_image(data, "the factory's image")
