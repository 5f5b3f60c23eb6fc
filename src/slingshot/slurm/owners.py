"""Users' names for the log and the history, so that no grant waits for the user database."""

import pwd
from contextlib import suppress

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.concurrency.workers import Workers

_REFRESH_SECONDS = 300


class OwnerNames:
    def __init__(self, runtime: Runtime = SYSTEM) -> None:
        self._runtime = runtime
        self._worker = Workers("user names", 1, runtime)
        self._names: dict[int, str] = {}
        self._due: dict[int, float] = {}

    def get(self, uid: int) -> str:
        """Empty unless a lookup has ended with a name."""
        return self._names.get(uid, "")

    def look_up(self, uid: int) -> None:
        """Never waits."""
        if (now := self._runtime.now()) >= self._due.get(uid, now):
            self._due[uid] = now + _REFRESH_SECONDS
            self._worker.submit(lambda: self._read(uid))

    def _read(self, uid: int) -> None:
        with suppress(KeyError):
            self._names[uid] = pwd.getpwuid(uid).pw_name
