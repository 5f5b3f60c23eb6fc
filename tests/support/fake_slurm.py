"""Generated Slurm answers, for loads that a real cluster on one machine cannot give.

    slurm = FakeSlurm(tmp_path / "slurm")
    slurm.put(FakeJob(job, owner=1000) for job in range(1, 100_001))
    subprocess.run(["slingshot-admin", "cleanup"], env=slurm.env)
    assert slurm.queries()["jobs"] == 1

Every change is atomic and rewrites one file, so make many changes in one call or in a `batch`.
"""

import os
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_QUERY_NAMES = {
    "c": "config",
    "l": "licences",
    "r": "reservations",
    "j": "jobs",
    "s": "steps",
    "d": "show job",
    "m": "show step",
}

# What squeue prints of a job, by the name in --Format.
_FIELDS = {
    "JobID": lambda job, _: job.id,
    "HetJobID": lambda job, _: job.leader or "N/A",
    "UserID": lambda job, _: job.owner,
    "State": lambda job, _: job.state,
    "NumNodes": lambda job, _: job.nodes,
    "RestartCnt": lambda job, _: job.restarts,
    "SubmitTime": lambda job, _: job.submitted,
    "EndTime": lambda job, _: job.end_time or "N/A",
    "Cluster": lambda _, cluster: cluster,
    "Licenses": lambda job, _: f"hwcoll:{job.licensed:d}" if job.licensed else "(null)",
    "Partition": lambda job, _: job.partition,
    "QOS": lambda job, _: job.qos or "(null)",
    "Account": lambda job, _: job.account or "(null)",
    "UserName": lambda job, _: job.user or f"user{job.owner}",
}


class FakeJob(NamedTuple):
    id: int
    owner: int = os.getuid()
    state: str = "RUNNING"
    nodes: int = 2
    restarts: int = 0
    steps: tuple[int, ...] = ()
    end_time: int | None = None
    leader: int | None = None  # set on every component of a heterogeneous job
    licensed: int = 0  # True for one licence, or their number
    stepmgr: bool = False  # hides the steps from squeue
    partition: str = "main"
    qos: str = ""
    account: str = ""
    user: str = ""
    submitted: int = 1  # seconds since the epoch. Slurm sets it anew at a requeue


class FakeConfig(NamedTuple):
    """What `scontrol show config` tells."""

    first_job_id: int = 1
    # So high that a record planted under any ordinary id is one that this controller could have
    # made. None leaves the line out. Adding jobs does not move it.
    next_job_id: int | None = 67_000_000
    controllers: tuple[str, ...] = ("localhost(127.0.0.1)",)  # the primary, then its backups
    port: int = 6817
    boot_time: int | None = None  # None leaves it out, so that any run may be older
    kill_wait: int = 30
    unkillable_step_timeout: int = 60
    slurm_uid: int = os.geteuid()


class FakeSlurm:
    """Safe for any number of threads. Whoever makes it counts as SlurmUser, by default."""

    def __init__(self, folder, cluster="fake", **config):
        self.folder = Path(folder).absolute()
        self.cluster = cluster
        self.bin = self.folder / "bin"
        self.jobs = {}  # by id; change it through the methods
        self._lines = {}
        self.config = FakeConfig(**config)  # change it through `configure`
        self._down = False
        self._lock = threading.RLock()
        self._depth = 0
        self._build()
        self.reset_queries()
        self._publish()

    @property
    def env(self):
        """An environment in which `squeue` and `scontrol` give these answers."""
        return os.environ | {"PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}"}

    @contextmanager
    def batch(self):
        """The changes made inside become visible together, at the end."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._publish()

    def put(self, jobs):
        """Adds these FakeJobs, or replaces those with the same ids."""
        with self.batch():
            for job in jobs:
                self.jobs[job.id] = job
                self._lines[job.id] = self._render(job)

    def change(self, ids, **fields):
        """For example: change([7, 8], state="COMPLETED", steps=())."""
        with self.batch():
            self.put([self.jobs[job]._replace(**fields) for job in ids])

    def remove(self, ids):
        with self.batch():
            for job in list(ids):
                del self.jobs[job], self._lines[job]

    def configure(self, **fields):
        """For example: configure(next_job_id=100, kill_wait=600)."""
        with self.batch():
            self.config = self.config._replace(**fields)

    def set_down(self, down=True):
        """While the controller is down every query fails, at once."""
        with self.batch():
            self._down = down

    def set_delay(self, seconds):
        """Every query that starts from now on takes this much longer."""
        (draft := self.folder / "delay.new").write_text(str(int(seconds * 1e6)))
        draft.replace(self.folder / "delay")

    def queries(self):
        """How many were made, by kind: config, licences, jobs, steps, show job, show step."""
        return Counter(_QUERY_NAMES[kind] for kind in (self.folder / "queries").read_text())

    def reset_queries(self):
        (self.folder / "queries").write_text("")

    def _build(self):
        self.bin.mkdir(parents=True)
        source = Path(__file__).with_suffix(".c")
        flags = ["-O1", "-Wall", "-Wextra", "-Werror", f'-DFOLDER="{self.folder}"']
        flags.append("-DFIELDS=" + ",".join(f'"{name}"' for name in _FIELDS))
        subprocess.run(["cc", *flags, "-o", self.bin / "squeue", source], check=True)
        (self.bin / "scontrol").symlink_to("squeue")

    def _render(self, job):
        key = f"{job.id} {job.leader or job.id}"
        values = "".join(f"{value(job, self.cluster)}\t" for value in _FIELDS.values())
        lines = [
            f"j {key} {values}",
            f"d {key} JobId={job.id} JobState={job.state} Restarts={job.restarts}"
            f" SubmitTime={job.submitted}@ StartTime={job.submitted}@"
            + (" StepMgrEnabled=Yes" if job.stepmgr else ""),
        ]
        if not job.stepmgr:
            lines += [f"s {key} {job.id}|{job.id}.{step}" for step in job.steps]
        elif job.state == "RUNNING":
            names = "extern", *job.steps
            lines += [f"m {key} StepId={job.id}.{name} StartTime=1@" for name in names]
        return "\n".join(lines) + "\n"

    def _settings(self):
        config = self.config
        return {
            "BOOT_TIME": config.boot_time,
            "ClusterName": self.cluster,
            "FirstJobId": config.first_job_id,
            "KillWait": f"{config.kill_wait} sec",
            "NEXT_JOB_ID": config.next_job_id,
            "SlurmUser": f"slurm({config.slurm_uid})",
            **{f"SlurmctldHost[{n}]": host for n, host in enumerate(config.controllers)},
            "SlurmctldPort": config.port,
            "SwitchParameters": "(null)",
            "UnkillableStepTimeout": f"{config.unkillable_step_timeout} sec",
        }

    def _publish(self):
        settings = self._settings().items()
        head = "".join(f"c 0 0 {key:<23} = {text}\n" for key, text in settings if text is not None)
        draft = self.folder / "state.new"
        draft.write_text("!\n" if self._down else head + "".join(self._lines.values()))
        draft.replace(self.folder / "state")
