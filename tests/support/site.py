"""A whole site: real Slurm with the plugin, real daemons, and a simulated fabric manager."""

import shlex
from pathlib import Path

from slingshot.demo.cluster import Cluster
from slingshot.demo.network import free_port
from slingshot.sim import Simulator
from tests.support.daemon import Daemon, admin, write_config
from tests.support.waiting import wait_for

# Prints one line per task: "TASK", a label, and the task's FI_CXI_* variables.
SHOW_ENV = """#!/bin/sh
echo TASK "${1:--}" $(env | grep ^FI_CXI_ | sort)
"""
# Rank 0 takes a multicast address as libfabric would; then every task runs the arguments.
JOIN = """#!/bin/sh
if [ "${SLURM_PROCID:-0}" = 0 ]; then
    curl -ksS --fail-with-body -o /dev/null "$FI_CXI_COLL_FABRIC_MGR_URL" \\
        -H "Authorization: Bearer $FI_CXI_COLL_MCAST_TOKEN" -H "Content-Type: application/json" \\
        -d "$(printf '{"macs": ["0:%02X:%02X"], "vni": 1, "timeout": 1000,
            "jobID": "%s", "jobStepID": "%s"}' $(($$ / 256 % 256)) $(($$ % 256)) \\
            "$FI_CXI_COLL_JOB_ID" "$FI_CXI_COLL_JOB_STEP_ID")" || exit 9
fi
exec "${@:-true}"
"""
HOLD = "touch holding-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}; exec sleep 600"


def tasks_in(output, label=None):
    """The variables of each task that ran `show-env`."""
    rows = [line.split()[1:] for line in output.splitlines() if line.startswith("TASK ")]
    return [dict(word.split("=", 1) for word in row[1:]) for row in rows if label in (None, row[0])]


def reasons_in(result):
    return [line for line in result.stderr.splitlines() if "slingshot:" in line]


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


class PluggedCluster(Cluster):
    """A cluster whose plugin and epilog are set up for daemons on `ports`."""

    def __init__(self, directory, munged, plugin_dir, **options):
        self.plugin_dir = Path(plugin_dir)
        self.ports = [free_port(), free_port()]
        super().__init__(directory, munged, epilog=Path(directory, "epilog"), **options)
        self.show_env = write_script(self.directory / "show-env", SHOW_ENV)
        self.join = write_script(self.directory / "join", JOIN)

    def start(self):
        self.plug()
        super().start()
        self.plug()

    def plug(self, *, daemons=1, hint=True, **arguments):
        """Rewrites the plugin's arguments, and the epilog that sends the job-end hint."""
        servers = ",".join(f"127.0.0.1:{port}" for port in self.ports[:daemons])
        common = {"server": servers, "munge_socket": self.munged.socket}
        words = " ".join(f"{k}={v}" for k, v in (common | {"min_nodes": 2} | arguments).items())
        self.set_plugstack(f"optional {self.plugin_dir}/spank_slingshot.so {words}")
        notify = f"{self.plugin_dir}/slingshot-notify {words}" if hint else ""
        draft = write_script(self.directory / "epilog.new", f"#!/bin/sh\n{notify}\n")
        draft.replace(self.directory / "epilog")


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
        self._pki = pki

    def start_sim(self, **options):
        self.sim = Simulator(self.directory / "fm", pki=self._pki, **options).start()
        return self.sim

    def config(self, name="slingshot.conf", **overrides):
        settings = (self.sim or self.start_sim()).settings() | {
            "hwcoll_addrs_per_job": 4,
            "hwcoll_num_nodes": 2,
            "listen": f"127.0.0.1:{self.cluster.ports[0]}",
            "munge_socket": self.cluster.munged.socket,
            "lock_file": self.directory / "lock",
        }
        return write_config(self.directory / name, settings | overrides)

    def start_daemon(self, *, ready=True, **overrides):
        """With `ready`, waits for the first sweep, so that it is not among a test's requests."""
        port = self.cluster.ports[len(self.daemons)]
        name = f"daemon{port}.conf" if self.daemons else "slingshot.conf"
        config = self.config(name, listen=f"127.0.0.1:{port}", **overrides)
        daemon = Daemon(config, port, self.cluster.env, self.cluster.munged)
        self.daemons.append(daemon)
        daemon.start()
        if ready:
            daemon.wait_for_first_sweep()
        return daemon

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
        if self.sim:
            self.sim.close()
        self.cluster.start_controller()
        self.cluster.cancel_all()
        self.cluster.plug()
        assert not any("Traceback" in daemon.log() for daemon in self.daemons)
