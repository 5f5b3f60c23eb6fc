"""Finds out whether the fabric manager is down, and when it is back, so that no step has to.

After any failure it asks for a record that no job has, until the answer is "no such record". One
job's bad record therefore never looks like an outage, and never prolongs one.
"""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.coroutines import start
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.core.context import Context
from slingshot.errors import FabricError, SlurmError
from slingshot.model import MAX_ID, RecordName

PROBE_SECONDS = 1
_FAILED_PROBES = 2  # in a row, to call it an outage
NAME_REFUSED = 400, 422  # as good as a 404: a fabric manager may not take so high an id


class Outage:
    def __init__(self, core: Context) -> None:
        self._core = core
        # An open breaker only shortens waits. Each job still sends one request, unless the fabric
        # manager asked us to wait. The records of one job's runs count as one.
        self.breaker = CircuitBreaker(core.runtime)
        self.timer = WorkQueue[None](self._take_turn, core.runtime)
        self._failures, self._failing_since = 0, 0.0
        self._probe_error: FabricError | None = None

    @property
    def error(self) -> FabricError | None:
        """Set while the fabric manager is known to be down."""
        probe_error = self._probe_error if self._failures >= _FAILED_PROBES else None
        return self.breaker.error or probe_error

    @property
    def seconds_down(self) -> float:
        """For how long every probe has failed."""
        return self._core.runtime.now() - self._failing_since if self._failures else 0

    def suspect(self, error: FabricError | None = None) -> None:
        """Never waits. Call it when a request has failed."""
        if not error or error.transient or error.outage:
            self.timer.add(None, PROBE_SECONDS)

    def dismiss(self) -> None:
        """Call it when a job has got its record, which proves more than any probe."""
        self._failures, self._probe_error = 0, None

    def check(self) -> Future[None]:
        """Never waits. Drops every back-off, and probes now. The future fails with the cause."""
        self.breaker.reset()
        self._core.bulk.breaker.reset()
        return start(self._probe())

    async def _take_turn(self, _: None) -> float | None:
        with suppress(FabricError, SlurmError):
            await self._probe()
        return PROBE_SECONDS if self._failures or self.breaker.error else None

    async def _probe(self) -> None:
        await self._core.workers.turn(lane="probe")
        began, name = self._core.runtime.now(), RecordName(self._core.cluster().name, MAX_ID)
        try:
            self.breaker.call(None, partial(self._core.fabric.peek, str(name)))
        except FabricError as error:
            if error.status in NAME_REFUSED:
                return self.dismiss()
            if not self._failures:
                self._failing_since = began
            # A copy, since a traceback holds on to the request and its connection.
            self._probe_error = error.again(error.retry_after)
            self._failures += 1
            self.suspect()
            raise
        self.dismiss()
