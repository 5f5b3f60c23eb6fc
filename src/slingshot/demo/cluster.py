"""A real slurmctld and several real slurmd, kept wholly in one folder."""

import contextlib
import functools
import os
import pwd
import re
import signal
import socket
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from slingshot.demo import slurm_conf
from slingshot.demo.munged import LONGEST_SOCKET_PATH, Munged
from slingshot.demo.network import free_port, only_loopback_is_up
from slingshot.demo.processes import Daemons, account, as_user, find_program, tail, wait_for
from slingshot.errors import SlingshotError

__all__ = ["FIRST_WITH_STEPMGR", "Cluster", "Munged", "slurm_release"]

FIRST_WITH_STEPMGR = (24, 5)
_SLURM_VARIABLE = re.compile(
    r"_?(SLURM|SBATCH_|SALLOC_|SRUN_|SQUEUE_|SINFO_|SCANCEL_|SCONTROL_|SPANK_)"
)


@functools.cache
def slurm_release() -> tuple[int, int]:
    """The installed release, such as (22, 5)."""
    answer = subprocess.run([find_program("slurmd"), "-V"], capture_output=True, text=True)
    if match := re.search(r"(\d+)\.(\d+)", answer.stdout):
        return int(match[1]), int(match[2])
    raise SlingshotError(f"`slurmd -V` gave no version: {answer.stderr.strip()}")


class Cluster:
    """Nodes n1, n2, ... in the partitions `main` and `hidden`. Use it in a `with` block.

    `extra_conf` holds lines for slurm.conf, and `epilog` is the EpilogSlurmctld program.
    Commands run in `workdir`, where every user may write.
    """

    def __init__(
        self,
        directory: Path,
        munged: Munged,
        *,
        name: str = "prod",
        nodes: int = 4,
        stepmgr: bool = False,
        extra_conf: Iterable[str] = (),
        plugstack: str = "",
        epilog: Path | str | None = None,
    ) -> None:
        self.directory = Path(directory).absolute()
        self.conf = self.directory / "slurm.conf"
        self.plugstack = self.directory / "plugstack.conf"
        self.workdir = self.directory / "work"
        self.munged = munged
        self.name = name
        self.nodes = [f"n{number}" for number in range(1, nodes + 1)]
        self.stepmgr = stepmgr
        self.release = slurm_release()
        self._owner = pwd.getpwuid(os.geteuid()).pw_name
        self.slurm_user = "slurm" if os.geteuid() == 0 else self._owner
        self.env = {k: v for k, v in os.environ.items() if not _SLURM_VARIABLE.match(k)}
        self.env["SLURM_CONF"] = str(self.conf)
        self._extra_conf = list(extra_conf)
        self._first_plugstack = plugstack
        self._epilog = epilog
        self._daemons: dict[str, Daemons] = {}
        self._restd_port = 0
        self._commands: list[subprocess.Popen[str]] = []
        # Commands die with the thread that starts them, so one lasting thread starts them all.
        self._launcher = ThreadPoolExecutor(max_workers=1)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once every node is idle."""
        self._check_preconditions()
        self._write_files()
        try:
            self.start_controller()
            commands = [[find_program("slurmd"), "-D", "-N", node] for node in self.nodes]
            # slurmd has nothing to save, and would linger to retry a controller that has gone.
            self._start("slurmd", commands, grace=0).wait_until(self._all_idle)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends the daemons, their steps and tasks, and what `popen` started."""
        with contextlib.ExitStack() as stack:
            for name in list(self._daemons):
                stack.callback(self._stop, name)
            while self._commands:
                stack.callback(_kill, self._commands.pop())

    def start_controller(self) -> None:
        if "slurmctld" not in self._daemons:
            command = [find_program("slurmctld"), "-D"]
            controller = self._start("slurmctld", [command], user=self.slurm_user)
            controller.wait_until(lambda: self.run("scontrol", "ping", check=False).returncode == 0)

    def stop_controller(self) -> None:
        """Jobs run on, and `start_controller` finds them again."""
        self._stop("slurmctld")

    def start_restd(self) -> str:
        """Starts slurmrestd, unless it is running, and returns its URL."""
        if not _has_jwt_plugin():
            raise SlingshotError(
                "auth_jwt.so is not installed; on Debian it is in the package slurm-wlm-jwt-plugin"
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
                env={"SLURM_JWT": "daemon"},
            ).wait_until(lambda: _is_listening(port))
        return f"http://127.0.0.1:{self._restd_port}"

    def stop_restd(self) -> None:
        self._stop("slurmrestd")

    def token(self, user: str, lifespan: int = 3600) -> str:
        """A JSON web token with which `user` can ask slurmrestd."""
        answer = self.run("scontrol", "token", f"username={user}", f"lifespan={lifespan}")
        return answer.stdout.strip().removeprefix("SLURM_JWT=")

    def popen(
        self,
        *argv: object,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen[str]:
        """Starts a command, its output piped as text. `env` adds to the cluster's environment."""
        identity = {} if user is None else {"USER": user, "LOGNAME": user, "HOME": self.workdir}
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.workdir,
            "env": {**self.env, **identity, **(env or {})},
            "text": True,
            "start_new_session": True,
            **options,
        }
        command = as_user(user, [str(word) for word in argv])

        def launch() -> subprocess.Popen[str]:
            process = subprocess.Popen(command, **options)
            self._commands = [*(p for p in self._commands if p.returncode is None), process]
            return process

        return self._launcher.submit(launch).result()

    def run(
        self,
        *argv: object,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        check: bool = True,
        input: str | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end. With `check`, a failure raises and quotes its stderr."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        words = [str(word) for word in argv]
        with self.popen(*words, user=user, env=env, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                _kill(process)
        if check and process.returncode != 0:
            raise SlingshotError(
                f"`{' '.join(words)}` exited with {process.returncode}: {stderr or stdout}"
            )
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def set_plugstack(self, text: str) -> None:
        """Replaces plugstack.conf in one step, since Slurm reads it at every launch."""
        draft = self.plugstack.with_suffix(".new")
        draft.write_text(f"{text}\n")
        draft.chmod(0o644)
        draft.replace(self.plugstack)

    def requeue(self, job: int | str) -> None:
        """Requeues a batch job, and lifts the delay that Slurm puts before its next run."""
        self.run("scontrol", "requeue", job)
        query = ("squeue", "-h", "-a", "-j", job, "-o", "%T")
        wait_for(lambda: "COMPLETING" not in self.run(*query).stdout, f"job {job} to leave nodes")
        # This fails only if the job has started again already.
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now+1", check=False)

    def cancel_all(self) -> None:
        """Returns once the queue is empty and the nodes are idle."""

        def queue_is_empty() -> bool:
            jobs = self.run("squeue", "-h", "-a", "-o", "%F").stdout.split()
            if jobs:
                self.run("scancel", *set(jobs), check=False)
            return not jobs

        wait_for(queue_is_empty, "the queue to empty", timeout=60)
        wait_for(self._all_idle, "all nodes to be idle")

    def node_states(self) -> dict[str, str]:
        """Each node's state as sinfo gives it: idle, mixed, drained and so on."""
        rows = self.run("sinfo", "-h", "-a", "-N", "-o", "%N %T").stdout.splitlines()
        # A trailing dash only means that the backfill scheduler has plans for the node.
        return dict(row.strip().removesuffix("-").split() for row in rows)

    def logs(self) -> str:
        """The end of each daemon's log, for the report of a failure."""
        paths = [self.directory / "state/slurmctld.log", self.directory / "slurmrestd.out"]
        paths += [self.directory / f"{node}.log" for node in self.nodes]
        return "\n".join(tail(path) for path in paths if path.exists())

    def _check_preconditions(self) -> None:
        for program in ("slurmctld", "scontrol"):
            find_program(program)
        if not only_loopback_is_up():
            raise SlingshotError(
                "the cluster would be open to the network; call enter_private_network() first"
            )
        if self.stepmgr and self.release < FIRST_WITH_STEPMGR:
            raise SlingshotError("stepmgr needs Slurm 24.05 or later")
        last = self.nodes[-1]
        step_socket = self.directory / last / f"{last}_67108863.4294967295.127"
        if len(bytes(step_socket)) > LONGEST_SOCKET_PATH:
            raise SlingshotError(f"{self.directory} is too long to hold sockets; use a shorter one")

    def _write_files(self) -> None:
        state = self.directory / "state"
        folders = {self.directory: 0o755, state: 0o755, self.workdir: 0o1777}
        folders |= {self.directory / node: 0o755 for node in self.nodes}
        for folder, mode in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(mode)
        jwt_key = state / "jwt_hs256.key"
        jwt_key.touch(mode=0o600)
        jwt_key.write_bytes(os.urandom(32))
        for path in (state, jwt_key):
            os.chown(path, account(self.slurm_user).pw_uid, -1)

        settings = {
            "ClusterName": self.name,
            "SlurmctldPort": free_port(),
            "SlurmUser": self.slurm_user,
            "SlurmdUser": self._owner,
            # A requeued job waits out cred_expire, and a step must be launched within it.
            "AuthInfo": f"socket={self.munged.socket},cred_expire=10",
        }
        if self.stepmgr:
            settings |= {"SlurmctldParameters": "enable_stepmgr", "PrologFlags": "contain"}
        if _has_jwt_plugin():
            settings["AuthAltTypes"] = "auth/jwt"
        if self._epilog is not None:
            settings["EpilogSlurmctld"] = self._epilog
        ports = [free_port() for _ in self.nodes]
        files = {
            self.conf: slurm_conf.render(self.directory, settings, ports, self._extra_conf),
            self.directory / "cgroup.conf": "CgroupPlugin=disabled\n"
            if self.release >= (24, 5)
            else "",
        }
        for path, text in files.items():
            path.write_text(text)
            path.chmod(0o644)
        self.set_plugstack(self._first_plugstack)

    def _start(
        self,
        name: str,
        commands: list[list[str]],
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        grace: float = 5,
    ) -> Daemons:
        output = self.directory / f"{name}.out"
        env = {**self.env, **(env or {})}
        self._daemons[name] = Daemons(commands, output, env=env, user=user, grace=grace)
        return self._daemons[name]

    def _stop(self, name: str) -> None:
        if daemons := self._daemons.pop(name, None):
            daemons.stop()

    def _all_idle(self) -> bool:
        states = self.node_states()
        return all(states.get(node) == "idle" for node in self.nodes)


def _kill(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _has_jwt_plugin() -> bool:
    prefix = Path(find_program("slurmctld")).resolve().parents[1]
    return any(any(prefix.glob(f"{lib}/slurm*/auth_jwt.so")) for lib in ("lib*", "lib/*"))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
