"""Past jobs, from sacct or from a file of its output."""

import io
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import lru_cache
from operator import itemgetter

from slingshot.errors import SlingshotError, SlurmError
from slingshot.slurm.framing import new_mark
from slingshot.slurm.node_counts import node_count
from slingshot.slurm.past_jobs import NAMES, STILL_RUNNING, PastJob, PastJobs, join_rows
from slingshot.slurm.run import start_slurm
from slingshot.slurm.sacct_table import BadLine, Table, marked_table, saved_table
from slingshot.text import printable

MAX_JOBS = 20_000_000
_NO_TIME = {"unknown", "none", ""}
_ELAPSED = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,5}):([0-9]{2}):([0-9]{2})")
_WITHIN_HOUR = {f":{second // 60:02}:{second % 60:02}": second for second in range(3600)}
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}.*")


Progress = Callable[[int], None]  # takes the number of jobs read so far


def read_saved(
    lines: Iterable[str], file: str, names: Collection[str], progress: Progress
) -> PastJobs:
    """`names` are the columns of NAMES that the caller needs."""
    try:
        return _read(saved_table(lines), names, progress)
    except BadLine as error:
        command = "SLURM_TIME_FORMAT=%s sacct -a -X -D -P --noconvert -S DATE -o " + ",".join(
            _ask(names)
        )
        problem = f"{file}, line {error.line}: {error}"
        raise SlingshotError(problem, remedy=f"save the output of: {command}") from None


def query(since: int, until: int, names: Collection[str], progress: Progress) -> PastJobs:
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
                past = _read(marked_table(lines, columns, mark), names, progress, int(time.time()))
            except BadLine as error:
                raise SlurmError(f"sacct's output, line {error.line}: {error}") from None
        if sacct.returncode:
            messages.seek(0)
            words = printable(messages.read(2000).decode(errors="replace"))
            remedy = "run this where sacct works, or give its saved output with --sacct FILE"
            raise SlurmError(f"sacct failed (exit {sacct.returncode}): {words}", remedy=remedy)
    return past


def _ask(names: Collection[str]) -> list[str]:
    return ["JobID", "Start", "End", "NNodes", *(name for name in NAMES if name in names)]


class _Columns:
    """Finds the columns that we need, and reads a row's values."""

    def __init__(self, table: Table, names: Collection[str]) -> None:
        self._table = table
        self.id = self.find("JobID", "JobIDRaw")
        self.job_name, self.cluster = self.find("JobName"), self.find("Cluster")
        self.start = self._need("Start")
        self.nodes = self._need("NNodes", "AllocNodes")
        self.end = self._need("End", "ElapsedRaw", "Elapsed")
        self.end_is_length = table.columns[self.end] != "end"
        self._places = {name: self._need(name) for name in NAMES if name in names}
        self._raw_names = itemgetter(*self._places.values()) if names else lambda row: None
        self._known_names: dict[object, tuple[str, ...]] = {}

    def find(self, *names: str) -> int | None:
        columns = self._table.columns
        return next((columns.index(n.lower()) for n in names if n.lower() in columns), None)

    def _need(self, *names: str) -> int:
        if (place := self.find(*names)) is None:
            why = ", which a rule in slingshot.conf needs" if names[0] in NAMES else ""
            raise BadLine(self._table.line, f"the header has no column {names[0]}{why}")
        return place

    def names(self, row: list[str]) -> tuple[str, ...]:
        """Jobs with the same names share one tuple, which saves most of their memory."""
        key = self._raw_names(row)
        if key not in self._known_names:
            values = {name: self.whole(name, row[place]) for name, place in self._places.items()}
            self._known_names[key] = tuple(values.get(name, "") for name in NAMES)
        return self._known_names[key]

    def whole(self, column: str, value: str) -> str:
        value = value.strip()
        if self._table.cuts_values and value.endswith("+"):
            raise ValueError(f'sacct has cut the {column} "{printable(value, 40)}" short')
        return value


def _read(table: Table, names: Collection[str], progress: Progress, now: int = 0) -> PastJobs:
    """`now` is when sacct ran, if that is known."""
    columns, clusters = _Columns(table, names), set()
    past = PastJobs()
    if columns.id is None:
        past.doubts.append("there is no column JobID, so each row is taken for a whole job")
    for line, row in table.rows:
        try:
            if columns.cluster is not None:
                clusters.add(row[columns.cluster].strip())
                if len(clusters) > 1:
                    raise ValueError("this job is from a second cluster")
            job = _job_in(row, columns)
        except ValueError as error:
            raise BadLine(line, str(error)) from None
        if isinstance(job, str):
            past.left_out[job] += 1
            continue
        past.jobs.append(job)
        if not len(past.jobs) % 20_000:
            progress(len(past.jobs))
            if len(past.jobs) > MAX_JOBS:
                problem = f"there are more than {MAX_JOBS:,} jobs"
                raise SlingshotError(problem, remedy="take a shorter period")
    join_rows(past, (), now)
    return past


def _job_in(row: list[str], columns: _Columns) -> PastJob | str:
    """The row's job, or why it has none. Raises ValueError."""
    job_id = "" if columns.id is None else columns.whole("JobID", row[columns.id])
    if "." in job_id:
        return "steps"
    if not job_id and columns.job_name is not None and row[columns.job_name].strip() == "batch":
        raise ValueError("steps cannot be told from jobs without the column JobID")
    start_text, end_text = row[columns.start].strip(), row[columns.end].strip()
    if (start := _time("Start", start_text)) is None:
        return "never_ran"
    if columns.end_is_length:
        end = start + _seconds(end_text)
    elif (ended := _time("End", end_text)) is None:
        end = STILL_RUNNING
    else:
        start, end = (start, ended) if ended >= start else _round_clock_change(start_text, end_text)
    nodes = node_count(row[columns.nodes])
    if end == start or not nodes:
        return "never_ran"  # Slurm before 22.05 gives a job that is cancelled in the queue a start
    return PastJob(start, job_id, end, nodes, columns.names(row))


def _time(column: str, text: str) -> int | None:
    """A time without a zone is local, as sacct prints it."""
    try:
        if (seconds := _WITHIN_HOUR.get(text[13:])) is not None:
            return _hour(text[:13]) + seconds  # the usual form, several times faster
        if _DATE_AND_TIME.fullmatch(text):
            return int(datetime.fromisoformat(text).timestamp())
        if 9 <= len(text) <= 10 and text.isdecimal():
            return int(text)
    except (ValueError, OverflowError):
        pass
    if text.lower() in _NO_TIME:
        return None
    forms = "like 2026-01-31T08:00:00 nor seconds since 1970"
    raise ValueError(f'the {column} "{printable(text, 40)}" is neither {forms}')


@lru_cache(maxsize=4096)
def _hour(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def _round_clock_change(*texts: str) -> tuple[int, int]:
    """For a job that seems to end before it starts. In autumn, a local time can mean two."""
    if all(map(_DATE_AND_TIME.fullmatch, texts)):
        starts, ends = (
            [int(datetime.fromisoformat(text).replace(fold=fold).timestamp()) for fold in (0, 1)]
            for text in texts
        )
        if min(starts) <= max(ends):
            return min(starts), max(ends)
    raise ValueError(
        f"the job ends ({texts[1]}) before it starts ({texts[0]}). "
        "If the clocks went back then, TZ must be the cluster's time zone"
    )


def _seconds(text: str) -> int:
    if text.isdecimal() and len(text) <= 9:
        return int(text)
    if not (match := _ELAPSED.fullmatch(text)):
        raise ValueError(f'the Elapsed "{printable(text, 40)}" is not like 1-02:30:00')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
