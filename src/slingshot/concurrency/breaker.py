"""Charges a failure to its record before it blames the fabric manager, and obeys Retry-After."""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar

from slingshot.concurrency.runtime import Runtime
from slingshot.errors import FabricError

T = TypeVar("T")

SEVERAL = 3
_EVERY_RECORD = object()


class CircuitBreaker:
    """It opens when `threshold` different records fail with no success in between.

    What that means is for the caller to say. Only a Retry-After keeps a request from being sent.
    """

    def __init__(self, runtime: Runtime, threshold: int = SEVERAL) -> None:
        self._now = runtime.now
        self._threshold = threshold
        self._lock = threading.Lock()
        self._waits: dict[Hashable, tuple[float, FabricError]] = {}  # until when, and why
        self._failing: set[Hashable] = set()  # since the last success
        self._failing_since = 0.0
        self.error: FabricError | None = None  # the latest failure, while it is open

    @property
    def seconds_down(self) -> float:
        return self._now() - self._failing_since if self.error else 0

    def call(self, record: Hashable, request: Callable[[], T]) -> T:
        for until, why in filter(None, map(self._waits.get, (record, _EVERY_RECORD))):
            if (left := until - self._now()) > 0:
                raise why.again(retry_after=left)
        try:
            result = request()
        except FabricError as error:
            self.failed(record, error)
            raise
        self.succeeded()
        return result

    def failed(self, record: Hashable, error: FabricError) -> None:
        """`record` is None for a request that concerns no single one."""
        if not error.outage:
            return self.succeeded()
        # A copy, since a traceback holds on to the request and its connection.
        error, now = error.again(error.retry_after), self._now()
        with self._lock:
            self._failing_since = self._failing_since if self._failing else now
            if len(self._failing) < self._threshold:
                # If no record is to blame, each such failure counts.
                self._failing.add(object() if record is None or error.unsent else record)
            # A time-out is costly, and a Retry-After is the server's own word.
            weighty = error.timed_out or error.retry_after
            if is_open := len(self._failing) >= (SEVERAL if weighty else self._threshold):
                self.error = error
            if error.retry_after:
                self._waits = {key: wait for key, wait in self._waits.items() if wait[0] > now}
                self._waits[_EVERY_RECORD if is_open else record] = now + error.retry_after, error

    def reset(self) -> None:
        """Forgets every failure and every Retry-After."""
        with self._lock:
            self._waits = {}
        self.succeeded()

    def succeeded(self) -> None:
        with self._lock:
            # A reply that was already on its way does not cancel a Retry-After.
            if self._waits.get(_EVERY_RECORD, (0,))[0] <= self._now():
                self._failing.clear()
                self.error = None
