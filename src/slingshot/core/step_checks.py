"""Checks between sweeps for steps that have ended without a release. Internal.

Two things prompt a check: a grant to a job that has an older step unreleased, whose srun may have
been killed, and the hint that an asynchronous step is ending. Neither waits, and neither is
evidence: the reconciler asks Slurm. Forgetting anything here only leaves a step to the sweep.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from slingshot.concurrency.retry_queue import RetryQueue
from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Workers
from slingshot.core.reconcile import Reconciler, Report
from slingshot.logs import Trouble
from slingshot.model import step_number

# A younger step is presumed to be running, so that short steps side by side cost no query.
SUSPECT_AFTER_SECONDS = 3
# Time for a release that the grant overtook to arrive, and for Slurm to catch up with the prompt.
_SETTLE_SECONDS = 0.2
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 1, 15  # between two checks of one job
_GAP_OF_ALL_SECONDS = 0.25  # between any two checks
_FOLLOW_HINT_SECONDS = 60
_MAX_STEPS = 4096  # of one job
_THREADS = 4


@dataclass(slots=True, eq=False)
class _Run:
    name: str
    owner: int
    touched: float
    open: dict[str, float] = field(default_factory=dict)  # unreleased steps, and since when
    ending: dict[str, float] = field(default_factory=dict)  # hinted at, and when
    prompted_by: str | None = None  # the latest grant, until a check has answered it
    prompted_at: float = 0  # the first such grant
    last_check: float = -math.inf
    queued: "_Check | None" = None


@dataclass(slots=True, eq=False)
class _Check:
    run: _Run
    has_turn: bool = False


class _Plan(NamedTuple):
    due: float
    suspects: set[str]


class StepChecks:
    def __init__(self, reconciler: Reconciler, runtime: Runtime) -> None:
        self._reconciler = reconciler
        self._now = runtime.now
        self._trouble = Trouble("checking for ended steps", runtime.now)
        self.workers = Workers("step check", _THREADS, runtime)
        self.queue = RetryQueue(self._attempt, self._submit, runtime)
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}  # by the record's name
        self._next_turn = 0.0

    def granted(self, name: str, step: str, owner: int) -> None:
        now = self._now()
        with self._lock:
            if not (run := self._runs.get(name)):
                run = self._runs[name] = _Run(name, owner, now)
            run.owner, run.touched = owner, now
            if run.open or run.ending:
                if not run.prompted_by:
                    run.prompted_at = now
                run.prompted_by = step
                self._queue(run)
            # Slurm can give no evidence about a step that it has not numbered.
            if step.isdecimal() and len(run.open) < _MAX_STEPS:
                run.open[step] = now

    def released(self, name: str, step: str, uid: int) -> None:
        with self._lock:
            if (run := self._runs.get(name)) and run.owner == uid:
                run.open.pop(step, None)

    def ending(self, name: str, step: str) -> None:
        with self._lock:
            if (run := self._runs.get(name)) and len(run.ending) < _MAX_STEPS:
                run.ending[step] = self._now()
                self._queue(run)

    def after_sweep(self, report: Report, started: float) -> None:
        """Forgets ended jobs, and learns of steps that another daemon or an earlier one served."""
        kept, now = {str(name) for name in report.kept}, self._now()
        freed = {(action.name, action.step) for action in report.done}
        with self._lock:
            self._runs = {
                name: run
                for name, run in self._runs.items()
                if name in kept or run.touched >= started
            }
            for name, record in report.records.items():
                if not (job := report.survey.jobs[name.job]).holds_nodes:
                    continue
                run = self._runs.setdefault(str(name), _Run(str(name), job.leader.owner, now))
                for step, addresses in record.steps.items():
                    if (name, step) in freed:
                        run.open.pop(step, None)
                    elif addresses and step_number(step) is not None:
                        run.open.setdefault(step, now)

    def _queue(self, run: _Run) -> None:
        if not run.queued:
            run.queued = _Check(run)
            self.queue.add(run.queued, _SETTLE_SECONDS)
        elif run.ending and not run.queued.has_turn:
            self.queue.hurry(run.queued)  # to be planned afresh

    def _submit(self, check: _Check, attempt: Callable[[], None]) -> None:
        self.workers.submit(attempt, check.run.owner)

    def _attempt(self, check: _Check) -> float | None:
        run, now = check.run, self._now()
        with self._lock:
            plan = None if self.queue.stopping else _plan(run, now)
            if not plan:
                run.queued = run.prompted_by = None
                return None
            if plan.due > now:
                check.has_turn = False
                return plan.due - now
            if not check.has_turn:
                check.has_turn, turn = True, max(now, self._next_turn)
                self._next_turn = turn + _GAP_OF_ALL_SECONDS
                if turn > now:
                    return turn - now
            check.has_turn, run.last_check, prompt = False, now, run.prompted_by
        try:
            empty = self._reconciler.release_dead_steps(run.name, plan.suspects)
            self._trouble.clear()
        except Exception as error:
            self._trouble.report(error)
            empty = set()
        with self._lock:
            for step in empty:
                run.open.pop(step, None)
                run.ending.pop(step, None)
            # If Slurm was not asked, younger steps may yet need a check.
            if run.prompted_by == prompt and plan.suspects - empty:
                run.prompted_by = None
        return _MIN_GAP_SECONDS


def _plan(run: _Run, now: float) -> _Plan | None:
    """None if there is nothing to check. The longer a step has lived, the rarer the checks."""
    for step in [step for step, at in run.ending.items() if now - at > _FOLLOW_HINT_SECONDS]:
        run.open[step] = run.ending.pop(step)

    def after_gap(since: float, least: float) -> float:
        return run.last_check + min(max((run.last_check - since) / 2, least), _MAX_GAP_SECONDS)

    times, old = [], {}
    if hints := run.ending.values():
        times.append(max(after_gap(max(hints), _MIN_GAP_SECONDS), min(hints) + _SETTLE_SECONDS))
    if run.prompted_by:
        earlier = {step: at for step, at in run.open.items() if step != run.prompted_by}
        old = {step: at for step, at in earlier.items() if at + SUSPECT_AFTER_SECONDS <= now}
        settled = run.prompted_at + _SETTLE_SECONDS
        if hints:  # a step manager gives evidence only while it has a step, as it will now
            times.append(max(run.last_check + _MIN_GAP_SECONDS, settled))
        if old:
            times.append(max(after_gap(max(old.values()), SUSPECT_AFTER_SECONDS), settled))
        elif earlier:
            times.append(min(earlier.values()) + SUSPECT_AFTER_SECONDS)
    return _Plan(min(times), {*old, *run.ending}) if times else None
