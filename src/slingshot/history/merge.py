"""Joins the histories of a cluster's daemons, so that each run counts once.

Every daemon's sweep sees every record, but only the daemon that was asked knows a step's answer.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from slingshot.history.rows import ENDED, VANISHED, PoolSample, Run

_JOB, _TIME = attrgetter("job"), attrgetter("time")


def merge_runs(*histories: Iterable[Run]) -> Iterator[Run]:
    """Each history is ordered by job id, and so is the result. A job's runs come oldest first."""
    rows: list[Run] = []  # groupby takes twice as long
    for row in heapq.merge(*histories, key=_JOB):
        if rows and row.job != rows[0].job:
            if len(rows) == 1:
                yield rows.pop()
            else:
                yield from merge_job(rows)
                rows.clear()
        rows.append(row)
    yield from merge_job(rows)


def merge_job(rows: Iterable[Run]) -> list[Run]:
    """The runs of one job id, oldest first."""
    runs: list[Run] = []
    for row in sorted(rows, key=attrgetter("first_seen")):
        for index in reversed(range(len(runs))):
            if _is_same_run(runs[index], row):
                runs[index] = _joined(runs[index], row)
                break
        else:
            runs.append(row)
    return runs


def merge_pools(*histories: Iterable[PoolSample]) -> Iterator[PoolSample]:
    """Each history is ordered by time, and so is the result."""
    for _, samples in groupby(heapq.merge(*histories, key=_TIME), _TIME):
        yield PoolSample._make(map(max, zip(*samples, strict=True)))


def _is_same_run(earlier: Run, later: Run) -> bool:
    return (
        (earlier.cluster == later.cluster or not (earlier.cluster and later.cluster))
        and (
            (earlier.run == later.run or not (earlier.confirmed and later.confirmed))
            if earlier.uid == later.uid
            # A deletion whose owner is unknown belongs to whoever had that record.
            else later.uid is None and earlier.confirmed and earlier.run == later.run
        )
        and earlier.goes_on_at(later.first_seen)
    )


def _joined(a: Run, b: Run) -> Run:
    """`a` was seen first."""
    # The daemon that chose the rule knows most. The other may have seen the job only in sweeps.
    main, other = (b, a) if _knowledge(b) > _knowledge(a) else (a, b)
    deleted = b if _deletion_rank(b) > _deletion_rank(a) else a
    newest, older = (b, a) if (b.reserved_until or 0) > (a.reserved_until or 0) else (a, b)
    known_end = deleted.deleted_at if deleted.deleted_at and deleted.deleted_by else 0
    return Run(
        a.job,
        main.run,
        a.uid,
        a.cluster or b.cluster,
        a.first_seen,
        max(a.last_seen, b.last_seen),
        main.confirmed,
        main.user or other.user,
        main.account or other.account,
        main.partition or other.partition,
        main.qos or other.qos,
        main.nodes or other.nodes,
        other.rule if main.rule is None else main.rule,
        main.quota if newest.reserved_at is None else newest.quota,
        a.granted + b.granted,
        a.skipped + b.skipped,
        a.refusals_plus(b.refusal_counts) if b.refusals else a.refusals,
        main.last_refusal or other.last_refusal,
        min(filter(None, (a.reserved_at, b.reserved_at)), default=None),
        newest.reserved_until and max(newest.reserved_until, known_end),
        newest.held and (older.deleted_at or 0) < (newest.reserved_until or 0),
        max(a.samples, b.samples),
        max(a.peak_in_use, b.peak_in_use),
        deleted.deleted_at,
        deleted.deleted_by,
        deleted.deleted_code,
        deleted.deleted_reason,
        max((run.failure for run in (a, b) if run.failure is not None), default=None),
        deleted.deleted_user,
        (main if main.last_refusal else other).last_limit,
        max(a.longest_wait, b.longest_wait),
        (b if b.longest_wait > a.longest_wait else a).waited_for,
        max(filter(None, (a.ran_until, b.ran_until)), default=None),
        (a.followed or b.followed) and deleted.deleted_code not in ENDED,
    )


def _knowledge(run: Run) -> tuple[bool, bool, bool]:
    return run.confirmed, run.granted > 0, run.rule is not None


def _deletion_rank(run: Run) -> tuple[bool, float]:
    return run.deleted_code not in (None, VANISHED), run.deleted_at or 0
