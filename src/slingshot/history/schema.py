"""The tables of history.db, and opening it. docs/api.md describes the format."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slingshot.errors import SlingshotError, on_os_error
from slingshot.history.mark_table import insert_mark, marks_from_pool

# A change to the tables needs a new version, an entry in _UPGRADES, and a sample in tests/data.
VERSION = 3
_APPLICATION_ID = int.from_bytes(b"SlHc")
_BUSY_SECONDS = 2

# Version 1. Times are seconds since the epoch. `Run` explains the columns of `runs`.
_TABLES = (
    "CREATE TABLE about (created REAL NOT NULL)",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        job INTEGER NOT NULL, run INTEGER NOT NULL, uid INTEGER, cluster TEXT NOT NULL,
        first_seen REAL NOT NULL, last_seen REAL NOT NULL, confirmed INTEGER NOT NULL,
        user TEXT, account TEXT, partition TEXT, qos TEXT, nodes INTEGER, rule TEXT, quota INTEGER,
        granted INTEGER NOT NULL, skipped INTEGER NOT NULL, refusals TEXT, last_refusal TEXT,
        reserved_at REAL, reserved_until REAL, held INTEGER NOT NULL,
        samples INTEGER NOT NULL, peak_in_use INTEGER NOT NULL,
        deleted_at REAL, deleted_by TEXT, deleted_code TEXT, deleted_reason TEXT)""",
    "CREATE INDEX runs_by_job ON runs (job)",
    "CREATE INDEX runs_by_age ON runs (last_seen)",
    "CREATE INDEX runs_held ON runs (cluster) WHERE held",
    "CREATE INDEX runs_unconfirmed ON runs (uid) WHERE NOT confirmed",
    """CREATE TABLE steps (
        run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, number INTEGER NOT NULL,
        time REAL NOT NULL, step TEXT NOT NULL, nodes INTEGER NOT NULL, mode TEXT NOT NULL,
        outcome TEXT NOT NULL, detail TEXT NOT NULL, released INTEGER NOT NULL,
        PRIMARY KEY (run_id, number)) WITHOUT ROWID""",
    """CREATE TABLE pool (
        time INTEGER NOT NULL, cluster TEXT NOT NULL, size INTEGER NOT NULL,
        records INTEGER NOT NULL, reserved INTEGER NOT NULL, in_use INTEGER NOT NULL,
        PRIMARY KEY (time, cluster)) WITHOUT ROWID""",
)
# The column `failure`, NONE or UNLESS_SERVED, from the steps that an earlier version has kept.
FAILURE_BY_STEPS = """CASE WHEN refusals IS NOT NULL THEN 2 * EXISTS (SELECT 1 FROM steps
    WHERE run_id = runs.id AND mode = 'require' AND outcome NOT IN ('granted', 'skipped')) END"""
# What makes each version of the one before. Readers, `cleanup` and `release` take any version.
_UPGRADES = {
    2: ["ALTER TABLE steps ADD COLUMN waited REAL NOT NULL DEFAULT 0"],
    3: [
        "ALTER TABLE runs ADD COLUMN failure INTEGER",
        "ALTER TABLE runs ADD COLUMN deleted_user TEXT",
        "ALTER TABLE runs ADD COLUMN last_limit TEXT",
        "ALTER TABLE runs ADD COLUMN longest_wait REAL NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD COLUMN waited_for TEXT",
        "ALTER TABLE runs ADD COLUMN ran_until REAL",
        "ALTER TABLE runs ADD COLUMN followed INTEGER NOT NULL DEFAULT 0",
        f"UPDATE runs SET failure = {FAILURE_BY_STEPS} WHERE refusals IS NOT NULL",
        "CREATE INDEX runs_followed ON runs (cluster) WHERE followed",
        "ALTER TABLE about ADD COLUMN aged_until REAL NOT NULL DEFAULT 0",
        """UPDATE about SET aged_until = min(strftime('%s', 'now') + 0,
            max(created, (SELECT ifnull(max(last_seen), 0) FROM runs)))""",
        """CREATE TABLE marks (
            began REAL NOT NULL, ended REAL NOT NULL, kind TEXT NOT NULL, detail TEXT, user TEXT,
            cluster TEXT NOT NULL)""",
        "CREATE INDEX marks_by_end ON marks (ended)",
    ],
}


class HistoryError(SlingshotError):
    """The history cannot be read or written."""


class Damaged(HistoryError):
    """The file is not a sound history."""


class TooNew(HistoryError):
    """A later release wrote the file."""


@contextmanager
def explained(path: Path, doing: str) -> Iterator[None]:
    """Turns SQLite's errors into a HistoryError. `doing` is a verb."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(f"{path} is damaged: {error}") from None
        remedy = None
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            remedy = "check that its disk has room, or lower history_days"
        elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            remedy = "the file and its folder must belong to the daemon's user"
        raise HistoryError(f"cannot {doing} {path}: {error}", remedy=remedy) from None


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Makes the file if it is missing. Call it inside `explained`."""
    if not os.path.lexists(path):
        # SQLite gives the files beside a database its mode and, when run by root, its owner.
        with on_os_error(HistoryError, f"cannot create {path}", "check state_dir and its disk"):
            path.parent.mkdir(0o750, parents=True, exist_ok=True)  # the disk may have been full
            path.touch(0o600)
    with suppress(OSError):  # a restored copy may be open to others
        if not path.is_symlink() and path.is_file() and path.stat().st_mode & 0o077:
            path.chmod(0o600)
    database = _connect(f"{path.absolute().as_uri()}?mode=rw")
    try:
        is_empty = not check_version(database, path)
        if is_empty:
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # With a write-ahead log, a long report holds up no writer, and a commit awaits no disk.
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA journal_size_limit = 8000000")
        if is_empty:
            with transaction(database):
                if not check_version(database, path):  # cron may have been quicker
                    _make_tables(database)
    except BaseException:
        database.close()
        raise
    return database


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Call it inside `explained`."""
    database = _connect(f"{path.absolute().as_uri()}?mode=ro")
    try:
        if check_version(database, path):
            return database
    except BaseException:
        database.close()
        raise
    database.close()
    return open_in_memory()  # the file has no tables yet


def open_in_memory() -> sqlite3.Connection:
    database = _connect(":memory:")
    _make_tables(database)
    return database


def check_version(database: sqlite3.Connection, path: Path) -> int:
    """The file's version, or 0 if it is empty. Raises Damaged or TooNew."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if version > VERSION:
        raise TooNew(
            f"{path} has format {version}, and this release knows none above {VERSION}",
            remedy="upgrade slurm-slingshot, or move the file away",
        )
    if tables and (application != _APPLICATION_ID or version < 1):
        raise Damaged(f"{path} is a database, but not a history of slurm-slingshot")
    return int(version) if tables else 0


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def upgrade(database: sqlite3.Connection) -> None:
    """Call it in a transaction, so that an interruption leaves the old version whole."""
    for version in range(version_of(database) + 1, VERSION + 1):
        for statement in _UPGRADES[version]:
            database.execute(statement)
        if version == 3:
            for (cluster,) in database.execute("SELECT DISTINCT cluster FROM pool").fetchall():
                for mark in marks_from_pool(database, cluster):
                    insert_mark(database, mark, cluster)
        database.execute(f"PRAGMA user_version = {version}")


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def _connect(uri: str) -> sqlite3.Connection:
    database = sqlite3.connect(
        uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    database.execute("PRAGMA foreign_keys = ON")
    return database


def _make_tables(database: sqlite3.Connection) -> None:
    for statement in _TABLES:
        database.execute(statement)
    database.execute("INSERT INTO about VALUES (?)", [time.time()])
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute("PRAGMA user_version = 1")
    upgrade(database)
