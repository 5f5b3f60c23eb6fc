"""Lets threads that want the same thing share one request."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from slingshot.concurrency.backoff import short_delay_after
from slingshot.concurrency.runtime import Runtime, settle
from slingshot.concurrency.workers import Workers

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# Together these leave no gap while queries take up to three seconds, which is all that srun waits.
OVERLAP_SECONDS = 0.4
MAX_QUERIES = 8


class SingleFlight(Generic[K, T]):
    """A caller whose key is already being worked on gets that outcome, good or bad."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._in_flight: dict[K, Future[T]] = {}

    def run(self, key: K, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        flight = self._in_flight.setdefault(key, mine)
        if flight is mine:
            try:
                settle(mine, work)
            finally:
                del self._in_flight[key]
        return self._runtime.result(flight)


class Batcher(Generic[K, T]):
    """Gathers the keys that are asked for while a query runs, and asks for them in the next.

    Nobody joins a query in flight, so an answer is always newer than the question. A slow query
    delays the next by at most OVERLAP_SECONDS, and at most MAX_QUERIES run at once. After a
    failure the next query waits a little, so callers may ask again straight away.
    """

    def __init__(
        self,
        query: Callable[[set[K]], T],
        runtime: Runtime,
        gather: float = 0,
        workers: Workers | None = None,
    ) -> None:
        """A batch with several keys stays open for `gather` seconds. It is a lane of `workers`."""
        self._query = query
        self._runtime = runtime
        self._gather = gather
        self._workers = workers or Workers("query", MAX_QUERIES, runtime)
        self._lock = threading.Lock()
        self._keys: set[K] = set()  # of the batch that has not begun
        self._latest: Future[T] | None = None
        # Not a variable of `_run`: a failure's traceback would keep all earlier failures alive.
        self._previous: Future[T] | None = None
        self._began = self._not_before = 0.0
        self._failures = 0
        self.running = 0

    def ask(self, key: K) -> Future[T]:
        """Never waits."""
        with self._lock:
            if opens := not self._keys:
                self._previous, self._latest = self._latest, None
            answer = self._latest = self._latest or Future()
            self._keys.add(key)
        if opens:
            self._workers.submit(lambda: settle(answer, self._run), lane=self)
        return answer

    def _run(self) -> T:
        now, opened = self._runtime.now, self._runtime.now()
        if self._previous:
            self._runtime.wait(self._previous, max(self._began + OVERLAP_SECONDS - now(), 0))
        start = max(self._not_before, opened + self._gather if len(self._keys) > 1 else 0)
        if (delay := start - now()) > 0:
            self._runtime.sleep(delay)
        with self._lock:
            keys, self._keys, self._began = self._keys, set(), now()
            self._previous = None
            self.running += 1
        try:
            result = self._query(keys)
        except Exception:
            self._failures += 1
            self._not_before = now() + short_delay_after(self._failures, self._runtime)
            raise
        finally:
            with self._lock:
                self.running -= 1
        self._failures, self._not_before = 0, 0
        return result
