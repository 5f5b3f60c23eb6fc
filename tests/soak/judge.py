"""Compares the simulator's request log and records with what the workload knows it did.

It uses none of the daemon's code and none of its logs. All times are of the monotonic clock,
which the simulator's process shares.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from tests.soak.target import CLUSTER

# The two cases in which a step may get the token of a record that the fabric manager forgot.
JUST_FORGOTTEN = "the record had been gone for under 2 s"
UNCONFIRMED = "the step had waited 250 ms for a confirmation"
FRESH_SECONDS = 2
_CONFIRMATION_SECONDS = 0.25


class Given(NamedTuple):
    step: int
    asked_at: float
    answered_at: float
    name: str
    token: str
    quota: int


@dataclass(eq=False)
class Run:
    job: int
    restarts: int = 0
    owner: int = 0
    started_at: float = 0
    ended_at: float = math.inf
    steps_ended_at: list[float] = field(default_factory=list)  # by step id
    granted: list[Given] = field(default_factory=list)
    rejected: list[tuple[str, float]] = field(default_factory=list)  # token, and when
    has_waited: bool = False
    # By token, the times between which the fabric manager forgot that record.
    forgotten: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def name(self):
        return f"{CLUSTER}-{self.job}" + (f"-r{self.restarts}" if self.restarts else "")

    def live_steps(self, at=None):
        ends = enumerate(self.steps_ended_at)
        return {str(step) for step, end in ends if (end > at if at else end == math.inf)}


@dataclass
class Foreign:
    """Another cluster's record. A namesake's may leave, and so free the name for a run of ours."""

    record: dict
    left_at: float = math.inf
    left_as: dict | None = None

    @property
    def name(self):
        return self.record["jobID"]


def find_faults(runs, foreign, requests, records):
    """The cases of each kind of harm. `records` is all that the fabric manager holds now."""
    holder_of, others = _holders(runs, requests), {other.name: other for other in foreign}
    deletes, releases = [], []
    for request in requests:
        name, at = unquote(request["path"].partition("/collectives/jobs/")[2]), request["time"]
        run, is_foreign = holder_of(name, at), name in others and at < others[name].left_at
        if request["method"] == "DELETE" and (is_foreign or (run and at < run.ended_at)):
            deletes.append(name)
        if request["method"] == "PATCH":
            steps = request["body"]["jobSteps"].keys()
            wrong = steps if is_foreign or not run else steps & run.live_steps(at)
            releases += [f"step {step} of {name}" for step in wrong]
    live = {run.name: run for run in runs if run.ended_at == math.inf}
    staying = {other.name for other in foreign if other.left_at == math.inf}
    reached = Counter(token for run in runs for token in {given.token for given in run.granted})
    return {
        "wrong deletes": deletes,
        "wrong step releases": releases,
        "shared tokens": sorted(
            {run.name for run in runs for given in run.granted if reached[given.token] > 1}
        ),
        "changed tokens": [run.name for run in runs if _changed_token(run)],
        "forgotten tokens given out": [
            f"step {given.step} of {run.name}"
            for run, given, excuse in _forgotten_grants(runs)
            if not excuse
        ],
        "foreign tokens given out": [
            other.name for other in foreign if reached[other.record["sessionToken"]]
        ],
        "changed foreign records": [
            other.name
            for other in foreign
            if other.record != (records.get(other.name) if other.name in staying else other.left_as)
        ],
        "leaked records": sorted(records.keys() - staying - live.keys()),
        "leaked step addresses": [
            f"step {step} of {name}"
            for name in (live.keys() & records.keys()) - staying
            for step in records[name]["jobSteps"].keys() - live[name].live_steps()
        ],
    }


def excuses_for_forgotten_tokens(runs):
    return Counter(excuse for _, _, excuse in _forgotten_grants(runs) if excuse)


def wrong_quotas(runs, requests):
    """The runs that were told two quotas for one record, or one that no POST asked for."""
    asked = {(post["body"]["jobID"], post["body"]["mcastLimit"]) for post in _posts(requests)}

    def is_wrong(run):
        told = {(given.token, given.quota) for given in run.granted}
        return len(told) > len(dict(told)) or any((run.name, n) not in asked for _, n in told)

    return [run.name for run in runs if is_wrong(run)]


def _posts(requests):
    return (r for r in requests if r["method"] == "POST" and "/jobs" in r["path"])


def _holders(runs, requests):
    """A function that tells whose record a name stood for at a given time.

    If an id is given out again, it is the earlier run's until the later has a record or token.
    """
    made = defaultdict(list)
    for post in _posts(requests):
        if post["status"] != 409:
            made[post["body"]["jobID"]].append(post["time"])
    turns = defaultdict(list)
    for run in runs:
        times = [at for at in made[run.name] if at > run.started_at]
        times += [given.answered_at for given in run.granted]
        since = min(times, default=math.inf) if turns[run.name] else -math.inf
        turns[run.name].append((since, run))
    return lambda name, at: next((run for since, run in turns[name][::-1] if since <= at), None)


def _changed_token(run):
    lasting = {given.token for given in run.granted} - run.forgotten.keys()
    return (
        len(lasting) > 1
        or any(given.name != run.name for given in run.granted)
        or any(at < run.forgotten.get(token, [math.inf])[0] for token, at in run.rejected)
    )


def _forgotten_grants(runs):
    """Each grant of a token that was asked for after its record had gone, and any excuse for it."""
    for run in runs:
        for token, (_, gone_at) in run.forgotten.items():
            others = [given.answered_at for given in run.granted if given.token != token]
            replaced_at = min((at for at in others if at > gone_at), default=math.inf)
            for given in run.granted:
                if given.token == token and given.asked_at > gone_at:
                    yield run, given, given.asked_at < replaced_at and _excuse(given, gone_at)


def _excuse(given, gone_at):
    if given.asked_at - gone_at < FRESH_SECONDS:
        return JUST_FORGOTTEN
    return UNCONFIRMED if given.answered_at - given.asked_at >= _CONFIRMATION_SECONDS else None
