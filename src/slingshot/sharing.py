"""Lets threads that want the same thing share one request. Internal."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


class SingleFlight(Generic[K, T]):
    """A caller whose key is already being worked on gets that outcome, good or bad."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._flights: dict[K, Future[T]] = {}

    def run(self, key: K, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        with self._lock:
            flight = self._flights.setdefault(key, mine)
        if flight is mine:
            _settle(mine, work)
            with self._lock:
                del self._flights[key]
        return flight.result()

    def in_flight(self) -> list[K]:
        with self._lock:
            return list(self._flights)


class _Batch(Generic[K, T]):
    def __init__(self) -> None:
        self.keys: set[K] = set()
        self.answer: Future[T] = Future()
        # Askers pass this one by one. Waking hundreds at once would starve every other thread.
        self.turnstile = threading.Lock()
        self.turnstile.acquire()


class Batcher(Generic[K, T]):
    """Runs one query at a time, for every key that was asked for while the last one ran.

    Nobody joins a query in flight, so an answer is always newer than the question.
    """

    def __init__(self, query: Callable[[set[K]], T], gather: float = 0) -> None:
        """A batch that already has several keys waits `gather` seconds for more."""
        self._query = query
        self._gather = gather
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        self._next: _Batch[K, T] | None = None

    def ask(self, key: K) -> T:
        with self._lock:
            leads = self._next is None
            batch = self._next = self._next or _Batch()
            batch.keys.add(key)
        if leads:
            with self._turn:
                if len(batch.keys) > 1:
                    time.sleep(self._gather)
                with self._lock:
                    self._next = None
                _settle(batch.answer, lambda: self._query(batch.keys))
        else:
            batch.turnstile.acquire()
        batch.turnstile.release()
        return batch.answer.result()
