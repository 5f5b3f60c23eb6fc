"""All that the daemon remembers of each job's present run. Forgetting it costs only a new query."""

import math
import threading
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slingshot.concurrency.runtime import next_moment
from slingshot.config import Config
from slingshot.errors import Refused
from slingshot.events import RunFacts
from slingshot.model import NEXT_STEP, Job, Record, RecordName, StepRequest, step_number
from slingshot.native.slots import Slot, SlotTable

# For this long after the fabric manager's last word on a record, its steps are answered at once.
FRESH_SECONDS = 2
# A younger step is presumed to be running, so that short steps side by side cost no query.
SUSPECT_AFTER_SECONDS = 3
_LEASE_PERIODS = 1.5  # a lease must outlast the sweep that renews it
MAX_STEPS = 1024  # in each table of one run


class Identity(NamedTuple):
    name: RecordName
    owner: int
    submitted: int

    @classmethod
    def of(cls, cluster: str, job: Job) -> "Identity | None":
        if not job.is_running:
            return None
        part = job.leader
        return cls(RecordName(cluster, part.leader, part.restarts), part.owner, part.submitted)

    def follows(self, other: "Identity | None") -> bool:
        if other and other.submitted == self.submitted:
            return other.owner == self.owner and other.name.run < self.name.run
        return not other or other.submitted < self.submitted


class Reading(NamedTuple):
    """What the fabric manager said of a record, or why it was not made."""

    name: RecordName
    outcome: Record | Refused | None  # None if there is no such record
    sent: float
    moment: int  # it serves the steps that came before this
    wish: object = None  # a refusal holds only for steps that ask for the same


class Denial(NamedTuple):
    """The rules give the run nothing."""

    expiry: float
    config: Config
    restart_hint: int
    reason: str


@dataclass(slots=True, eq=False)
class Run:
    """Its lease is in the slot table."""

    identity: Identity | None = None  # None unless Slurm last showed the job running
    asked: int = 0  # the moment at which Slurm was last asked,
    answered: int = 0  # and at which it answered
    doubted: int = 0  # the moment of the latest sign of another run
    heard: float = -math.inf  # when the fabric manager last confirmed the lease's token
    denial: Denial | None = None
    # Found ahead of a step, and kept for that step's event with the seconds that it took.
    ahead: tuple[RunFacts, float] | None = None
    ending_since: float | None = None  # the job is said to be ending
    # The requests under way, and what they share.
    waiting: int = 0
    reading: Reading | None = None
    confirmation: Future[Any] | None = None
    confirming_since: float = -math.inf
    is_surveying: bool = False  # its registration waits for a listing, and for Slurm's word on it
    # Its steps, by their ids. Take `Runs.lock` to use these tables.
    first_step: int = 0  # any lower id counts as used
    used: dict[int, bool] = field(default_factory=dict)  # the latest, and whether each is released
    open: dict[int, float] = field(default_factory=dict)  # may hold addresses, and since when
    hinted: dict[int, float] = field(default_factory=dict)  # said to be ending, and when
    complete: dict[int, int] = field(default_factory=dict)  # by Slurm's word; when each was created
    busy: float = -math.inf  # when a step was last granted or released
    last_look: float = -math.inf  # for dead steps
    is_looking: bool = False  # and steps wait for that
    # Its use of addresses, for the history.
    peak_in_use: int = 0
    readings: int = 0  # made before a release, only to see that use
    read_at: float = -math.inf

    def use(self, step: int, is_released: bool = False) -> None:
        self.used[step] = is_released or self.used.get(step, False)
        if len(self.used) > MAX_STEPS:
            del self.used[oldest := next(iter(self.used))]
            self.first_step = max(self.first_step, oldest + 1)

    def suspects(self, now: float) -> set[int]:
        """The steps that may have ended without a release."""
        old = {step for step, since in self.open.items() if since + SUSPECT_AFTER_SECONDS <= now}
        return old | self.hinted.keys() | self.complete.keys()

    def forget(self, steps: Iterable[int]) -> None:
        for step in list(steps):
            for table in self.open, self.hinted, self.complete:
                table.pop(step, None)


class Runs:
    """The table of runs, by job id. Safe for any number of threads, and never waits."""

    def __init__(self, config: Callable[[], Config], clock: Callable[[], float]) -> None:
        self._config = config
        self._clock = clock
        self.lock = threading.RLock()
        self._runs: dict[int, Run] = {}
        self._leases = SlotTable()
        self.get = self._runs.get

    def of(self, job: int) -> Run:
        """Makes it if need be. Hold `lock` until something keeps `tidy` from removing it."""
        return self._runs.get(job) or self._runs.setdefault(job, Run())

    def named(self, name: RecordName) -> Run | None:
        run = self._runs.get(name.job)
        return run if run and run.identity and run.identity.name == name else None

    def tidy(self, records: Container[RecordName], only: int | None = None) -> None:
        """Forgets runs that have no record, and that nothing is being done for."""
        with self.lock:
            for job in list(self._runs) if only is None else self._runs.keys() & {only}:
                run = self._runs[job]
                is_denied = run.denial and self._clock() < run.denial.expiry
                has_record = run.identity and run.identity.name in records
                if not (run.waiting or run.ending_since or is_denied or has_record):
                    del self._runs[job]
                    self._leases.drop(job)

    def identify(self, job: int, identity: Identity | None, asked: int) -> bool:
        """Takes Slurm's word on a job. False if it was asked for before a different one came."""
        with self.lock:
            run = self.of(job)
            if identity != run.identity:
                is_newer = asked > run.asked and identity and identity.follows(run.identity)
                if asked < run.answered and not is_newer:
                    return False
                self._leases.drop(job)
                run.identity, run.denial, run.ahead = identity, None, None
                run.used, run.open, run.hinted, run.complete = {}, {}, {}, {}
                run.peak_in_use = run.readings = 0
            run.asked, run.answered = max(run.asked, asked), next_moment()
            return True

    def end(self, job: int) -> None:
        """Takes a hint that the job has ended. No earlier query brings the lease back."""
        with self.lock:
            run = self.of(job)
            run.doubted, run.ending_since, run.denial = next_moment(), self._clock(), None
            self._leases.drop(job)

    def leased(self) -> list[int]:
        with self.lock:
            return self._leases.jobs()

    def slot(self, job: int) -> Slot | None:
        """The job's lease, valid or not."""
        with self.lock:
            return self._leases.get(job)

    def lease(self, request: StepRequest) -> Slot | None:
        """The asker's lease, unless it has run out or Slurm has yet to dispel a doubt."""
        with self.lock:
            slot, run = self._leases.get(request.job), self._runs.get(request.job)
            if not (slot and run) or slot.owner != request.uid or self._config().check_every_step:
                return None
            return slot if run.doubted < run.asked and self._clock() < slot.expiry else None

    def claim(self, request: StepRequest) -> Slot | None:
        """Like `lease`, for a step that has just come and may be a sign of another run."""
        with self.lock:
            slot, step = self._leases.get(request.job), step_number(request.step)
            if not slot or slot.owner != request.uid:
                return None
            run = self._runs[request.job]
            if request.step == NEXT_STEP:  # it gets no token, and the step itself will be tested
                if not run.used or request.restart_hint != slot.restart_hint:
                    run.doubted = next_moment()
                return self.lease(request)
            # Without a step number, nothing would show that the job has been requeued.
            if step is None:
                return None
            if not run.used:
                # The lease was made ahead of a step, so no id tells its run from the next one.
                run.first_step = step
                if not (request.wait and request.wait.is_ready):
                    run.doubted = next_moment()
            # Steps that start together come in any order, whereas a new run starts again from 0.
            is_used = step < run.first_step or step in run.used
            if is_used or request.restart_hint != slot.restart_hint:
                run.doubted = next_moment()
            run.use(step)
            return self.lease(request)

    def put_lease(
        self, request: StepRequest, identity: Identity, record: Record, since: float, heard: float
    ) -> None:
        """Slurm was asked about this step at `since`, and the fabric manager at `heard`."""
        name, step = identity.name, step_number(request.step)
        with self.lock:
            run = self.of(name.job)
            is_known = step is not None or request.step == NEXT_STEP
            if run.identity == identity and run.doubted < run.asked and is_known:
                if step is not None:
                    run.use(step)
                run.heard = heard
                if len(run.used) < MAX_STEPS:
                    run.first_step = min(run.used, default=0)
                holder = name.job, name.run, identity.owner, request.restart_hint, record.limit
                self._leases.put(Slot(*holder, 0, record.token))
                self.renew(name.job, since)

    def renew(self, job: int, since: float) -> None:
        with self.lock:
            if slot := self._leases.get(job):
                lifetime = self._config().cleanup_period * _LEASE_PERIODS
                slot.expiry = max(slot.expiry, since + lifetime)
                self._leases.put(slot)

    def hear(self, name: RecordName, token: str | None, sent: float) -> None:
        """Takes the fabric manager's word: None for no record, or else its token, if shown."""
        with self.lock:
            if (slot := self._leases.get(name.job)) and slot.run == name.run:
                if token in ("", slot.token):
                    self._runs[name.job].heard = max(self._runs[name.job].heard, sent)
                else:
                    self._leases.drop(name.job)

    def note_record(self, name: RecordName, record: Record, sent: float) -> None:
        """Only steps that hold addresses are worth watching, whoever has granted to them."""
        with self.lock:
            if run := self.named(name):
                held = {step for step in record.holding_steps if not run.used.get(step)}
                # One that was hinted at since the record was asked for may hold some by now.
                run.forget(s for s in run.suspects(sent) - held if run.hinted.get(s, sent) <= sent)
                run.open = dict.fromkeys(held, sent - SUSPECT_AFTER_SECONDS) | run.open

    def note_release(self, name: RecordName, step: int, uid: int) -> None:
        with self.lock:
            if (run := self.named(name)) and run.identity and uid in (0, run.identity.owner):
                run.forget([step])
                run.use(step, is_released=True)
                run.busy = self._clock()
