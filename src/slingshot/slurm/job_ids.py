"""Turns a job as people write it (4711, 44_3, 51+1) into the raw id that names its record."""

import re
from typing import NamedTuple

from slingshot.model import MAX_ID
from slingshot.slurm.run import MAX_NAMED_ID, SQUEUE_JOBS, UNKNOWN_JOB, run_slurm, unreadable

_WRITTEN = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,9})|\+[0-9]{1,3})?")
_FIELDS = "JobID:|,HetJobID:|,ArrayJobID:|,StartTime:|,ArrayTaskID:"
_ROW = re.compile(r"([0-9]+)\|([0-9]+|N/A)\|([0-9]+|N/A)\|([^|]*)\|(\S*)\s*")


class WrittenJob(NamedTuple):
    number: int  # for 51+1 it is 51: all components share the leader's record
    element: int | None = None  # of an array

    def __str__(self) -> str:
        return str(self.number) + ("" if self.element is None else f"_{self.element}")

    @classmethod
    def parse(cls, text: str) -> "WrittenJob | None":
        match = _WRITTEN.fullmatch(text.strip())
        if not match or not 0 < int(match[1]) <= MAX_ID:
            return None
        return cls(int(match[1]), int(match[2]) if match[2] else None)


class Located(NamedTuple):
    job: int  # the raw id, or the leader's
    element: str | None  # such as 44_3, if the job is one of an array
    started: float | None


def locate(written: WrittenJob) -> Located | None:
    """None if squeue does not show the job to this user. Raises SlurmError."""
    if written.number > MAX_NAMED_ID:
        return None
    argv = *SQUEUE_JOBS, f"--Format={_FIELDS}"
    listing = run_slurm(*argv, f"--jobs={written}", empty_if=UNKNOWN_JOB)
    for line in listing.splitlines():
        row = _ROW.fullmatch(line)
        if not row:
            raise unreadable("squeue", line)
        job, leader, array, start, index = row.groups()
        element = f"{array}_{index}" if index.isdecimal() else None
        if (job if written.element is None else element) == str(written):
            started = int(start) if start.isdecimal() else None
            return Located(int(job if leader == "N/A" else leader), element, started)
    return None


def why_not_located(written: WrittenJob) -> str:
    return (
        f"squeue shows no job {written}; if it has ended, name it by the raw id that "
        f"`sacct -X -o JobIDRaw -j {written}` gives"
    )
