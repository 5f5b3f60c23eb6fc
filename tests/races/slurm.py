"""A model Slurm, which answers in the words of squeue and scontrol."""

import os
from dataclasses import dataclass, field
from functools import partial

from tests.support.slurm_output import format_row, format_time

CLUSTER = "c"
HOLDING = ("RUNNING", "SUSPENDED")
KINDS = ("plain", "stepmgr", "het", "het stepmgr", "licensed")
PARTITIONS = ("main", "gpu", "debug")
_UNKNOWN_JOB = 1, "", "slurm_load_jobs error: Invalid job id specified\n"


@dataclass(eq=False)
class Step:
    job: "Job"
    run: int
    number: int
    part: int
    grant: object = None
    refusal: Exception | None = None
    alive: bool = True

    def __str__(self):
        return f"step {self.job.id}.{self.number} of run {self.run}"


@dataclass(eq=False)
class Job:
    id: int
    owner: int
    kind: str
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
        return f"{CLUSTER}-{self.id}" + (f"-r{self.run}" if self.run else "")

    def state_of(self, part):
        return "CANCELLED" if part == self.cancelled_part else self.state

    def start(self):
        self.state, self.run, self.steps = "RUNNING", self.restarts, []
        self.end_time = self.suspend_time = None

    def new_step(self, part):
        parts = [each for each in self.parts if each != self.cancelled_part]
        self.steps.append(Step(self, self.run, len(self.steps), parts[part % len(parts)]))
        return self.steps[-1]

    def begin_completing(self, requeue, now):
        """The restart count rises at once, while the old run's tasks are still there."""
        self.end_time = self.suspend_time if self.state == "SUSPENDED" else now
        self.state, self.stopped_at = "COMPLETING", now
        self.next_state = "PENDING" if requeue else "COMPLETED"
        self.restarts += requeue


class ModelSlurm:
    def __init__(self, licences):
        self.jobs = []
        self._licences = licences

    @staticmethod
    def kind_of(argv):
        if argv[0] == "squeue":
            return "steps" if "--steps" in argv else "jobs"
        return "show " + argv[argv.index("show") + 1]

    def answer(self, argv, env, step_manager_answers=True):
        """Returns the exit code, stdout and stderr."""
        kind = self.kind_of(argv)
        if kind == "show config":
            user = f"SlurmUser = slurm({os.geteuid()})"
            return _lines([f"ClusterName = {CLUSTER}", user, "BOOT_TIME = 1"])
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
        f"SubmitTime={format_time(1, env)} StartTime={format_time(2, env)} "
        f"SuspendTime={format_time(job.suspend_time, env)} "
        "SecsPreSuspend=0 Partition=main" + (" StepMgrEnabled=Yes" if "stepmgr" in job.kind else "")
    )


def _show_step(job, part, env, step_manager_answers):
    names = _controller_steps(job, part)
    if job.kind == "stepmgr" and job.state == "RUNNING" and step_manager_answers:
        names += ["extern", *(step.number for step in job.live_steps)]
    return (f"StepId={part}.{name} StartTime={format_time(1, env)}" for name in names)
