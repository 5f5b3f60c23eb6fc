"""The daemon's history: the file, and memory for as long as there is none that can be written."""

import sqlite3
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slingshot.events import Swept
from slingshot.history import FILE_NAME, pruning
from slingshot.history.file import HistoryFile
from slingshot.history.mark_table import insert_mark, record_periods, record_unclean_stop
from slingshot.history.marks import MAX_TICK_SECONDS, Mark, Period, Periods
from slingshot.history.merge import merge_job
from slingshot.history.reader import MAX_RUNS_OF_JOB, Reader
from slingshot.history.recorder import Timed, record
from slingshot.history.rows import MAX_STEPS, Run, Step
from slingshot.history.schema import (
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
SWITCHED_OFF = "history_days is 0"


class Story(NamedTuple):
    """What is known of one job."""

    runs: list[Run]
    steps: list[tuple[int, Step]]  # each with the uid that asked
    since: float  # nothing earlier is known
    marks: list[Mark]  # from the job's first request on, or from the time that was asked for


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
        self._unwritten: deque[Timed] = deque()
        self._tried_at = self._pruned_at = -float("inf")
        self._called_at, self._ran_since_pruning = self._started, 0.0
        self._knows_last_stop = False
        self.periods = Periods(self._started)
        self.error: str | None = None  # why the file cannot be written
        self.lost = 0  # events that will never be in the file
        self.set_aside = 0  # damaged files

    def write(
        self,
        events: list[Timed],
        cluster: str,
        days: int,
        states: Mapping[Period, str | None] = {},
        at_once: bool = False,
    ) -> None:
        """Call it often, also without events: it prunes, and tries a failed write again.

        `states` are the daemon's. Unless `at_once`, the file hears of them only now and then.
        """
        self._days, now = days, self._clock()
        self._ran_since_pruning += min(max(now - self._called_at, 0), MAX_TICK_SECONDS)
        self._called_at = now
        own = {Period.RECORDING: None} if days else {Period.LOST: SWITCHED_OFF}
        self.periods.update(now, {**states, **own})
        if self._file and not days:
            self._file.close()
            self._lose(len(self._unwritten))
            self.error = None
        elif self._file:
            if self._write_file(self._file, events, cluster, at_once):
                return
            # The next sweep says as much as this one, which may be large.
            self._unwritten += (pair for pair in events if not isinstance(pair[1], Swept))
            self._lose(len(self._unwritten) - MAX_UNWRITTEN)
        if events:
            self._write_memory(events, cluster)

    def story(self, job: int, uid: int | None, cluster: str | None, since: float = 0) -> Story:
        """`uid` None means anybody's. `since` is when the job began, if that is known."""
        runs, steps = [], []
        marks, known_since = self.periods.unwritten, self._started
        if not self._days:  # memory has what the file lacks
            marks = [
                m._replace(kind=Period.RECORDING) if m.kind == Period.LOST else m for m in marks
            ]
        if self._memory:
            reader = Reader(self._memory, cluster)
            runs, steps = reader.runs_of(job, uid), reader.steps_of(job, uid)
        if self._file and self._days:
            try:
                with self._file.reading() as database:
                    reader = Reader(database, cluster)
                    runs, steps = reader.runs_of(job, uid) + runs, reader.steps_of(job, uid) + steps
                    times = filter(None, [since, *(run.first_seen for run in runs)])
                    marks, known_since = reader.marks(min(times, default=0)) + marks, reader.created
            except HistoryError as error:
                self._failed(self._file, error)
        return Story(merge_job(runs)[-MAX_RUNS_OF_JOB:], steps[-MAX_STEPS:], known_since, marks)

    def followed_jobs(self, cluster: str, unless_seen_since: float) -> list[int]:
        if self._file and self._days and not self.error:
            with suppress(HistoryError), self._file.reading() as database:
                return Reader(database, cluster).followed_jobs(unless_seen_since)
        return []

    def close(self, cluster: str) -> None:
        if self._file:
            self._tried_at = -float("inf")
            self.write([], cluster, self._days, at_once=True)
            if self._days and not self.error:
                stop = Mark(self._called_at, self._called_at, Period.STOPPED)
                with suppress(HistoryError), self._file.writing() as database:
                    insert_mark(database, stop, cluster)
            self._file.close()

    def _lose(self, count: int) -> None:
        if times := [self._unwritten.popleft()[0] for _ in range(count)]:
            self.lost += count
            self.periods.note_loss(min(times), max(times), self.error or "the daemon met an error")

    def _write_file(
        self, file: HistoryFile, events: list[Timed], cluster: str, at_once: bool
    ) -> bool:
        now = self._clock()
        must_prune = abs(now - self._pruned_at) >= PRUNE_SECONDS
        if self.error and abs(now - self._tried_at) < RETRY_SECONDS:
            return False
        if not (events or self.error or must_prune or at_once or self.periods.is_due):
            return True
        self._tried_at = now
        try:
            # Pruning comes first and by itself, since it may make room on a full disk.
            if must_prune:
                self._prune(file, now)
            with file.writing() as database:
                upgrade(database)
                record(database, [*self._unwritten, *events], cluster)
                if cluster and not self._knows_last_stop:
                    record_unclean_stop(database, self._started, cluster)
                record_periods(database, self.periods.unwritten, cluster)
        except HistoryError as error:
            self._failed(file, error)
            return False
        except Exception:  # one of them may be the cause, and would fail every later write
            self._lose(len(self._unwritten))
            raise
        if self._memory and self.error:
            self._memory.close()
            self._memory = None
        self._unwritten.clear()
        self._knows_last_stop |= bool(cluster)
        self.periods.written()
        self.error = None
        self._trouble.clear()
        return True

    def _prune(self, file: HistoryFile, now: float) -> None:
        with file.writing() as database:
            # Only a daemon does this: cron would lock an earlier release's daemon out.
            upgrade(database)
            pruning.limit_unconfirmed(database)
            is_more = pruning.forget_old(database, now, self._ran_since_pruning, self._days)
        self._ran_since_pruning = 0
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
                # Or else another daemon's recording would hide the loss.
                now = self._clock()
                self.periods.note_loss(now - self._days * 86400, now, "a history was damaged")
                self.error, self._tried_at = str(error), -float("inf")
                return
        self.error = str(error)
        self._trouble.report(error)

    def _write_memory(self, events: list[Timed], cluster: str) -> None:
        database = self._memory = self._memory or open_in_memory()
        with transaction(database):
            record(database, events, cluster)
            for table in "pool", "marks":  # `explain` reads neither from this copy
                database.execute(f"DELETE FROM {table}")
            pruning.limit_unconfirmed(database)
            pruning.shrink_to(database, MEMORY_BYTES)
