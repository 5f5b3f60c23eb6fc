"""The cleanup thread: a sweep every period, and a quick check of each job said to be ending."""

import math
from collections.abc import Callable
from typing import NamedTuple

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.runtime import Runtime
from slingshot.config.live import LiveConfig
from slingshot.core.leases import Check, Leases
from slingshot.core.limits import Limits
from slingshot.core.reconcile import Reconciler, Report
from slingshot.core.step_checks import StepChecks
from slingshot.errors import FabricError, SlurmError
from slingshot.events import Events, Sighting, Swept
from slingshot.logs import Trouble, log
from slingshot.model import RecordName
from slingshot.slurm import Slurm
from slingshot.slurm.source import FEW_JOBS

# The hint comes from the epilog, and a job stays COMPLETING until that has ended.
_FIRST_CHECK_SECONDS = 0.1
# For more than a few jobs, a check costs slurmctld its whole job list.
_COSTLY_CHECK_SECONDS = 1
_PAUSE_SECONDS = 0.5


class SweepHealth(NamedTuple):
    last_good: float | None = None  # seconds since the epoch
    error: str | None = None  # of the latest sweep
    records: int = 0
    addresses_reserved: int = 0
    addresses_in_use: int = 0
    only_fm_failed: bool = False  # goes with `error`


class Sweeper:
    def __init__(
        self,
        config: LiveConfig,
        slurm: Slurm,
        reconciler: Reconciler,
        leases: Leases,
        limits: Limits,
        grant_breaker: CircuitBreaker,
        step_checks: StepChecks,
        events: Events,
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._slurm = slurm
        self._reconciler = reconciler
        self._leases = leases
        self._limits = limits
        self._grant_breaker = grant_breaker
        self._step_checks = step_checks
        self._events = events
        self._runtime = runtime
        self._trouble = Trouble("the sweep", runtime.now)
        self._changed = runtime.condition()
        self._watched: dict[int, float] = {}  # ending jobs, and since when
        self._next_sweep = self._next_check = self._paused_until = 0.0
        self._failures = 0
        self._warned_of_stock_plugin = False
        self._life: object = None  # a thread runs while this is the one that it began with
        self.health = SweepHealth()
        self.ours: set[RecordName] = set()  # the records that the last sweep kept
        self.foreign: list[str] = []  # the other names in its listing
        # When it ended, and what kept it from listing the fabric or from asking Slurm.
        self.last_attempt: tuple[float | None, Exception | None] = None, None

    @property
    def _period(self) -> float:
        return self._config.now.cleanup_period

    def start(self) -> None:
        self._next_sweep = self._runtime.now()
        life = self._life = object()
        self._ended = self._runtime.background(lambda: self._run(life), "cleanup")

    def stop(self, timeout: float) -> None:
        with self._changed:
            life, self._life = self._life, None
            self._changed.notify_all()
        if life:
            self._runtime.wait(self._ended, timeout)

    def sweep_within(self, seconds: float) -> None:
        with self._changed:
            self._next_sweep = min(self._next_sweep, self._runtime.now() + seconds)
            self._changed.notify_all()

    def watch(self, job: int) -> None:
        """Asks for a check of the job soon. Hints that arrive together share one."""
        with self._changed:
            now = self._runtime.now()
            soon = now + self._shortest_wait()
            self._next_check = min(self._next_check, soon) if self._watched else soon
            self._watched[job] = now
            self._changed.notify_all()

    def sweep(self) -> None:
        """One whole sweep, on this thread. Survives any error."""
        started, began = self._runtime.now(), self._runtime.wall_time()
        self._next_sweep = math.inf  # so that a `sweep_within` from now on is not lost
        errors: list[Exception] = []
        try:
            self._leases.drop_expired()
            self._refresh_cluster()
            try:
                self._slurm.licences(fresh=True)
            except SlurmError as error:
                errors.append(error)  # only grants need the number
            leased, check = self._leases.jobs(), self._leases.check()
            moment, report = self._limits.moment(), self._reconciler.sweep()
            self._limits.learn_listing(moment, report.kept, report.records)
            self._update_leases(check, leased, report)
            self._step_checks.after_sweep(report, started)
            self._grant_breaker.succeeded()
            self._update_watched(started, set(self._watched), report.completing)
            errors += report.errors
            self._record_usage(report)
            self._events.publish(self._swept(began, report))
            self.last_attempt = self._runtime.now(), None
        except Exception as error:
            self._listing_failed(error)
            errors.insert(0, error)
            self.last_attempt = self._runtime.now(), error
        if errors:
            only_fm = all(isinstance(error, FabricError) for error in errors)
            self.health = self.health._replace(error=str(errors[0]), only_fm_failed=only_fm)
            self._failures += 1
            self._pause(errors)
            self.sweep_within(delay_after(self._failures + 2, self._period, runtime=self._runtime))
        else:
            self.health = self.health._replace(last_good=self._runtime.wall_time(), error=None)
            self._failures = 0
            self._trouble.clear()
            self.sweep_within(started + self._period - self._runtime.now())

    def check_watched(self) -> None:
        """Checks the watched jobs only, on this thread. Survives any error."""
        started = self._runtime.now()
        with self._changed:
            jobs = set(self._watched)
        try:
            report = self._reconciler.reclaim(jobs)
            errors: list[Exception] = [*report.errors]
            again = report.completing | {action.name.job for action, _ in report.failed}
        except Exception as error:
            self._listing_failed(error)
            errors, again = [error], set()  # the sweep takes over
        self._update_watched(started, jobs, again)
        if errors:
            self._pause(errors)

    def _run(self, life: object) -> None:
        while work := self._wait_for_work(life):
            work()

    def _wait_for_work(self, life: object) -> Callable[[], None] | None:
        with self._changed:
            while self._life is life:
                checks_first = self._watched and self._next_check < self._next_sweep
                due = max(
                    self._next_check if checks_first else self._next_sweep, self._paused_until
                )
                now = self._runtime.now()
                if due <= now:
                    return self.sweep if self._next_sweep <= now else self.check_watched
                self._changed.wait(due - now)
        return None

    def _pause(self, errors: list[Exception]) -> None:
        """Holds back checks and sweeps alike, but briefly: one bad record must not stop hints."""
        for error in errors:
            self._trouble.report(error)
        briefly = self._runtime.now() + min(self._period, _PAUSE_SECONDS)
        self._paused_until = max(self._paused_until, briefly, self._reconciler.bulk.paused_until)

    def _listing_failed(self, error: Exception) -> None:
        if isinstance(error, FabricError):
            self._grant_breaker.failed(None, error)
            self._paused_until = self._runtime.now() + error.retry_after

    def _refresh_cluster(self) -> None:
        conflict = self._slurm.cluster(fresh=True).stock_plugin_active
        if conflict and not self._warned_of_stock_plugin:
            log.error("granting nothing until fm_url is taken out of Slurm's SwitchParameters")
        self._warned_of_stock_plugin = conflict

    def _update_leases(self, check: Check, leased: list[int], report: Report) -> None:
        jobs = report.survey.jobs
        tokens = {
            name.job: (name, record.token)
            for name, record in report.records.items()
            if jobs[name.job].holds_nodes and name.run == jobs[name.job].leader.restarts
        }
        for name, token in tokens.values():
            self._leases.drop_if_reassigned(name.job, jobs[name.job])
            self._leases.renew(check, name, token)
        # A record that could not be read may well be fine: its lease just runs out.
        unread = {name.job for name in report.kept - report.records.keys()} if report.errors else ()
        for job in leased:
            slot = self._leases.get(job)
            if slot and job not in unread and (job not in tokens or tokens[job][1] != slot.token):
                self._leases.drop(job)

    def _update_watched(self, started: float, checked: set[int], again: set[int]) -> None:
        with self._changed:
            now = self._runtime.now()
            for job in checked - again:
                # A hint that came during the check may be about something that it did not see.
                if self._watched.get(job, now) < started:
                    del self._watched[job]
            for job in again:
                self._watched.setdefault(job, now)
            # The longer a job has been ending, the less often it is worth asking.
            youngest = now - max(self._watched.values(), default=now)
            self._next_check = now + max(youngest / 3, self._shortest_wait())

    def _shortest_wait(self) -> float:
        return _COSTLY_CHECK_SECONDS if len(self._watched) > FEW_JOBS else _FIRST_CHECK_SECONDS

    def _record_usage(self, report: Report) -> None:
        kept = report.kept
        self.ours, self.foreign = kept, report.survey.foreign
        records = [record for name, record in report.records.items() if name in kept]
        usual = self._config.now.hwcoll_addrs_per_job
        unread = kept - report.records.keys() if report.errors else ()
        guessed = sum(self._limits.of(name) or usual for name in unread)
        self.health = self.health._replace(
            records=len(kept),
            addresses_reserved=sum(record.limit for record in records) + guessed,
            addresses_in_use=sum(record.addresses_in_use for record in records),
        )

    def _swept(self, began: float, report: Report) -> Swept:
        survey, sightings = report.survey, {}
        for name in report.kept:
            record = report.records.get(name)
            numbers = (record.limit, record.addresses_in_use) if record else (None, None)
            sightings[name] = Sighting(survey.jobs[name.job], *numbers)
        usage = self.health.addresses_reserved, self.health.addresses_in_use
        return Swept(began, survey.cluster, sightings, self._config.now.pool_size, *usage)
