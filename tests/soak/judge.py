"""Compares the simulator's request log and records with what the workload knows it did.

It uses none of the daemon's code and none of its logs. All times are of the monotonic clock,
which the simulator's process shares.
"""

import math
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.soak.target import CLUSTER


@dataclass(eq=False)
class Run:
    job: int
    restarts: int
    ended_at: float = math.inf
    steps_ended_at: list[float] = field(default_factory=list)  # by step id
    granted: set[tuple[str, str]] = field(default_factory=set)  # name and token
    quotas: set[int] = field(default_factory=set)  # that its steps were told
    token_was_rejected: bool = False

    @property
    def name(self):
        return f"{CLUSTER}-{self.job}" + (f"-r{self.restarts}" if self.restarts else "")

    def live_steps(self, at=None):
        ends = enumerate(self.steps_ended_at)
        return {str(step) for step, end in ends if (end > at if at else end == math.inf)}


def find_faults(runs, foreign, requests, records):
    """The cases of each kind of harm. `foreign` holds the records planted under other clusters'
    names, and `records` all that the fabric manager holds now."""
    runs = {run.name: run for run in runs}
    deletes, releases = [], []
    for request in requests:
        name = unquote(request["path"].partition("/collectives/jobs/")[2])
        run, at = runs.get(name), request["time"]
        if request["method"] == "DELETE" and (name in foreign or (run and at < run.ended_at)):
            deletes.append(name)
        if request["method"] == "PATCH":
            steps = request["body"]["jobSteps"].keys()
            wrong = steps if name in foreign or not run else steps & run.live_steps(at)
            releases += [f"step {step} of {name}" for step in wrong]
    live = {name: run for name, run in runs.items() if run.ended_at == math.inf}
    return {
        "wrong deletes": deletes,
        "wrong step releases": releases,
        "changed tokens": [name for name, run in runs.items() if _changed_token(run)],
        "changed foreign records": [name for name in foreign if records.get(name) != foreign[name]],
        "leaked records": sorted(records.keys() - foreign.keys() - live.keys()),
        "leaked step addresses": [
            f"step {step} of {name}"
            for name in live.keys() & records.keys()
            for step in records[name]["jobSteps"].keys() - live[name].live_steps()
        ],
    }


def wrong_quotas(runs, requests):
    """The runs that were told two quotas, or one that no POST for their record asked for."""
    bodies = (r["body"] for r in requests if r["method"] == "POST" and "/jobs" in r["path"])
    asked = {(body["jobID"], body["mcastLimit"]) for body in bodies}
    return [
        run.name
        for run in runs
        if len(run.quotas) > 1 or any((run.name, told) not in asked for told in run.quotas)
    ]


def _changed_token(run):
    names = {name for name, _ in run.granted}
    return len(run.granted) > 1 or bool(names - {run.name}) or run.token_was_rejected
