"""Reads a record before a step's release wipes out the only sign that the step used addresses."""

from concurrent.futures import Future
from contextlib import suppress

from slingshot.concurrency.workers import Workers
from slingshot.core.context import Context
from slingshot.core.run import Run
from slingshot.errors import FabricError
from slingshot.model import RecordName

# The job's next step may need the addresses, so a slow reading only gets a head start.
HEAD_START_SECONDS = 0.05
# After these, a job of many short steps that never use an address is read only now and then.
FREE_READINGS = 32
_SPACING_SECONDS = 1


class UseReader:
    def __init__(self, core: Context) -> None:
        self._core = core
        threads = core.config.fm_connections
        self._workers = Workers("use", threads, core.runtime, per_lane=max(threads // 4, 1))

    def read(self, name: RecordName, run: Run) -> None:
        """The inventory publishes what it finds. A failure is the release's to meet."""
        runtime = self._core.runtime
        is_too_soon = (
            run.readings >= FREE_READINGS and runtime.now() < run.read_at + _SPACING_SECONDS
        )
        if run.peak_in_use or is_too_soon or self._core.bulk.breaker.error:
            return
        run.readings, run.read_at = run.readings + 1, runtime.now()
        done: Future[None] = Future()

        def work() -> None:
            if done.set_running_or_notify_cancel():
                with suppress(FabricError):
                    self._core.inventory.get(name)
                done.set_result(None)

        self._workers.submit(work, lane=name)
        runtime.wait(done, HEAD_START_SECONDS)
        done.cancel()  # if it has yet to begin, it would come too late
