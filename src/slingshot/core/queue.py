"""The queue of record names to look at between sweeps. Hints, reports and grants only add names.

None of them is evidence: `reconcile` reads the present state, and says when to look again.
"""

import math
from functools import partial

from slingshot.concurrency.coroutines import done
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.concurrency.workers import Workers
from slingshot.core.context import Context
from slingshot.core.reconcile import Reconciler, Report, Survey
from slingshot.core.run import MAX_STEPS, SUSPECT_AFTER_SECONDS, Identity, Run
from slingshot.logs import Trouble, log
from slingshot.model import Job, Record, RecordName
from slingshot.slurm.source import FEW_JOBS, readable

# The hint comes from the epilog, and a job stays COMPLETING until that has ended.
_FIRST_CHECK_SECONDS = 0.1
# For more than a few jobs, a check costs slurmctld its whole job list.
_COSTLY_CHECK_SECONDS = 1
# Time for srun's own release to arrive, and for Slurm to catch up with the news.
SETTLE_SECONDS = 0.2
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 1, 15  # between two looks for one run's dead steps
_FOLLOW_HINT_SECONDS = 60
_LOOKS_AT_ONCE = 4


class Queue:
    def __init__(self, core: Context, reconciler: Reconciler) -> None:
        self._core, self._runs, self._now = core, core.runs, core.runtime.now
        self._reconciler = reconciler
        self._trouble = Trouble("checking what has ended", self._now)
        self._lookers = Workers("step check", _LOOKS_AT_ONCE, core.runtime)
        self.names = WorkQueue(self.reconcile, core.runtime)

    def job_ending(self, name: RecordName) -> None:
        """All records of the job are looked at, whichever run's name this is."""
        self._runs.end(name.job)
        self.names.add(name._replace(run=0), self._check_after(0))

    def step_ending(self, name: RecordName, step: int, began: int | None = None) -> None:
        """With `began`, Slurm itself says that the step, created at that time, is complete."""
        with self._runs.lock:
            run, now = self._runs.named(name), self._now()
            if not run or name not in self._core.inventory or run.used.get(step):
                return
            if len(run.hinted) < MAX_STEPS:
                run.hinted[step] = now
                if began is not None:
                    run.complete[step] = began
            gap = run.last_look + _MIN_GAP_SECONDS - now if began is None else 0
            self.names.add(name, max(gap, SETTLE_SECONDS))

    def step_granted(self, name: RecordName, step: int | None) -> None:
        """An earlier step's srun may have been killed, and the new step needs the addresses."""
        with self._runs.lock:
            if not (run := self._runs.named(name)):
                return
            if run.hinted:  # a step manager gives evidence only while it has a step, as it will now
                self.names.add(name, _MIN_GAP_SECONDS)
            elif run.open:
                self.names.add(name, self._gap(max(run.open.values()), SUSPECT_AFTER_SECONDS))
            run.busy = self._now()
            if step is not None and len(run.open) < MAX_STEPS:
                run.open[step] = run.busy

    async def reconcile(self, name: RecordName) -> float | None:
        """Returns the seconds until the name is worth another look, if it is."""
        if not (run := self._runs.get(name.job)):
            return None
        if (since := run.ending_since) is not None:
            if await self._delete_if_ended(name.job):
                # The longer a job has been ending, the less often it is worth asking.
                return self._check_after((self._now() - since) / 3)
            with self._runs.lock:
                if run.ending_since == since:  # a later hint has queued the name again
                    run.ending_since = None
            self._runs.tidy(self._core.inventory, name.job)
        await self.free_dead_steps(name)
        with self._runs.lock:
            hinted = max(run.hinted.values(), default=-math.inf)
        is_awaited = run.complete or self._now() - hinted < _FOLLOW_HINT_SECONDS
        is_there = self._runs.named(name) and name in self._core.inventory
        return self._gap(hinted, _MIN_GAP_SECONDS) if is_awaited and is_there else None

    async def free_dead_steps(self, name: RecordName, record: Record | None = None) -> None:
        """A step that waits for its grant gives the `record` that it has just read."""
        with self._runs.lock:
            run, now = self._runs.named(name), self._now()
            if not (run and (identity := run.identity) and run.suspects(now)):
                return
            if record and now < run.last_look + _MIN_GAP_SECONDS:
                return
            run.last_look, run.is_looking = now, bool(record)
        await self._lookers.turn(identity.owner)
        try:
            read = partial(self._core.inventory.get, name)
            if record := record or self._core.bulk.breaker.call(name, read):
                self._runs.note_record(name, record, now)
                self._free(run, identity, record)
            self._trouble.clear()
        except Exception as error:
            self._trouble.report(error)
        run.is_looking = False

    def _free(self, run: Run, identity: Identity, record: Record) -> None:
        name, slurm = identity.name, self._core.slurm
        with self._runs.lock:
            suspects = run.suspects(self._now()) & record.holding_steps
            complete = {step: run.complete[step] for step in suspects & run.complete.keys()}
        entry = self._core.ledger.entries.get(name)
        is_provable = complete or (suspects and slurm.lists_steps)
        if not (is_provable and entry and entry.has_token(record.token)):
            return
        job, settled = readable(name.job, slurm.job(name.job)), suspects
        report = Report(Survey(name.cluster, {name}, {name.job: job}, {name: entry}))
        # Otherwise the whole record is about to go.
        if Identity.of(name.cluster, job) == identity and entry.is_for(name, job):
            reported = {name: self._believe(name, job, complete)}
            self._reconciler.release(reported, report, "Slurm reports that it has ended")
            dead = self._reconciler.dead_steps({name: suspects - complete.keys()}, {name.job: job})
            self._reconciler.release(dead, report)
            if report.errors:
                raise report.errors[0]
            settled = dead[name] | complete.keys()
        with self._runs.lock:
            run.forget(settled)

    def _believe(self, name: RecordName, job: Job, began: dict[int, int]) -> set[int]:
        """Of the steps that Slurm has reported, those that are this run's, and wholly over."""
        # A requeued job numbers its steps from 0 again, and a report does not name the run.
        slurm = self._core.slurm
        start = slurm.start_time(name.job) if began and name.run else job.leader.submitted
        steps = {step for step in began if start is not None and began[step] >= start}
        for step in began.keys() - steps:
            log.debug("ignored the end of step %d: it is not one of %s", step, name)
        # The plugin miscounts a heterogeneous step if slurmctld restarts between its components.
        listed = steps & slurm.steps_seen_running(job) if steps else steps
        for step in listed:
            log.debug("ignored the end of step %d of %s: Slurm still lists it", step, name)
        return steps - listed

    async def _delete_if_ended(self, job: int) -> bool:
        """Returns whether to try again. After a failed listing, the sweep takes over."""
        try:
            survey = (await done(self._reconciler.surveys.ask(job))).result()
            await self._core.workers.turn(lane="delete")
            report = self._reconciler.reclaim(survey, job)
        except Exception as error:
            self._trouble.report(error)
            return False
        self._trouble.report(report.errors[0]) if report.errors else self._trouble.clear()
        return bool(report.completing or report.failed)

    def _gap(self, since: float, least: float) -> float:
        """The longer a step has lived, the rarer the looks."""
        return min(max((self._now() - since) / 2, least), _MAX_GAP_SECONDS)

    def _check_after(self, seconds: float) -> float:
        """Checks fall on the same instants, so that they share one listing and one query."""
        is_costly = len(self.names) > FEW_JOBS
        beat, now = _COSTLY_CHECK_SECONDS if is_costly else _FIRST_CHECK_SECONDS, self._now()
        return math.ceil((now + max(seconds, _FIRST_CHECK_SECONDS)) / beat) * beat - now
