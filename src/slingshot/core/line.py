"""The line of steps that wait for trouble to end. None holds a thread, and few cost a request.

While there is a pause, or the fabric manager or Slurm is down, nobody tries. Otherwise steps try in
the order in which they began to wait, at a pace that quickens with each answer. Of those that wait
for room in the pool, the first tries, and after it only those that need less.
"""

import bisect
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.core.context import Context, Pause
from slingshot.core.grant import RETRY_SECONDS, Grants, check_asker
from slingshot.core.outage import Outage
from slingshot.core.quota import JobFacts, choose_quota, is_covered, least_to_accept
from slingshot.core.step import Step
from slingshot.errors import (
    Code,
    Refused,
    SlingshotError,
    SlurmError,
    code_of,
    is_passing,
    limit_of,
)
from slingshot.events import RunFacts
from slingshot.model import NO_DAEMON, Grant, StepRequest, Wait, Waiting
from slingshot.slurm.source import readable

MAX_WAITING = 4096
MAX_TRYING = 16
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.01, 0.5  # between the starts of two tries
_MAX_BACKOFF_SECONDS = 3  # between one job's tries
_TICK_SECONDS = 0.2
_PASSING_SECONDS = 1  # after a step has found no room, for which smaller ones may pass it
RETURN_SECONDS = 2  # within which every client that has lost its daemon asks again
_TOLD_PER_TICK = 50  # of a new cause, since each comes straight back
# Often enough to end a cancelled job's wait within a second, but for a tenth of the time at most.
_POLL_SECONDS, _POLL_SHARE, _MAX_POLL_SECONDS = 0.5, 0.1, 10


@dataclass(slots=True)
class _Job:
    """What a job's steps share. It outlasts their holds, which clients renew."""

    failures: int = 0
    failed_at: float = -math.inf
    due: float = 0
    is_trying: bool = False
    # The rest waits for Slurm's word.
    is_covered: bool | None = None  # its licences pay for its addresses
    addrs: int = 0  # the fewest that will do
    has_record: bool = False


@dataclass(slots=True, eq=False)
class Waiter:
    request: StepRequest
    began: float
    ends: float
    cause: SlingshotError  # of the same code as its client last heard
    due: float
    job: _Job
    # A grant, or else why the client should hear from us: a new cause, or one that will not pass.
    outcome: Future[Grant | None] = field(default_factory=Future)
    facts: RunFacts | None = None

    @property
    def needs_room(self) -> bool:
        is_full = isinstance(self.cause, Refused) and self.cause.code == Code.POOL_FULL
        return is_full and not self.job.has_record


class Line:
    def __init__(self, core: Context, grants: Grants, outage: Outage) -> None:
        self._core, self._grants, self._outage = core, grants, outage
        self._now = core.runtime.now
        self.capacity = MAX_WAITING
        self._lock = threading.Lock()
        self._waiters: list[Waiter] = []  # oldest first
        self._per_user: Counter[int] = Counter()
        self._jobs: dict[Hashable, _Job] = {}
        self._trying = 0
        self._gap, self._last_try = MAX_GAP_SECONDS, 0.0
        self._is_slurm_down = False
        self._born = self._now()
        self.turns = WorkQueue[None](self._take_turn, core.runtime)
        self.polls = WorkQueue[None](self._poll, core.runtime)

    def waiting(self) -> list[Waiting]:
        """Oldest first."""
        now = self._now()
        return [
            Waiting(*one.request[:3], now - one.began, max(one.ends - now, 0), code_of(one.cause))
            for one in self._waiters.copy()
        ]

    def join(self, request: StepRequest, wait: Wait) -> Waiter:
        """Never waits. Call `leave` unless the outcome comes. Raises Refused."""
        now, uid = self._now(), request.uid
        cause = Refused(wait.cause, "its turn had not come")
        # After a restart the line forms again, and the first to come back need not be the first.
        due = max(now + _TICK_SECONDS, self._born + RETURN_SECONDS)
        with self._lock:
            # The share shrinks as the line fills, so that a newcomer always finds room.
            if (mine := self._per_user[uid]) >= self.capacity - len(self._waiters):
                raise Refused(Code.BUSY, f"uid {uid} already has {mine} steps waiting")
            self._per_user[uid] += 1
            job = self._jobs.setdefault(_job_key(request), _Job())
            waiter = Waiter(request, now - wait.spent, now + wait.left, cause, due, job)
            bisect.insort(self._waiters, waiter, key=lambda one: one.began)
            is_only = len(self._waiters) == 1
        if is_only:
            self.turns.add(None, _TICK_SECONDS)
            self.polls.add(None, _TICK_SECONDS)
        return waiter

    def leave(self, waiter: Waiter) -> bool:
        """Returns whether it was still in line."""
        with self._lock:
            if is_there := waiter in self._waiters:
                self._waiters.remove(waiter)
                self._per_user[waiter.request.uid] -= 1
        return is_there

    def admit(self, job: int, wait: Wait, is_late: bool) -> Callable[[bool], None]:
        """For a try from outside the line. Returns its `give_way`, or raises why it is in vain."""
        is_back = wait.cause and not wait.is_ready
        if is_back and (obstacle := self._obstacle(job, self._core.pause, self._outage.error)):
            raise obstacle.with_traceback(None)
        # Steps that got no answer, in a restart or a flood, come back together and again and again.
        if is_late or (wait.cause == NO_DAEMON and not wait.is_ready):
            raise Refused(Code.QUEUED, "the daemon is serving the steps that it has kept waiting")
        return partial(self._give_way, job, self._now() - wait.spent, False)

    def _obstacle(
        self, job: int, pause: Pause | None, outage: SlingshotError | None, has_record: bool = False
    ) -> SlingshotError | None:
        """What a try of this job's would run into, if that is known without one."""
        if pause:
            is_served = self._core.runs.slot(job) or (has_record and not outage)
            return None if is_served else pause.refusal()
        return outage

    def _give_way(self, job: int, began: float, is_in_line: bool, covered: bool) -> None:
        """Before a job is registered. Raises Refused if a step that began earlier goes first."""
        earlier = [w for w in self._waiters.copy() if w.began < began and w.request.job != job]
        if rivals := [w for w in earlier if w.needs_room and w.job.is_covered in (covered, None)]:
            reason = f"{len(rivals)} step(s) began to wait for room earlier, and go first"
            raise Refused(Code.POOL_FULL, reason, limit=limit_of(rivals[0].cause))
        ahead = sum(not (w.needs_room or w.job.failures or w.job.is_trying) for w in earlier)
        if ahead and not is_in_line:
            raise Refused(Code.QUEUED, f"{ahead} step(s) that began to wait earlier go first")

    async def _take_turn(self, _: None) -> float | None:
        now, due = self._now(), self._find_due()
        if due and self._trying < MAX_TRYING and now >= self._last_try + self._gap:
            # One that keeps failing where others do not must not use up their turns.
            if self._try(next((one for one in due if one.job.failures < 2), due[0])):
                self._last_try = now
            else:
                return MIN_GAP_SECONDS
        if not self._waiters:
            return None
        return min(self._gap, _TICK_SECONDS) if due else _TICK_SECONDS

    def _find_due(self) -> list[Waiter]:
        """Those that may try now, oldest first. Tells the others of a new cause."""
        now, told = self._now(), 0
        # Read once, or their end in the middle of the line would let a later step go first.
        pause, outage = self._core.pause, self._outage.error
        is_general = pause or self._outage.seconds_down
        due: list[Waiter] = []
        # For each share of the pool: a step that needs this much stays behind an earlier one.
        too_much: dict[bool | None, float] = dict.fromkeys([True, False, None], math.inf)
        for waiter in self._waiters.copy():
            number, job = waiter.request.job, waiter.job
            if obstacle := self._obstacle(number, pause, outage, job.has_record):
                if is_general:  # so no job is to blame for its failures
                    job.failures, self._gap = 0, MAX_GAP_SECONDS
                if code_of(obstacle) == code_of(waiter.cause):
                    waiter.cause = obstacle
                elif told < _TOLD_PER_TICK and not job.is_trying:
                    told += 1
                    self._finish(waiter, obstacle)
                continue
            if waiter.needs_room:
                if job.addrs >= min(too_much[job.is_covered], too_much[None]):
                    continue
                may_be_passed = now < job.failed_at + _PASSING_SECONDS
                too_much[job.is_covered] = job.addrs if may_be_passed else 0
                if job.is_covered is None:
                    continue  # it is not known whom it would pass
            is_in_vain = self._is_slurm_down and not self._core.runs.slot(number)
            if max(waiter.due, job.due) <= now and not (job.is_trying or is_in_vain):
                due.append(waiter)
        return due

    def _try(self, waiter: Waiter) -> bool:
        """Returns whether that takes any request."""
        request, deadline = waiter.request, Deadline(RETRY_SECONDS, self._core.runtime)
        give_way = partial(self._give_way, request.job, waiter.began, True)
        try:
            if grant := self._grants.from_lease(request):
                self._finish(waiter, grant)
                return False
            step = self._grants.set_up(request, deadline, None if waiter.needs_room else give_way)
        except Refused as refusal:
            self._finish(waiter, refusal)
            return False
        with self._lock:
            waiter.job.is_trying = True
            self._trying += 1
        step.outcome.add_done_callback(lambda _: self._judge_try(waiter, step))
        return True

    def _judge_try(self, waiter: Waiter, step: Step) -> None:
        outcome: Grant | Exception | None
        try:
            outcome = self._grants.answer(step)
        except Exception as error:
            outcome = error
        waiter.facts, job = step.facts or waiter.facts, waiter.job
        with self._lock:
            # A refusal is an answer too: only a service that fails should be spared.
            has_failed = isinstance(outcome, Exception) and not isinstance(outcome, Refused)
            gap = self._gap * 2 if has_failed else self._gap / 2
            self._gap = min(max(gap, MIN_GAP_SECONDS), MAX_GAP_SECONDS)
            self._trying -= 1
        if isinstance(outcome, SlingshotError) and is_passing(outcome):
            job.failures, job.failed_at = job.failures + 1, self._now()
            delay = delay_after(job.failures, _MAX_BACKOFF_SECONDS, runtime=self._core.runtime)
            job.due = job.failed_at + delay
            if code_of(outcome) == code_of(waiter.cause):
                waiter.cause, job.is_trying = outcome.with_traceback(None), False
                return
        else:
            job.failures = 0
        self._finish(waiter, outcome)
        job.is_trying = False
        self.turns.add(None, MIN_GAP_SECONDS)

    def _finish(self, waiter: Waiter, outcome: Grant | Exception | None) -> None:
        if not self.leave(waiter):
            return
        if isinstance(outcome, Exception):
            waiter.outcome.set_exception(outcome)
        else:
            waiter.outcome.set_result(outcome)

    def _forget_idle_jobs(self) -> None:
        with self._lock:
            for key in self._jobs.keys() - {_job_key(waiter.request) for waiter in self._waiters}:
                if self._jobs[key].due < self._now() - RETURN_SECONDS:
                    del self._jobs[key]

    async def _poll(self, _: None) -> float | None:
        """Asks Slurm about all the waiting jobs at once: nothing else tells srun of a scancel."""
        await self._core.workers.turn(lane="line")
        self._forget_idle_jobs()
        began, waiters, config = self._now(), self._waiters.copy(), self._core.config
        try:
            ids = {waiter.request.job for waiter in waiters}
            jobs = self._core.slurm.some_jobs(ids) if ids else {}
        except SlurmError:
            self._is_slurm_down = True
            return 2 * _POLL_SECONDS
        self._is_slurm_down, seconds, threshold = False, self._now() - began, self._core.threshold
        for waiter in waiters:
            request, job = waiter.request, jobs[waiter.request.job]
            try:
                check_asker(request, readable(request.job, job))
                run = job.leader.leader, job.leader.restarts
                waiter.job.has_record = bool(self._core.ledger.entry_of(*run))
                if job.leader.leader == request.job and job.nodes < threshold(*run):
                    self._finish(waiter, None)
                elif waiter.job.is_covered is None:
                    quota = choose_quota(config, JobFacts.of(job), request.addrs)
                    waiter.job.addrs = least_to_accept(quota, request)
                    waiter.job.is_covered = is_covered(quota, request)
            except Refused as refusal:
                self._finish(waiter, refusal)
            except SlurmError:
                waiter.job.is_covered = bool(waiter.job.is_covered)  # it must not block both shares
        rest = min(max(seconds / _POLL_SHARE, _POLL_SECONDS), _MAX_POLL_SECONDS)
        return rest if self._waiters else None


def _job_key(request: StepRequest) -> Hashable:
    """Another user's requests, or a step's own wish, must not count against the job."""
    return request.job, request.uid, request.addrs
