"""The pure functions that decide whose a record is, and whether it may be deleted. Internal.

A leak costs a few addresses for a while, but a wrong delete breaks a running job. When in
doubt, keep.
"""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from slingshot.model import (
    FIRST_FEDERATED_ID,
    HOLDING_STATES,
    KNOWN_STATES,
    PENDING_STATES,
    Job,
    RecordName,
)


class Fate(Enum):
    KEEP = "keep"
    WATCH = "watch"  # keep, and ask Slurm again soon
    DELETE = "delete"


class Why(StrEnum):
    """Metrics and JSON output carry these strings."""

    FINISHED = auto()
    ABSENT = auto()
    REQUEUED = auto()
    SUPERSEDED = auto()
    STUCK = auto()
    REASSIGNED = auto()
    DEAD_STEP = auto()
    LIVE = auto()
    COMPLETING = auto()
    UNKNOWN = auto()
    NAMESAKE = auto()
    STOCK_PLUGIN = auto()


class Claim(Enum):
    """How well we know that a record is this cluster's."""

    OURS = auto()  # the ledger has its token, or nothing listed suggests a namesake
    UNPROVEN = auto()  # a namesake has records, and the ledger lacks this one
    UNTESTED = auto()  # Slurm has not shown whether this record, or another, is a stranger's
    STRANGER = auto()
    STOCK = auto()  # in a trial, the ledger lacks a name that Slurm's own plugin uses too


class Verdict(NamedTuple):
    fate: Fate
    code: Why
    reason: str


LEFT_TO_STOCK = Verdict(Fate.KEEP, Why.STOCK_PLUGIN, "it is left to Slurm's own plugin")


def cannot_have_run(number: int, job: Job, issued: range | None) -> bool:
    """Whether this controller cannot have run the job. `issued` must be read before `job`.

    It is assumed where Slurm has not told us: for an unreadable row, or without `issued`.
    """
    if job and not job.unreadable:
        return job.has_never_started
    if issued is None:
        return True
    origin = issued.stop // FIRST_FEDERATED_ID
    if origin and origin != number // FIRST_FEDERATED_ID:
        return False  # another member of our federation gave it its id
    return number >= issued.stop or number % FIRST_FEDERATED_ID < issued.start


def judge(
    name: RecordName,
    job: Job,
    *,
    now: float,
    grace: float,
    claim: Claim = Claim.OURS,
    is_earlier_jobs: bool = False,
    stock_may_use: bool = False,
) -> Verdict:
    """Decides the fate of the record `name`.

    `job` must come from a Slurm query that began after `name` was seen at the fabric manager:
    records are made only for running jobs, so only a later "not running" means "ended".
    `is_earlier_jobs` says that the ledger ties the record to another job with the same id.
    `stock_may_use` says that Slurm's own plugin may be serving the present run from this record.
    """
    subject = f"job {name.job}"
    if claim is Claim.UNTESTED:
        return Verdict(Fate.KEEP, Why.UNKNOWN, "Slurm has not shown that this cluster made it")
    if claim is Claim.STOCK:
        return LEFT_TO_STOCK
    if claim is not Claim.OURS:
        maybe = "was" if claim is Claim.STRANGER else "may have been"
        reason = f"it {maybe} made by another cluster that is also called {name.cluster}"
        return Verdict(Fate.KEEP, Why.NAMESAKE, reason)
    for part in job.parts:
        if part.state not in KNOWN_STATES:
            reason = f"{subject} is in an unknown state, {part.state}"
            return Verdict(Fate.KEEP, Why.UNKNOWN, reason)

    if job.holds_nodes:
        if is_earlier_jobs:
            reason = f"Slurm gave the id of {subject} to another job"
            return Verdict(Fate.DELETE, Why.REASSIGNED, reason)
        # The components of a heterogeneous job are requeued one by one.
        present = min(part.restarts for part in job.parts if part.state in HOLDING_STATES)
        if name.run < present and not stock_may_use:
            reason = f"{subject} was requeued, now as {name._replace(run=present)}"
            return Verdict(Fate.DELETE, Why.SUPERSEDED, reason)
        return Verdict(Fate.KEEP, Why.LIVE, f"{subject} holds nodes")

    completing = [part for part in job.parts if part.state == "COMPLETING"]
    # Tasks outlive the start of the epilog, by KillWait or more.
    if any(part.end_time is None or now - part.end_time < grace for part in completing):
        return Verdict(Fate.WATCH, Why.COMPLETING, f"{subject} is completing")
    if completing:
        reason = f"{subject} has been completing for over {grace:g} s"
        return Verdict(Fate.DELETE, Why.STUCK, reason)
    if not job:
        return Verdict(Fate.DELETE, Why.ABSENT, f"Slurm no longer knows {subject}")
    state = job.leader.state
    if state in PENDING_STATES:
        return Verdict(Fate.DELETE, Why.REQUEUED, f"{subject} is back in the queue ({state})")
    return Verdict(Fate.DELETE, Why.FINISHED, f"{subject} has ended ({state})")
