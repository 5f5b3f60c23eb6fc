"""Past jobs, and how they are put together from sacct's rows, of which one job can have several."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice, pairwise
from operator import attrgetter, eq
from typing import NamedTuple

from slingshot.text import counted

NAMES = "Partition", "QOS", "Account", "User", "UID"
STILL_RUNNING = 2**62  # as a row's end


class PastJob(NamedTuple):
    """One run, which held its nodes from the second `start` up to but not including `end`."""

    start: int
    id: str
    end: int
    nodes: int  # at its start, which decides its quota
    names: tuple[str, ...]  # as in NAMES; empty for a column that was not asked for
    resizes: tuple[tuple[int, int], ...] = ()  # when, and how many nodes it gained

    @property
    def node_seconds(self) -> int:
        """Also right for a copy whose start or end was moved inwards."""
        start, _, end, nodes, _, resizes = self
        total = nodes * (end - start)
        for when, gain in resizes:
            total += gain * max(end - max(when, start), 0)
        return total


@dataclass
class PastJobs:
    jobs: list[PastJob] = field(default_factory=list)  # in order of their start
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    still_running: int = 0
    shared_ids: int = 0  # of arrays whose tasks are not told apart
    time_zone: str | None = None  # in which local times were read, if there were any
    doubts: list[str] = field(default_factory=list)  # what the rows left open, for the user


# By a row's id and end: True if its state says that the job was resized then, False if requeued.
Resized = Mapping[tuple[str, int], bool]


def is_part(job_id: str) -> bool:
    """Whether it names one task of an array, or one component."""
    return "_" in job_id or "+" in job_id


def join_rows(
    past: PastJobs, joints: list[int], resized: Resized, now: int, has_lengths: bool
) -> None:
    """Takes `past.jobs` as rows in the file's order, and leaves one job for each run.

    `joints` are the numbers of rows before each header but the first.
    """
    ids = sorted(filter(None, map(attrgetter("id"), past.jobs)))
    several = set(compress(ids, map(eq, ids, islice(ids, 1, None))))
    del ids
    plain, by_id, alike, rows = [], defaultdict(list), set(), iter(past.jobs)
    for first, stop in pairwise([0, *joints, len(past.jobs)]):
        seen = set()  # under one header, where sacct itself repeats no row
        for row in islice(rows, stop - first):
            if row.id in several or "+" in row.id or row.end == STILL_RUNNING:
                by_id[row.id].append(row)
                if (key := (row.id, row.start, row.nodes, has_lengths or row.end)) in seen:
                    alike.add(row.id)
                seen.add(key)
            else:
                plain.append(row)
    past.jobs = plain
    del rows, seen
    runs = by_id.pop("", [])
    runs += _runs_of_all(
        [_runs_of_one(one, resized, has_lengths) for one in by_id.values()], alike, past
    )
    runs = _join_components(runs)
    past.jobs += (run for run in runs if run.end != STILL_RUNNING)
    if running := [run for run in runs if run.end == STILL_RUNNING]:
        starts = (when for run in running for when, _ in ((run.start, 0), *run.resizes))
        end = max(now, max(starts) + 1, max(map(attrgetter("end"), past.jobs), default=0))
        past.jobs += (run._replace(end=end) for run in running)
        past.still_running = len(running)
    past.jobs.sort()


class _Runs(NamedTuple):
    """What the rows of one job id amount to."""

    rows: list[PastJob]
    runs: list[PastJob]
    repeated: int
    inner: list[PastJob]  # rows that start during a run


def _runs_of_all(found: list[_Runs], alike: set[str], past: PastJobs) -> list[PastJob]:
    """Rows of one id that overlap have two causes, and a file has one or the other.

    A spreadsheet takes the step 5001.0 for the number 5001. And exports often give all tasks of
    an array one id, so that even equal rows are different jobs.
    """
    are_steps = past.left_out["steps"] or all(map(_could_be_steps, found))
    jobs, steps, merged = [], 0, 0
    for rows, runs, repeated, inner in found:
        if inner and not are_steps:
            past.shared_ids += 1
            jobs += rows
        else:
            past.left_out["repeated"] += repeated
            steps += len(inner)
            merged += rows[0].id in alike and not is_part(rows[0].id)
            jobs += runs
    if steps:
        past.left_out["steps"] += steps
        past.doubts.append(
            f"{counted(steps, 'row')} began during a job with the same id, and counted as its "
            "step: a spreadsheet turns 5001.0 into 5001. sacct -X leaves steps out"
        )
    if merged:
        past.doubts.append(
            f"{counted(merged, 'job id')} had rows so alike that they counted as one job, though "
            "they may be tasks of an array. sacct -X gives each task its own JobID, and files "
            "that are joined should keep their headers"
        )
    if past.shared_ids:
        past.doubts.append(
            f"{counted(past.shared_ids, 'job id')} had rows that overlap, and each row counted as "
            "a job, like a task of an array. sacct -X gives each task its own JobID"
        )
    return jobs


def _runs_of_one(rows: list[PastJob], resized: Resized, has_lengths: bool) -> _Runs:
    def order(row: PastJob) -> tuple[int, ...]:
        resize = row.end if resized.get((row.id, row.end)) else STILL_RUNNING
        return row.start, resize, -row.nodes, -row.end if has_lengths else row.end == STILL_RUNNING

    runs: list[PastJob] = []
    inner = []
    seen: set[tuple[int, int, int]] = set()
    repeated = size = 0
    for row in sorted(rows, key=order):
        # Files of consecutive periods both hold the jobs that ran across the boundary.
        # With Elapsed instead of End, the earlier file has only the length so far.
        if (row.start, row.nodes, STILL_RUNNING if has_lengths else row.end) in seen:
            repeated += 1
            continue
        seen |= {(row.start, row.nodes, row.end), (row.start, row.nodes, STILL_RUNNING)}
        if runs and _goes_on(run := runs[-1], size, row, resized.get((row.id, run.end))):
            resizes = *run.resizes, (run.end, row.nodes - size)
            runs[-1] = run._replace(end=row.end, resizes=resizes)
        elif runs and run.start < row.start < row.end < run.end == STILL_RUNNING:
            runs[-1:] = run._replace(end=row.start), row  # requeued after a file was saved
        elif runs and row.start < run.end:
            inner.append(row)
            continue
        else:
            runs.append(row)
        size = row.nodes
    return _Runs(rows, runs, repeated, inner)


def _goes_on(run: PastJob, size: int, row: PastJob, was_resized: bool | None) -> bool:
    """A resize ends a job's row. The next starts then or, as on Slurm 22.05, when the job did."""
    if was_resized is None:
        has_shrunk = row.start == run.start and row.end > run.end and row.nodes < size
        return has_shrunk or row.start == run.end
    return was_resized and row.start in (run.start, run.end) and row.end >= run.end


def _could_be_steps(found: _Runs) -> bool:
    """A run has only one step 0, which starts during it but may outlast it."""
    return len(found.inner) <= len(found.runs)


def _join_components(runs: Iterable[PastJob]) -> list[PastJob]:
    """Makes one job of each heterogeneous one."""
    jobs = []
    parts: dict[tuple[str, int], list[PastJob]] = {}
    for run in sorted(runs):
        leader, plus, _ = run.id.partition("+")
        if plus:
            # Components start together, but their rows can be a second apart.
            second = next((s for s in (1, 2) if (leader, run.start - s) in parts), 0)
            parts.setdefault((leader, run.start - second), []).append(run)
        else:
            jobs.append(run)
    return [*jobs, *map(_whole_job, parts.values())]


def _whole_job(parts: Sequence[PastJob]) -> PastJob:
    leader = min(parts, key=lambda part: (len(part.id), part.id))
    end, nodes = max(part.end for part in parts), sum(part.nodes for part in parts)
    resizes = [resize for part in parts for resize in part.resizes]
    resizes += (
        (part.end, -part.nodes - sum(gain for _, gain in part.resizes))
        for part in parts
        if part.end < end
    )
    job_id = leader.id.partition("+")[0]
    return PastJob(parts[0].start, job_id, end, nodes, leader.names, tuple(resizes))
