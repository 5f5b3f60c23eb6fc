"""Turns a job as people write it (4711, 44_3, 51+1, a SLUID) into the raw id of its record."""

import re
from typing import NamedTuple

from slingshot.errors import SlurmError, UsageError
from slingshot.model import MAX_ID
from slingshot.slurm.listing import unsigned
from slingshot.slurm.run import (
    MAX_NAMED_ID,
    SQUEUE_JOBS,
    UNKNOWN_JOB,
    output_lines,
    run_slurm,
    unreadable,
)

_WRITTEN = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,9})|\+[0-9]{1,3})?")
# 64 bits in Crockford's base 32, in which Slurm also takes I, L and O.
_SLUID = re.compile(r"s(?!0{13})[0-9A-F][0-9A-TV-Z]{12}", re.IGNORECASE | re.ASCII)
_NOT_AN_ID = "Invalid job id: "
# None of these can hold a user's text, so a row is a line.
_FIELDS = "JobID:|,HetJobID:|,ArrayJobID:|,StartTime:|,ArrayTaskID:"
_ROW = re.compile(r"(-?[0-9]+)\|(-?[0-9]+|N/A)\|(-?[0-9]+|N/A)\|([^|]*)\|(\S*)\s*")


class WrittenJob(NamedTuple):
    number: int  # for 51+1 it is 51: all components share the leader's record
    element: int | None = None  # of an array
    sluid: str = ""  # names one run of a job. Then `number` is 0

    def __str__(self) -> str:
        return self.sluid or str(self.number) + ("" if self.element is None else f"_{self.element}")

    @property
    def raw_id(self) -> int:
        """0 if only Slurm knows it."""
        return self.number if self.element is None else 0

    @classmethod
    def parse_sluid(cls, text: str) -> "WrittenJob | None":
        match = _SLUID.fullmatch(text.strip())
        return match and cls(0, sluid="s" + match[0][1:].upper())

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
    """None if squeue does not show the job to this user. Raises SlurmError or UsageError."""
    argv = [*SQUEUE_JOBS, f"--Format={_FIELDS}"]
    if written.number <= MAX_NAMED_ID:
        argv.append(f"--jobs={written}")
    try:
        listing = run_slurm(*argv, empty_if=UNKNOWN_JOB)
    except SlurmError as error:
        if written.sluid and _NOT_AN_ID in str(error):
            problem = f"{written} is a SLUID, which this Slurm does not take"
            raise UsageError(problem, remedy="give the job's id, or use Slurm 26.05") from None
        raise
    bad_row = None
    for line in output_lines(listing):
        if not (row := _ROW.fullmatch(line)):
            bad_row = line
            continue
        job, leader, array, start, index = row.groups()
        element = f"{unsigned(array)}_{index}" if index.isdecimal() and array != "N/A" else None
        if written.sluid or str(written) in (str(unsigned(job)), element):
            started = int(start) if start.isdecimal() else None
            return Located(unsigned(job if leader == "N/A" else leader), element, started)
    if bad_row is not None:
        raise unreadable("squeue", bad_row)
    return None


def why_not_located(written: WrittenJob) -> str:
    return (
        f"squeue shows no job {written}; if it has ended, name it by the raw id that "
        f"`sacct -X -o JobIDRaw -j {written}` gives"
    )
