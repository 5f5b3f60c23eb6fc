"""The demo's private cluster, with the controls that only tests and benchmarks need."""

import functools
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from slingshot.errors import SlingshotError
from slingshot.sandbox import cluster
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import account, find_program, tail, wait_for
from tests.support.sackd import Sackd

FIRST_WITH_STEPMGR = (24, 5)
ISSUED_IDS = 1_000_000
_REPEATABLE = {"nodename", "partitionname", "include"}
_LISTS = {"slurmctldparameters", "prologflags", "schedulerparameters", "slurmdparameters"}


@functools.cache
def slurm_release():
    """The installed release as slurmd gives it, such as (22, 5)."""
    version = subprocess.check_output([find_program("slurmd"), "-V"], text=True)
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", version).groups()))


class Cluster(cluster.Cluster):
    """A line of `extra_conf` replaces slurm.conf's value, or adds to it where that is a list.

    With a `Sackd` as `munged`, it runs on auth/slurm.
    """

    def __init__(self, directory, munged, *, stepmgr=False, extra_conf=(), **options):
        super().__init__(directory, munged, **options)
        self.stepmgr = stepmgr
        self._extra_conf = list(extra_conf)
        self._restd_port = 0
        self.release = slurm_release()
        # Commands die with the thread that starts them, so one lasting thread starts them all.
        self._launcher = ThreadPoolExecutor(max_workers=1)

    def popen(self, *argv, user=None, env=None, **options):
        """`env` adds to the cluster's environment."""
        identity = {} if user is None else {"USER": user, "LOGNAME": user, "HOME": self.workdir}
        env = {**self.env, **identity, **(env or {})}
        return self._launcher.submit(super().popen, *argv, user=user, env=env, **options).result()

    def set_plugstack(self, text):
        """Replaces plugstack.conf in one step, since Slurm reads it at every launch."""
        _replace(self.plugstack, f"{text}\n")

    def stop_controller(self):
        """Jobs run on, and `start_controller` finds them again."""
        self._stop("slurmctld")

    @contextmanager
    def controller_down(self):
        """Meanwhile, a command that starts gives up after a second, as it cannot succeed."""
        conf = self.conf.read_text()
        self.stop_controller()
        _replace(self.conf, re.sub(r"MessageTimeout=\d+", "MessageTimeout=1", conf))
        try:
            yield
        finally:
            _replace(self.conf, conf)
            self.start_controller()

    def issue_ids(self, last=ISSUED_IDS):
        """Makes it a cluster that has run, and long forgotten, the jobs up to `last`.

        Only then is a planted record a leftover of its own, rather than a namesake's.
        """
        conf = self.conf.read_text()
        for text in f"{conf}FirstJobId={last + 1}\n", conf:  # the sequence never goes back
            self.stop_controller()
            self.conf.write_text(text)
            self.start_controller()
            if text != conf:
                self.run(
                    "scancel", self.run("sbatch", "-H", "--parsable", "--wrap=:").stdout.strip()
                )
        wait_for(self._all_idle, "all nodes to be idle")
        return self

    def start_restd(self):
        """Starts slurmrestd, unless it is running, and returns its URL."""
        if not _has_jwt_plugin():
            raise SlingshotError(
                "auth_jwt.so is not installed",
                remedy="on Debian it is in the package slurm-wlm-jwt-plugin",
            )
        if "slurmrestd" not in self._daemons:
            port = self._restd_port = self._restd_port or free_port()
            plugins = "v0.0.38" if self.release < (23, 11) else "slurmctld"
            command = [find_program("slurmrestd"), "-a", "rest_auth/jwt", "-s", plugins]
            self._start(
                "slurmrestd",
                [[*command, f"127.0.0.1:{port}"]],
                # It refuses to run as root or SlurmUser.
                user="daemon" if os.geteuid() == 0 else None,
                env=self.env | {"SLURM_JWT": "daemon"},
            ).wait_until(lambda: is_listening(port))
        return f"http://127.0.0.1:{self._restd_port}"

    def stop_restd(self):
        self._stop("slurmrestd")

    def token(self, user, lifespan=3600):
        """A JSON web token with which `user` can ask slurmrestd."""
        answer = self.run("scontrol", "token", f"username={user}", f"lifespan={lifespan}")
        return answer.stdout.strip().removeprefix("SLURM_JWT=")

    def requeue(self, job):
        """Requeues a batch job, and lifts the delay that Slurm puts before its next run."""
        self.run("scontrol", "requeue", job)
        query = ("squeue", "-h", "-a", "-j", job, "-o", "%T")
        wait_for(lambda: "COMPLETING" not in self.run(*query).stdout, f"job {job} to leave nodes")
        # This fails only if the job has started again already.
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+1", check=False)

    def cancel_all(self):
        """Returns once the queue is empty and the nodes are idle."""

        def queue_is_empty():
            jobs = self.run("squeue", "-h", "-a", "-o", "%F").stdout.split()
            if jobs:
                self.run("scancel", *set(jobs), check=False)
            return not jobs

        wait_for(queue_is_empty, "the queue to empty", timeout=60)
        wait_for(self._all_idle, "all nodes to be idle")

    def logs(self):
        """The end of each daemon's log, for the report of a failure."""
        paths = [self.directory / "state/slurmctld.log", self.directory / "slurmrestd.out"]
        paths += [self.directory / f"{node}.log" for node in self.nodes]
        return "\n".join(tail(path) for path in paths if path.exists())

    def _stop(self, name):
        if daemons := self._daemons.pop(name, None):
            daemons.stop()

    def _check_preconditions(self):
        super()._check_preconditions()
        if isinstance(self.munged, Sackd) and not self.munged.serves_this_host():
            raise SlingshotError(
                "the cluster would use the machine's own /run/slurm",
                remedy="start it inside Sackd.on_this_host()",
            )
        if self.stepmgr and self.release < FIRST_WITH_STEPMGR:
            raise SlingshotError("stepmgr needs Slurm 24.05 or later")

    def _write_files(self):
        super()._write_files()
        if isinstance(self.munged, Sackd):
            self.munged.write_key(self.directory)
        jwt_key = self.directory / "state/jwt_hs256.key"
        jwt_key.touch(mode=0o600)
        jwt_key.write_bytes(os.urandom(32))
        os.chown(jwt_key, account(self.slurm_user).pw_uid, -1)

    def _conf_lines(self):
        lines = [*super()._conf_lines(), "PartitionName=hidden Nodes=ALL Hidden=YES State=UP"]
        if self.stepmgr:
            lines += ["SlurmctldParameters=enable_stepmgr", "PrologFlags=contain"]
        if _has_jwt_plugin():
            lines.append("AuthAltTypes=auth/jwt")
        single, repeated = {}, []
        for line in [*lines, *self._extra_conf]:
            key, _, value = line.partition("=")
            key = key.strip().lower()
            if key in _REPEATABLE or not value:
                repeated.append(line)
            elif key in _LISTS and key in single:
                single[key] += f",{value.strip()}"
            else:
                single[key] = line
        return [*single.values(), *repeated]


def _replace(path, text):
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.chmod(0o644)
    draft.replace(path)


def _has_jwt_plugin():
    prefix = Path(find_program("slurmctld")).resolve().parents[1]
    return any(any(prefix.glob(f"{lib}/slurm*/auth_jwt.so")) for lib in ("lib*", "lib/*"))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
