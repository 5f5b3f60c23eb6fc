"""The one function that decides whether a record may be deleted. Internal.

A leak costs a few addresses for a while, but a wrong delete breaks a running job. When in
doubt, keep.
"""

from collections.abc import Container
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from slingshot.model import KNOWN_STATES, PENDING_STATES, Job, Record, RecordName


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


class Verdict(NamedTuple):
    fate: Fate
    code: Why
    reason: str


def judge(
    name: RecordName,
    job: Job,
    *,
    now: float,
    grace: float,
    listed: Container[RecordName],
    record: Record | None = None,
    made_for: int | None = None,
    stock_may_use: bool = False,
) -> Verdict:
    """Decides the fate of the record `name`.

    `job` must come from a Slurm query that began after `name` was seen at the fabric manager:
    records are made only for running jobs, so only a later "not running" means "ended".
    `listed` is our part of that listing, and `record` the record's content if it has been read.
    `made_for` is the uid that was given this very record's token, if that is known.
    `stock_may_use` says that Slurm's own plugin may be serving the present run from this record.
    """
    subject = f"job {name.job}"
    for part in job.parts:
        if part.state not in KNOWN_STATES:
            return Verdict(
                Fate.KEEP, Why.UNKNOWN, f"{subject} is in an unknown state, {part.state}"
            )

    if job.holds_nodes:
        if made_for not in (None, job.leader.owner):
            return Verdict(
                Fate.DELETE, Why.REASSIGNED, f"Slurm gave the id of {subject} to another user"
            )
        present = name._replace(run=job.leader.restarts)
        replaced = present in listed and record is not None and not record.addresses_in_use
        # A licence has room for only one record.
        if name.run < present.run and (replaced or job.licensed) and not stock_may_use:
            return Verdict(Fate.DELETE, Why.SUPERSEDED, f"{subject} was requeued, now as {present}")
        return Verdict(Fate.KEEP, Why.LIVE, f"{subject} holds nodes")

    completing = [part for part in job.parts if part.state == "COMPLETING"]
    # Tasks outlive the start of the epilog, by KillWait or more.
    if any(part.end_time is None or now - part.end_time < grace for part in completing):
        return Verdict(Fate.WATCH, Why.COMPLETING, f"{subject} is completing")
    if completing:
        return Verdict(
            Fate.DELETE, Why.STUCK, f"{subject} has been completing for over {grace:g} s"
        )
    if not job:
        return Verdict(Fate.DELETE, Why.ABSENT, f"Slurm no longer knows {subject}")
    state = job.leader.state
    if state in PENDING_STATES:
        return Verdict(Fate.DELETE, Why.REQUEUED, f"{subject} is back in the queue ({state})")
    return Verdict(Fate.DELETE, Why.FINISHED, f"{subject} has ended ({state})")
