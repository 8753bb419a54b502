"""Synthetic firmware for the simulated chips: real containers around random bytes."""

from random import Random

from ibspark.device.chips import CHIPS
from ibspark.sim.samples.eeprom import Booted, boot_is3, is3_image
from ibspark.sim.samples.flash import FLASH_SIZE, REVISION, Recipe, fs2_image, fs3_image, fs4_image
from ibspark.values import Version

__all__ = ["FLASH_SIZE", "REVISION", "Booted", "boot_is3", "sample_image"]


def sample_image(
    chip: str,
    version: Version,
    psid: str,
    *,
    code_size: int = 8192,
    seed: int = 0,
    signed: bool = False,
    encrypted: bool = False,
    mcc: bool = True,
) -> bytes:
    """An image file for `chip`. InfiniScale III's code is cut to what its EEPROMs hold.

    `signed` and `mcc` apply to FS3 and FS4, `encrypted` (which implies `signed`) to FS4.
    """
    random = Random(f"{chip} {version} {seed}")
    code = random.randbytes(code_size + -code_size % 8)
    image_format = CHIPS[chip].image_format
    if image_format == "img":
        return is3_image(version, psid, code)
    if image_format is None:
        raise ValueError(f"there is no sample firmware for {chip}")
    build = {"fs2": fs2_image, "fs3": fs3_image, "fs4": fs4_image}[image_format]
    return build(
        Recipe(CHIPS[chip], version, psid, code, random, signed or encrypted, encrypted, mcc)
    )
