"""Turns the rows of sacct's table into past jobs."""

from collections.abc import Callable, Collection
from operator import itemgetter

from slingshot.errors import SlingshotError
from slingshot.slurm.node_counts import node_count
from slingshot.slurm.past_jobs import NAMES, STILL_RUNNING, PastJob, PastJobs, is_part, join_rows
from slingshot.slurm.sacct_cells import UNCLEAR
from slingshot.slurm.sacct_lines import BadLine
from slingshot.slurm.sacct_table import Table
from slingshot.slurm.sacct_times import Clock, elapsed_seconds
from slingshot.text import counted, printable

MAX_JOBS = 20_000_000
_MANY_FOR_ONE_USER = 100
# The states after which a job can have another row, by their first letters.
_IS_RESIZE = {"RES": True, "REQ": False, "NOD": False, "PRE": False}

Progress = Callable[[int], None]  # takes the number of jobs read so far


def read_jobs(table: Table, names: Collection[str], progress: Progress, now: int = 0) -> PastJobs:
    """`now` is when sacct ran, if that is known. Raises BadLine."""
    clock = Clock()
    reader, past = _Reader(table, names, clock), PastJobs()
    jobs, joints = past.jobs, []
    for line, row in table.rows:
        if not row:
            joints.append(len(jobs))
            continue
        try:
            job = reader.job_in(line, row)
        except ValueError as error:
            raise BadLine(line, str(error)) from None
        if isinstance(job, str):
            past.left_out[job] += 1
            continue
        jobs.append(job)
        if not len(jobs) % 20_000:
            progress(len(jobs))
            if len(jobs) > MAX_JOBS:
                problem = f"there are more than {MAX_JOBS:,} jobs"
                raise SlingshotError(problem, remedy="take a shorter period")
    past.doubts += reader.doubts(len(jobs))
    past.time_zone = clock.zone
    del jobs  # so that its memory is free once the rows are joined
    join_rows(past, joints, reader.resized, now, reader.end_is_length)
    return past


class _Reader:
    """Finds the columns that we need, and reads a row's values."""

    def __init__(self, table: Table, names: Collection[str], clock: Clock) -> None:
        self._table, self._clock = table, clock
        self._id, self._raw_id = self._find("JobID"), self._find("JobIDRaw")
        if self._id is None:
            self._id, self._raw_id = self._raw_id, None
        self._job_name, self._cluster = self._find("JobName"), self._find("Cluster")
        self._state, self._user = self._find("State"), self._find("User", "UID")
        self._start = self._need("Start")
        self._nodes = self._need("NNodes", "AllocNodes")
        self._end = self._need("End", "ElapsedRaw", "Elapsed")
        self.end_is_length = table.columns[self._end] != "end"
        self._places = {name: self._need(name) for name in NAMES if name in names}
        self._raw_names = itemgetter(*self._places.values()) if names else lambda row: None
        # Jobs with the same names share one tuple, which saves most of their memory.
        self._known_names: dict[object, tuple[str, ...]] = {}
        self._clusters: set[str] = set()
        self._users: set[str] = set()  # up to two
        self._lines_at_clock_change: list[int] = []
        self._last = PastJob(0, "", 0, 0, ())
        self.resized: dict[tuple[str, int], bool] = {}

    def job_in(self, line: int, row: list[str]) -> PastJob | str:
        """The row's job, or why it has none. Raises ValueError."""
        job_id = "" if self._id is None else row[self._id]
        is_plain = job_id.isdecimal()
        if not is_plain and self._is_step(job_id, row):
            return "steps"
        start, end = self._clock.usual(row[self._start]), self._clock.usual(row[self._end])
        if start is None or end is None or end < start or self.end_is_length:
            start, end = self._times(line, row)
        if end == start:
            return "never_ran"  # before 22.05, a job cancelled in the queue has a start
        try:
            nodes = node_count(row[self._nodes])
        except ValueError:
            _clear("NNodes", row[self._nodes])
            raise
        if not nodes:
            return "never_ran"
        if not is_plain:
            if self._is_cut_step(job_id, start):
                return "steps"
            job_id = _clear("JobID", job_id)
            job_id = job_id if job_id.isprintable() else printable(job_id)
        if self._raw_id is not None and not is_part(job_id):  # an array's tasks may share JobID
            raw = row[self._raw_id].strip().removesuffix(".0")
            job_id = raw if raw.isdecimal() else job_id
        if self._cluster is not None and row[self._cluster] != UNCLEAR:
            self._clusters.add(row[self._cluster].strip())
            if len(self._clusters) > 1:
                raise ValueError("this job is from a second cluster")
        if self._state is not None and (state := row[self._state].lstrip()[:3]) in _IS_RESIZE:
            self.resized[job_id, end] = _IS_RESIZE[state]
        if self._user is not None and len(self._users) < 2:
            self._users.add(row[self._user].strip())
        names = self._known_names.get(self._raw_names(row)) or self._new_names(row)
        self._last = job = PastJob(start, job_id, end, nodes, names)
        return job

    def doubts(self, jobs: int) -> list[str]:
        found = []
        if self._id is None:
            found.append("there is no column JobID, so each row is taken for a whole job")
        if len(self._users) == 1 and jobs >= _MANY_FOR_ONE_USER:
            found.append(
                "all jobs are one user's. sacct lists everybody's only with -a, and under "
                "PrivateData=jobs only for root and Slurm's operators"
            )
        if lines := self._lines_at_clock_change:
            found.append(
                f"the clocks changed, so that the local times of {counted(len(lines), 'job')} "
                f"(first on line {lines[0]}) may be an hour off, and the peak and refusals then "
                "wrong. SLURM_TIME_FORMAT=%s sacct prints times that are exact"
            )
        return found

    def _find(self, *names: str) -> int | None:
        columns = self._table.columns
        return next((columns.index(n.lower()) for n in names if n.lower() in columns), None)

    def _need(self, *names: str) -> int:
        if (place := self._find(*names)) is None:
            why = ", which a rule in slingshot.conf needs" if names[0] in NAMES else ""
            raise BadLine(self._table.line, f"the header has no column {names[0]}{why}")
        return place

    def _is_step(self, job_id: str, row: list[str]) -> bool:
        if not job_id and self._job_name is not None and row[self._job_name].strip() == "batch":
            raise ValueError("steps cannot be told from jobs without the column JobID")
        return "." in job_id

    def _is_cut_step(self, job_id: str, start: int) -> bool:
        """The default layout can cut a step's id before its dot. Steps follow their job."""
        return (
            job_id.endswith(f"+{UNCLEAR}")
            and self._last.id.startswith(job_id[:-2])
            and self._last.start <= start <= self._last.end
        )

    def _times(self, line: int, row: list[str]) -> tuple[int, int]:
        """The start and the end, which are equal for a job that never ran."""
        start_text = _clear("Start", row[self._start])
        if not (starts := self._clock.moments("Start", start_text)):
            return 0, 0
        end_text = _clear("End", row[self._end])
        if self.end_is_length:
            pairs = [(start, start + elapsed_seconds(end_text)) for start in starts]
        else:
            ends = self._clock.moments("End", end_text) or [STILL_RUNNING]
            pairs = [(start, end) for start in starts for end in ends if start <= end]
        if not pairs:
            raise ValueError(
                f"the job ends ({end_text}) before it starts ({start_text}). "
                "If the clocks went back then, TZ must be the cluster's time zone"
            )
        if len(pairs) == 1:
            return pairs[0]
        # The shortest reading overlaps the fewest other jobs.
        start, end = min(pairs, key=lambda pair: pair[1] - pair[0])
        if end > start:
            self._lines_at_clock_change.append(line)
        return start, end

    def _new_names(self, row: list[str]) -> tuple[str, ...]:
        values = {name: _clear(name, row[place]) for name, place in self._places.items()}
        names = self._known_names[self._raw_names(row)] = tuple(values.get(n, "") for n in NAMES)
        return names


def _clear(column: str, cell: str) -> str:
    if cell == UNCLEAR:
        cause = "a job's name or other text holds the delimiter or a line break"
        raise ValueError(f"{cause}, so that its {column} cannot be told")
    if cell.endswith(UNCLEAR):
        raise ValueError(f'sacct has cut the {column} "{printable(cell, 40)}" short')
    return cell.strip()
