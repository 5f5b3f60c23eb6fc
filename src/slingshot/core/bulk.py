"""Sends the fabric manager one request for each of many records. Each fails by itself."""

from collections.abc import Callable, Collection, Hashable
from typing import TypeVar

from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.fan_out import Progress, fan_out
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import Config
from slingshot.errors import FabricError, FmFault
from slingshot.fabric import Fabric

K = TypeVar("K")
T = TypeVar("T")

# In shuffled order, so many failures in a row are an outage even if a third of the records are bad.
_FAILURES_IN_A_ROW = 12
# Requests left hanging, for each of fm_connections, beyond which no more are sent.
_MAX_HANGING = 4


class Bulk:
    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        progress: Progress | None = None,
        runtime: Runtime = SYSTEM,
        *,
        leave_stragglers: bool = False,
    ) -> None:
        """With `leave_stragglers`, a request that hangs counts as failed, and is not waited for."""
        self._connections = config.fm_connections
        self._fabric = fabric
        self._progress = progress
        self._runtime = runtime
        self._leave_stragglers = leave_stragglers
        self._hanging: set[Hashable] = set()
        self._asked_to_wait: dict[Hashable, tuple[float, FabricError]] = {}
        self._pause: tuple[float, FabricError | None] = 0, None  # asked of several records

    @property
    def paused_until(self) -> float:
        return self._pause[0]

    def each(
        self,
        method: str,
        request: Callable[[K], T],
        items: Collection[K],
        record_of: Callable[[K], Hashable] = lambda item: item,
        *,
        hurried: bool = False,
    ) -> dict[K, T | FabricError]:
        """`request` sends one `method`. In an outage the remaining items fail without a request.

        If `hurried`, stragglers are judged by the latest listing, since the last replies to
        `method` may date from a slow spell long ago.
        """
        now = self._runtime.now
        breaker = CircuitBreaker(self._runtime, 0, _FAILURES_IN_A_ROW)
        under_way: set[K] = set()
        answered: list[K] = []
        waits = self._asked_to_wait = {
            record: wait for record, wait in self._asked_to_wait.copy().items() if wait[0] > now()
        }

        def attempt(item: K) -> T | FabricError:
            record = record_of(item)
            if error := breaker.error or (self._pause[1] if now() < self._pause[0] else None):
                return error
            if record in waits:
                return waits[record][1]
            if record in self._hanging or len(self._hanging) >= _MAX_HANGING * self._connections:
                return _unanswered(method)
            under_way.add(item)
            before = len(answered)
            try:
                result = breaker.call(record, lambda: request(item), insist=True)
                answered.append(item)
                return result
            except FabricError as failure:
                if failure.timed_out and len(answered) == before:
                    # The others under way have been silent too, so they count without delay.
                    for other in under_way.copy():
                        breaker.failed(record_of(other), failure)
                if failure.retry_after:
                    waits[record] = now() + failure.retry_after, failure
                return failure
            finally:
                under_way.discard(item)
                self._hanging.discard(record)

        kind = "LIST" if hurried else method
        patience = (lambda: self._fabric.patience(kind)) if self._leave_stragglers else None
        outcomes = fan_out(
            attempt, items, self._connections, self._progress, self._runtime, patience
        )
        for item in under_way.copy():
            self._hanging.add(record_of(item))
            if item not in under_way:  # it has ended just now
                self._hanging.discard(record_of(item))
        if error := breaker.error:
            self._pause = now() + error.retry_after, error
        return {item: outcomes[item] if item in outcomes else _unanswered(method) for item in items}


def _unanswered(method: str) -> FabricError:
    return FabricError(f"the fabric manager has yet to answer a {method}", FmFault.TIMEOUT)
