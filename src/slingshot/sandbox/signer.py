"""What munged and sackd share: one daemon of our own that listens on a Unix socket."""

import socket
from abc import abstractmethod
from pathlib import Path

from slingshot.errors import SlingshotError
from slingshot.sandbox.processes import Daemons, Startable

_LONGEST_SOCKET_PATH = 107


def check_socket_fits(directory: Path, name: str) -> None:
    if len(bytes(directory / name)) > _LONGEST_SOCKET_PATH:
        raise SlingshotError(f"{directory} is too long to hold sockets", remedy="use a shorter one")


class Signer(Startable):
    def __init__(self, directory: Path, socket_name: str) -> None:
        self.directory = Path(directory).absolute()
        self.socket = self.directory / socket_name
        self._socket_name = socket_name
        self._daemon: Daemons | None = None

    def start(self) -> None:
        """Returns once the daemon listens."""
        if self._daemon is not None:
            return
        check_socket_fits(self.directory, self._socket_name)
        self._daemon = self._launch()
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

    @abstractmethod
    def _launch(self) -> Daemons:
        """Writes the daemon's files, and starts it."""

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0
