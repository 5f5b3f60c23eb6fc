"""Reads the fabric's records, and sets ours beside what Slurm says of their jobs."""

import pwd
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from slingshot import policy
from slingshot.backoff import Gate
from slingshot.config import Config
from slingshot.core.reconcile import Progress
from slingshot.errors import FabricError
from slingshot.model import Job, Record, RecordName, step_number
from slingshot.policy import Fate, Verdict

K = TypeVar("K")
T = TypeVar("T")

# What each name that is still there gave.
Readings = Mapping[str, Record | FabricError]

_CLUSTER_PART = re.compile(r"(.+)-[0-9]+(?:-r[0-9]+)?")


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


@dataclass
class Usage:
    """The fields are keys of `status --json`."""

    cluster: str | None  # None for names that are no Slurm job's
    ours: bool
    records: int = 0
    reserved: int = 0
    in_use: int = 0


def side_by_side(
    config: Config, request: Callable[[K], T], items: Sequence[K], progress: Progress
) -> dict[K, T | FabricError]:
    """One request for each item, within `fm_connections`. In an outage the rest fail at once."""
    gate = Gate(time.monotonic, cap=config.cleanup_period)
    timeouts: list[FabricError] = []

    def attempt(item: K) -> T | FabricError:
        try:
            # Each of the gate's trial requests would keep the user waiting for another fm_timeout.
            return timeouts[0] if timeouts else gate.call(lambda: request(item))
        except FabricError as error:
            if error.timed_out:
                timeouts.append(error)
            return error

    outcomes: dict[K, T | FabricError] = {}
    with ThreadPoolExecutor(config.fm_connections) as pool:
        for item, outcome in zip(items, pool.map(attempt, items), strict=True):
            outcomes[item] = outcome
            progress(len(outcomes), len(items))
    return outcomes


def describe(
    name: RecordName, record: Record | None, job: Job | None, verdict: Verdict | None
) -> OurRecord:
    row = OurRecord(str(name), name.job, name.run)
    if record:
        row.reserved, row.in_use = record.limit, record.addresses_in_use
        keys = sorted(record.steps, key=lambda key: (step_number(key) or 0, key))
        row.steps = {key: len(record.steps[key]) for key in keys if record.steps[key]}
    if job:
        leader = policy.leader_of(job)
        row.uid, row.user, row.state = leader.owner, user_name(leader.owner), leader.state
        row.nodes = sum(part.nodes for part in job)
        row.licensed = any(part.licensed for part in job)
    if verdict:
        row.orphan = None if verdict.code == "unknown" else verdict.fate is Fate.DELETE
        row.reason = verdict.reason
    return row


def usage_by_cluster(readings: Readings, ours: str | None) -> list[Usage]:
    """Ours comes first, even if it has no records, and then the largest."""
    usages: dict[str | None, Usage] = {ours: Usage(ours, True)} if ours else {}
    for name, record in readings.items():
        cluster = cluster_of(name)
        usage = usages.setdefault(cluster, Usage(cluster, False))
        usage.records += 1
        if isinstance(record, Record):
            usage.reserved += record.limit
            usage.in_use += record.addresses_in_use
    return sorted(
        usages.values(), key=lambda u: (not u.ours, not u.cluster, -u.reserved, u.cluster)
    )


def cluster_of(name: str) -> str | None:
    match = _CLUSTER_PART.fullmatch(name)
    return match[1] if match and RecordName.parse(name, match[1]) else None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
