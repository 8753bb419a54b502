"""Looking at the fabric, and controlling a switch's ports."""

from ibspark.api.base import Connection, Targeted


class FabricViews(Connection):
    pass


class PortControl(Targeted):
    pass
