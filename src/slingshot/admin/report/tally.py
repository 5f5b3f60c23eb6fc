"""Counts jobs, their outcomes and their addresses, one job at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from slingshot.history.rows import Run, Use
from slingshot.text import user_name

GROUPINGS = "user", "account", "partition", "qos", "rule"
_QUOTA_BITS = 32


@dataclass(slots=True)
class Counts:
    uses: Counter[Use] = field(default_factory=Counter)  # of the jobs that were granted
    refusals: Counter[str] = field(default_factory=Counter)  # of those that never were, by code
    address_seconds: float = 0

    def __iadd__(self, other: "Counts") -> "Counts":
        self.uses += other.uses
        self.refusals += other.refusals
        self.address_seconds += other.address_seconds
        return self


class Tally:
    """A job counts in the period in which it first asked. Its addresses count while it had them."""

    def __init__(self, since: int, until: int, by: str | None) -> None:
        self._since, self._until, self._by = since, until, by
        self.groups: dict[str | None, Counts] = defaultdict(Counts)  # None where it is unknown
        self.peaks: dict[int, Counter[int]] = defaultdict(Counter)  # jobs by quota and peak use
        self.first_seen, self.last_seen = float(until), float(since)
        self._changes: list[int] = []
        self._still_held: list[Run] = []
        self._user_name = cache(user_name)

    def add_all(self, runs: Iterable[Run]) -> None:
        """They come by job id, and a job's runs oldest first."""
        job: list[Run] = []
        for run in runs:
            if not run.confirmed and not run.asked:
                continue  # anybody can send a request about any job id
            # Slurm gives an id out again, but then the count of requeues starts again too.
            if job and (run.job != job[-1].job or run.uid != job[-1].uid or run.run <= job[-1].run):
                self._add_job(job)
                job = []
            job.append(run)
        if job:
            self._add_job(job)
        for run in self._still_held:
            self._add_reservation(run, self.last_seen)

    def levels(self) -> Iterator[tuple[float, int]]:
        """The time, and the addresses reserved, after each change."""
        self._changes.sort()
        level = 0
        for change in self._changes:
            moment, quota = divmod(change, 1 << _QUOTA_BITS)
            level += quota if moment & 1 else -quota
            yield (moment >> 1) / 1000, level

    def _add_job(self, runs: list[Run]) -> None:
        """A requeued job counts once, by the run that got furthest."""
        for run in runs:
            if run.last_seen > self.last_seen:
                self.last_seen = run.last_seen
            if run.held:
                self._still_held.append(run)
            elif run.reserved_until:
                self._add_reservation(run, run.reserved_until)
        if runs[0].first_seen < self.first_seen:
            self.first_seen = runs[0].first_seen
        if runs[0].first_seen < self._since:
            return
        best = runs[0] if len(runs) == 1 else max(reversed(runs), key=_progress)
        if use := best.use:
            self.groups[self._group(best)].uses[use] += 1
            if use is not Use.TOO_SHORT and best.quota:
                self.peaks[best.quota][best.peak_in_use] += 1
        elif refusal := best.refusal:
            self.groups[self._group(best)].refusals[refusal] += 1

    def _group(self, run: Run) -> str | None:
        if self._by == "user" and not run.user and run.uid is not None:
            return self._user_name(run.uid)
        name: str | None = self._by and getattr(run, self._by)
        return name

    def _add_reservation(self, run: Run, end: float) -> None:
        if not (run.reserved_at and run.quota):
            return
        start, end = max(run.reserved_at, self._since), min(end, self._until)
        if start <= end and start < self._until:
            self.groups[self._group(run)].address_seconds += run.quota * (end - start)
            # One integer takes a third of a tuple's memory. The lowest bit of the moment puts an
            # end before a start of the same millisecond.
            began = int(start * 1000)
            ended = max(int(end * 1000), began + 1)
            self._changes.append((began << 1 | 1) << _QUOTA_BITS | run.quota)
            self._changes.append(ended << 1 << _QUOTA_BITS | run.quota)


def _progress(run: Run) -> tuple[int, bool, bool, bool]:
    return run.peak_in_use, run.use is Use.UNUSED, run.was_granted, run.asked
