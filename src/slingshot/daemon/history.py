"""Hands events to the history, and `explain` its answers, on threads that grant nothing."""

import threading
import time
from collections import Counter, deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slingshot.concurrency.runtime import SYSTEM
from slingshot.concurrency.workers import Workers
from slingshot.core.service import Service
from slingshot.errors import Code, Refused, SlurmError
from slingshot.events import Event, JobsSeen, Swept
from slingshot.history import FILE_NAME
from slingshot.history.clock import SteadyClock
from slingshot.history.marks import Period
from slingshot.history.reader import identity_of, read_history
from slingshot.history.recorder import Timed
from slingshot.history.schema import HistoryError
from slingshot.history.store import SWITCHED_OFF, Store, Story
from slingshot.logs import Trouble
from slingshot.protocol.pages import read_page
from slingshot.text import printable

# A kill loses what has come since the last write.
WRITE_SECONDS = 0.4
MAX_WAITING_EVENTS = 20_000
MAX_QUESTIONS_PER_USER = 32
_STUCK_SECONDS = 30
_STUCK = "a write to history.db has not ended; check its disk"
_LONGEST_SWEEP_SECONDS = 3600


class HistoryHealth(NamedTuple):
    error: str | None  # why history.db is not being written
    lost_events: int
    damaged_files: int  # set aside since the daemon started
    is_stored: bool  # False if it has only memory


class History:
    def __init__(self, service: Service, folder: Path | None) -> None:
        """Without a folder it keeps recent jobs in memory."""
        self._service = service
        self._folder = folder
        self._clock = SteadyClock()
        self._store = Store(folder, self._clock)
        self._store_lock = threading.Lock()
        self._waiting: deque[Timed] = deque()
        self._dropped = self._dropped_before = 0
        self._fault: str | None = None  # of our own, in the latest write that had events
        self._written_at = self._followed_at = time.monotonic()
        self._trouble = Trouble("keeping the history")
        self._readers = Workers("explain", 1, SYSTEM)
        self._follower = Workers("follow", 1, SYSTEM)
        self._questions: Counter[int] = Counter()
        self._questions_lock = threading.Lock()
        self._stopping = threading.Event()
        service.events.subscribers.append(self.add)

    def start(self) -> None:
        self._service.releases.measures_use = True
        self._readers.start_all()
        self._stopped = SYSTEM.background(self._keep_writing, "history")

    def stop(self, timeout: float = 2) -> None:
        self._stopping.set()
        SYSTEM.wait(self._stopped, timeout)

    def health(self) -> HistoryHealth:
        store = self._store
        error = _STUCK if self._is_stuck else self._fault or store.error
        is_stored = bool(self._folder and self._service.config.history_days)
        return HistoryHealth(error, self._dropped + store.lost, store.set_aside, is_stored)

    def ask(self, job: int, uid: int, sees_all: bool, since: float = 0) -> Future[Story]:
        """Never waits. Unless `sees_all`, `uid` hears only of its own steps. Raises Refused."""
        with self._questions_lock:
            if self._questions[uid] >= MAX_QUESTIONS_PER_USER:
                raise Refused(Code.BUSY, f"uid {uid} has too many history queries waiting")
            self._questions[uid] += 1

        def read() -> Story:
            try:
                with self._store_lock:
                    self._write()  # a step that has been answered is in the answer
                    whose = None if sees_all else uid
                    return self._store.story(job, whose, self._service.cluster_name or None, since)
            finally:
                with self._questions_lock:
                    self._questions[uid] -= 1

        return self._readers.run(read, uid)

    def ask_for_page(
        self, table: str, since: int, until: int, after: int
    ) -> Future[dict[str, str]]:
        """Never waits. Gives the reply's fields, or HistoryError if there is no file to read."""

        def read() -> dict[str, str]:
            if not self._folder:
                raise HistoryError("it has no state_dir that it can write")
            with self._store_lock:
                self._write(at_once=not after)
            path, health = self._folder / FILE_NAME, self.health()
            problem = health.error if health.is_stored else SWITCHED_OFF
            if problem and not path.exists():
                raise HistoryError(f"it has no history: {problem}")
            # A connection of its own, so that a long search holds up no write.
            with read_history(path, self._service.cluster_name or None) as reader:
                page = read_page(reader, table, since, until, after)
            return {"page": page, "file": identity_of(path), "problem": printable(problem or "")}

        return self._readers.run(read, "report")

    def add(self, event: Event) -> None:
        """Never waits."""
        now = self._clock()
        if isinstance(event, Swept):
            is_clock_wrong = abs(now - event.began) > _LONGEST_SWEEP_SECONDS
            if is_clock_wrong or self._is_stuck:
                return  # the next one says as much, and this one may be large
        if len(self._waiting) < MAX_WAITING_EVENTS:
            self._waiting.append((now, event))
        else:
            self._dropped += 1

    def _keep_writing(self) -> None:
        while not self._stopping.is_set():
            with self._store_lock:
                self._write()
            period = self._service.config.cleanup_period
            if time.monotonic() - self._followed_at >= period and not self._follower.busy:
                self._followed_at = time.monotonic()
                self._follower.submit(self._follow_jobs)
            self._stopping.wait(WRITE_SECONDS)
        with self._store_lock:
            self._write()
            self._store.close(self._service.cluster_name)

    def _write(self, at_once: bool = False) -> None:
        self._clock.adjust()
        events = [self._waiting.popleft() for _ in range(len(self._waiting))]
        store, days = self._store, self._service.config.history_days
        if events and self._dropped > self._dropped_before:
            store.periods.note_loss(events[-1][0], self._clock(), "its disk was too slow")
        try:
            store.write(events, self._service.cluster_name, days, self._states(), at_once)
        except Exception as error:
            self._dropped += len(events)
            self._fault = printable(f"it met an error: {error!r}; see its log")
            self._trouble.report(error)
            if events:
                store.periods.note_loss(events[0][0], self._clock(), "the daemon met an error")
        else:
            self._fault = None if events else self._fault
        self._dropped_before, self._written_at = self._dropped, time.monotonic()

    def _states(self) -> dict[Period, str | None]:
        states: dict[Period, str | None] = {}
        if error := self._service.outage.error:
            states[Period.OUTAGE] = printable(error.problem)
        if pause := self._service.pause:
            states[Period.PAUSED] = pause.reason
        return states

    def _follow_jobs(self) -> None:
        """So that the node-hours of a job that was refused are known too."""
        swept_lately = self._clock() - 2 * self._service.config.cleanup_period
        with self._store_lock:
            cluster = self._service.cluster_name
            ids = self._store.followed_jobs(cluster, swept_lately) if cluster else []
        if ids:
            with suppress(SlurmError):  # the sweep reports Slurm's failures
                self.add(JobsSeen(self._service.slurm.some_jobs(ids)))

    @property
    def _is_stuck(self) -> bool:
        return time.monotonic() - self._written_at > _STUCK_SECONDS
