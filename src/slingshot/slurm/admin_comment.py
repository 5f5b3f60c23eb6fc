"""Reads and sets a job's AdminComment. Slurm can only replace it as a whole."""

import os
from collections.abc import Collection
from typing import NamedTuple

from slingshot.model import FINISHED_STATES
from slingshot.slurm.conf import show_config
from slingshot.slurm.framing import squeue_rows
from slingshot.slurm.listing import unsigned
from slingshot.slurm.run import SQUEUE_JOBS, UNKNOWN_JOB, change_slurm, job_selection

_PLAIN = "JobID", "UserID", "State", "RestartCnt", "HetJobID", "ArrayJobID"
_TEXT = "ArrayTaskID", "admin_comment"
_ENDED = FINISHED_STATES | {"COMPLETING"}


class CommentedJob(NamedTuple):
    label: str  # names this job alone, where its id could mean a whole array or every component
    owner: int
    restarts: int
    has_ended: bool
    comment: str


def read_comments(jobs: Collection[int]) -> dict[int, CommentedJob]:
    """Leaves out a job that Slurm does not list, or whose row is odd. Raises SlurmError."""
    argv, found = (*SQUEUE_JOBS, *job_selection(jobs)), {}
    for _, row, _ in squeue_rows(*argv, plain=_PLAIN, text=_TEXT, empty_if=UNKNOWN_JOB):
        try:
            if row and (job := unsigned(row["JobID"])) in jobs:
                found[job] = CommentedJob(
                    _label(job, row),
                    unsigned(row["UserID"]),
                    int(row["RestartCnt"]),
                    row["State"] in _ENDED,
                    "" if row["admin_comment"] == "(null)" else row["admin_comment"],
                )
        except ValueError:
            continue
    return found


def set_comment(job: CommentedJob, comment: str) -> None:
    """slurmctld refuses this once the job has ended. Raises Rejected or SlurmError."""
    change_slurm("scontrol", "update", f"JobId={job.label}", _setting(comment))


def has_accounting() -> bool:
    return show_config().get("accountingstoragetype") == "accounting_storage/slurmdbd"


def survives_sacctmgr(comment: str) -> bool:
    """sacctmgr turns quotes into backticks and, in Slurm 22.05, capitals into small letters."""
    return comment == comment.lower() and not {"'", '"'} & set(comment)


def set_stored_comment(job: CommentedJob, comment: str) -> None:
    """Changes slurmdbd's copy of an ended job. Raises Rejected or SlurmError."""
    which, what = f"JobID={job.label}", _setting(comment)
    change_slurm("sacctmgr", "--immediate", "modify", "job", "where", which, "set", what)


def _setting(comment: str) -> str:
    """In UTF-8, as it was read, whatever our locale."""
    return os.fsdecode(f"AdminComment={comment}".encode())


def _label(job: int, row: dict[str, str]) -> str:
    if row["ArrayTaskID"].isdecimal():
        return f"{unsigned(row['ArrayJobID'])}_{row['ArrayTaskID']}"
    return str(job) if row["HetJobID"] == "N/A" else f"{job}+0"
