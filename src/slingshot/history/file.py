"""Writes to history.db, and sets the file aside if it turns out to be damaged."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from slingshot.errors import on_os_error
from slingshot.history.schema import (
    HistoryError,
    check_version,
    explained,
    open_for_writing,
    transaction,
)


class HistoryFile:
    """For one thread at a time. Every method raises HistoryError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database: sqlite3.Connection | None = None
        self._inode: int | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path, "read"):
            yield self._open()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path, "write"), transaction(database := self._open()):
            check_version(database, self.path)  # a later release may have upgraded it meanwhile
            yield database

    def give_back_space(self) -> None:
        with explained(self.path, "write"):
            self._open().executescript("PRAGMA incremental_vacuum(5000)")

    def set_aside(self) -> Path:
        """Returns the file's new name. The next write starts a new history."""
        stem = f"{self.path}.damaged-{time.strftime('%Y%m%dT%H%M%S')}"
        names = (stem + (f".{number}" if number else "") for number in count())
        aside = next(name for name in names if not os.path.lexists(name))
        with on_os_error(HistoryError, f"cannot set the damaged {self.path} aside", "move it away"):
            # Before closing, which would write the log's pages into the damaged file.
            self.path.rename(aside)
            for suffix in "-wal", "-shm":
                with suppress(FileNotFoundError):
                    os.rename(f"{self.path}{suffix}", aside + suffix)
        self.close()
        return Path(aside)

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _open(self) -> sqlite3.Connection:
        if self._database and self._inode != self._present_inode():
            # It was moved away, or replaced. Its log must go with it, not into its successor.
            with suppress(sqlite3.Error):
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self.close()
        if not self._database:
            self._database = open_for_writing(self.path)
            self._inode = self._present_inode()
        return self._database

    def _present_inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except OSError:
            return None
