"""In-band firmware and port maintenance for InfiniBand switches. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ibspark.api.fabric import Fabric as Fabric
    from ibspark.api.fabric import Switch as Switch
    from ibspark.api.files import pack_image as pack_image
    from ibspark.api.files import query_file as query_file
    from ibspark.api.files import verify_file as verify_file
    from ibspark.entry import connect as connect
    from ibspark.entry import doctor as doctor
    from ibspark.errors import Code as Code
    from ibspark.errors import IbsparkError as IbsparkError
    from ibspark.ops.events import Notice as Notice
    from ibspark.ops.events import Resetting as Resetting
    from ibspark.ops.events import Step as Step
    from ibspark.ops.events import Versions as Versions
    from ibspark.sim.rehearsal import rehearse as rehearse
    from ibspark.values import Version as Version
else:
    # Imported at first use, so that `ibspark --help` loads none of it.
    _HOMES = {
        **dict.fromkeys(("connect", "doctor"), "entry"),
        **dict.fromkeys(("Fabric", "Switch"), "api.fabric"),
        **dict.fromkeys(("pack_image", "query_file", "verify_file"), "api.files"),
        **dict.fromkeys(("Code", "IbsparkError"), "errors"),
        **dict.fromkeys(("Notice", "Resetting", "Step", "Versions"), "ops.events"),
        "rehearse": "sim.rehearsal",
        "Version": "values",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ibspark' has no attribute {name!r}")
        return getattr(import_module(f"ibspark.{_HOMES[name]}"), name)
