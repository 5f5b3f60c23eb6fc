"""Puts a report together, as the document that `report --json` prints."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from slingshot.admin.report.advice import advise, jobs_of
from slingshot.admin.report.coverage import coverage
from slingshot.admin.report.sources import Sources
from slingshot.admin.report.tally import FATES, Counts, Tally
from slingshot.admin.timeline import peaks_over_time
from slingshot.history.marks import MAX_LAG_SECONDS, Period
from slingshot.history.merge import merge_pools, merge_runs
from slingshot.history.rows import Use
from slingshot.protocol.health import Document

_USE_CAVEAT = (
    "Use is only sampled, and libfabric 2.0 and later may free addresses before they are seen. "
    "So peaks are lower bounds, and a job that was never seen to use any may have done so."
)


def make_report(
    sources: Sources, since: int | None, until: int, by: str | None, progress: Callable[[int], None]
) -> Document:
    """Without `since`, the period begins with the history."""
    readers, tally, now = sources.readers.values(), Tally(since or 0, until, by), time.time()
    # A daemon that is recording may have last said so just before a short period.
    marks = [reader.marks(since - MAX_LAG_SECONDS if since else 0, until) for reader in readers]
    runs = (reader.runs(since or 0, until, unneeded=tally.unneeded) for reader in readers)
    tally.add_all(merge_runs(*runs), progress)
    samples = list(merge_pools(*(reader.pool(since or 0, until) for reader in readers)))
    # Pruning moves the beginning of a history on from when it was created.
    watched_since = max(min(r.created for r in readers), samples[0].time if samples else 0)
    marked = (m.ended if m.kind == Period.LOST else m.began for some in marks for m in some)
    known_since = min(tally.first_seen, watched_since, *marked)
    begin = since or int(known_since)
    timeline = peaks_over_time(tally.reserved.levels(), begin, until)
    total = Counts()
    for counts in tally.groups.values():
        total += counts
    named = tally.groups.items() if by else ()
    # A group may have only jobs whose every step was skipped.
    groups = [{"name": name, **_figures(counts)} for name, counts in named if counts != Counts()]
    groups.sort(key=lambda row: (-row["address_hours"], -row["jobs"]["asked"], row["name"] or ""))
    report = {
        "cluster": sources.cluster,
        "since": begin,
        "until": until,
        "known_since": max(int(known_since), begin),
        "histories": list(sources.readers),
        "problems": sources.problems,
        **coverage(marks, since or known_since, until, now),
        **_figures(total),
        "pool": {
            "size": samples[-1].size if samples else None,
            "peak_reserved": tally.reserved.peak,
            "peak_time": int(tally.reserved.peak_time) if tally.reserved.peak else None,
            "peak_in_use": max((sample.in_use for sample in samples), default=0),
            "reserved_over_time": [[round(moment, 3), level] for moment, level in timeline],
        },
        "quotas": list(_quotas(tally)),
        "use_caveat": _USE_CAVEAT,
        "by": by,
        "groups": groups,
    }
    return report | {"advice": advise(report)}


def _figures(counts: Counts) -> Document:
    uses = {str(use): getattr(counts, use) for use in Use}
    granted, refused, causes = sum(uses.values()), counts.refusals.total(), _causes(counts)
    served = max(counts.eligible - sum(counts.missed.values()), 0)
    return {
        "jobs": {
            "asked": granted + refused,
            "granted": granted,
            "refused": refused,
            **uses,
            **{fate: sum(cause[fate] for cause in causes) for fate in FATES.values()},
            "waited": counts.waited,
            "at_quota": counts.at_quota,
        },
        "refusals": dict(counts.refusals.most_common()),
        "causes": causes,
        "longest_wait": round(counts.longest_wait, 3),
        "address_hours": _hours(counts.address_seconds),
        "node_hours": {
            "eligible": _hours(counts.eligible),
            "served": _hours(served),
            "share": round(served / counts.eligible, 9) if counts.eligible else None,
            "jobs_left_out": counts.left_out.total(),
            "refused_jobs_left_out": counts.left_out[True],
            "interrupted_runs": counts.interrupted,
        },
    }


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 4)


def _causes(counts: Counts) -> list[Document]:
    causes = dict.fromkeys([*(cause for cause, _ in counts.fates), *filter(None, counts.missed)])
    rows = [
        {
            "code": cause[0],
            "limit": cause[1],
            **{fate: counts.fates[cause, fate] for fate in FATES.values()},
            "node_hours": _hours(counts.missed.get(cause, 0)),
        }
        for cause in causes
    ]
    return sorted(rows, key=lambda row: (jobs_of(row), row["node_hours"]), reverse=True)


def _quotas(tally: Tally) -> Iterator[Document]:
    for quota, group in groupby(sorted(tally.peaks, key=itemgetter(0, 2)), itemgetter(0)):
        rules, peaks = set(), list[int]()
        for _, rule, peak in group:
            rules.add(rule)
            peaks += [peak] * tally.peaks[quota, rule, peak]
        yield {
            "quota": quota,
            "jobs": len(peaks),
            "median_peak": peaks[math.ceil(0.5 * len(peaks)) - 1],
            "p95_peak": peaks[math.ceil(0.95 * len(peaks)) - 1],
            "highest_peak": peaks[-1],
            "jobs_at_quota": len(peaks) - bisect_left(peaks, quota),
            "rules": sorted(rules, key=str),
        }
