"""One switch's firmware. Each method imports its own operation, which keeps start-up short."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ibspark.api.base import PathLike, Targeted
from ibspark.defaults import RESET_TIMEOUT
from ibspark.ops.events import Confirm, Progress
from ibspark.ops.session import Operator
from ibspark.values import Guids, parse_guid

if TYPE_CHECKING:
    from ibspark.image.archive import Library
    from ibspark.ops.backup import Saved
    from ibspark.ops.burn import Written
    from ibspark.ops.firmware import Verified
    from ibspark.ops.query import SwitchInfo
    from ibspark.ops.reset import Reset

Guid = int | str | None


class FirmwareControl(Targeted):
    """Without `confirm`, every question is answered no. A `dry_run` gives the plan."""

    def query(self, *, progress: Progress | None = None) -> SwitchInfo:
        from ibspark.ops.query import query

        return self._run(query, Operator(progress))

    def verify(
        self,
        firmware: PathLike | None = None,
        *,
        clear_lock: bool = False,
        progress: Progress | None = None,
    ) -> Verified:
        """Check in full what the next reset will start; with `firmware`, that it is this."""
        from ibspark.ops.firmware import verify

        return self._run(verify, Operator(progress), _opened(firmware), clear_lock)

    def burn(
        self,
        firmware: PathLike,
        *,
        guid: Guid = None,
        system_guid: Guid = None,
        allow_psid_change: bool = False,
        no_failsafe: bool = False,
        clear_lock: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> Written:
        """From an archive or folder, the newest image for the switch's PSID is taken."""
        from ibspark.ops.burn import Overrides
        from ibspark.ops.firmware import burn

        guids = _guids(guid, system_guid)
        overrides = Overrides(allow_psid_change, no_failsafe, clear_lock)
        operator = Operator(progress, confirm, dry_run)
        return self._run(burn, operator, _opened(firmware), guids, overrides)

    def set_guid(
        self,
        guid: Guid = None,
        system_guid: Guid = None,
        *,
        field_map: PathLike | None = None,
        no_failsafe: bool = False,
        clear_lock: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> Written:
        """`field_map` is an .img for an InfiniScale III that this host has never burnt."""
        from ibspark.ops.burn import Overrides
        from ibspark.ops.firmware import set_guid

        guids = _guids(guid, system_guid)
        overrides = Overrides(no_failsafe=no_failsafe, clear_lock=clear_lock)
        operator = Operator(progress, confirm, dry_run)
        return self._run(set_guid, operator, guids, _opened(field_map), overrides)

    def swreset(
        self,
        *,
        wait: bool = False,
        timeout: float = RESET_TIMEOUT,
        no_failsafe: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> Reset:
        """This one asks only if it is given `confirm`."""
        from ibspark.ops.reset import swreset

        return self._run(swreset, Operator(progress, confirm, dry_run), wait, timeout, no_failsafe)

    def backup(
        self,
        file: PathLike,
        *,
        overwrite: bool = False,
        clear_lock: bool = False,
        progress: Progress | None = None,
    ) -> Saved:
        from ibspark.ops.backup import backup

        return self._run(backup, Operator(progress), Path(file), overwrite, clear_lock)

    def restore(
        self,
        file: PathLike,
        *,
        guid: Guid = None,
        no_failsafe: bool = False,
        clear_lock: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> Written:
        """A switch with blank flash has lost its GUID: `guid` is the one on its label."""
        from ibspark.image.backup import read_backup
        from ibspark.ops.burn import Overrides
        from ibspark.ops.restore import restore

        label, path = _guids(guid, None).node, Path(file)
        overrides = Overrides(no_failsafe=no_failsafe, clear_lock=clear_lock)
        operator = Operator(progress, confirm, dry_run)
        return self._run(restore, operator, path, read_backup(path), label, overrides)

    def rollback(
        self,
        *,
        clear_lock: bool = False,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
        dry_run: bool = False,
    ) -> Written:
        from ibspark.ops.rollback import rollback

        return self._run(rollback, Operator(progress, confirm, dry_run), clear_lock)


def _guids(*given: Guid) -> Guids:
    return Guids(*(parse_guid(guid) if isinstance(guid, str) else guid for guid in given))


def _opened(firmware: PathLike | None) -> Library | None:
    from ibspark.image.archive import open_firmware

    return None if firmware is None else open_firmware([Path(firmware)])
