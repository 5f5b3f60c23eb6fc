"""The one function that decides whether a record may be deleted. Internal.

A leak costs a few addresses for a while, but a wrong delete breaks a running job. When in
doubt, keep.
"""

from collections.abc import Container
from enum import Enum
from typing import NamedTuple

from slingshot.model import Component, Job, Record, RecordName

HOLDING_STATES = frozenset(
    {"RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "RESIZING", "SIGNALING"}
)
PENDING_STATES = frozenset(
    {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
    | {"EXPEDITING"}
)
FINISHED_STATES = frozenset(
    {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"}
    | {"DEADLINE", "OUT_OF_MEMORY", "REVOKED", "STAGE_OUT"}
)
_KNOWN_STATES = HOLDING_STATES | PENDING_STATES | FINISHED_STATES | {"COMPLETING"}


class Fate(Enum):
    KEEP = "keep"
    WATCH = "watch"  # keep, and look again soon
    DELETE = "delete"


class Verdict(NamedTuple):
    fate: Fate
    code: str
    reason: str


def holds_nodes(job: Job) -> bool:
    return any(part.state in HOLDING_STATES for part in job)


def leader_of(job: Job) -> Component:
    return min(job, key=lambda part: (part.id != part.leader, part.id))


def judge(
    name: RecordName,
    job: Job,
    *,
    now: float,
    grace: float,
    listed: Container[RecordName],
    record: Record | None = None,
) -> Verdict:
    """Decides the fate of the record `name`.

    `job` must come from a Slurm query that began after `name` was seen at the fabric manager:
    records are made only for running jobs, so only a later "not running" means "ended".
    `listed` is our part of that listing, and `record` the record's content if it has been read.
    """
    subject = f"job {name.job}"
    for part in job:
        if part.state not in _KNOWN_STATES:
            return Verdict(Fate.KEEP, "unknown", f"{subject} is in an unknown state, {part.state}")

    if holds_nodes(job):
        present = name._replace(run=leader_of(job).restarts)
        # A job that was requeued under Slurm's own plugin still runs on the plain name.
        replaced = present in listed and record is not None and not record.addresses_in_use
        # A licensed job did not, and its licence has room for only one record.
        if name.run < present.run and (replaced or any(part.licensed for part in job)):
            return Verdict(Fate.DELETE, "superseded", f"{subject} was requeued, now as {present}")
        return Verdict(Fate.KEEP, "live", f"{subject} holds nodes")

    completing = [part for part in job if part.state == "COMPLETING"]
    # Tasks outlive the start of the epilog, by KillWait or more.
    if any(part.end_time is None or now - part.end_time < grace for part in completing):
        return Verdict(Fate.WATCH, "completing", f"{subject} is completing")
    if completing:
        return Verdict(Fate.DELETE, "stuck", f"{subject} has been completing for over {grace:g} s")
    if not job:
        return Verdict(Fate.DELETE, "absent", f"Slurm no longer knows {subject}")
    state = leader_of(job).state
    if state in PENDING_STATES:
        return Verdict(Fate.DELETE, "requeued", f"{subject} is back in the queue ({state})")
    return Verdict(Fate.DELETE, "finished", f"{subject} has ended ({state})")
