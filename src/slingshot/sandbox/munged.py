"""A MUNGE daemon with a key and socket of its own."""

import os
import socket
from pathlib import Path
from typing import Self

from slingshot.errors import SlingshotError
from slingshot.sandbox.processes import Daemons, find_program

_LONGEST_SOCKET_PATH = 107


def check_socket_fits(directory: Path, name: str) -> None:
    if len(bytes(directory / name)) > _LONGEST_SOCKET_PATH:
        raise SlingshotError(f"{directory} is too long to hold sockets", remedy="use a shorter one")


class Munged:
    """Other users can reach it if they can reach `directory`. A restart keeps the key."""

    def __init__(self, directory: Path) -> None:
        self.directory = Path(directory).absolute()
        self.socket = self.directory / "munge.sock"
        self.settings = {"munge_socket": self.socket}  # for slingshot.conf and plugstack.conf alike
        self.slurm_lines = [
            "AuthType=auth/munge",
            # A requeued job waits out cred_expire, and a step must be launched within it.
            f"AuthInfo=socket={self.socket},cred_expire=10",
        ]
        self._daemon: Daemons | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._daemon is not None:
            return
        check_socket_fits(self.directory, self.socket.name)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o755)
        key = self.directory / "munge.key"
        if not key.exists():
            key.touch(mode=0o600)
            key.write_bytes(os.urandom(128))
        command = [
            find_program("munged"),
            "--foreground",
            # In a user namespace /tmp seems to belong to a stranger, which munged would refuse.
            "--force",
            f"--socket={self.socket}",
            f"--key-file={key}",
            f"--pid-file={self.directory}/munge.pid",
            f"--seed-file={self.directory}/munge.seed",
        ]
        self._daemon = Daemons([command], self.directory / "munged.log")
        (self.pid,) = self._daemon.pids
        try:
            self._daemon.wait_until(self._is_listening)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._daemon is not None:
            self._daemon.stop()
            self._daemon = None

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0
