"""A real slurmctld and several real slurmd, kept wholly in one folder."""

import contextlib
import os
import pwd
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

from slingshot.errors import SlingshotError
from slingshot.sandbox import slurm_conf
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import only_loopback_is_up
from slingshot.sandbox.processes import (
    Daemons,
    Startable,
    account,
    as_user,
    check_socket_fits,
    find_program,
)
from slingshot.slurm.versions import installed_slurm_release

_SLURM_VARIABLE = re.compile(
    r"_?(SLURM|SBATCH_|SALLOC_|SRUN_|SQUEUE_|SINFO_|SCANCEL_|SCONTROL_|SPANK_)"
)


class Cluster(Startable):
    """Nodes n1, n2, ... in the partition `main`. Use it in a `with` block.

    `epilog` is the EpilogSlurmctld program. Commands run in `workdir`, where every user may write.
    """

    def __init__(
        self,
        directory: Path,
        munged: Munged,
        *,
        name: str = "prod",
        nodes: int = 4,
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
        self._owner = pwd.getpwuid(os.geteuid()).pw_name
        self.slurm_user = "slurm" if os.geteuid() == 0 else self._owner
        self.env = {k: v for k, v in os.environ.items() if not _SLURM_VARIABLE.match(k)}
        self.env["SLURM_CONF"] = str(self.conf)
        self._first_plugstack = plugstack
        self._epilog = epilog
        self._daemons: dict[str, Daemons] = {}
        self._commands: list[subprocess.Popen[str]] = []

    def _begin(self) -> None:
        self._check_preconditions()
        self._write_files()
        self.start_controller()
        commands = [[find_program("slurmd"), "-D", "-N", node] for node in self.nodes]
        # slurmd has nothing to save, and would linger to retry a controller that has gone.
        self._start("slurmd", commands, grace=0).wait_until(self._all_idle)

    def stop(self) -> None:
        """Ends the daemons, their steps and tasks, and what `popen` started."""
        with contextlib.ExitStack() as stack:
            for daemons in self._daemons.values():
                stack.callback(daemons.stop)
            self._daemons.clear()
            while self._commands:
                stack.callback(_kill, self._commands.pop())

    def start_controller(self) -> None:
        if "slurmctld" not in self._daemons:
            command = [find_program("slurmctld"), "-D"]
            controller = self._start("slurmctld", [command], user=self.slurm_user)
            controller.wait_until(lambda: self.run("scontrol", "ping", check=False).returncode == 0)

    def popen(
        self, *argv: object, user: str | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Starts a command, its output piped as text. It dies with the calling thread."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.workdir,
            "env": self.env,
            "text": True,
            "start_new_session": True,
            **options,
        }
        process = subprocess.Popen(as_user(user, [str(word) for word in argv]), **options)
        self._commands = [*(p for p in self._commands if p.returncode is None), process]
        return process

    def run(
        self, *argv: object, timeout: float = 60, check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end. With `check`, a failure raises and quotes its stderr."""
        if (text := options.pop("input", None)) is not None:
            options["stdin"] = subprocess.PIPE
        words = [str(word) for word in argv]
        with self.popen(*words, **options) as process:
            try:
                stdout, stderr = process.communicate(text, timeout)
            finally:
                _kill(process)
        if check and process.returncode != 0:
            raise SlingshotError(
                f"`{' '.join(words)}` exited with {process.returncode}: {stderr or stdout}"
            )
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def node_states(self) -> dict[str, str]:
        """Each node's state as sinfo gives it: idle, mixed, drained and so on."""
        rows = self.run("sinfo", "-h", "-a", "-N", "-o", "%N %T").stdout.splitlines()
        # A trailing dash only means that the backfill scheduler has plans for the node.
        return dict(row.strip().removesuffix("-").split() for row in rows)

    def _check_preconditions(self) -> None:
        for program in ("slurmd", "slurmctld", "scontrol"):
            find_program(program)
        if not only_loopback_is_up():
            raise SlingshotError(
                "the cluster would be open to the network",
                remedy="call enter_private_network() first",
            )
        last = self.nodes[-1]
        longest_step_socket = f"{last}/{last}_67108863.4294967295.127"
        check_socket_fits(self.directory, longest_step_socket)

    def _write_files(self) -> None:
        state = self.directory / "state"
        folders = {self.directory: 0o755, state: 0o755, self.workdir: 0o1777}
        folders |= {self.directory / node: 0o755 for node in self.nodes}
        for folder, mode in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(mode)
        os.chown(state, account(self.slurm_user).pw_uid, -1)
        recent = (installed_slurm_release() or "") >= "24.05"
        files = {
            self.conf: self._conf_lines(),
            self.plugstack: [self._first_plugstack],
            self.directory / "cgroup.conf": ["CgroupPlugin=disabled"] if recent else [],
        }
        for path, lines in files.items():
            path.write_text("".join(f"{line}\n" for line in lines))
            path.chmod(0o644)

    def _conf_lines(self) -> list[str]:
        users = self.slurm_user, self._owner
        auth = self.munged.slurm_lines
        lines = slurm_conf.lines(self.directory, self.name, self.nodes, auth, *users)
        return [*lines, f"EpilogSlurmctld={self._epilog}"] if self._epilog else lines

    def _start(self, name: str, commands: list[list[str]], **options: Any) -> Daemons:
        options.setdefault("env", self.env)
        self._daemons[name] = Daemons(commands, self.directory / f"{name}.out", **options)
        return self._daemons[name]

    def _all_idle(self) -> bool:
        states = self.node_states()
        return all(states.get(node) == "idle" for node in self.nodes)


def _kill(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
