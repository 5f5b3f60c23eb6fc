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
        self._patience = fabric.patience if leave_stragglers else None
        self._progress = progress
        self._runtime = runtime
        self._hanging: set[Hashable] = set()
        self.breaker = CircuitBreaker(runtime, _FAILURES_IN_A_ROW)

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
        under_way: set[K] = set()
        answered: list[K] = []
        unanswered = FabricError(
            f"the fabric manager has yet to answer a {method}", FmFault.TIMEOUT
        )
        earlier_outage = self.breaker.error

        def attempt(item: K) -> T | FabricError:
            record, before = record_of(item), len(answered)
            if (error := self.breaker.error) and error is not earlier_outage:
                return error
            if record in self._hanging or len(self._hanging) >= _MAX_HANGING * self._connections:
                return unanswered
            under_way.add(item)
            try:
                result = self.breaker.call(record, lambda: request(item))
                answered.append(item)
                return result
            except FabricError as failure:
                if failure.timed_out and len(answered) == before:
                    # The others under way have been silent too, so they count without delay.
                    for other in under_way.copy():
                        self.breaker.failed(record_of(other), failure)
                return failure
            finally:
                under_way.discard(item)
                self._hanging.discard(record)

        kind, wait = "LIST" if hurried else method, self._patience
        patience = (lambda: wait(kind)) if wait else None
        outcomes = fan_out(
            attempt, items, self._connections, self._progress, self._runtime, patience
        )
        for item in under_way.copy():
            self._hanging.add(record_of(item))
            if item not in under_way:  # it has ended just now
                self._hanging.discard(record_of(item))
        return {item: outcomes.get(item, unanswered) for item in items}
