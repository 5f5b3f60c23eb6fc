"""The tests' side of held_clock.c."""

import os
from contextlib import contextmanager


class HeldClock:
    """A program that has held_clock.c runs on this clock if its environment includes `env`."""

    def __init__(self, folder):
        self._folder = folder
        self.env = {"HELD_CLOCK": str(folder)}
        (folder / "skipped").touch()

    @contextmanager
    def silence(self, connection=None):
        """Time may pass while the client waits on this connection, or else on any Unix socket."""
        mark = self._folder / str(connection.getpeername()[1] if connection else "unix")
        mark.touch()
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)

    def skip(self, ms):
        """Moves the clock in one leap, as a process that was stopped finds it."""
        skipped = self._folder / "skipped"
        os.truncate(skipped, skipped.stat().st_size + ms)
