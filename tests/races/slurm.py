"""A model Slurm, which answers in the words of squeue and scontrol."""

import math
import os
from dataclasses import dataclass, field
from functools import partial

from tests.support.slurm_output import format_row, format_time

CLUSTER = "c"
HOLDING = ("RUNNING", "SUSPENDED")
KINDS = ("plain", "stepmgr", "het", "het stepmgr", "licensed")
FIRST_ID = 10
_ID_STEP = 10  # leaves room for a heterogeneous job's components
PARTITIONS = ("main", "gpu", "debug")
_UNKNOWN_JOB = 1, "", "slurm_load_jobs error: Invalid job id specified\n"


@dataclass(eq=False)
class Step:
    job: "Job"
    run: int
    number: int | None  # None stands for the step that a waiting srun has yet to create
    part: int
    began: int
    grant: object = None
    refusal: Exception | None = None
    alive: bool = True

    @property
    def record_name(self):
        return _record_name(self.job.id, self.run)

    def __str__(self):
        return f"step {self.job.id}.{self.number} of run {self.run}"


@dataclass(eq=False)
class Job:
    id: int
    owner: int
    kind: str
    slurm: "ModelSlurm" = field(repr=False)
    submitted: int = 0
    started: int | None = None  # as Slurm shows it
    started_at: float = -math.inf
    state: str = "PENDING"  # None once Slurm has forgotten it
    next_state: str | None = None  # after COMPLETING
    restarts: int = 0
    run: int = 0  # lags behind `restarts` until the next start
    end_time: float | None = None  # as Slurm shows it
    stopped_at: float | None = None  # when it last began completing
    suspend_time: float | None = None
    cancelled_part: int | None = None
    steps: list[Step] = field(default_factory=list)  # of this run, ended ones too

    @property
    def parts(self):
        return [self.id, self.id + 1] if "het" in self.kind else [self.id]

    @property
    def partition(self):
        return PARTITIONS[self.id // 10 % len(PARTITIONS)]

    @property
    def live_steps(self):
        return [step for step in self.steps if step.alive]

    @property
    def is_live(self):
        """Whether run number `run` could still be using its record."""
        return self.state in HOLDING or bool(self.live_steps)

    @property
    def record_name(self):
        return _record_name(self.id, self.run)

    def state_of(self, part):
        return "CANCELLED" if part == self.cancelled_part else self.state

    def start(self):
        self.state, self.run, self.steps = "RUNNING", self.restarts, []
        self.end_time = self.suspend_time = None
        self.started, self.started_at = self.slurm.new_second(), self.slurm.clock()

    def new_step(self, part):
        parts = [each for each in self.parts if each != self.cancelled_part]
        where = parts[part % len(parts)]
        self.steps.append(Step(self, self.run, len(self.steps), where, self.slurm.second()))
        return self.steps[-1]

    def begin_completing(self, requeue, now):
        """The restart count rises at once, while the old run's tasks are still there."""
        self.end_time = self.suspend_time if self.state == "SUSPENDED" else now
        self.state, self.stopped_at = "COMPLETING", now
        self.next_state = "PENDING" if requeue else "COMPLETED"
        if requeue:
            self.restarts, self.submitted = self.restarts + 1, self.slurm.new_second()


class ModelSlurm:
    """One controller."""

    def __init__(self, licences, clock, host="ctl(192.0.2.1)", first_id=FIRST_ID):
        self.jobs = []  # forgotten ones too, so an id may come more than once
        self._latest = {}  # by id
        self.clock = clock
        self.first_id = self.next_id = first_id
        self._licences = licences
        self._host = host
        self._second = 0

    def second(self):
        self._second = max(self._second, int(self.clock()))
        return self._second

    def new_second(self):
        """Moves take no time, but no real job starts or is requeued twice in a second."""
        self._second = self.second() + 1
        return self._second

    def submit(self, kind, owner, number=None):
        if number is None:
            number, self.next_id = self.next_id, self.next_id + _ID_STEP
        self.jobs.append(job := Job(number, owner, kind, self, self.new_second()))
        self._latest[number] = job
        return job

    def job_of(self, name):
        """The latest job with that record's id. If there was none, one that is forgotten."""
        number = int(name.removeprefix(f"{CLUSTER}-").partition("-")[0])
        return self._latest.get(number) or Job(number, 0, "plain", self, state=None)

    def cannot_have_run(self, name):
        """Whether what this controller shows proves that it never ran that record's job."""
        job = self.job_of(name)
        if job.state:
            return job.state == "PENDING" and not job.restarts
        return not self.first_id <= job.id < self.next_id

    @staticmethod
    def kind_of(argv):
        if argv[0] == "squeue":
            return "steps" if "--steps" in argv else "jobs"
        return "show " + argv[argv.index("show") + 1]

    def answer(self, argv, env, step_manager_answers=True):
        """Returns the exit code, stdout and stderr."""
        kind = self.kind_of(argv)
        if kind == "show config":
            return _lines(f"{key} = {value}" for key, value in self._settings().items())
        if kind == "show licenses":
            return _lines([f"LicenseName=hwcoll Total={self._licences}"] if self._licences else [])
        selector = argv[-1].removeprefix("--jobs=")
        ids = {int(job) for job in selector.split(",")} if selector[0].isdecimal() else set()
        rows = [
            (job, part)
            for job in self.jobs
            for part in job.parts
            if job.state and (not ids or ids & {job.id, part})
        ]
        if not rows and len(ids) == 1 and kind != "steps":
            return _UNKNOWN_JOB
        render = {
            "jobs": partial(_job_row, env=env),
            "steps": _step_rows,
            "show job": partial(_show_job, env=env),
            "show step": partial(_show_step, env=env, step_manager_answers=step_manager_answers),
        }[kind]
        return _lines(line for row in rows for line in render(*row))

    def _settings(self):
        return {
            "BOOT_TIME": 1,
            "ClusterName": CLUSTER,
            "FirstJobId": self.first_id,
            "KillWait": "30 sec",
            "NEXT_JOB_ID": self.next_id,
            "SlurmUser": f"slurm({os.geteuid()})",
            "SlurmctldHost[0]": self._host,
            "SlurmctldPort": 6817,
            "UnkillableStepTimeout": "60 sec",
        }


def _record_name(job, run):
    return f"{CLUSTER}-{job}" + (f"-r{run}" if run else "")


def _lines(lines):
    return 0, "".join(f"{line}\n" for line in lines), ""


def _job_row(job, part, env):
    fields = {
        "JobID": part,
        "HetJobID": job.id if len(job.parts) > 1 else "N/A",
        "UserID": job.owner,
        "State": job.state_of(part),
        "NumNodes": 2,
        "RestartCnt": job.restarts,
        "EndTime": int(job.end_time) if job.end_time else "N/A",
        "Cluster": CLUSTER,
        "SubmitTime": job.submitted,
        "Partition": job.partition,
        "Licenses": "hwcoll:1" if job.kind == "licensed" else "(null)",
    }
    yield format_row(fields, env)


def _controller_steps(job, part):
    """Those that slurmctld knows of. A heterogeneous job's stay there under stepmgr too."""
    own = ["batch", "extern"] if job.state_of(part) in (*HOLDING, "COMPLETING") else []
    hidden = job.kind == "stepmgr"
    return own + [step.number for step in job.live_steps if step.part == part and not hidden]


def _step_rows(job, part):
    offset = f"+{part - job.id}" if len(job.parts) > 1 else ""
    return (f"{part}|{job.id}.{name}{offset}" for name in _controller_steps(job, part))


def _show_job(job, part, env):
    yield (
        f"JobId={part} JobName=x JobState={job.state_of(part)} Restarts={job.restarts} "
        f"SubmitTime={format_time(job.submitted, env)} StartTime={format_time(job.started, env)} "
        f"SuspendTime={format_time(job.suspend_time, env)} "
        "SecsPreSuspend=0 Partition=main" + (" StepMgrEnabled=Yes" if "stepmgr" in job.kind else "")
    )


def _show_step(job, part, env, step_manager_answers):
    names = _controller_steps(job, part)
    if job.kind == "stepmgr" and job.state == "RUNNING" and step_manager_answers:
        names += ["extern", *(step.number for step in job.live_steps)]
    return (f"StepId={part}.{name} StartTime={format_time(1, env)}" for name in names)
