"""A circuit breaker that charges a failure to its record before it blames the fabric manager."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.runtime import Runtime
from slingshot.errors import FabricError

T = TypeVar("T")

SEVERAL = 3
_MAX_RECORDS = 4096


@dataclass
class _Circuit:
    """Open once it has an `error`. It then lets one trial through after each pause."""

    error: FabricError | None = None
    failures: int = 0
    trials: int = 0
    next_trial: float = 0
    asked_to_wait_until: float = 0  # by Retry-After


class CircuitBreaker:
    """Each record has a circuit of its own. The whole opens when `threshold` different records
    fail with no success in between.

    Trials are spaced in time, not taken in turns, so one that hangs keeps nobody out.
    """

    def __init__(self, runtime: Runtime, cap: float, threshold: int = SEVERAL) -> None:
        """`cap` is the longest pause between two trials."""
        self._runtime = runtime
        self._cap = cap
        self._threshold = threshold
        self._lock = threading.Lock()
        self._records: dict[Hashable, _Circuit] = {}
        self._failing: set[Hashable] = set()  # since the last success
        self._failing_since = 0.0
        # Apart, so that records which keep failing cannot use up the trials of the others.
        self._for_suspects, self._for_others = _Circuit(), _Circuit()

    @property
    def error(self) -> FabricError | None:
        """The latest failure, while the whole is open."""
        return self._for_others.error

    @property
    def seconds_down(self) -> float:
        return self._runtime.now() - self._failing_since if self.error else 0

    def call(self, record: Hashable, request: Callable[[], T], *, insist: bool = False) -> T:
        """`insist` goes through regardless, unless the server itself asked for a pause."""
        self._admit(record, insist)
        try:
            result = request()
        except FabricError as error:
            self.failed(record, error)
            raise
        self.succeeded(record)
        return result

    def failed(self, record: Hashable, error: FabricError) -> None:
        """`record` is None for a request that concerns no single one."""
        if not error.outage:
            return self.succeeded(record)
        with self._lock:
            now = self._runtime.now()
            self._failing_since = self._failing_since if self._failing else now
            if record is None or error.unsent:
                record = object()  # no record is to blame, so each such failure counts
            else:
                own = self._records.setdefault(record, _Circuit())
                own.failures += 1
                if own.failures >= SEVERAL or error.retry_after:
                    self._open(own, error)
                if len(self._records) > _MAX_RECORDS:
                    del self._records[next(iter(self._records))]
            if len(self._failing) < self._threshold:
                self._failing.add(record)
            # A time-out is costly, and a Retry-After is the server's own word.
            weighty = error.timed_out or error.retry_after
            if len(self._failing) >= (SEVERAL if weighty else self._threshold):
                self._open(self._for_suspects, error)
                self._open(self._for_others, error)

    def succeeded(self, record: Hashable = None) -> None:
        with self._lock:
            # A reply that was already on its way does not cancel a Retry-After.
            now = self._runtime.now()
            if (own := self._records.get(record)) and own.asked_to_wait_until <= now:
                del self._records[record]
            if self._failing and self._for_others.asked_to_wait_until <= now:
                self._failing.clear()
                self._for_suspects, self._for_others = _Circuit(), _Circuit()

    def _open(self, circuit: _Circuit, error: FabricError) -> None:
        # A copy, since a traceback holds on to the request and its connection.
        circuit.error = error.again(error.retry_after)
        if error.retry_after:
            until = self._runtime.now() + error.retry_after
            circuit.asked_to_wait_until = max(circuit.asked_to_wait_until, until)

    def _admit(self, record: Hashable, insist: bool) -> None:
        with self._lock:
            now, own = self._runtime.now(), self._records.get(record)
            circuits = [own, self._for_suspects] if own else [self._for_others]
            for circuit in circuits:
                pause = max(circuit.asked_to_wait_until - now, 0)
                if circuit.error and (pause or (now < circuit.next_trial and not insist)):
                    raise circuit.error.again(retry_after=pause)
            for circuit in circuits:
                if circuit.error and not insist:
                    circuit.trials += 1
                    circuit.next_trial = now + delay_after(
                        circuit.trials, self._cap, 0, self._runtime
                    )
