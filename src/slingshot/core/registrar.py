"""Finds or creates a run's record at the fabric manager, trying again while time remains."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.runtime import Runtime
from slingshot.config.live import LiveConfig
from slingshot.core import policy
from slingshot.core.limits import Limits
from slingshot.core.pause import Pause
from slingshot.core.pool import Need, Pool, Room
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.setup import Finding, Setup, next_moment
from slingshot.core.wishes import least_to_accept, quota_for_new_record
from slingshot.errors import (
    Code,
    FabricError,
    FmFault,
    Refused,
    SlurmError,
    SlurmSetupError,
)
from slingshot.events import Event, Events, Reclaimed, Registered
from slingshot.fabric import Fabric
from slingshot.logs import Trouble
from slingshot.model import Job, Record, RecordName

T = TypeVar("T")

MAX_CONFLICTS = 3
# An outage that has lasted this long is no longer worth an `auto` step's whole wait.
_LASTING_SECONDS = 2
_MAX_HOLDERS = 10_000


class _Holder(NamedTuple):
    uid: int
    token_hash: int
    since: int


class Registrar:
    """The caller runs one method at a time for each job, so a job has one request in flight."""

    def __init__(
        self,
        config: LiveConfig,
        fabric: Fabric,
        pool: Pool,
        limits: Limits,
        events: Events,
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._fabric = fabric
        self._pool = pool
        self._limits = limits
        self._events = events
        self._trouble = Trouble("registering jobs", runtime.now)
        self._lock = threading.Lock()
        self._holders: dict[RecordName, _Holder] = {}  # who was given each record's token
        # Every job makes its own trial, so this turns nobody away, except after a Retry-After.
        self.breaker = CircuitBreaker(runtime, 0)
        self.pause: Pause | None = None
        events.subscribers.append(self._forget_deleted)

    def spare_from_outage(self, setup: Setup) -> None:
        """In a lasting outage, a step that can do without gets one try, and a short wait for it."""
        if self.pause:
            setup.outage = lambda: self._wait_in_pause(setup)
        elif self.breaker.seconds_down >= _LASTING_SECONDS and not setup.request.require:
            seconds = self._fabric.patience("GET")
            setup.outage = lambda: (seconds, error) if (error := self.breaker.error) else None

    def _wait_in_pause(self, setup: Setup) -> tuple[float, Refused] | None:
        """A job that has a record is still served, if the fabric manager is there to say so."""
        if not (pause := self.pause):
            return None
        seconds = setup.deadline.seconds if setup.request.require else self._fabric.patience("GET")
        return seconds, pause.refusal()

    def _refuse_if_paused(self) -> None:
        if pause := self.pause:
            raise pause.refusal()

    def read_ahead(self, setup: Setup, name: RecordName) -> None:
        """Reads what will probably be the record."""
        if self.pause:
            return  # a GET that hangs would hold up the refusal
        asked = next_moment()
        with suppress(FabricError):
            setup.siblings.finding = Finding(name, self._get(name), asked)

    def register(self, setup: Setup, name: RecordName, job: Job) -> Record:
        """The record, with a `limit` above 0. Raises Refused or TryAgain."""
        if self.breaker.error:
            self._refuse_if_paused()
        siblings, asked = setup.siblings, next_moment()
        earlier = siblings.finding if siblings.finding and siblings.finding.name == name else None
        is_same_question = earlier and earlier.asked > setup.arrived and earlier.wish == setup.wish
        if earlier and is_same_question and isinstance(earlier.outcome, Refused):
            raise earlier.outcome
        if not earlier or isinstance(earlier.outcome, Refused) or earlier.answered < setup.arrived:
            earlier = None
            if siblings.waiting > 1 and not setup.deadline.remaining:
                raise setup.why_late()  # nobody is listening, and a later step is waiting its turn
        try:
            record = self._keep_trying(setup, name, job, earlier)
        except Refused as refusal:
            siblings.finding = Finding(name, refusal, asked, wish=setup.wish)
            raise
        except FabricError:
            self._refuse_if_paused()
            raise
        if not earlier or record is not earlier.outcome:
            siblings.finding = Finding(name, record, asked)
        return record

    def _keep_trying(
        self, setup: Setup, name: RecordName, job: Job, earlier: Finding | None
    ) -> Record:
        conflicts = 0
        while True:
            try:
                # GET first, so that a restart never depends on how a second POST is treated.
                found = earlier.outcome if earlier else self._get(name)
                # A POST can bring somebody else's record too, so either kind is vetted.
                record = found if isinstance(found, Record) else self._create(setup, name, job)
                record = self._adopt(setup, name, job, record) or self._create(setup, name, job)
                if not record.token:
                    problem = "the fabric manager sent no usable sessionToken"
                    raise FabricError(problem, FmFault.BAD_REPLY)
                if not record.limit:
                    record = replace(record, limit=self._likely_limit(setup, name, job))
                self._remember(setup, name, record)
            except FabricError as error:
                conflicts += error.fault is FmFault.CONFLICT
                worth_it = error.transient and conflicts < MAX_CONFLICTS and not setup.outage()
                setup.last_error = error
                if not (worth_it and setup.deadline.pause(error.retry_after)):
                    self._trouble.report(error)
                    raise _as_told_to_user(error) from None
            except SlurmError as error:
                setup.last_error = error
                if isinstance(error, SlurmSetupError) or not setup.deadline.pause():
                    raise
            else:
                self._trouble.clear()
                return record
            earlier = setup.siblings.finding = None
            if setup.count and setup.count.done() and setup.count.exception():
                setup.count = None

    def _adopt(self, setup: Setup, name: RecordName, job: Job, record: Record) -> Record | None:
        """Returns None if the record was another user's, and has been deleted."""
        holder = self._holders.get(name)
        if not holder or holder.token_hash != hash(record.token):
            return record
        if holder.uid != setup.request.uid and holder.since > setup.arrived:
            raise Refused(Code.NOT_OWNER, f"job {name.job} is no longer of uid {setup.request.uid}")
        verdict = policy.judge(name, job, now=0, grace=0, listed=(), made_for=holder.uid)
        if verdict.fate is not policy.Fate.DELETE:
            return record
        # Another daemon may have replaced it since it was read.
        if (current := self._get(name)) and current.token == record.token:
            self._call(name, lambda: self._fabric.delete(str(name)))
            self._events.publish(Reclaimed(name, verdict.code, verdict.reason, owner=holder.uid))
            return None
        return current

    def _create(self, setup: Setup, name: RecordName, job: Job) -> Record:
        config = self._config.now
        quota = quota_for_new_record(config, job, setup.request)
        self._refuse_if_paused()
        need = Need(name, quota, least_to_accept(quota, setup.request), job.licences)
        setup.siblings.waits_for_slurm = lambda: self._pool.waits_for_slurm
        with self._pool.room_for(need, config, setup.deadline, setup.count) as room:
            record = self._post_until_it_fits(setup, need, room)
            room.addrs = record.limit
            self._limits.learn(name, record.limit)
        setup.made_with = quota
        self._events.publish(Registered(name, record.limit, job, quota.rule))
        return record if record.token else self._get(name) or record

    def _post_until_it_fits(self, setup: Setup, need: Need, room: Room) -> Record:
        reclaims, reclaimed, addrs = 0, False, room.addrs
        while True:
            setup.siblings.waits_for_slurm = lambda: False
            self._refuse_if_paused()  # a pause may have begun while room was being found
            try:
                return self._post(need.name, addrs, room)
            except FabricError as error:
                if error.transient or error.fault is FmFault.AUTH:
                    raise
                if addrs > need.least:
                    addrs = need.least  # our count was wrong, but the licences' part may fit
                    continue
                if reclaims:  # the deadline may pass during the next try
                    setup.last_error = _as_told_to_user(error)
                if reclaimed or (reclaims and not setup.deadline.pause()):
                    raise
            # A plain "no" may mean that ended jobs fill the pool. Anybody may have deleted
            # their records since, so we POST again whatever our own reclaim finds.
            setup.siblings.waits_for_slurm = lambda: self._pool.waits_for_slurm
            begun = None if reclaims else setup.count
            reclaims, reclaimed = reclaims + 1, self._pool.reclaim(setup.deadline, begun)

    def _post(self, name: RecordName, addrs: int, room: Room) -> Record:
        """Never rolls back: another daemon may have handed out the record's token already."""
        try:
            record = self._call(name, lambda: self._fabric.create(str(name), addrs))
        except FabricError as error:
            room.unanswered |= error.status in (0, 504) and not error.unsent
            if error.retry_after or error.fault is FmFault.AUTH or error.status == 429:
                raise
            if not (existing := self._get(name)):
                raise
            record, room.unanswered = existing, False
        return record if record.limit else replace(record, limit=addrs)

    def _get(self, name: RecordName) -> Record | None:
        return self._call(name, lambda: self._fabric.get(str(name)))

    def _call(self, name: RecordName, request: Callable[[], T]) -> T:
        return self.breaker.call(name, request, insist=True)

    def _likely_limit(self, setup: Setup, name: RecordName, job: Job) -> int:
        """For a fabric manager that does not show mcastLimit."""
        quota = choose_quota(self._config.now, JobFacts.of(job), setup.request.addrs)
        return self._limits.of(name) or quota.addrs or 1

    def _remember(self, setup: Setup, name: RecordName, record: Record) -> None:
        """Raises if another user got this token since `_adopt` looked, as when both POSTed."""
        self._limits.learn(name, record.limit)
        with self._lock:
            holder = self._holders.get(name)
            if not holder or holder.token_hash != hash(record.token):
                self._holders[name] = _Holder(setup.request.uid, hash(record.token), setup.arrived)
            elif holder.uid != setup.request.uid:
                problem = f"{name} was made for another user's job with the same id"
                raise FabricError(problem, FmFault.CONFLICT)
            if len(self._holders) > _MAX_HOLDERS:
                del self._holders[next(iter(self._holders))]

    def _forget_deleted(self, event: Event) -> None:
        if isinstance(event, Reclaimed) and event.step is None:
            with self._lock:
                self._holders.pop(event.name, None)


def _as_told_to_user(error: FabricError) -> Refused | FabricError:
    if error.fault is FmFault.POOL_FULL:
        return Refused(Code.POOL_FULL, f"no multicast addresses are free: {error}")
    return error
