"""Finding, starting, awaiting and ending the private cluster's programs."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from slingshot.errors import SlingshotError

T = TypeVar("T")

_DEBIAN_PACKAGES = {"munged": "munge", "scontrol": "slurm-client", "setpriv": "util-linux"}
_LONGEST_SOCKET_PATH = 107


class WaitTimeout(SlingshotError):
    """What was waited for did not happen in time."""


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Polls `condition` until it gives a true value, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise WaitTimeout(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def find_program(name: str) -> str:
    # An ordinary user's PATH lacks the folders that hold daemons.
    folders = [*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    package = _DEBIAN_PACKAGES.get(name, name)
    raise SlingshotError(
        f"{name} is not installed", remedy=f"on Debian it is in the package {package}"
    )


def account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise SlingshotError(f"this machine has no account named {name}") from None


def as_user(user: str | None, argv: Sequence[str]) -> list[str]:
    """Wraps a command to run as `user` (None: ourselves) and to die with the starting thread."""
    wrapper = [find_program("setpriv"), "--pdeathsig=KILL"]
    if user is not None and (entry := account(user)).pw_uid != os.geteuid():
        if os.geteuid() != 0:
            raise SlingshotError(f"only root can run {argv[0]} as {user}")
        wrapper += [f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--init-groups"]
    return [*wrapper, "--", *argv]


def check_socket_fits(directory: Path, name: str) -> None:
    if len(bytes(directory / name)) > _LONGEST_SOCKET_PATH:
        raise SlingshotError(f"{directory} is too long to hold sockets", remedy="use a shorter one")


def tail(path: Path, lines: int = 30) -> str:
    last = path.read_text(errors="replace").splitlines()[-lines:]
    return "\n".join([f"--- {path}", *last])


class Startable(ABC):
    """Runs for the length of a `with` block."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once it is ready, or else leaves nothing running."""
        try:
            self._begin()
        except BaseException:
            self.stop()
            raise

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...


class Daemons:
    """Foreground daemons that end, with all their descendants, at `stop` or when we do."""

    def __init__(
        self,
        commands: Sequence[Sequence[str]],
        output: Path,
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        grace: float = 5,
    ) -> None:
        self._output = output
        self._name = Path(commands[0][0]).name
        wrapped = json.dumps([as_user(user, argv) for argv in commands])
        keeper = Path(__file__).with_name("keeper.py")
        with output.open("ab") as log:
            # Its own session keeps Ctrl-C from the daemons, so that they are stopped in order.
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper, str(os.getpid()), str(grace), wrapped],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=output.parent,
                env=env,
                text=True,
                start_new_session=True,
            )
        try:
            assert self._keeper.stdout
            with self._keeper.stdout as reply:
                line = reply.readline()
            if not line:
                raise SlingshotError(f"cannot start {self._name}:\n{tail(output)}")
            self.pids: list[int] = json.loads(line)
        except BaseException:
            self.stop()
            raise

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Raises, with the end of their log, if one of the daemons ends first."""

        def alive_and_ready() -> object:
            if not all(Path("/proc", str(pid)).exists() for pid in self.pids):
                raise SlingshotError(f"{self._name} ended unexpectedly:\n{tail(self._output)}")
            return ready()

        try:
            wait_for(alive_and_ready, f"{self._name} to be ready", timeout=60)
        except WaitTimeout as error:
            raise WaitTimeout(f"{error}:\n{tail(self._output)}") from None

    def stop(self) -> None:
        self._keeper.terminate()
        self._keeper.wait()
