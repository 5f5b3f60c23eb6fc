"""Puts a report together, as the document that `report --json` prints."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

from slingshot.admin.report.sources import Sources
from slingshot.admin.report.tally import Counts, Tally
from slingshot.admin.timeline import peaks_over_time
from slingshot.history.merge import merge_pools, merge_runs
from slingshot.history.rows import Run, Use

Document = dict[str, Any]


def make_report(
    sources: Sources, since: int | None, until: int, by: str | None, progress: Callable[[int], None]
) -> Document:
    """Without `since`, the period begins with the history."""
    readers, tally = sources.readers.values(), Tally(since or 0, until, by)
    tally.add_all(_counted(merge_runs(*(r.runs(since or 0, until) for r in readers)), progress))
    samples = list(merge_pools(*(reader.pool(since or 0, until) for reader in readers)))
    # Pruning moves the beginning of a history on from when it was created.
    watched_since = max(min(r.created for r in readers), samples[0].time if samples else 0)
    known_since = int(min(tally.first_seen, watched_since))
    begin = since or known_since
    timeline = peaks_over_time(tally.levels(), begin, until)
    peak_time, peak = max(tally.levels(), key=lambda level: level[1], default=(0, 0))
    total = Counts()
    for counts in tally.groups.values():
        total += counts
    groups = [{"name": name, **_figures(counts)} for name, counts in tally.groups.items() if by]
    groups.sort(key=lambda row: (-row["address_hours"], -row["jobs"]["asked"], row["name"] or ""))
    return {
        "since": begin,
        "until": until,
        "known_since": max(known_since, begin),
        "histories": list(sources.readers),
        "problems": sources.problems,
        **_figures(total),
        "pool": {
            "size": samples[-1].size if samples else None,
            "peak_reserved": peak,
            "peak_time": int(peak_time) if peak else None,
            "peak_in_use": max((sample.in_use for sample in samples), default=0),
            "reserved_over_time": [[round(time, 3), level] for time, level in timeline],
        },
        "quotas": [_use_of_quota(quota, tally.peaks[quota]) for quota in sorted(tally.peaks)],
        "by": by,
        "groups": groups,
    }


def _counted(runs: Iterable[Run], progress: Callable[[int], None]) -> Iterator[Run]:
    for number, run in enumerate(runs):
        if not number % 20_000:
            progress(number)
        yield run


def _figures(counts: Counts) -> Document:
    granted, refused = counts.uses.total(), counts.refusals.total()
    jobs = {"asked": granted + refused, "granted": granted, "refused": refused}
    return {
        "jobs": jobs | {str(use): counts.uses[use] for use in Use},
        "refusals": dict(counts.refusals.most_common()),
        "address_hours": round(counts.address_seconds / 3600, 4),
    }


def _use_of_quota(quota: int, jobs_by_peak: Counter[int]) -> Document:
    peaks, jobs = sorted(jobs_by_peak), jobs_by_peak.total()
    up_to = list(accumulate(jobs_by_peak[peak] for peak in peaks))

    def percentile(share: float) -> int:
        return next(peak for peak, count in zip(peaks, up_to, strict=True) if count >= share * jobs)

    return {
        "quota": quota,
        "jobs": jobs,
        "median_peak": percentile(0.5),
        "p95_peak": percentile(0.95),
        "highest_peak": peaks[-1],
        "jobs_at_quota": sum(jobs_by_peak[peak] for peak in peaks if peak >= quota),
    }
