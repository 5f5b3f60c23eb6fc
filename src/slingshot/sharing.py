"""Lets threads that want the same thing share one request. Internal."""

import threading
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


class Batcher(Generic[K, T]):
    """Runs one query at a time, for every key that was asked for while the last one ran.

    Nobody joins a query in flight, so an answer is always newer than the question.
    """

    def __init__(self, query: Callable[[set[K]], T]) -> None:
        self._query = query
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        self._next: tuple[set[K], Future[T]] | None = None

    def ask(self, key: K) -> T:
        with self._lock:
            leads = self._next is None
            keys, answer = self._next = self._next or (set(), Future())
            keys.add(key)
        if leads:
            with self._turn:
                with self._lock:
                    self._next = None
                _settle(answer, lambda: self._query(keys))
        return answer.result()
