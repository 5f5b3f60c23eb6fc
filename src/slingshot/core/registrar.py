"""Finds or creates a run's record at the fabric manager, trying again while time remains."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from slingshot.concurrency.runtime import next_moment
from slingshot.core import deletion
from slingshot.core.context import Context
from slingshot.core.inventory import token_of
from slingshot.core.outage import Outage
from slingshot.core.pool import Need, Pool, Room
from slingshot.core.quota import is_covered, least_to_accept, quota_for_new_record
from slingshot.core.reconcile import NO_JOB, Reconciler
from slingshot.core.run import FRESH_SECONDS, Identity, Reading
from slingshot.core.step import Step
from slingshot.errors import (
    Code,
    FabricError,
    FmFault,
    Limit,
    Refused,
    SlurmError,
    SlurmSetupError,
    TooSlow,
    TryAgain,
)
from slingshot.events import Reclaimed, Registered
from slingshot.logs import Trouble
from slingshot.model import Cluster, Job, Record, RecordName
from slingshot.slurm.source import readable

MAX_CONFLICTS = 3
# An outage that has lasted this long is no longer worth an `auto` step's whole wait.
_LASTING_SECONDS = 2
# If Slurm takes longer than this, there is no time to ask it twice in a row.
_SLOW_SLURM_SECONDS = 0.25
_OWN_SHARE = 1 / 3  # of a request's time, for retries, if its client has another daemon to ask


class Registrar:
    """The caller runs one method at a time for each job, so a job has one request in flight."""

    def __init__(self, core: Context, reconciler: Reconciler, outage: Outage) -> None:
        self._core, self._inventory, self._ledger = core, core.inventory, core.ledger
        self._reconciler, self._runtime = reconciler, core.runtime
        self._pool = Pool(core, reconciler)
        self._trouble = Trouble("registering jobs", core.runtime.now)
        self._outage, self.breaker = outage, outage.breaker

    def spare_from_outage(self, step: Step) -> None:
        """In a lasting outage, a step with another way out gets one try, and a short wait."""
        core, request, patience = self._core, step.request, self._core.fabric.patience("GET")
        has_other_way = request.has_other_daemon or request.will_ask_again or not request.require
        if core.pause:
            # A job that has a record is still served, if the fabric manager is there to say so.
            seconds = step.deadline.seconds if request.require else patience
            step.outage = lambda: (seconds, pause.refusal()) if (pause := core.pause) else None
        elif self.breaker.seconds_down >= _LASTING_SECONDS and has_other_way:
            step.outage = lambda: (patience, error) if (error := self.breaker.error) else None
        elif request.has_other_daemon:
            step.outage = partial(_failure_to_pass_on, step)

    def why_late(self, step: Step) -> TryAgain | Refused:
        if outage := step.outage():
            return outage[1]
        is_slurm_slow = not step.facts or (step.run.is_surveying and self._reconciler.asking_slurm)
        slow = "Slurm" if is_slurm_slow else "the fabric manager"
        problem = f"{slow} did not answer within {step.deadline.seconds:.1f} s"
        return step.last_error or TooSlow(problem, remedy="a later step may succeed")

    def read_ahead(self, step: Step, answer: Future[Any]) -> None:
        """Until Slurm's `answer` comes, finds out what `register` will probably need."""
        core, job, hint = self._core, step.request.job, step.request.restart_hint
        # In a pause, a GET that hangs would hold up the refusal.
        if core.pause or answer.done() or not step.deadline.remaining:
            return
        slot = core.runs.slot(job)
        run = slot.run if slot and slot.restart_hint == hint else hint
        try:
            name = RecordName(core.cluster().name, job, run)
        except SlurmError:
            return  # the answer will say so
        is_made = name in self._ledger.entries  # the best guess, if the record cannot be read
        with suppress(TryAgain):
            record = (self._shared_reading(step, name) or self._read(step, name)).outcome
            if isinstance(record, Record):
                is_made, is_ours = True, self._ledger.has(name, record.token)
            else:
                is_made, is_ours = False, self._ledger.is_established
            if not is_ours:
                step.survey = self._reconciler.surveys.ask(NO_JOB)
        patience = max(_SLOW_SLURM_SECONDS - step.deadline.spent, 0)
        with suppress(TryAgain):
            if not (is_made or self._runtime.wait(answer, patience)) and self._pool.is_tight():
                step.count = self._pool.reclaim()

    def register(self, step: Step, run: Identity, job: Job) -> tuple[Record, float]:
        """The record, with a `limit` above 0, and when it was read. Raises if there is none."""
        if self.breaker.error and not step.had_lease:
            self._refuse_if_paused()
        asked, reading = next_moment(), self._shared_reading(step, run.name)
        if reading and isinstance(reading.outcome, Refused):
            raise reading.outcome
        if not reading and step.run.waiting > 1 and not step.deadline.remaining:
            raise self.why_late(step)  # nobody is listening, and a later step is waiting its turn
        try:
            return self._keep_trying(step, run, job, reading)
        except Refused as refusal:
            # A later step may find room, if this one went by an early count or ran out of time.
            if step.deadline.remaining and not step.count:
                step.run.reading = Reading(run.name, refusal, 0, asked, (run, step.wish))
            raise

    def _keep_trying(
        self, step: Step, run: Identity, job: Job, reading: Reading | None
    ) -> tuple[Record, float]:
        conflicts = 0
        while True:
            if step.count and step.count.done() and step.count.exception():
                step.count = None  # its Retry-After may have passed while Slurm was asked
            try:
                # GET first, so that a restart never depends on how a second POST is treated.
                found = self._find_or_make(step, run, job, reading or self._read(step, run.name))
                self._trouble.clear()
                self._outage.dismiss()
                return found
            except FabricError as error:
                self._outage.suspect(error)
                conflicts += error.fault is FmFault.CONFLICT
                worth_it = error.transient and conflicts < MAX_CONFLICTS and not step.outage()
                step.last_error = error
                if not (worth_it and step.deadline.pause(error.retry_after)):
                    self._trouble.report(error)
                    self._refuse_if_paused()
                    raise _as_told_to_user(error) from None
            except SlurmError as error:
                step.last_error = error
                if isinstance(error, SlurmSetupError) or not step.deadline.pause():
                    raise
            finally:
                step.run.is_surveying = False
            reading = step.run.reading = step.survey = None

    def _find_or_make(
        self, step: Step, run: Identity, job: Job, reading: Reading
    ) -> tuple[Record, float]:
        name, record, sent = run.name, reading.outcome, reading.sent
        if isinstance(record, Record) and not self._ledger.has(name, record.token):
            self._refuse_if_stocks(name, job)
        for _ in range(MAX_CONFLICTS):
            if not isinstance(record, Record):
                sent, record = self._runtime.now(), self._create(step, run, job)
            if is_unproven := not self._ledger.has(name, token_of(record)):
                # It is another daemon's, or that of Slurm's own plugin, or else a namesake's.
                self._refuse_beside_namesake(step, name.cluster)
            if not step.deadline.remaining:  # Slurm's word is old, and nobody is waiting
                asked, now = next_moment(), readable(name.job, self._core.slurm.job(name.job))
                self._core.runs.identify(name.job, Identity.of(name.cluster, now), asked)
            if is_unproven:
                self._require_unchanged(name, record)
            self._refuse_if_over(step, run)
            entry = self._ledger.add(name, job, record.token, self._core.config.hwcoll_num_nodes)
            if entry.is_for(name, job):
                limit = record.limit or self._inventory.limit(name)  # it may not show mcastLimit
                record = replace(record, limit=limit or (step.facts and step.facts.limit) or 1)
                step.run.reading = Reading(name, record, sent, next_moment())
                return record, sent
            fate, code, reason = deletion.judge(name, job, now=0, grace=0, is_earlier_jobs=True)
            if fate is deletion.Fate.DELETE:
                self._require_unchanged(name, record)
                delete = Reclaimed(name, code, reason, owner=entry.owner)
                self.breaker.call(name.job, partial(self._reconciler.carry_out, delete))
                record = step.run.reading = None
        raise FabricError(f"{name} was made for another job with the same id", FmFault.CONFLICT)

    def _require_unchanged(self, name: RecordName, record: Record) -> None:
        """A sweep or another daemon may have deleted or replaced it since it was read."""
        if not (present := self._get(name)) or token_of(present) != record.token:
            raise FabricError(f"{name} was replaced while it was being read", FmFault.CONFLICT)

    def _refuse_beside_namesake(self, step: Step, cluster: str) -> None:
        step.run.is_surveying = True
        survey, step.survey = step.survey or self._reconciler.surveys.ask(NO_JOB), None
        if self._runtime.result(survey).has_strangers():
            raise Refused(
                Code.NAMESAKE,
                f"another cluster that is also called {cluster} has records at the fabric manager",
                remedy="an administrator should run `slingshot-admin doctor`",
            )
        step.run.is_surveying = False

    def _refuse_if_stocks(self, name: RecordName, job: Job) -> None:
        """The job is too small for Slurm's own plugin now, but may not always have been."""
        core = self._core
        if core.is_trial and not name.run and core.slurm.may_have_shrunk(job.leader):
            raise left_to_stock(core.slurm.cluster())

    def _refuse_if_over(self, step: Step, run: Identity) -> None:
        known = self._core.runs.get(run.name.job)
        if known and known.answered and (present := known.identity) != run:
            code = Code.NOT_OWNER if present and present.owner != run.owner else Code.NOT_RUNNING
            raise Refused(code, f"this run of job {step.request.job} has ended")

    def _refuse_if_paused(self) -> None:
        if pause := self._core.pause:
            raise pause.refusal()

    def _create(self, step: Step, run: Identity, job: Job) -> Record:
        config, name = self._core.config, run.name
        quota = quota_for_new_record(config, job, step.request)
        self._refuse_if_paused()
        if not self._ledger.is_established:
            self._refuse_beside_namesake(step, name.cluster)
        if step.give_way:
            step.give_way(is_covered(quota, step.request))
        need = Need(name, quota, least_to_accept(quota, step.request), job.licences)
        step.run.is_surveying = True
        try:
            with self._pool.room_for(need, config, step.deadline, step.count) as room:
                record, is_ours = self._post_until_it_fits(step, run, need, room)
                room.addrs = record.limit
        except Refused:
            if made := self._made_meanwhile(name):
                return made
            raise
        if is_ours and not record.token:
            record = self._get(name) or record
        self._inventory.note(
            name, record.token, next_moment(), read=replace(record, limit=room.addrs)
        )
        if is_ours and record.token:
            self._ledger.add(name, job, record.token, config.hwcoll_num_nodes)
        step.made_with, step.survey = quota, None
        self._core.events.publish(Registered(name, room.addrs, job, quota.rule))
        return record

    def _post_until_it_fits(
        self, step: Step, run: Identity, need: Need, room: Room
    ) -> tuple[Record, bool]:
        reclaims, reclaimed, addrs = 0, False, room.addrs
        while True:
            step.run.is_surveying = False
            # Either may have happened while room was being found.
            self._refuse_if_paused()
            self._refuse_if_over(step, run)
            try:
                return self._post(need.name, addrs, room)
            except FabricError as error:
                if error.transient or error.fault is FmFault.AUTH:
                    raise
                if addrs > need.least:
                    addrs = need.least  # our count was wrong, but the licences' part may fit
                    continue
                if reclaims:  # the deadline may pass during the next try
                    step.last_error = _as_told_to_user(error)
                if reclaimed or (reclaims and not step.deadline.pause()):
                    raise
            # A plain "no" may mean that ended jobs fill the pool. Anybody may have deleted
            # their records since, so we POST again whatever our own reclaim finds.
            step.run.is_surveying = True
            count = (not reclaims and step.count) or self._pool.reclaim()
            is_done = self._runtime.wait(count, step.deadline.remaining) and not count.exception()
            reclaims, reclaimed = reclaims + 1, is_done and count.result().complete

    def _post(self, name: RecordName, addrs: int, room: Room) -> tuple[Record, bool]:
        """Also says whether this POST has surely made the record.

        Never rolls back: another daemon may have handed out the record's token already.
        """
        record, is_ours = self._made_meanwhile(name), False
        try:
            if not record:
                create = partial(self._core.fabric.create, str(name), addrs)
                record, is_ours = self.breaker.call(name.job, create), True
        except FabricError as error:
            room.unanswered |= error.status in (0, 504) and not error.unsent
            if error.retry_after or error.fault is FmFault.AUTH or error.status == 429:
                raise
            if not (existing := self._get(name)):
                raise
            record, is_ours, room.unanswered = existing, False, False
        return record if record.limit else replace(record, limit=addrs), is_ours

    def _made_meanwhile(self, name: RecordName) -> Record | None:
        """Another daemon's record, if a listing showed one while room was being found."""
        return self._get(name) if name in self._inventory else None

    def _shared_reading(self, step: Step, name: RecordName) -> Reading | None:
        """What was found for another step of the job, if it is recent enough for this one."""
        reading, arrived = step.run.reading, self._runtime.now() - step.deadline.spent
        if not reading or reading.name != name or reading.moment < step.arrived:
            return None
        if isinstance(reading.outcome, Refused):
            is_same_question = step.facts and reading.wish == (step.run.identity, step.wish)
            return reading if is_same_question else None
        return reading if reading.sent >= arrived - FRESH_SECONDS else None

    def _read(self, step: Step, name: RecordName) -> Reading:
        sent = self._runtime.now()
        reading = step.run.reading = Reading(name, self._get(name), sent, next_moment())
        return reading

    def _get(self, name: RecordName) -> Record | None:
        try:
            return self.breaker.call(name.job, partial(self._inventory.get, name))
        except FabricError as error:
            self._outage.suspect(error)  # the caller may be reading ahead, and never try again
            raise


def left_to_stock(cluster: Cluster) -> Refused:
    return Refused(
        Code.STOCK_PLUGIN,
        "Slurm's own plugin is in charge of this job, and serves only srun's steps of "
        f"{cluster.stock_threshold} nodes or more",
        remedy="ours serves new jobs that are smaller than that",
    )


def _failure_to_pass_on(step: Step) -> tuple[float, TryAgain] | None:
    """A service that is only slow is waited for, but the next daemon may reach one that fails."""
    is_late = step.deadline.spent >= step.deadline.seconds * _OWN_SHARE
    return (0, step.last_error) if is_late and isinstance(step.last_error, TryAgain) else None


def _as_told_to_user(error: FabricError) -> Refused | FabricError:
    if error.fault is FmFault.POOL_FULL:
        reason = f"no multicast addresses are free: {error}"
        return Refused(Code.POOL_FULL, reason, limit=Limit.POOL)
    return error
