"""The two objects that programs use."""

from ibspark.api.base import Target
from ibspark.api.views import FabricViews, PortControl


class Switch(PortControl):
    """One switch."""


class Fabric(FabricViews):
    """One InfiniBand subnet."""

    def switch(self, target: Target) -> Switch:
        return Switch(self, target)
