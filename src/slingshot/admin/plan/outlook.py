"""Puts a plan together, as the document that `plan --json` prints."""

from collections.abc import Callable
from typing import Any

from slingshot.admin.plan.advice import advise, changed_keys
from slingshot.admin.plan.candidates import Candidate, candidates
from slingshot.admin.plan.replay import Replay, Tally, quotas_of, replay
from slingshot.admin.timeline import peaks_over_time
from slingshot.config import Config
from slingshot.core.shares import capacity
from slingshot.errors import SlingshotError
from slingshot.slurm.past_jobs import PastJob, PastJobs

Document = dict[str, Any]


def make_plan(
    config: Config,
    past: PastJobs,
    since: int | None,
    until: int | None,
    progress: Callable[[int, int], None],
) -> Document:
    jobs = _within(past.jobs, since, until)
    if not past.jobs and past.left_out["steps"]:
        problem = "no job ran, and rows whose JobID has a dot in it are steps"
        raise SlingshotError(problem, remedy="save sacct's output again, with -X")
    if not jobs:
        period = " in that period" if since or until else ""
        remedy = "take a longer period, as a user who may see everybody's jobs"
        raise SlingshotError(f"no job ran{period}", remedy=remedy)
    since, until = jobs[0].start, max(job.end for job in jobs)
    everything = Tally(len(jobs), sum(job.node_seconds for job in jobs))
    quotas, outcome = quotas_of(config, jobs), Replay()
    timeline = peaks_over_time(replay(config, jobs, quotas, outcome), since, until + 1)
    found = candidates(config, jobs, quotas, progress)
    best = advise(config, outcome, found)
    return {
        "since": since,
        "until": until,
        "settings": {
            "hwcoll_num_nodes": config.hwcoll_num_nodes,
            "hwcoll_addrs_per_job": config.hwcoll_addrs_per_job,
            "rules": len(config.rules),
            "pool": capacity(config),
        },
        "rows_left_out": {why: past.left_out[why] for why in ("steps", "never_ran", "repeated")},
        "still_running": past.still_running,
        "shared_ids": past.shared_ids,
        "time_zone": past.time_zone,
        "doubts": past.doubts,
        "outcomes": {
            "all": _amounts(everything, everything),
            **{
                name: _amounts(getattr(outcome, name), everything)
                for name in ("served", "refused", "too_small", "no_quota")
            },
        },
        "peak_addresses": outcome.peak,
        "peak_time": outcome.peak_time,
        "by_rule": _by_rule(config, outcome),
        "refused_jobs": [
            {"job": job.id, "start": job.start, "nodes": job.nodes, "rule": quota.rule}
            | {"addresses": quota.addrs, "free": free}
            for job, quota, free in outcome.refusals
        ],
        "candidates": [_candidate(candidate, everything) for candidate in found],
        "recommendation": best
        and {"hwcoll_num_nodes": best.threshold, "hwcoll_addrs_per_job": best.quota},
        "changes": changed_keys(config, best) if best else {},
        "with_recommendation": best
        and {"served": _amounts(best.served, everything), "peak_addresses": best.peak},
        "reserved_over_time": [[round(time), peak] for time, peak in timeline],
    }


def _within(jobs: list[PastJob], since: int | None, until: int | None) -> list[PastJob]:
    """Cuts jobs off at the ends of the period. They keep their order."""
    if since is None and until is None:
        return jobs
    first, last = since or 0, until or max((job.end for job in jobs), default=0)
    return [
        job
        if first <= job.start and job.end <= last
        else job._replace(start=max(job.start, first), end=min(job.end, last))
        for job in jobs
        if job.end > first and job.start < last
    ]


def _amounts(part: Tally, everything: Tally) -> Document:
    return {
        "jobs": part.jobs,
        "share_of_jobs": part.jobs / everything.jobs,
        "node_hours": round(part.node_seconds / 3600, 2),
        "share_of_node_hours": part.node_seconds / everything.node_seconds,
    }


def _by_rule(config: Config, outcome: Replay) -> list[Document]:
    quotas = {rule.name: rule.addrs for rule in config.rules if rule.addrs}
    return [
        {
            "rule": name,
            "addresses": addrs,
            "served": outcome.served_by_rule[name],
            "refused": outcome.refused_by_rule[name],
        }
        for name, addrs in [*quotas.items(), (None, config.hwcoll_addrs_per_job)]
    ]


def _candidate(candidate: Candidate, everything: Tally) -> Document:
    return {
        "hwcoll_num_nodes": candidate.threshold,
        **_amounts(candidate.eligible, everything),
        "peak_jobs": candidate.peak_jobs,
        "largest_quota": candidate.largest_quota,
        "advised_quota": candidate.advised_quota,
    }
