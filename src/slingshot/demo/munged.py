"""A MUNGE daemon with a key and socket of its own."""

import os
import socket
from pathlib import Path
from typing import Self

from slingshot.demo.processes import Daemons, find_program
from slingshot.errors import SlingshotError

LONGEST_SOCKET_PATH = 107


class Munged:
    """Other users can reach it if they can reach `directory`. A restart keeps the key."""

    def __init__(self, directory: Path) -> None:
        self.directory = Path(directory).absolute()
        self.socket = self.directory / "munge.sock"
        self._daemon: Daemons | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        if self._daemon is None:
            raise SlingshotError("munged is not running")
        return self._daemon.pids[0]

    def start(self) -> None:
        if self._daemon is not None:
            return
        if len(bytes(self.socket)) > LONGEST_SOCKET_PATH:
            raise SlingshotError(f"{self.directory} is too long to hold sockets; use a shorter one")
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
