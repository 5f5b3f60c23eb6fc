"""Counts what is reserved at the fabric manager, record by record, each at its own quota."""

from typing import NamedTuple

from slingshot.concurrency.backoff import short_delay_after
from slingshot.concurrency.runtime import Runtime
from slingshot.config.live import LiveConfig
from slingshot.core.limits import Limits
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.reconcile import Reconciler
from slingshot.core.shares import Reservation, Shares
from slingshot.errors import FabricError
from slingshot.fabric import Fabric
from slingshot.model import FINISHED_STATES, PENDING_STATES, Job, Record, RecordName
from slingshot.slurm import Slurm

_READS = 4
# Slurm lists the licences of an ended or requeued job too, though it has passed them on.
_WITHOUT_LICENCES = FINISHED_STATES | PENDING_STATES


class Count(NamedTuple):
    """What the pool holds once ended jobs' records have been deleted."""

    began: float
    ours: dict[RecordName, Reservation]
    foreign_addresses: int
    complete: bool  # False if a DELETE failed that might work next time


class Census:
    def __init__(
        self,
        config: LiveConfig,
        fabric: Fabric,
        slurm: Slurm,
        reconciler: Reconciler,
        limits: Limits,
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._fabric = fabric
        self._slurm = slurm
        self._reconciler = reconciler
        self._limits = limits
        self._runtime = runtime
        self._foreign_limits: dict[str, int] = {}

    def count(self) -> Count:
        """Deletes ended jobs' records first. Raises TryAgain."""
        began, moment = self._runtime.now(), self._limits.moment()
        report = self._reconciler.reclaim(hurried=True)
        survey, kept = report.survey, report.kept
        shares = Shares(self._config.now, self._slurm.licences())
        unknown = {str(name): name for name in kept if not self._limits.of(name)}
        read = self._read(sorted(unknown)) if shares.is_counted else {}
        kept -= {unknown[text] for text, record in read.items() if not record}
        records = {unknown[text]: record for text, record in read.items() if record}
        self._limits.learn_listing(moment, kept, records)
        ours = {name: self._reservation(name, survey.jobs[name.job]) for name in kept}
        # Without licences nothing is promised, and the fabric manager guards the whole pool.
        foreign = self._foreign_addresses(survey.foreign) if shares.licences else 0
        return Count(began, ours, foreign, not any(error.transient for _, error in report.failed))

    def _reservation(self, name: RecordName, job: Job) -> Reservation:
        addrs = self._limits.of(name)
        if not addrs:  # so take the most that it could have been given
            config = self._config.now
            cap = choose_quota(config, JobFacts.of(job)).cap if job else 0
            addrs = max(cap, config.hwcoll_addrs_per_job, 1)
        holding = (part for part in job.parts if part.state not in _WITHOUT_LICENCES)
        return Reservation(addrs, sum(part.licences for part in holding))

    def _foreign_addresses(self, names: list[str]) -> int:
        """What others have reserved. A record's quota does not change, so each is read once."""
        known = self._foreign_limits
        limits = {name: known[name] for name in names if known.get(name)}
        for name, record in self._read([name for name in names if name not in limits]).items():
            limits[name] = record.limit if record else 0
        self._foreign_limits = limits
        # Another scheduler's record may be closed to us, or odd. That must not stop our jobs, so
        # it counts as one of our quotas until it can be read.
        return sum(limits.get(name, self._config.now.hwcoll_addrs_per_job) for name in names)

    def _read(self, names: list[str]) -> dict[str, Record | None]:
        """Leaves out those that cannot be read. None is a record that has gone."""
        found: dict[str, Record | None] = {}
        for reads in range(_READS):
            if not names:
                break
            if reads:
                self._runtime.sleep(short_delay_after(reads, self._runtime))
            outcomes, names = self._reconciler.bulk.each("GET", self._fabric.get, names), []
            for name, outcome in outcomes.items():
                if not isinstance(outcome, FabricError):
                    found[name] = outcome
                elif outcome.transient and not outcome.timed_out:
                    names.append(name)
        return found
