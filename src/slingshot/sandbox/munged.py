"""A MUNGE daemon with a key and socket of its own."""

import os
import socket
from pathlib import Path

from slingshot.sandbox.processes import Daemons, Startable, check_socket_fits, find_program


class Munged(Startable):
    """Other users can reach it if they can reach `directory`. A restart keeps the key."""

    SOCKET = "munge.sock"

    def __init__(self, directory: Path) -> None:
        self.directory = Path(directory).absolute()
        self.socket = self.directory / self.SOCKET
        self._daemon: Daemons | None = None
        self.settings = {"munge_socket": self.socket}  # for slingshot.conf and plugstack.conf alike
        self.slurm_lines = [
            "AuthType=auth/munge",
            # A requeued job waits out cred_expire, and srun's whole wait must fit within it.
            f"AuthInfo=socket={self.socket},cred_expire=40",
        ]

    def _begin(self) -> None:
        if self._daemon is None:
            check_socket_fits(self.directory, self.SOCKET)
            self._daemon = self._launch()
            (self.pid,) = self._daemon.pids
            self._daemon.wait_until(self._is_listening)

    def stop(self) -> None:
        if self._daemon is not None:
            self._daemon.stop()
            self._daemon = None

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def _launch(self) -> Daemons:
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
        return Daemons([command], self.directory / "munged.log")
