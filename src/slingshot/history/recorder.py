"""Turns a batch of events into rows. It remembers nothing, so others may write the file too."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from slingshot.errors import PASSING
from slingshot.events import (
    Acted,
    Event,
    InUse,
    JobsSeen,
    Reclaimed,
    Registered,
    RunFacts,
    Sighting,
    StepAnswered,
    StepReleased,
    Swept,
)
from slingshot.history.mark_table import insert_mark
from slingshot.history.marks import Mark
from slingshot.history.rows import (
    ENDED,
    MAX_STEPS,
    NOT_A_JOB,
    OLD_RUN_FIELDS,
    POOL_SAMPLE_SECONDS,
    REASSIGNED,
    VANISHED,
    Failure,
    Run,
    Step,
)
from slingshot.history.schema import version_of
from slingshot.model import MAX_ID, PENDING_STATES, Job, RecordName
from slingshot.text import printable

Timed = tuple[float, Event]

_MAX_NAME = 100
_MAX_STEP_KEY = 24
# A run that is found gone later than this after it was last seen has ended at an unknown time.
_PROMPT_SECONDS = 90
_SKEW_SECONDS = 60  # by which the controller's clock may be ahead of ours


@dataclass(slots=True)
class _Row:
    id: int | None  # None until it has been inserted
    run: Run
    stored: Run | None = None
    new_steps: list[tuple[float, StepAnswered]] = field(default_factory=list)


def record(database: sqlite3.Connection, events: Iterable[Timed], cluster: str = "") -> None:
    """Call it in a transaction. `cluster` is for the steps that were refused without a name."""
    # `cleanup` and `release` also write to a file that an earlier release's daemon still uses.
    is_current = version_of(database) >= 3
    recorder = _Recorder(database, cluster, Run._fields if is_current else OLD_RUN_FIELDS)
    # A job may send thousands of steps a second, so those that are alike are recorded together.
    alike: dict[object, list[tuple[float, StepAnswered]]] = defaultdict(list)
    releases: dict[tuple[RecordName, int], dict[str, float]] = defaultdict(dict)
    for time, event in events:
        if isinstance(event, StepAnswered):
            if event.facts:
                recorder.add_steps([(time, event)])
            else:
                asked = event.request
                alike[asked.job, asked.uid, event.outcome, event.detail].append((time, event))
        elif isinstance(event, StepReleased):
            releases[event.name, event.uid][event.step] = time
        elif isinstance(event, Registered):
            recorder.add_record(time, event)
        elif isinstance(event, Reclaimed) and event.step is None:
            recorder.add_deletion(time, event)
        elif isinstance(event, Swept):
            recorder.add_sweep(event)
        elif isinstance(event, InUse):
            recorder.add_use(event)
        elif isinstance(event, JobsSeen):
            recorder.add_jobs(time, event)
        elif isinstance(event, Acted) and is_current:
            user = event.user and printable(event.user, _MAX_NAME)
            mark = Mark(time, time, str(event.action), printable(event.detail), user)
            insert_mark(database, mark, cluster)
    for steps in alike.values():
        recorder.add_steps(steps)
    recorder.save()
    for (name, uid), times in releases.items():
        _mark_released(database, name, uid, times)


class _Recorder:
    def __init__(self, database: sqlite3.Connection, cluster: str, fields: Sequence[str]) -> None:
        self._database = database
        self._cluster = cluster
        self._width, self._columns = len(fields), ", ".join(fields)
        self._rows: dict[int, list[_Row]] = {}  # by job id, oldest first

    def add_steps(self, steps: list[tuple[float, StepAnswered]]) -> None:
        """They have one job, uid and outcome."""
        time, (asked, outcome, detail, _, facts, *_) = steps[0]
        if facts:
            row = self._with_facts(time, facts)
        elif outcome == "granted" and (name := RecordName.parse(detail, self._cluster)):
            row = self._of_record(time, name, asked.uid)
        else:
            row = self._of_asker(time, asked.job, asked.uid, asked.restart_hint)
        run, (latest, last) = row.run, steps[-1]
        run = run._replace(last_seen=max(run.last_seen, latest))
        slowest = max((event for _, event in steps), key=attrgetter("waited"))
        if slowest.waited > run.longest_wait:
            cause = wait.cause if (wait := slowest.request.wait) and wait.cause in PASSING else None
            run = run._replace(longest_wait=slowest.waited, waited_for=cause)
        if outcome != "skipped" and outcome not in NOT_A_JOB:
            has_ended = run.deleted_code in ENDED and latest < (run.deleted_at or 0)
            run = run._replace(ran_until=max(run.ran_until or 0, latest), followed=not has_ended)
        if outcome == "granted":
            run = run._replace(granted=run.granted + len(steps))
            # The record has just been read, whoever made it. A lease may outlive its record.
            row.run = _seen_held(run, time, facts.limit) if facts else run
        elif outcome == "skipped":
            row.run = run._replace(skipped=run.skipped + len(steps))
        else:
            is_as_before = outcome == run.last_refusal and not last.limit
            row.run = run._replace(
                refusals=run.refusals_plus({outcome: len(steps)}),
                last_refusal=str(outcome),
                last_limit=run.last_limit if is_as_before else last.limit and str(last.limit),
                failure=int(max(run.failure or 0, *(_failure(run, *step) for step in steps))),
            )
        row.new_steps += steps[-MAX_STEPS:]

    def add_record(self, time: float, event: Registered) -> None:
        row = self._with_facts(time, RunFacts(event.name, event.limit, event.job, event.rule))
        row.run = _seen_held(row.run, time, event.limit)

    def add_deletion(self, time: float, event: Reclaimed) -> None:
        name = event.name
        named = self._named(name)
        if event.code == REASSIGNED:
            named = [row for row in named if row.run.uid == event.owner]
            # SubmitTime may have told us sooner, and then the row that is held is the new job's.
            for run in (row.run for row in named[-2:]):
                if run.deleted_code == REASSIGNED and run.deleted_at and not run.deleted_by:
                    return
        rows = [row for row in named if row.run.held] or [
            row for row in named[-1:] if row.run.goes_on_at(time)
        ]
        for row in rows or [self._of_record(time, name, event.owner)]:
            run = row.run
            if event.code in ENDED and time - run.last_seen < _PROMPT_SECONDS:
                run = run._replace(ran_until=max(run.ran_until or 0, time), followed=False)
            row.run = run._replace(
                last_seen=max(run.last_seen, time),
                reserved_until=run.reserved_at and max(run.reserved_until or 0, time),
                held=False,
                followed=run.followed and event.code != REASSIGNED,
                deleted_at=time,
                deleted_by=str(event.by),
                deleted_code=str(event.code),
                deleted_reason=printable(event.reason),
                deleted_user=event.user and printable(event.user, _MAX_NAME),
            )

    def add_use(self, event: InUse) -> None:
        for row in self._named(event.name)[-1:]:
            row.run = row.run._replace(peak_in_use=max(row.run.peak_in_use, event.addresses))

    def add_jobs(self, time: float, event: JobsSeen) -> None:
        for number, job in event.jobs.items():
            self._end_earlier_jobs(time, RecordName(self._cluster, number), job)
            for row in self._of_job(RecordName(self._cluster, number)):
                if row.run.followed and not job.unreadable:
                    row.run = _as_slurm_shows(row.run, job, time, self._cluster)

    def add_sweep(self, sweep: Swept) -> None:
        self.save()
        unknown, samples, gone = dict(sweep.records), [], []
        for row_id, job, run, uid, first_seen in self._database.execute(
            "SELECT id, job, run, uid, first_seen FROM runs WHERE held AND cluster = ?",
            [sweep.cluster],
        ).fetchall():
            name = RecordName(sweep.cluster, job, run)
            if not (seen := sweep.records.get(name)):
                gone.append((sweep.began, VANISHED, row_id))
            elif _was_submitted_since(first_seen + _SKEW_SECONDS, seen.job, run, sweep.began):
                continue
            elif not seen.job or seen.job.unreadable or seen.job.leader.owner == uid:
                unknown.pop(name, None)
                samples.append((sweep.began, _is_sample(name, seen), seen.in_use or 0, row_id))
        self._database.executemany(
            "UPDATE runs SET last_seen = max(last_seen, ?1), reserved_until = max(reserved_until,"
            " ?1), samples = samples + ?2, peak_in_use = max(peak_in_use, ?3),"
            " ran_until = CASE WHEN ?2 THEN max(coalesce(ran_until, 0), ?1) ELSE ran_until END"
            " WHERE id = ?4",
            samples,
        )
        # A record that was made while the sweep ran is not in its listing.
        self._database.executemany(
            "UPDATE runs SET held = 0, deleted_at = ?1, deleted_by = NULL, deleted_code = ?2,"
            " deleted_reason = NULL, deleted_user = NULL WHERE id = ?3 AND reserved_until < ?1",
            gone,
        )
        for name, seen in unknown.items():
            listed, limit, in_use = seen
            if listed and not listed.unreadable:
                self._end_earlier_jobs(sweep.began, name, listed)
                row = self._of_record(sweep.began, name, listed.leader.owner)
                run = _seen_held(_with_job(row.run, listed), sweep.began, limit or row.run.quota)
                row.run = run._replace(
                    samples=run.samples + _is_sample(name, seen),
                    peak_in_use=max(run.peak_in_use, in_use or 0),
                )
        self._add_pool_sample(sweep)

    def save(self) -> None:
        places = ", ".join("?" * self._width)
        for rows in self._rows.values():
            for row in rows:
                values = row.run[: self._width]
                if row.id is None:
                    insert = f"INSERT INTO runs ({self._columns}) VALUES ({places})"
                    row.id = self._database.execute(insert, values).lastrowid
                elif row.run != row.stored:
                    update = f"UPDATE runs SET ({self._columns}) = ({places}) WHERE id = ?"
                    self._database.execute(update, (*values, row.id))
                if row.new_steps:
                    self._save_steps(row)
        self._rows.clear()

    def _save_steps(self, row: _Row) -> None:
        run, latest = row.run, sorted(row.new_steps, key=lambda pair: pair[0])[-MAX_STEPS:]
        total = run.granted + run.skipped + sum(run.refusal_counts.values())
        self._database.executemany(
            "INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (row.id, number, *_step(time, event))
                for number, (time, event) in enumerate(latest, total - len(latest) + 1)
            ],
        )
        if total > MAX_STEPS:
            forget = "DELETE FROM steps WHERE run_id = ? AND number <= ?"
            self._database.execute(forget, (row.id, total - MAX_STEPS))

    def _add_pool_sample(self, sweep: Swept) -> None:
        slot = int(sweep.began) // POOL_SAMPLE_SECONDS * POOL_SAMPLE_SECONDS
        sizes = sweep.pool_size, len(sweep.records), min(sweep.reserved, MAX_ID), sweep.in_use
        self._database.execute(
            "INSERT INTO pool VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (time, cluster) DO UPDATE"
            " SET size = ?3, records = max(records, ?4), reserved = max(reserved, ?5),"
            " in_use = max(in_use, ?6)",
            (slot, sweep.cluster, *sizes),
        )

    def _end_earlier_jobs(self, time: float, name: RecordName, job: Job) -> None:
        """Rows hold no SubmitTime, but one that began before `job` was submitted is another's."""
        for row in self._of_job(name):
            run, began = row.run, row.run.first_seen + _SKEW_SECONDS
            if run.deleted_code in ENDED and time > run.last_seen and job.holds_nodes:
                began = min(began, run.last_seen)
            if _was_submitted_since(began, job, run.run, time) and run.goes_on_at(time):
                if run.held:
                    run = run._replace(deleted_at=time, deleted_by=None, deleted_reason=None)
                row.run = run._replace(held=False, followed=False, deleted_code=REASSIGNED)

    def _with_facts(self, time: float, facts: RunFacts) -> _Row:
        self._end_earlier_jobs(time, facts.name, facts.job)
        row = self._of_record(time, facts.name, facts.job.leader.owner)
        run = _with_job(row.run, facts.job)
        # Settings choose a run's rule and quota once. They may have changed since it was granted.
        if not run.held:
            run = run._replace(rule=facts.rule or "", quota=min(facts.limit, MAX_ID))
        elif run.rule is None:
            run = run._replace(rule=facts.rule or "")
        row.run = run
        return row

    def _of_record(self, time: float, name: RecordName, uid: int | None) -> _Row:
        """The row of a run that Slurm has confirmed."""
        for row in reversed(self._of_job(name)):
            run = row.run
            may_be_it = run.run == name.run or not run.confirmed
            if may_be_it and run.uid in (uid, None) and run.goes_on_at(time):
                row.run = run._replace(
                    run=name.run,
                    uid=uid,
                    cluster=name.cluster,
                    # What came before a requeue would make the run seem older than its job.
                    first_seen=min(run.first_seen, time) if run.run == name.run else time,
                    confirmed=True,
                )
                return row
        return self._add(Run(name.job, name.run, uid, name.cluster, time, time, confirmed=True))

    def _of_asker(self, time: float, job: int, uid: int, restart_hint: int) -> _Row:
        """The row for a step that was answered without Slurm's word on its job."""
        for row in reversed(self._of_job(RecordName(self._cluster, job))):
            is_requeued = row.run.confirmed and restart_hint > row.run.run
            if row.run.uid == uid and row.run.goes_on_at(time) and not is_requeued:
                return row
        return self._add(Run(job, restart_hint, uid, self._cluster, time, time))

    def _named(self, name: RecordName) -> list[_Row]:
        return [row for row in self._of_job(name) if row.run.run == name.run and row.run.confirmed]

    def _of_job(self, name: RecordName) -> list[_Row]:
        if name.job not in self._rows:
            query = f"SELECT id, {self._columns} FROM runs WHERE job = ? ORDER BY id"
            self._rows[name.job] = [
                _Row(values[0], run := Run(*values[1:]), run)
                for values in self._database.execute(query, [name.job])
            ]
        rows = self._rows[name.job]
        return [row for row in rows if not name.cluster or row.run.cluster in (name.cluster, "")]

    def _add(self, run: Run) -> _Row:
        self._rows[run.job].append(row := _Row(None, run))
        return row


def _was_submitted_since(began: float, job: Job, run: int, now: float) -> bool:
    """A requeue sets SubmitTime too, and one that lies in the future shows only a wrong clock."""
    return (
        bool(job)
        and job.leader.restarts == run
        and (began < job.leader.submitted < now + _SKEW_SECONDS)
    )


def _is_sample(name: RecordName, seen: Sighting) -> bool:
    """A record that outlasts its run says nothing about that run's use."""
    job = seen.job
    return seen.in_use is not None and job.holds_nodes and job.leader.restarts == name.run


def _with_job(run: Run, job: Job) -> Run:
    leader = job.leader
    names = leader.user or run.user or "", leader.account, leader.partition, leader.qos
    user, account, partition, qos = (printable(name, _MAX_NAME) or None for name in names)
    nodes = max(run.nodes or 0, job.nodes)  # a job loses its nodes as it completes
    return run._replace(user=user, account=account, partition=partition, qos=qos, nodes=nodes)


def _as_slurm_shows(run: Run, job: Job, time: float, cluster: str) -> Run:
    """A run without a record has no other source for its end, and perhaps none for its size."""
    part = job.leader if job else None
    is_it = part and (part.id, part.owner, part.restarts) == (run.job, run.uid, run.run)
    if not (part and is_it) or part.state in PENDING_STATES:
        is_recent = time - (run.ran_until or 0) < _PROMPT_SECONDS
        return run._replace(ran_until=run.ran_until if is_recent else None, followed=False)
    if part.id == part.leader:
        run = _with_job(run, job)._replace(cluster=cluster, confirmed=True)
    end = time if job.holds_nodes else min(part.end_time or 0, time)
    end = max(run.ran_until or 0, end)
    return run._replace(last_seen=max(run.last_seen, end), ran_until=end, followed=job.holds_nodes)


def _failure(run: Run, time: float, event: StepAnswered) -> Failure:
    if event.outcome in NOT_A_JOB:
        return Failure.NONE
    if event.request.require:
        return Failure.CERTAIN if event.is_final else Failure.UNLESS_SERVED
    was_served = run.was_granted and (run.reserved_at or 0) < time
    return Failure.INTERRUPTED if event.is_final and was_served else Failure.NONE


def _seen_held(run: Run, time: float, quota: int | None) -> Run:
    """Events may come out of order: a sighting from before the deletion does not undo that."""
    deleted = run.deleted_at if run.deleted_code != VANISHED else None
    return run._replace(
        last_seen=max(run.last_seen, time),
        quota=quota and min(quota, MAX_ID),
        reserved_at=min(run.reserved_at or time, time),
        reserved_until=max(run.reserved_until or 0, deleted or 0, time),
        held=run.held or time > (run.deleted_at or 0),
    )


def _step(time: float, event: StepAnswered) -> Step:
    asked = event.request
    mode = "require" if asked.require else "auto"
    key = asked.step[:_MAX_STEP_KEY]
    return Step(time, key, asked.nodes, mode, str(event.outcome), event.detail, waited=event.waited)


def _mark_released(
    database: sqlite3.Connection, name: RecordName, uid: int, times: dict[str, float]
) -> None:
    granted = database.execute(
        "SELECT run_id, number, step, time FROM runs JOIN steps ON run_id = id"
        " WHERE job = ? AND uid = ? AND detail = ? AND NOT released",
        (name.job, uid, str(name)),
    ).fetchall()
    database.executemany(
        "UPDATE steps SET released = 1 WHERE run_id = ? AND number = ?",
        [(run_id, number) for run_id, number, step, time in granted if times.get(step, 0) >= time],
    )
