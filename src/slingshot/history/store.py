"""The daemon's history: the file, and memory for as long as there is none that can be written."""

import sqlite3
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slingshot.events import Swept
from slingshot.history import FILE_NAME, pruning
from slingshot.history.file import HistoryFile
from slingshot.history.merge import merge_job
from slingshot.history.reader import MAX_RUNS_OF_JOB, Reader
from slingshot.history.recorder import Timed, record
from slingshot.history.rows import MAX_STEPS, Run, Step
from slingshot.history.schema import (
    VERSION,
    Damaged,
    HistoryError,
    open_in_memory,
    transaction,
    upgrade,
)
from slingshot.logs import Trouble, log

MAX_UNWRITTEN = 10_000
MEMORY_BYTES = 8_000_000
RETRY_SECONDS = 5
PRUNE_SECONDS = 60


class Story(NamedTuple):
    """What is known of one job."""

    runs: list[Run]
    steps: list[tuple[int, Step]]  # each with the uid that asked
    since: float  # nothing earlier is known


class Store:
    """For one thread at a time. Trouble with the file is reported, and never raised."""

    def __init__(self, folder: Path | None, clock: Callable[[], float]) -> None:
        """`clock` gives seconds since the epoch."""
        self._file = HistoryFile(folder / FILE_NAME) if folder else None
        self._clock = clock
        self._started = clock()
        self._trouble = Trouble("keeping the history")
        self._days = 0
        self._memory: sqlite3.Connection | None = None  # has what the file lacks
        self._unwritten: deque[Timed] = deque(maxlen=MAX_UNWRITTEN)
        self._tried_at = self._pruned_at = -float("inf")
        self.error: str | None = None  # why the file cannot be written
        self.lost = 0  # events that will never be in the file
        self.set_aside = 0  # damaged files

    def write(self, events: list[Timed], cluster: str, days: int) -> None:
        """Call it often, also without events: it prunes, and tries a failed write again."""
        self._days = days
        if self._file and not days:
            self._file.close()
            self._unwritten.clear()
            self.error = None
        elif self._file:
            if self._write_file(self._file, events, cluster):
                return
            # The next sweep says as much as this one, which may be large.
            later = [pair for pair in events if not isinstance(pair[1], Swept)]
            self.lost += max(len(self._unwritten) + len(later) - MAX_UNWRITTEN, 0)
            self._unwritten += later
        if events:
            self._write_memory(events, cluster)

    def story(self, job: int, uid: int | None, cluster: str | None) -> Story:
        """`uid` None means anybody's."""

        def read(database: sqlite3.Connection) -> Story:
            reader = Reader(database, cluster)
            return Story(reader.runs_of(job, uid), reader.steps_of(job, uid), reader.created)

        runs, steps, _ = read(self._memory) if self._memory else Story([], [], 0)
        since = self._started
        if self._file and self._days:
            try:
                with self._file.reading() as database:
                    stored = read(database)
            except HistoryError as error:
                self._failed(self._file, error)
            else:
                runs, steps, since = stored.runs + runs, stored.steps + steps, stored.since
        return Story(merge_job(runs)[-MAX_RUNS_OF_JOB:], steps[-MAX_STEPS:], since)

    def close(self, cluster: str) -> None:
        if self._file:
            self._tried_at = -float("inf")
            self.write([], cluster, self._days)
            self._file.close()

    def _write_file(self, file: HistoryFile, events: list[Timed], cluster: str) -> bool:
        now = self._clock()
        must_prune = abs(now - self._pruned_at) >= PRUNE_SECONDS
        if self.error and abs(now - self._tried_at) < RETRY_SECONDS:
            return False
        if not (events or self._unwritten or self.error or must_prune):
            return True
        self._tried_at = now
        try:
            # Pruning comes first and by itself, since it may make room on a full disk.
            if must_prune:
                self._prune(file, now)
            with file.writing() as database:
                # Only here: if cron did it, an earlier release's daemon would be locked out.
                upgrade(database)
                record(database, [*self._unwritten, *events], cluster)
                if self.error:  # only a write shows that writing works again
                    database.execute(f"PRAGMA user_version = {VERSION}")
        except HistoryError as error:
            self._failed(file, error)
            return False
        if self._memory and self.error:
            self._memory.close()
            self._memory = None
        self._unwritten.clear()
        self.error = None
        self._trouble.clear()
        return True

    def _prune(self, file: HistoryFile, now: float) -> None:
        with file.writing() as database:
            pruning.limit_unconfirmed(database)
            is_more = pruning.forget_before(database, now - self._days * 86400)
        file.give_back_space()
        if not is_more:
            self._pruned_at = now

    def _failed(self, file: HistoryFile, error: HistoryError) -> None:
        if isinstance(error, Damaged):
            try:
                log.error("%s. It is kept as %s, and a new one begins", error, file.set_aside())
            except HistoryError as second:
                error = second
            else:
                self.set_aside += 1
                self.error, self._tried_at = str(error), -float("inf")
                return
        self.error = str(error)
        self._trouble.report(error)

    def _write_memory(self, events: list[Timed], cluster: str) -> None:
        database = self._memory = self._memory or open_in_memory()
        with transaction(database):
            record(database, events, cluster)
            database.execute("DELETE FROM pool")  # only `explain` reads this copy
            pruning.limit_unconfirmed(database)
            pruning.shrink_to(database, MEMORY_BYTES)
