"""What the daemon would have granted, had every job that was large enough asked at its start."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from slingshot.config import Config
from slingshot.core.quota import JobFacts, Quota, choose_quota
from slingshot.core.shares import capacity
from slingshot.slurm.past_jobs import PastJob

MAX_REFUSALS_LISTED = 1000


@dataclass(slots=True)
class Tally:
    jobs: int = 0
    node_seconds: int = 0

    def add(self, job: PastJob) -> None:
        self.jobs += 1
        self.node_seconds += job.node_seconds


class Refusal(NamedTuple):
    job: PastJob
    quota: Quota
    free: int  # addresses, when it started


@dataclass
class Replay:
    served: Tally = field(default_factory=Tally)
    refused: Tally = field(default_factory=Tally)
    too_small: Tally = field(default_factory=Tally)
    no_quota: Tally = field(default_factory=Tally)
    served_by_rule: dict[str | None, int] = field(default_factory=lambda: defaultdict(int))
    refused_by_rule: dict[str | None, int] = field(default_factory=lambda: defaultdict(int))
    refusals: list[Refusal] = field(default_factory=list)  # the first MAX_REFUSALS_LISTED
    peak: int = 0
    peak_time: int | None = None


def columns_needed(config: Config) -> set[str]:
    """sacct's columns that the rules depend on."""
    users = {user for rule in config.rules for user in rule.users}
    needed = {
        "Partition": any(rule.partitions for rule in config.rules),
        "QOS": any(rule.qos for rule in config.rules),
        "Account": any(rule.accounts for rule in config.rules),
        "User": not all(map(str.isdecimal, users)),
        "UID": any(map(str.isdecimal, users)),
    }
    return {column for column, is_needed in needed.items() if is_needed}


def quotas_of(config: Config, jobs: Sequence[PastJob]) -> list[Quota]:
    """Each job's quota, whether or not it reaches the threshold."""
    sizes = sorted({0, *(rule.min_nodes for rule in config.rules)})

    @cache  # a million jobs have few sets of names, and the rules tell few sizes apart
    def quota(names: tuple[str, ...], size: int) -> Quota:
        partition, qos, account, user, uid = names
        number = int(uid) if uid.isdecimal() and len(uid) <= 10 else None
        return choose_quota(config, JobFacts(size, partition, qos, account, user, number))

    return [quota(job.names, sizes[bisect_right(sizes, job.nodes) - 1]) for job in jobs]


def replay(
    config: Config, jobs: Sequence[PastJob], quotas: Sequence[Quota], result: Replay
) -> Iterator[tuple[int, int]]:
    """Fills in `result`, and yields the time and the addresses reserved at each change."""
    pool, threshold, reserved = capacity(config), config.hwcoll_num_nodes, 0
    running: list[tuple[int, int]] = []  # a heap of ends, with the addresses that each frees
    for job, quota in zip(jobs, quotas, strict=True):
        if not threshold or job.nodes < threshold:
            result.too_small.add(job)
            continue
        if not quota.addrs:
            result.no_quota.add(job)
            continue
        while running and running[0][0] <= job.start:
            end, addrs = heapq.heappop(running)
            reserved -= addrs
            if not running or running[0][0] != end:
                yield end, reserved
        if reserved + quota.addrs > pool:
            result.refused.add(job)
            result.refused_by_rule[quota.rule] += 1
            if len(result.refusals) < MAX_REFUSALS_LISTED:
                result.refusals.append(Refusal(job, quota, pool - reserved))
            continue
        heapq.heappush(running, (job.end, quota.addrs))
        reserved += quota.addrs
        result.served.add(job)
        result.served_by_rule[quota.rule] += 1
        if reserved > result.peak:
            result.peak, result.peak_time = reserved, job.start
        yield job.start, reserved
    for end, addrs in sorted(running):
        reserved -= addrs
        yield end, reserved
