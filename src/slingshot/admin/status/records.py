"""Sums up the fabric's records, and sets ours beside what Slurm says of their jobs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from slingshot.config import Config
from slingshot.core.deletion import Fate, Verdict, Why
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.errors import FabricError
from slingshot.model import Job, Record, RecordName, cluster_of, step_number
from slingshot.text import user_name

# Each listed record, or the error from reading it.
Readings = Mapping[str, Record | FabricError]


@dataclass
class OurRecord:
    """The fields are keys of `status --json`. What a source did not tell us is None."""

    name: str
    job: int
    run: int
    uid: int | None = None
    user: str | None = None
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


def describe(
    config: Config,
    name: RecordName,
    record: Record | None,
    job: Job | None,
    verdict: Verdict | None,
) -> OurRecord:
    row = OurRecord(str(name), name.job, name.run)
    if record:
        row.reserved, row.in_use = record.limit, record.addresses_in_use
        keys = sorted(record.steps, key=lambda key: (step_number(key) or 0, key))
        row.steps = {key: len(record.steps[key]) for key in keys if record.steps[key]}
    if job and not job.unreadable:
        leader = job.leader
        row.uid, row.user, row.state = leader.owner, user_name(leader.owner), leader.state
        row.nodes = job.nodes
        row.licensed = job.licensed
        row.rule = choose_quota(config, JobFacts.of(job)).rule
    if verdict:
        is_unknown = verdict.code in (Why.UNKNOWN, Why.NAMESAKE)
        row.orphan = None if is_unknown else verdict.fate is Fate.DELETE
        row.reason = verdict.reason
    return row


def usage_by_cluster(
    readings: Readings, ours: str | None, stocks: Collection[str] = ()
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
        if isinstance(record, Record):
            usage.reserved += record.limit
            usage.in_use += record.addresses_in_use
    return sorted(
        usages.values(), key=lambda u: (not u.ours, not u.cluster, -u.reserved, u.cluster)
    )
