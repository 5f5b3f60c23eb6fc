"""Acts on the switch plugin's word that a step or a job is complete. Internal.

Slurm reports every step and job, and nearly all need nothing: the job has no record, or srun
releases the step itself. Those cost no query.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.retry_queue import RetryQueue
from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Workers
from slingshot.core.releases import GIVE_UP_SECONDS, Releases
from slingshot.errors import FabricError
from slingshot.events import Event, StepAnswered, StepReleased, Swept
from slingshot.fabric import Fabric
from slingshot.logs import Trouble, log
from slingshot.model import Job, RecordName
from slingshot.slurm import Slurm
from slingshot.slurm.source import readable

# srun releases its step at about the time when Slurm reports it.
GRACE_SECONDS = 0.2
MAX_QUEUED = 10_000
_REMEMBERED = 4096
_THREADS = 4
_MAX_DELAY_SECONDS = 15

K = TypeVar("K")
V = TypeVar("V")


@dataclass(unsafe_hash=True, slots=True)
class _EndedStep:
    record: str  # the job's latest that we know of, which the step may or may not belong to
    step: int
    began: int  # seconds since the epoch, where the step was created
    reporter: int = field(compare=False)
    heard_at: float = field(compare=False)
    failures: int = field(default=0, compare=False)


class Completions:
    def __init__(self, fabric: Fabric, slurm: Slurm, releases: Releases, runtime: Runtime) -> None:
        self._fabric = fabric
        self._slurm = slurm
        self._releases = releases
        self._runtime = runtime
        self._trouble = Trouble("checking a step that Slurm reports as ended", runtime.now)
        self._workers = Workers("ended", _THREADS, runtime, per_lane=1)
        self.queue = RetryQueue(self._attempt, self._submit, runtime)
        self._lock = threading.Lock()
        self._granted: OrderedDict[int, str] = OrderedDict()  # the record's name, by job
        self._released: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._swept: dict[int, RecordName] = {}  # each job's latest run
        self._started = False

    def stop(self) -> None:
        self._started = False
        self.queue.stop(0)

    def on_event(self, event: Event) -> None:
        if isinstance(event, StepAnswered) and event.outcome == "granted":
            self._remember(self._granted, event.request.job, event.detail)
        elif isinstance(event, StepReleased):
            self._remember(self._released, (str(event.name), event.step), None)
        elif isinstance(event, Swept):
            self._swept = {name.job: name for name in sorted(event.records)}

    def record_of(self, job: int) -> str | None:
        """The job's latest record that this daemon has granted from, or has seen in a sweep."""
        swept = self._swept.get(job)
        granted = self._granted.get(job)
        if granted and not (swept and _is_later(swept, granted)):
            return granted
        return str(swept) if swept else None

    def step_ended(self, job: int, step: int, began: int, reporter: int) -> None:
        """Never waits. `reporter` is the uid of root or SlurmUser."""
        if not (record := self.record_of(job)):
            return
        if len(self.queue) >= MAX_QUEUED:
            self._trouble.report(
                OverflowError(f"{MAX_QUEUED} are queued; a sweep will do the rest")
            )
            return
        if not self._started:  # a site without the switch plugin needs no thread for this
            self._started = True
            try:
                self.queue.start()
            except RuntimeError as error:
                self._started = False  # the step stays queued, and the next report tries again
                self._trouble.report(OSError(f"{error}; raise the limit of tasks"))
        ended = _EndedStep(record, step, began, reporter, self._runtime.now())
        self.queue.add(ended, GRACE_SECONDS)

    def _remember(self, table: OrderedDict[K, V], key: K, value: V) -> None:
        with self._lock:
            table[key] = value
            table.move_to_end(key)
            if len(table) > _REMEMBERED:
                table.popitem(last=False)

    def _submit(self, ended: _EndedStep, attempt: Callable[[], None]) -> None:
        self._workers.submit(attempt, lane=ended.record)

    def _attempt(self, ended: _EndedStep) -> float | None:
        age = self._runtime.now() - ended.heard_at
        if (
            (ended.record, str(ended.step)) in self._released
            or self.queue.stopping
            or age > GIVE_UP_SECONDS
        ):
            return None
        try:
            self._release_if_dead(ended)
        except Exception as error:
            self._trouble.report(error)
            ended.failures += 1
            retry_after = error.retry_after if isinstance(error, FabricError) else 0
            return delay_after(ended.failures, _MAX_DELAY_SECONDS, retry_after, self._runtime)
        self._trouble.clear()
        return None

    def _release_if_dead(self, ended: _EndedStep) -> None:
        name = RecordName.parse(ended.record, self._slurm.cluster().name)
        record = self._fabric.get(ended.record) if name else None
        if not (name and record and record.steps.get(str(ended.step))):
            return
        job = readable(name.job, self._slurm.job(name.job))
        if not self._is_from_run(ended, name, job):
            log.debug("ignored the end of step %d: it is not one of %s", ended.step, name)
        # The plugin miscounts a heterogeneous step if slurmctld restarts between its components.
        elif ended.step in self._slurm.steps_seen_running(job):
            log.debug("ignored the end of step %d of %s: Slurm still lists it", ended.step, name)
        else:
            log.info("releasing step %d of %s: Slurm reports that it has ended", ended.step, name)
            self._releases.add(ended.record, str(ended.step), ended.reporter)

    def _is_from_run(self, ended: _EndedStep, name: RecordName, job: Job) -> bool:
        """A requeued job numbers its steps from 0 again, and a report does not name the run."""
        if not job.is_running:
            return False  # the whole record is about to go
        if name.run != job.leader.restarts:
            return False
        if name.run == 0:
            return True
        start = self._slurm.start_time(name.job)
        return start is not None and ended.began >= start


def _is_later(name: RecordName, other: str) -> bool:
    parsed = RecordName.parse(other, name.cluster)
    return parsed is None or name.run > parsed.run
