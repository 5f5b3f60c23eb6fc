"""For other thresholds, the largest quota with which no job would have been refused."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import accumulate, compress
from operator import mul, not_
from typing import NamedTuple

from slingshot.admin.plan.replay import Tally
from slingshot.admin.sizing import advised_quota
from slingshot.config import Config
from slingshot.core.quota import Quota
from slingshot.core.shares import capacity
from slingshot.slurm.past_jobs import PastJob


class Candidate(NamedTuple):
    threshold: int
    eligible: Tally  # jobs that reach it, and that no rule denies
    peak_jobs: int
    # The largest hwcoll_addrs_per_job that fits beside the rules' own quotas. 0 if none does, and
    # None if it does not matter, because every such job has a rule and they all fit.
    largest_quota: int | None
    advised_quota: int | None
    advised_peak: int  # the most addresses reserved at once, with the advised quota


def candidates(
    config: Config,
    jobs: Sequence[PastJob],
    quotas: Sequence[Quota],
    progress: Callable[[int, int], None],
) -> list[Candidate]:
    """Powers of two up to the largest job, and the configured threshold."""
    smallest = min(config.hwcoll_num_nodes or 2, 2)
    events = _Events(
        (job, quota)
        for job, quota in zip(jobs, quotas, strict=True)
        if job.nodes >= smallest and (quota.addrs or not quota.rule)
    )
    largest = max(events.by_size, default=0)
    thresholds = {2**power for power in range(1, largest.bit_length())}
    thresholds |= {config.hwcoll_num_nodes} if 0 < config.hwcoll_num_nodes <= largest else set()
    found: list[Candidate] = []
    for threshold in sorted(thresholds):
        progress(len(found), len(thresholds))
        events.keep_from(threshold)
        found.append(_candidate(threshold, events, capacity(config)))
    return found


class _Events:
    """Starts and ends in order of time, in parallel arrays, since itertools is fast on those."""

    def __init__(self, jobs: Iterable[tuple[PastJob, Quota]]) -> None:
        self.by_size: dict[int, Tally] = defaultdict(Tally)
        self._nodes = nodes = array("q")
        # At a start, the addresses that a rule gives the job, and at its end their negative.
        self.by_rule = by_rule = array("q")
        self.jobs = changes = array("b")  # 1 at a start, and -1 at an end
        running: list[tuple[int, int, int]] = []  # a heap
        for job, quota in jobs:
            while running and running[0][0] <= job.start:
                _, size, addrs = heappop(running)
                nodes.append(size)
                by_rule.append(-addrs)
                changes.append(-1)
            addrs = quota.addrs if quota.rule else 0
            heappush(running, (job.end, job.nodes, addrs))
            nodes.append(job.nodes)
            by_rule.append(addrs)
            changes.append(1)
            self.by_size[job.nodes].add(job)

    def keep_from(self, threshold: int) -> None:
        if min(self.by_size) < threshold:
            self.by_size = {size: part for size, part in self.by_size.items() if size >= threshold}
            keep = bytes(map(threshold.__le__, self._nodes))
            # One at a time, so that only one copy adds to the peak of memory.
            self._nodes = array("q", compress(self._nodes, keep))
            self.by_rule = array("q", compress(self.by_rule, keep))
            self.jobs = array("b", compress(self.jobs, keep))

    def tally(self) -> Tally:
        parts = self.by_size.values()
        return Tally(sum(part.jobs for part in parts), sum(part.node_seconds for part in parts))


def _candidate(threshold: int, events: _Events, pool: int) -> Candidate:
    peak_jobs = max(accumulate(events.jobs))
    moments = {(0, peak_jobs)}  # of the addresses that rules give, and the jobs without a rule
    if any(events.by_rule):
        without_rule = map(mul, events.jobs, map(not_, events.by_rule))
        moments = set(zip(accumulate(events.by_rule), accumulate(without_rule), strict=True))

    def largest_within(room: int) -> int | None:
        if any(by_rule > room for by_rule, _ in moments):
            return 0
        return min(((room - by_rule) // jobs for by_rule, jobs in moments if jobs), default=None)

    advised = advised_quota(threshold, pool, largest_within)
    peak = max(by_rule + jobs * (advised or 0) for by_rule, jobs in moments)
    return Candidate(threshold, events.tally(), peak_jobs, largest_within(pool), advised, peak)
