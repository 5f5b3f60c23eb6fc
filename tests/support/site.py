"""A whole site: real Slurm with the plugin, real daemons, and a simulated fabric manager."""

import shlex
from contextlib import contextmanager

from slingshot.sim import Simulator
from tests.support.cluster import PluggedCluster, write_script
from tests.support.daemon import ADMIN, Daemon, admin
from tests.support.patched import admin_with
from tests.support.rig import Rig
from tests.support.waiting import wait_for

__all__ = [
    "EARLY",
    "HOLD",
    "PATIENT",
    "PluggedCluster",
    "Site",
    "reasons_in",
    "tasks_in",
    "write_script",
]

# A batch script that signals that it is running, then keeps its nodes.
HOLD = "touch holding-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}; exec sleep 600"
# A daemon's constants, for a test that it would fail by not waiting for a slow answer: it would
# serve an unconfirmed lease, or send a request to the fabric manager twice.
PATIENT = {
    "core.grant.CONFIRM_SECONDS": 60,
    "core.grant._LOOK_SECONDS": 60,
    "fabric.connections._MIN_PATIENCE_SECONDS": 60,
}
# For a test that wants the daemon's reason for giving up: it then leaves a fifth of srun's time
# for that to arrive, and not 0.1 s.
EARLY = {"daemon.exchange._REPLY_MARGIN_SECONDS": 60}


def tasks_in(output, label=None):
    """The variables of each task that ran `show-env`."""
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("TASK ")]
    return [dict(word.split("=", 1) for word in row[1:]) for row in rows if label in (None, row[0])]


def reasons_in(result):
    return [line for line in result.stderr.splitlines() if "slingshot:" in line]


class Site:
    """One test's simulator and daemons, on a cluster that may be shared."""

    def __init__(self, cluster, directory, pki):
        self.cluster = cluster
        self.directory = directory
        self.run = cluster.run
        self.show_env = cluster.show_env
        self.join = cluster.join
        self.sim = None
        self.daemons = []
        self._rig = Rig(munged=cluster.munged, pki=pki)

    def start_sim(self, **options):
        self.sim = self._rig.simulator(kind=Simulator, folder=self.directory / "fm", **options)
        return self.sim

    def config(self, name="slingshot.conf", **overrides):
        settings = {"listen": f"127.0.0.1:{self.cluster.ports[0]}"} | overrides
        return self._rig.config(self.sim or self.start_sim(), self.directory / name, **settings)

    def start_daemon(self, *, ready=True, env=None, constants=None, **overrides):
        """With `ready`, waits for the first sweep, so that it is not among a test's requests."""
        port = self.cluster.ports[len(self.daemons)]
        name = f"daemon{port}.conf" if self.daemons else "slingshot.conf"
        config = self.config(name, listen=f"127.0.0.1:{port}", **overrides)
        command = admin_with(constants) if constants else ADMIN
        daemon = Daemon(config, port, env or self.cluster.env, self.cluster.munged, command)
        self.daemons.append(daemon)
        daemon.start()
        if ready:
            daemon.wait_for_first_sweep()
        return daemon

    @contextmanager
    def daemon_only_for_grants(self, **overrides):
        """Stops it after the block. Whatever its cleanup_period, a daemon looks for dead steps
        seconds after a grant, and could free one before the `cleanup` under test does."""
        daemon = self.start_daemon(cleanup_period=3600, **overrides)
        yield daemon
        daemon.stop()

    def admin(self, *arguments, env=None, **options):
        """Runs `slingshot-admin` as root, with this site's slingshot.conf."""
        config = self.directory / "slingshot.conf"
        if not config.exists():
            self.config()
        environment = {**self.cluster.env, "SLINGSHOT_CONF": str(config), **(env or {})}
        return admin(*arguments, env=environment, **options)

    def submit(self, script, *options, user=None, env=None):
        """Returns the job's id. Its output goes where `output` looks."""
        command = "sbatch", "--parsable", "--open-mode=append", "-o", "out-%j", *options
        text = f"#!/bin/sh\n{script}\n"
        return int(self.run(*command, input=text, user=user, env=env).stdout.split(";")[0])

    def allocate(self, *options, user=None):
        """Starts a batch job that only holds its nodes, for `step` to run in."""
        job = self.submit(HOLD, *(options or ["-N2"]), user=user)
        self.wait_until_holding(job)
        return job

    def wait_until_holding(self, job, run=0):
        """Waits for HOLD to run. A job is RUNNING before its step manager can take a step."""
        wait_for((self.cluster.workdir / f"holding-{job}-{run}").exists, f"job {job} to run", 60)

    def step(self, job, *arguments, **options):
        """Runs a two-node step in the job, by default of `show-env`."""
        srun = "srun", f"--jobid={job}", "--overlap", "-N2"
        return self.run(*srun, *(arguments or [self.show_env]), **options)

    def start_holding_step(self, job, *options):
        """Starts a step that keeps a multicast address. Returns its srun, and its key at the FM."""
        before = self.held_steps(job)
        options = options or ["-N2"]
        task = self.join, "sleep", "600"
        srun = self.cluster.popen("srun", f"--jobid={job}", "--overlap", *options, *task)
        (key,) = wait_for(lambda: self.held_steps(job) - before, "the step to take an address")
        return srun, key

    def use_an_address(self, job):
        """Runs steps until the first daemon has seen the use: a stalled machine may miss one."""
        daemon = self.daemons[0]

        def is_seen():
            self.step(job, self.join, "true")
            wait_for(lambda: not self.held_steps(job), "the step's release")
            runs = daemon.client.document(daemon.address, "explain", job=job)["runs"]
            return runs[-1]["peak_in_use"]

        wait_for(is_seen, "the job's use to be seen")

    def held_steps(self, job):
        steps = self.sim.jobs().get(f"{self.cluster.name}-{job}", {}).get("jobSteps", {})
        return {key for key, addresses in steps.items() if addresses}

    def state(self, job):
        rows = self.run("squeue", "-h", "-a", "-t", "all", "-j", job, "-o", "%T").stdout.split()
        return rows[0] if rows else None

    def wait_for_state(self, job, *states):
        wait_for(lambda: self.state(job) in states, f"job {job} to be {' or '.join(states)}", 60)

    def output(self, job):
        path = self.cluster.workdir / f"out-{job}"
        return path.read_text() if path.exists() else ""

    def finish(self, job):
        """Waits for the job to succeed, and returns its output."""
        self.wait_for_state(job, "COMPLETED", "FAILED")
        assert self.state(job) == "COMPLETED", self.output(job)
        return self.output(job)

    def shell(self, *words):
        return shlex.join(map(str, words))

    def writes(self):
        """The FM's POSTs, PATCHes and DELETEs of job records, as (method, name, body)."""
        return [
            (r["method"], r["path"].partition("/jobs/")[2] or r["body"]["jobID"], r["body"])
            for r in self.sim.requests()
            if r["method"] != "GET" and "/collectives/jobs" in r["path"]
        ]

    def wait_until_tidy(self):
        wait_for(lambda: not self.sim.jobs(), "the fabric manager to hold no records")

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            print(f"--- daemon at {daemon.address}\n{daemon.log()}")
        self._rig.close()
        self.cluster.start_controller()
        self.cluster.cancel_all()
        self.cluster.plug()
        assert not any("Traceback" in daemon.log() for daemon in self.daemons)
