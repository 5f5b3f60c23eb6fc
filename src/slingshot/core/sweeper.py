"""The daemon's sweep: `Reconciler.sweep`, and what only a daemon can learn from it."""

from contextlib import suppress
from typing import NamedTuple

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.runtime import next_moment
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.core.context import Context
from slingshot.core.inventory import Usage
from slingshot.core.outage import Outage
from slingshot.core.picture import Errors, Picture
from slingshot.core.queue import Queue
from slingshot.core.reconcile import Reconciler, Report, Survey
from slingshot.core.run import Identity
from slingshot.errors import FabricError, Namesake, SlurmError
from slingshot.events import Sighting, Swept
from slingshot.logs import Trouble, log
from slingshot.model import Job, RecordName, describe_trial

# A name can be used again between two listings, with another quota.
REREADS_PER_SWEEP = 4


class SweepHealth(NamedTuple):
    last_good: float | None = None  # seconds since the epoch
    error: str | None = None  # of the latest sweep
    records: int = 0
    addresses_reserved: int = 0
    addresses_in_use: int = 0
    only_fm_failed: bool = False  # goes with `error`


class Sweeper:
    def __init__(self, core: Context, reconciler: Reconciler, queue: Queue, outage: Outage) -> None:
        self._core, self._runs, self._runtime = core, core.runs, core.runtime
        self._reconciler, self._queue, self._outage = reconciler, queue, outage
        self._trouble = Trouble("the sweep", core.runtime.now)
        self._failures = 0
        self._was_trial = self._warned_of_namesake = False
        self.timer = WorkQueue[None](self._take_turn, core.runtime)  # add None to sweep now
        self.health = SweepHealth()
        self.ours: set[RecordName] = set()  # the records that the last sweep kept
        self.others = Usage()  # all the rest of its listing
        # When it ended, and what kept it from listing the fabric or from asking Slurm.
        self.last_attempt: tuple[float | None, Exception | None] = None, None
        self._surveyed: tuple[Survey, float] | None = None  # and when its sweep began
        self._errors: list[Exception] = []  # of the latest sweep

    def picture(self) -> Picture:
        """As of the last sweep, and with what has been heard since. Asks nobody."""
        errors = [*self._errors, self._outage.error]
        of_fabric = next((str(it) for it in errors if isinstance(it, FabricError)), None)
        of_slurm = next((str(it) for it in errors if isinstance(it, SlurmError)), None)
        picture = Picture(errors=Errors(of_fabric, of_slurm))
        picture.add_settings(self._core)
        if self._surveyed:
            survey, since = self._surveyed
            picture.age_seconds = round(self._runtime.now() - since, 1)
            picture.add_records(self._core, survey)
        elif self._core.config.fm_url and not (of_fabric or of_slurm):
            picture.errors.fabric_manager = "the daemon has not finished its first sweep"
        return picture

    async def _take_turn(self, _: None) -> float:
        await self._core.workers.turn(lane="sweep")
        return self.sweep()

    def sweep(self) -> float:
        """One sweep, on this thread. Survives any error. Returns the seconds until the next."""
        started, errors = self._runtime.now(), list[Exception]()
        try:
            self._sweep(errors)
            self.last_attempt = self._runtime.now(), None
        except Exception as error:
            if isinstance(error, FabricError):
                self._outage.breaker.failed(None, error)
                self._outage.suspect()
            errors.insert(0, error)
            self.last_attempt = self._runtime.now(), error
        self._errors = errors
        self._runs.tidy(self._core.inventory)
        period = self._core.config.cleanup_period
        if not errors:
            self.health = self.health._replace(last_good=self._runtime.wall_time(), error=None)
            self._failures = 0
            self._trouble.clear()
            return started + period - self._runtime.now()
        only_fm = all(isinstance(error, FabricError) for error in errors)
        self.health = self.health._replace(error=str(errors[0]), only_fm_failed=only_fm)
        self._failures += 1
        for each in errors:
            self._trouble.report(each)
        return delay_after(self._failures + 2, period, runtime=self._runtime)

    def _sweep(self, errors: list[Exception]) -> None:
        began, cluster = self._runtime.wall_time(), self._core.cluster(fresh=True)
        if cluster.stock_plugin_active != self._was_trial:
            self._was_trial = cluster.stock_plugin_active
            trial = describe_trial(cluster.stock_threshold)
            log.info("%s", trial if self._was_trial else "the trial is over: serving every job")
        try:
            self._core.slurm.licences(fresh=True)
        except SlurmError as error:
            errors.append(error)  # only grants need the number
        if self._core.pause and (leased := self._runs.leased()):
            since, asked = self._runtime.now(), next_moment()
            for number, job in self._core.slurm.some_jobs(leased).items():
                if self._identify(cluster.name, number, job, asked):
                    self._runs.renew(number, since)
        since, report = self._runtime.now(), self._reconciler.sweep()
        self._outage.breaker.succeeded()
        if (strangers := len(report.survey.strangers)) and not self._warned_of_namesake:
            log.error("%s", Namesake(cluster.name, strangers))
        self._warned_of_namesake = bool(strangers)
        errors += report.errors
        self._learn_of_runs(report, since)
        self._count_others(report)
        self._surveyed = report.survey, since
        self._publish(report, began)

    def _identify(self, cluster: str, number: int, job: Job, asked: int) -> Identity | None:
        """The job's present run, unless it has none or a later query has found another."""
        if job.unreadable or (job and job.leader.leader != number):
            return None
        identity = Identity.of(cluster, job)
        return identity if self._runs.identify(number, identity, asked) else None

    def _learn_of_runs(self, report: Report, since: float) -> None:
        """Renews leases, and adopts what another daemon, or an earlier one, has registered."""
        survey, ledger, unknown = report.survey, self._core.ledger, {}
        for name in report.kept:
            job, record = survey.jobs[name.job], report.records.get(name)
            identity = self._identify(survey.cluster, name.job, job, survey.asked)
            # A record that could not be read may well be fine: its lease just runs out.
            if identity and identity.name == name and record:
                self._runs.renew(name.job, since)
                self._runs.note_record(name, record, since)
                is_open = survey.strangers or survey.untested or ledger.may_be_stocks(name)
                if record.token and not (name in ledger.entries or is_open):
                    unknown[identity] = record.token
        with suppress(SlurmError):  # the next sweep tries again
            self._adopt(unknown)
        for name in report.completing:
            if not (run := self._runs.get(name.job)) or run.ending_since is None:
                self._queue.job_ending(name)

    def _adopt(self, tokens: dict[Identity, str]) -> None:
        """Asks Slurm again: an id may have been given out anew before its record was read."""
        core, ids = self._core, {run.name.job for run in tokens}
        jobs = core.slurm.jobs(ids) if ids else {}
        for run, token in tokens.items():
            name, job = run.name, jobs[run.name.job]
            is_free = name in core.inventory and name not in core.ledger.entries
            if is_free and not core.ledger.strangers and Identity.of(name.cluster, job) == run:
                core.ledger.add(name, job, token, core.config.hwcoll_num_nodes)

    def _count_others(self, report: Report) -> None:
        inventory = self._core.inventory
        names = [name for name in inventory.others() if name not in report.kept]
        known = [name for name in names if inventory.limit(name)]
        inventory.read({*names}.difference(known[REREADS_PER_SWEEP:]))
        self.others = inventory.usage(names)

    def _publish(self, report: Report, began: float) -> None:
        survey, sightings, config = report.survey, {}, self._core.config
        reserved = in_use = 0
        for name in report.kept:
            if record := report.records.get(name):
                reserved, in_use = reserved + record.limit, in_use + record.addresses_in_use
            elif name in self._core.inventory:
                reserved += self._core.inventory.limit(name) or config.hwcoll_addrs_per_job
            numbers = (record.limit, record.addresses_in_use) if record else (None, None)
            sightings[name] = Sighting(survey.jobs[name.job], *numbers)
        self.ours = report.kept
        self.health = self.health._replace(
            records=len(report.kept), addresses_reserved=reserved, addresses_in_use=in_use
        )
        usage = config.pool_size, reserved, in_use
        self._core.events.publish(Swept(began, survey.cluster, sightings, *usage))
