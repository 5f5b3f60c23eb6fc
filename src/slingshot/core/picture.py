"""For `status`: sums up the inventory, and sets our records beside Slurm's word on their jobs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from slingshot.core.context import Context
from slingshot.core.deletion import Fate, Why
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.model import Record, RecordName, cluster_of, describe_trial, step_number


@dataclass
class OurRecord:
    """The fields are keys of `status --json`. What a source did not tell us is None."""

    name: str
    job: int
    run: int
    uid: int | None = None
    user: str | None = None  # left to the command, since the user database may hang
    state: str | None = None
    nodes: int | None = None
    licensed: bool | None = None
    orphan: bool | None = None
    reason: str | None = None
    reserved: int | None = None
    in_use: int | None = None
    steps: dict[str, int] | None = None  # the addresses that each holds
    rule: str | None = None  # the one that the job matches now; `reserved` is its real quota
    stranger: bool | None = None  # it is of another cluster with our name


@dataclass
class Usage:
    """The fields are keys of `status --json`."""

    cluster: str | None  # None for names that are no Slurm job's
    ours: bool
    records: int = 0
    reserved: int = 0
    in_use: int = 0


@dataclass
class Pool:
    size: int
    reserved: int  # includes `in_use`
    in_use: int
    free: int
    unread_records: int  # listed, but missing from these sums


@dataclass
class Licences:
    total: int
    addresses: int


@dataclass
class Errors:
    fabric_manager: str | None = None
    slurm: str | None = None


@dataclass
class Picture:
    """The fields are keys of `status --json`. A part whose source is down is None."""

    cluster: str | None = None
    pool: Pool | None = None
    licences: Licences | None = None
    clusters: list[Usage] | None = None
    records: list[OurRecord] | None = None
    errors: Errors = field(default_factory=Errors)
    pool_share: int | None = None  # None also if it is not set
    trial: str | None = None  # which jobs are served, while Slurm's own plugin has fm_url
    fm_url: str | None = None
    rules: int | None = None
    age_seconds: float | None = None  # of `pool`, `clusters` and `records`

    def add_settings(self, core: Context) -> None:
        config, total = core.config, core.slurm.known_licences
        self.fm_url, self.pool_share, self.rules = (
            config.fm_url,
            config.pool_share,
            len(config.rules),
        )
        if total is not None:
            self.licences = Licences(total, total * config.hwcoll_addrs_per_job)
        if cluster := core.slurm.known_cluster:
            self.cluster = cluster.name
            self.trial = describe_trial(cluster.stock_threshold) if core.is_trial else None

    def add_records(self, core: Context, survey: Survey | None, is_trial: bool = False) -> None:
        """Asks nobody. Without a survey no record is judged, and `is_trial` stands in for Slurm."""
        readings, stocks, reconciler = core.inventory.readings(), set(), Reconciler(core)
        if cluster := self.cluster:
            self.records = []
            for name in sorted(filter(None, (RecordName.parse(n, cluster) for n in readings))):
                row = _describe(name, readings[str(name)])
                if survey and name in survey.ours:
                    is_stocks = reconciler.is_stocks(survey, name)
                    _add_verdict(row, name, core, reconciler, survey)
                else:
                    is_stocks = core.ledger.may_be_stocks(name, is_trial)
                    if (run := core.runs.named(name)) and run.identity:  # registered since
                        row.uid, row.state = run.identity.owner, "RUNNING"
                        row.orphan = row.stranger = False
                stocks.add(row.name) if is_stocks else self.records.append(row)
        self.clusters = _usage_by_cluster(readings, cluster, stocks)
        reserved = sum(usage.reserved for usage in self.clusters)
        in_use = sum(usage.in_use for usage in self.clusters)
        size, unread = core.config.pool_size, sum(not record for record in readings.values())
        self.pool = Pool(size, reserved, in_use, max(size - reserved, 0), unread)


def _describe(name: RecordName, record: Record | None) -> OurRecord:
    row = OurRecord(str(name), name.job, name.run)
    if record:
        row.reserved, row.in_use = record.limit, record.addresses_in_use
        keys = sorted(record.steps, key=lambda key: (step_number(key) or 0, key))
        row.steps = {key: len(record.steps[key]) for key in keys if record.steps[key]}
    return row


def _add_verdict(
    row: OurRecord, name: RecordName, core: Context, reconciler: Reconciler, survey: Survey
) -> None:
    # The ledger drops an entry as soon as the record is read with another token.
    verdict = reconciler.judge(survey, name, row.steps is not None and name in core.ledger.entries)
    is_unknown = verdict.code in (Why.UNKNOWN, Why.NAMESAKE)
    row.orphan, row.reason = None if is_unknown else verdict.fate is Fate.DELETE, verdict.reason
    row.stranger = name in survey.strangers  # then our job with that id is not its job
    if (job := survey.jobs[name.job]) and not (job.unreadable or row.stranger):
        row.uid, row.state = job.leader.owner, job.leader.state
        row.nodes, row.licensed = job.nodes, job.licensed
        row.rule = choose_quota(core.config, JobFacts.of(job)).rule


def _usage_by_cluster(
    readings: Mapping[str, Record | None], ours: str | None, stocks: Collection[str]
) -> list[Usage]:
    """Ours comes first, even if it has no records, and then the largest.

    `stocks` are the records of Slurm's own plugin. They bear our cluster's name, but are not ours.
    """
    usages: dict[object, Usage] = {(ours, True): Usage(ours, True)} if ours else {}
    for name, record in readings.items():
        cluster = cluster_of(name)
        key = cluster, bool(ours) and cluster == ours and name not in stocks
        usage = usages.setdefault(key, Usage(*key))
        usage.records += 1
        if record:
            usage.reserved += record.limit
            usage.in_use += record.addresses_in_use
    return sorted(
        usages.values(), key=lambda u: (not u.ours, not u.cluster, -u.reserved, u.cluster)
    )
