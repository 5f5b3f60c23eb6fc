"""Past jobs, from sacct or from a file of its output."""

import io
import os
import re
import tempfile
import time
from collections.abc import Collection, Iterable

from slingshot.errors import SlingshotError, SlurmError
from slingshot.slurm.framing import new_mark
from slingshot.slurm.past_jobs import NAMES, PastJobs
from slingshot.slurm.run import run_slurm, start_slurm
from slingshot.slurm.sacct_lines import BadLine
from slingshot.slurm.sacct_rows import Progress, read_jobs
from slingshot.slurm.sacct_table import marked_table, saved_table
from slingshot.text import printable, user_name

_TOO_WIDE = "Too wide of a date range"
_AS_OPERATOR = "run this as root or as an operator of Slurm's"


def read_saved(
    lines: Iterable[str], file: str, names: Collection[str], progress: Progress
) -> PastJobs:
    """`names` are the columns of NAMES that the caller needs."""
    try:
        return read_jobs(saved_table(lines), names, progress)
    except BadLine as error:
        command = "SLURM_TIME_FORMAT=%s sacct -a -X -D -P --noconvert -S DATE -o " + ",".join(
            _ask(names)
        )
        problem = f"{file}, line {error.line}: {error}"
        raise SlingshotError(problem, remedy=f"save the output of: {command}") from None


def query(since: int, until: int, names: Collection[str], progress: Progress) -> PastJobs:
    doubts = _check_privacy()
    mark, columns = new_mark(), _ask(names)
    argv = (
        *("sacct", "--allusers", "--allocations", "--duplicates", "--local", "--noconvert"),
        *("--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(columns)}"),
        *(f"--starttime=uts{since}", f"--endtime=uts{until}"),
    )
    # A file, because a second pipe could fill up while we read the first.
    with tempfile.TemporaryFile() as messages:
        with start_slurm(argv, acts=False, stderr=messages.fileno()) as sacct:
            assert sacct.stdout
            lines = io.TextIOWrapper(sacct.stdout, "utf-8", errors="replace", newline="\n")
            try:
                past = read_jobs(
                    marked_table(lines, columns, mark), names, progress, int(time.time())
                )
            except BadLine as error:
                raise SlurmError(f"sacct's output, line {error.line}: {error}") from None
        messages.seek(0)
        words = printable(messages.read(2000).decode(errors="replace"), 2000)
        if _TOO_WIDE in words:
            problem = "the period is longer than MaxQueryTimeRange in slurmdbd.conf allows"
            remedy = f"take a shorter period with --since, or {_AS_OPERATOR}"
            raise SlingshotError(problem, remedy=remedy)
        if sacct.returncode:
            remedy = "run this where sacct works, or give its saved output with --sacct FILE"
            problem = f"sacct failed (exit {sacct.returncode}): {printable(words)}"
            raise SlurmError(problem, remedy=remedy)
    past.doubts += doubts
    return past


def _ask(names: Collection[str]) -> list[str]:
    return ["JobID", "Start", "End", "NNodes", "State", *(name for name in NAMES if name in names)]


def _check_privacy() -> list[str]:
    """sacct silently leaves out the jobs that PrivateData hides. Returns doubts, or raises."""
    if not (uid := os.getuid()):
        return []
    user, sacctmgr = user_name(uid), ("sacctmgr", "--noheader", "--parsable2", "--readonly", "show")
    try:
        # slurm.conf's settings come first. Its key of the same name does not concern sacct.
        settings = run_slurm(*sacctmgr, "config").partition("SlurmDBD configuration")[2]
        if not re.search(r"(?m)^PrivateData *=.*\bjobs\b", settings):
            return []
        if re.search(rf"(?m)^SlurmUser *=.*\({uid}\)", settings):
            return []
        rights = run_slurm(*sacctmgr, "user", f"Name={user}", "WithCoord", "Format=Admin,Coord")
    except SlurmError as error:
        return [f"PrivateData may have hidden other users' jobs: {error.problem}"]
    level, _, accounts = rights.strip().partition("|")
    if level in ("Operator", "Administrator"):
        return []
    problem = f"PrivateData=jobs in slurmdbd.conf lets {user} see only their own jobs"
    if accounts:
        return [f"{problem} and those of the accounts {printable(accounts)}; {_AS_OPERATOR}"]
    raise SlingshotError(
        problem, remedy=f"{_AS_OPERATOR}, or give --sacct a file that one has saved"
    )
