"""Telling from a switch's uptime whether it has restarted."""

from typing import NamedTuple

# Below this, whole seconds are too coarse to tell one run of the firmware from the next.
MIN_UPTIME = 3


class Moment(NamedTuple):
    time: float
    uptime: int

    def restarted_since(self, earlier: "Moment") -> bool:
        """Without a restart the uptime has grown by all the time between; with one, it is less."""
        return self.uptime < (self.time - earlier.time) + earlier.uptime / 2

    def same_run_as(self, time: float, uptime: int | None) -> bool:
        return uptime is not None and not self.restarted_since(Moment(time, uptime))
