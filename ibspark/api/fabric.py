"""The two objects that programs use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ibspark.api.base import PathLike, Target
from ibspark.api.firmware import FirmwareControl
from ibspark.api.views import FabricViews, PortControl
from ibspark.defaults import JOBS, MOST_JOBS, RESET_TIMEOUT
from ibspark.errors import Code, IbsparkError
from ibspark.ops.events import Confirm, Progress
from ibspark.ops.session import Operator

if TYPE_CHECKING:
    from ibspark.journal import Change
    from ibspark.ops.query import Inventory
    from ibspark.ops.upgrade.model import Upgrade
    from ibspark.ops.upgrade.run import OnPlan


class Switch(FirmwareControl, PortControl):
    """One switch."""


class Fabric(FabricViews):
    """One InfiniBand subnet."""

    def switch(self, target: Target) -> Switch:
        return Switch(self, target)

    def switches(self, *, progress: Progress | None = None) -> Inventory:
        """A list of every switch, which also says whether it is `complete`."""
        from ibspark.ops.query import inventory

        return self._run(inventory(self._session, Operator(progress)))

    def history(self, target: Target | None = None) -> list[Change]:
        """Oldest first. A GUID needs no answer from the switch."""
        session = self._session
        place = None if target is None else session.subnet.place(target)
        if target is not None and not isinstance(place, int):
            place = self._run(session.subnet.guid_of_switch(target))
        assert place is None or isinstance(place, int)
        return session.journal.changes(place)

    def upgrade(
        self,
        firmware: PathLike | Sequence[PathLike],
        *,
        only: Sequence[Target] = (),
        exclude: Sequence[Target] = (),
        jobs: int = JOBS,
        reset: bool = True,
        rolling: bool = False,
        allow_downgrade: bool = False,
        clear_lock: bool = False,
        timeout: float = RESET_TIMEOUT,
        on_plan: OnPlan | None = None,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
        read_only: bool = False,
    ) -> Upgrade:
        """Failures of single switches are not raised: see the result's `complete` and `problems`.

        `read_only` is a dry run that does not even take a chip's lock to look at its flash.
        """
        from ibspark.image.archive import open_firmware
        from ibspark.ops.upgrade.model import Settings
        from ibspark.ops.upgrade.run import UpgradeRun

        if not 1 <= jobs <= MOST_JOBS:
            raise IbsparkError(Code.USAGE, f"Jobs must be from 1 to {MOST_JOBS}.")
        paths = [firmware] if isinstance(firmware, str | os.PathLike) else firmware
        library = open_firmware([Path(path) for path in paths])
        only, exclude = ([one] if isinstance(one, str) else one for one in (only, exclude))
        settings = Settings(
            only, exclude, jobs, reset, rolling, allow_downgrade, clear_lock, timeout, read_only
        )
        operator = Operator(progress, confirm, dry_run or read_only)
        return self._run(UpgradeRun(self._session, operator, settings).run(library, on_plan))
