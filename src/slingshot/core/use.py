"""Reads a record before a step's release wipes out the only sign that the step used addresses."""

from slingshot.concurrency.workers import Workers
from slingshot.core.context import Context
from slingshot.core.run import Run
from slingshot.model import RecordName

# The job's next step may need the addresses, so a slow reading only gets a head start.
HEAD_START_SECONDS = 0.05
# After these, a job of many short steps that never use an address is read only now and then.
FREE_READINGS = 32
_SPACING_SECONDS = 1


class UseReader:
    def __init__(self, core: Context) -> None:
        self._core = core
        self._threads = core.config.fm_connections
        self._workers = Workers("use", self._threads, core.runtime)

    def read(self, name: RecordName, run: Run) -> None:
        """The inventory publishes what it finds. A failure is the release's to meet."""
        core, now = self._core, self._core.runtime.now()
        is_too_soon = run.readings >= FREE_READINGS and now < run.read_at + _SPACING_SECONDS
        is_in_vain = self._workers.busy >= self._threads or core.bulk.breaker.error
        if not (run.peak_in_use or is_too_soon or is_in_vain):
            run.readings, run.read_at = run.readings + 1, now
            record = self._workers.run(lambda: core.inventory.get(name))
            core.runtime.wait(record, HEAD_START_SECONDS)
