"""All that Slurm shows this user of one job, for `explain`. It holds no script or command line."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.model import PENDING_STATES, Component, Job, describe_trial
from slingshot.slurm import reservation
from slingshot.slurm.accounted import PATIENCE_SECONDS, Entry, accounted
from slingshot.slurm.choices import mode_in_command, modes_in_script
from slingshot.slurm.framing import squeue_rows
from slingshot.slurm.job_ids import Located, WrittenJob, locate
from slingshot.slurm.large_steps import sized_steps
from slingshot.slurm.licences import count_by_name
from slingshot.slurm.listing import unsigned
from slingshot.slurm.run import SQUEUE_JOBS, glance, job_selection
from slingshot.slurm.source import Slurm
from slingshot.text import printable


@dataclass
class SlurmView:
    """Its times and steps are those of the job's latest run."""

    job: int  # 0 if Slurm alone knows the raw id, and has not given it
    cluster: str | None = None
    listed: Job = field(default_factory=Job)  # by slurmctld
    error: str | None = None
    trial: str | None = None  # which jobs are served, while Slurm's own plugin has fm_url
    stock_threshold: int = 0  # from this size on, that plugin serves them
    sees_all: bool = False
    element: str | None = None
    owner: int | None = None
    nodes: int = 0
    submitted: int = 0
    started: float | None = None
    ended: float | None = None
    never_started: bool = False  # it ended while it was pending
    has_run_again: bool = False  # since the run that a SLUID names
    reason: str = ""  # why it is pending
    needs_other_licences: bool = False
    reservation: str = ""  # ours, if that holds the licences
    mode: str = ""  # the --hwcoll that it seems to have been submitted with
    script_modes: list[str] = field(default_factory=list)  # those among its script's commands
    largest_steps: dict[str, int] = field(default_factory=dict)  # nodes, by their own --hwcoll
    shows_ended_steps: bool = False

    @property
    def is_pending(self) -> bool:
        return bool(self.listed) and self.listed.leader.state in PENDING_STATES

    @property
    def is_anothers(self) -> bool:
        return not self.sees_all and self.owner not in (None, os.geteuid())

    def to_document(self) -> dict[str, Any]:
        return vars(self) | {"listed": [part._asdict() for part in self.listed.parts]}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "SlurmView":
        """A later release's daemon may send more keys."""
        known = {key: document[key] for key in vars(cls(0)) if key in document}
        parts = [Component(*(row[key] for key in Component._fields)) for row in document["listed"]]
        known["listed"] = Job(parts)
        return cls(**known)


def look_up(slurm: Slurm, written: WrittenJob) -> SlurmView:
    """Trouble with Slurm becomes the view's `error`. Raises UsageError for a SLUID on old Slurm."""
    view = SlurmView(written.raw_id)
    try:
        cluster = slurm.cluster()
        view.cluster, view.sees_all = cluster.name, os.geteuid() in cluster.admin_uids
        if cluster.stock_plugin_active:
            view.trial = describe_trial(cluster.stock_threshold)
            view.stock_threshold = cluster.stock_threshold
        if located := _locate(written):
            view.job, view.element, started = located
            view.listed = slurm.whole_job(view.job)
    except SlurmError as error:
        view.error = str(error)
        return view
    if located and view.listed:
        leader = view.listed.leader
        view.job, view.owner, view.nodes = leader.leader, leader.owner, view.listed.nodes
        view.submitted = leader.submitted
        if not view.is_pending:
            view.started, view.ended = started, None if view.listed.holds_nodes else leader.end_time
    # The rest only sharpens the answer.
    with suppress(SlurmError):
        if view.is_pending:
            _add_reason(view)
        elif not view.is_anothers:
            # slurmctld gives a job that is cancelled in the queue its end as its start.
            if view.ended and view.started in (None, view.ended):
                view.never_started = _fields_of(view.job, "NodeList").get("NodeList") == ""
            _add_launches(view, written, slurm.known_settings)
    return view


def _locate(written: WrittenJob) -> Located | None:
    try:
        return locate(written)
    except SlurmSetupError:  # a daemon that uses slurmrestd may have no squeue
        if not written.raw_id:
            raise
        return Located(written.raw_id, None, None)


def _fields_of(job: int, *names: str) -> dict[str, str]:
    rows = squeue_rows(*SQUEUE_JOBS, *job_selection([job]), plain=["JobID"], text=names)
    return next((row for _, row, _ in rows if row and unsigned(row["JobID"]) == job), {})


def _add_reason(view: SlurmView) -> None:
    if row := _fields_of(view.job, "Reason", "Licenses"):
        view.reason = printable(row["Reason"], 100)
        names = row["Licenses"].replace("|", ",").replace(";", ",").split(",")
        view.needs_other_licences = not all(map(count_by_name, names))
    if view.listed.licensed:
        ours = reservation.PAUSE, reservation.OUTAGE
        view.reservation = next(filter(reservation.exists, ours), "")


def _add_launches(view: SlurmView, written: WrittenJob, settings: Mapping[str, str]) -> None:
    has_database = settings.get("accountingstoragetype") == "accounting_storage/slurmdbd"
    entries = _entries_of(view, written) if has_database else []
    if jobs := [entry for entry in entries if entry.owner is not None]:
        view.mode = mode_in_command(jobs[0].command)
        view.shows_ended_steps = "nosteps" not in settings.get("accountingstorageenforce", "")
        if not view.listed:
            view.owner, view.element = jobs[0].owner, jobs[0].element
            view.submitted, view.started = jobs[0].submitted, jobs[0].started
            view.nodes = sum({job.part: job.nodes for job in reversed(jobs)}.values())
            view.ended = jobs[-1].ended
            view.never_started = bool(view.ended and not view.started)

    sizes, modes = Counter[int](), {}
    for entry in entries:
        if entry.step is not None:  # one across components has an entry in each
            sizes[entry.step] += entry.nodes
            modes[entry.step] = mode_in_command(entry.command)
    if view.listed.holds_nodes and not view.listed.leader.heterogeneous:
        with suppress(SlurmError):
            sizes |= Counter({step: nodes for step, _, nodes in sized_steps(view.job)})
    view.largest_steps = {modes.get(step, ""): n for step, n in reversed(sizes.most_common())}

    if view.listed:
        argv = "scontrol", "write", "batch_script", str(view.job), "-"
        header, in_commands = modes_in_script(glance(*argv, seconds=PATIENCE_SECONDS))
        view.mode, view.script_modes = view.mode or header, sorted(in_commands)


def _entries_of(view: SlurmView, written: WrittenJob) -> list[Entry]:
    """Those of the job's latest run, if it is this user's to see. It may find the raw id."""
    entries = [*accounted(str(view.job or written), *["--duplicates"] * bool(not view.job))]
    named = None
    if not view.listed:
        wanted = (one for one in reversed(entries) if view.job in (0, one.part))
        named = next((one for one in wanted if one.owner is not None), None)
        if not named or not (view.sees_all or named.owner == os.geteuid()):
            return []
        if named.job != view.job:
            view.job, entries = named.job, [*accounted(str(named.job))]
    entries = [entry for entry in entries if entry.job == view.job]
    # slurmdbd may lag behind a requeue, or have an earlier job with this id.
    runs = {(entry.owner, entry.submitted) for entry in entries}
    if not named:
        return entries if (view.owner, view.submitted) in runs else []
    view.has_run_again = (named.owner, named.submitted) not in runs
    return entries if any(owner == named.owner for owner, _ in runs) else []
