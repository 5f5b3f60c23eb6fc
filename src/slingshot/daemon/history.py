"""Hands events to the history, and `explain` its answers, on threads that grant nothing."""

import threading
import time
from collections import Counter, deque
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from slingshot.concurrency.runtime import SYSTEM, settle
from slingshot.concurrency.workers import Workers
from slingshot.core.service import Service
from slingshot.errors import Code, Refused
from slingshot.events import Event, Swept
from slingshot.history import FILE_NAME
from slingshot.history.pages import read_page
from slingshot.history.reader import read_history
from slingshot.history.recorder import Timed
from slingshot.history.schema import HistoryError
from slingshot.history.store import Store, Story
from slingshot.logs import Trouble

# A kill loses what has come since the last write.
WRITE_SECONDS = 0.4
MAX_WAITING_EVENTS = 20_000
MAX_QUESTIONS_PER_USER = 32
_STUCK_SECONDS = 30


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
        self._store = Store(folder, time.time)
        self._store_lock = threading.Lock()
        self._waiting: deque[Timed] = deque()
        self._dropped = 0
        self._written_at = time.monotonic()
        self._trouble = Trouble("keeping the history")
        self._readers = Workers("explain", 1, SYSTEM)
        self._questions: Counter[int] = Counter()
        self._questions_lock = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        self._service.events.subscribers.append(self.add)
        self._readers.start_all()
        self._stopped = SYSTEM.background(self._keep_writing, "history")

    def stop(self, timeout: float = 2) -> None:
        self._stopping.set()
        SYSTEM.wait(self._stopped, timeout)

    def health(self) -> HistoryHealth:
        store, stuck = self._store, "a write to history.db has not ended; check its disk"
        error = stuck if self._is_stuck else store.error
        is_stored = bool(self._folder and self._service.config.history_days)
        return HistoryHealth(error, self._dropped + store.lost, store.set_aside, is_stored)

    def ask(self, job: int, uid: int) -> Future[Story]:
        """Never waits. Only root and SlurmUser hear of others' steps. Raises Refused."""
        with self._questions_lock:
            if self._questions[uid] >= MAX_QUESTIONS_PER_USER:
                raise Refused(Code.BUSY, f"uid {uid} has too many history queries waiting")
            self._questions[uid] += 1
        story: Future[Story] = Future()
        self._readers.submit(lambda: settle(story, lambda: self._read(job, uid)), uid)
        return story

    def ask_for_page(self, table: str, since: int, until: int, after: int) -> Future[str]:
        """Never waits. The future fails with HistoryError if there is no file to read."""

        def read() -> str:
            if not self._folder:
                raise HistoryError("it has no state_dir that it can write")
            with self._store_lock:
                self._write()
            # A connection of its own, so that a long search holds up no write.
            with read_history(self._folder / FILE_NAME) as reader:
                return read_page(reader, table, since, until, after).pack()

        page: Future[str] = Future()
        self._readers.submit(lambda: settle(page, read), "report")
        return page

    def add(self, event: Event) -> None:
        """Never waits."""
        if isinstance(event, Swept) and self._is_stuck:
            return  # it may be large, and the next one says as much
        if len(self._waiting) < MAX_WAITING_EVENTS:
            self._waiting.append((time.time(), event))
        else:
            self._dropped += 1

    def _read(self, job: int, uid: int) -> Story:
        try:
            with self._store_lock:
                self._write()  # a step that has been answered is in the answer
                whose = None if self._service.is_admin(uid) else uid
                return self._store.story(job, whose, self._cluster or None)
        finally:
            with self._questions_lock:
                self._questions[uid] -= 1

    def _keep_writing(self) -> None:
        while not self._stopping.is_set():
            with self._store_lock:
                self._write()
            self._stopping.wait(WRITE_SECONDS)
        with self._store_lock:
            self._write()
            self._store.close(self._cluster)

    def _write(self) -> None:
        events = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            self._store.write(events, self._cluster, self._service.config.history_days)
        except Exception as error:
            self._dropped += len(events)
            self._trouble.report(error)
        self._written_at = time.monotonic()

    @property
    def _is_stuck(self) -> bool:
        return time.monotonic() - self._written_at > _STUCK_SECONDS

    @property
    def _cluster(self) -> str:
        cluster = self._service.cluster
        return cluster.name if cluster else ""
