"""Counts jobs, their outcomes, node-hours and addresses, one job at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter

from slingshot.admin.report.reservations import Reservations
from slingshot.errors import Code
from slingshot.history.rows import Failure, Run, Use
from slingshot.text import user_name

GROUPINGS = "user", "account", "partition", "qos", "rule"
# What became of a job that lacked collectives, by `Run.has_failed`.
FATES = {True: "failed", False: "ran_without", None: "fate_unknown"}
# Fields of a Run that neither counting nor merging looks at, unless they are grouped by.
_UNNEEDED = {"user", "account", "partition", "qos", "deleted_reason", "deleted_user", "followed"}
_LEAST_WAIT_SECONDS = 1  # any `require` step spends a moment on its first request
_MOST_WAIT_SECONDS = 3600  # that add to node-hours, since a wait is only the client's word

Cause = tuple[str, str | None]  # a Code and, for POOL_FULL, the Limit if that is known


@dataclass(slots=True)
class Counts:
    # The jobs that were granted, by their Use.
    used: int = 0
    unused: int = 0
    too_short: int = 0
    refusals: Counter[str] = field(default_factory=Counter)  # of those that never were, by code
    fates: Counter[tuple[Cause, str]] = field(default_factory=Counter)
    address_seconds: float = 0
    eligible: float = 0  # node-seconds
    # Those of them without collectives. The cause is None if no step was refused or waited.
    missed: dict[Cause | None, float] = field(default_factory=lambda: defaultdict(float))
    # Jobs whose node-hours are unknown, by whether they were refused.
    left_out: Counter[bool] = field(default_factory=Counter)
    interrupted: int = 0  # runs that lacked collectives for an unknown part of their served time
    waited: int = 0
    longest_wait: float = 0
    at_quota: int = 0

    def __iadd__(self, other: "Counts") -> "Counts":
        for name in (one.name for one in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, dict):
                for key, amount in theirs.items():
                    ours[key] += amount
            else:
                setattr(self, name, max(ours, theirs) if name == "longest_wait" else ours + theirs)
        return self


class Tally:
    """A job counts in the period in which it first asked. Its hours count in whichever they fall.

    This runs for each of millions of jobs, so it compares where `min` and `max` would read better.
    """

    def __init__(self, since: int, until: int, by: str | None) -> None:
        self._since, self._until, self._group = since, until, _grouping(by)
        self.unneeded = _UNNEEDED - {by}
        self.groups: dict[str | None, Counts] = defaultdict(Counts)  # None where it is unknown
        # Jobs by quota, rule and peak use.
        self.peaks: dict[tuple[int, str | None, int], int] = defaultdict(int)
        self.first_seen, self.last_seen = float(until), float(since)
        self.reserved = Reservations(since, until)
        self._still_held: list[tuple[Run, Counts]] = []

    def add_all(self, runs: Iterable[Run], progress: Callable[[int], None]) -> None:
        """They come by job id, and a job's runs oldest first."""
        job: list[Run] = []
        for number, run in enumerate(runs):
            if not number % 20_000:
                progress(number)
            if not run.confirmed and not run.asked:
                continue  # anybody can send a request about any job id
            # Slurm gives an id out again, but then the count of requeues starts again too.
            if job and (run.job != job[-1].job or run.uid != job[-1].uid or run.run <= job[-1].run):
                self._add_job(job)
                job = []
            job.append(run)
        if job:
            self._add_job(job)
        for run, counts in self._still_held:
            if run.reserved_at and run.quota:
                counts.address_seconds += self.reserved.add(
                    run.reserved_at, self.last_seen, run.quota
                )

    def _add_job(self, runs: list[Run]) -> None:
        """A requeued job counts once, by the run that got furthest."""
        if (began := runs[0].first_seen) < self.first_seen:
            self.first_seen = began
        is_measured, wait, lacking = True, 0.0, None
        for run in runs:
            if run.last_seen > self.last_seen:
                self.last_seen = run.last_seen
            use, counts = run.use, self.groups[self._group(run)]
            if run.held:
                self._still_held.append((run, counts))
            elif (end := run.reserved_until) and (start := run.reserved_at) and run.quota:
                counts.address_seconds += self.reserved.add(start, end, run.quota)
            if (use or run.refusal) and not self._add_node_hours(run, use, counts):
                is_measured = False
            if run.longest_wait > wait:
                wait = run.longest_wait
            if run.failure == Failure.INTERRUPTED:
                counts.interrupted += 1
                lacking = lacking or run
            elif run.failure and run.has_failed:
                lacking = run
        if len(runs) > 1:
            run = max(reversed(runs), key=_progress)
            use, counts = run.use, self.groups[self._group(run)]
        if not is_measured:
            counts.left_out[any(one.refusal for one in runs)] += 1
        if began < self._since:
            return
        quota, peak = run.quota, run.peak_in_use
        if peak:
            counts.used += 1
        elif use is Use.UNUSED:
            counts.unused += 1
        elif use:
            counts.too_short += 1
        elif refusal := run.refusal:
            counts.refusals[refusal] += 1
        if quota and (peak or use is Use.UNUSED):
            self.peaks[quota, run.rule, peak] += 1
            if peak >= quota:
                counts.at_quota += 1
        if (lacking or not use) and (cause := _cause(lacking or run)):
            counts.fates[cause, FATES[(lacking or run).has_failed]] += 1
        if wait >= _LEAST_WAIT_SECONDS:
            counts.waited += 1
            counts.longest_wait = max(counts.longest_wait, wait)

    def _add_node_hours(self, run: Run, use: Use | None, counts: Counts) -> bool:
        """Of a run that asked. Returns False if its size or its end is unknown."""
        nodes, end = run.nodes, run.ran_until or (run.reserved_until if use else None)
        if not (nodes and end):
            return False
        cause = _cause(run) if run.refusals else None
        served_from = (run.reserved_at or run.first_seen) if use else end
        # What came before the record may have been steps too small to ask.
        start = run.first_seen if cause and not (use and run.skipped) else served_from
        if run.longest_wait >= _LEAST_WAIT_SECONDS:
            # A step is recorded when its wait ends.
            start -= min(run.longest_wait, _MOST_WAIT_SECONDS)
            cause = cause or ((run.waited_for, None) if run.waited_for else None)
        start = start if start > self._since else self._since
        end = end if end < self._until else self._until
        if start < end:
            counts.eligible += nodes * (end - start)
            served_until = end if run.held else run.deleted_at or end
            if served_from > start or served_until < end:
                served = max(min(served_until, end) - max(served_from, start), 0)
                counts.missed[cause] += nodes * (end - start - served)
        return True


def _grouping(by: str | None) -> Callable[[Run], str | None]:
    if by == "user":
        name_of = cache(user_name)
        return lambda run: run.user or (None if run.uid is None else name_of(run.uid))
    return attrgetter(by) if by else lambda _: None


def _cause(run: Run) -> Cause | None:
    code = run.own_refusal
    return (code, run.last_limit if code == Code.POOL_FULL else None) if code else None


def _progress(run: Run) -> tuple[int, bool, bool, bool]:
    return run.peak_in_use, run.use is Use.UNUSED, run.was_granted, run.asked
