"""The journal: who changed which switch, from what to what, and how it ended."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.files import local_errors
from ibspark.values import guid_text

if TYPE_CHECKING:
    import sqlite3

FORMAT_VERSION = 1
Outcome = Literal["started", "done", "failed", "interrupted"]  # "started" stays after a kill

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, command TEXT NOT NULL, node_guid TEXT NOT NULL,
    system_image_guid TEXT, lid INTEGER, description TEXT, chip TEXT, psid TEXT,
    from_version TEXT, to_version TEXT, new_node_guid TEXT, new_system_image_guid TEXT,
    image TEXT, image_sha256 TEXT, backup TEXT, detail TEXT, uptime INTEGER, running_copy INTEGER,
    first_sector BLOB, baseline TEXT, user TEXT, host TEXT, time REAL NOT NULL,
    outcome TEXT NOT NULL, message TEXT
);
CREATE INDEX IF NOT EXISTS by_guid ON changes (node_guid);
CREATE INDEX IF NOT EXISTS by_new_guid ON changes (new_node_guid);
CREATE TABLE IF NOT EXISTS left_locks (
    node_guid TEXT, name TEXT, token INTEGER, time REAL, uptime INTEGER,
    PRIMARY KEY (node_guid, name)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Change(NamedTuple):
    """The identity fields describe the switch before the change."""

    command: str
    node_guid: int
    system_image_guid: int | None = None
    lid: int | None = None
    description: str | None = None
    chip: str | None = None
    psid: str | None = None
    from_version: str | None = None
    to_version: str | None = None
    new_node_guid: int | None = None
    new_system_image_guid: int | None = None
    image: str | None = None
    image_sha256: str | None = None
    backup: str | None = None
    detail: str | None = None
    uptime: int | None = None  # the switch's, at `time`: it tells later runs of a restart
    running_copy: int | None = None  # where in flash the running firmware started
    first_sector: bytes | None = None  # of that copy, while the change rewrites it
    baseline: str | None = None  # JSON: the switch's route and links before an upgrade's reset
    user: str = ""
    host: str = ""
    time: float = 0.0
    outcome: Outcome = "started"
    message: str | None = None


class LeftLock(NamedTuple):
    """A lock on a switch that we took and have not released."""

    token: int
    time: float
    uptime: int | None


_GUID_FIELDS = [name for name in Change._fields if name.endswith("guid")]
_COLUMNS = ", ".join(Change._fields)
_ONE_LOCK = "FROM left_locks WHERE node_guid = ? AND name = ?"


def default_state_dir() -> Path:
    if chosen := os.environ.get("IBSPARK_STATE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ibspark"


class Journal:
    """Reading creates nothing, so a query works where the state directory is read-only."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / "journal.sqlite"
        self._connection: sqlite3.Connection | None = None

    def begin(self, change: Change) -> int:
        row = change._asdict()
        row |= {name: guid_text(row[name]) for name in _GUID_FIELDS if row[name] is not None}
        # A file name need not be valid UTF-8, which SQLite insists on.
        values = [
            value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
            for value in row.values()
        ]
        with self._database() as database:
            marks = ", ".join("?" * len(values))
            cursor = database.execute(f"INSERT INTO changes ({_COLUMNS}) VALUES ({marks})", values)
        return cursor.lastrowid or 0

    def finish(self, entry: int, outcome: Outcome, message: str | None = None) -> None:
        with self._database() as database:
            database.execute(
                "UPDATE changes SET outcome = ?, message = ? WHERE id = ?",
                (outcome, message, entry),
            )

    def changes(self, node_guid: int | None = None) -> list[Change]:
        """Oldest first. A switch's changes include those made under GUIDs that it had before."""
        if node_guid is None:
            rows = self._select(f"SELECT {_COLUMNS} FROM changes ORDER BY id")
            return [_change(row) for row in rows]
        guids = json.dumps([guid_text(guid) for guid in self.guids_of(node_guid)])
        rows = self._select(
            f"SELECT {_COLUMNS} FROM changes"
            " WHERE node_guid IN (SELECT value FROM json_each(?)) ORDER BY id",
            guids,
        )
        return [_change(row) for row in rows]

    def latest_resets(self, since: float) -> dict[int, Change]:
        """By entry: each reset by `upgrade` that is still the last word on its switch."""
        rows = self._select(
            f"SELECT id, {_COLUMNS} FROM changes AS this WHERE baseline IS NOT NULL AND time >= ?"
            " AND id = (SELECT max(id) FROM changes WHERE node_guid = this.node_guid)",
            since,
        )
        return {entry: _change(tuple(row)) for entry, *row in rows}

    def guids_of(self, node_guid: int) -> set[int]:
        """This GUID, and those that the switch had before it."""
        rows = self._select(
            "WITH RECURSIVE former(guid) AS (VALUES (?) UNION"
            " SELECT node_guid FROM changes JOIN former ON new_node_guid = guid)"
            " SELECT guid FROM former",
            guid_text(node_guid),
        )
        return {node_guid, *(int(guid, 16) for (guid,) in rows)}

    def leave_lock(self, node_guid: int, name: str, lock: LeftLock) -> None:
        with self._database() as database:
            database.execute(
                "REPLACE INTO left_locks VALUES (?, ?, ?, ?, ?)",
                (guid_text(node_guid), name, *lock),
            )

    def left_lock(self, node_guid: int, name: str) -> LeftLock | None:
        rows = self._select(f"SELECT token, time, uptime {_ONE_LOCK}", guid_text(node_guid), name)
        return LeftLock(*rows[0]) if rows else None

    def forget_lock(self, node_guid: int, name: str) -> None:
        with self._database() as database:
            database.execute(f"DELETE {_ONE_LOCK}", (guid_text(node_guid), name))

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _select(self, query: str, *parameters: str | float) -> list[tuple[Any, ...]]:
        if self._connection is None and not os.access(self.path, os.F_OK):
            return []
        with self._database() as database:
            return database.execute(query, parameters).fetchall()

    @contextmanager
    def _database(self) -> Iterator["sqlite3.Connection"]:
        import sqlite3

        try:
            if self._connection is None:
                with local_errors(self.path):
                    self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                connection = sqlite3.connect(self.path, timeout=30)
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise sqlite3.DatabaseError(f"format {version} is from a later ibspark")
                if version == 0:
                    connection.executescript(_SCHEMA)
                self._connection = connection
            with self._connection:
                yield self._connection
        except sqlite3.Error as error:
            message = f"Cannot use the journal {self.path}: {error}."
            raise IbsparkError(Code.LOCAL_WRITE, message) from error


def _change(row: tuple[Any, ...]) -> Change:
    fields = dict(zip(Change._fields, row, strict=True))
    fields |= {name: int(fields[name], 16) for name in _GUID_FIELDS if fields[name]}
    return Change(**fields)
