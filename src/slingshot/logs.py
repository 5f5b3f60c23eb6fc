"""Logging that outside text cannot forge and a lasting fault cannot flood. Internal."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable

from slingshot.errors import FabricError, SlingshotError

log = logging.getLogger("slingshot")

_REMINDER_SECONDS = 300
_MAX_CAUSES = 32


def printable(text: str, limit: int = 300) -> str:
    """Makes outside text safe for one line of a log or a terminal."""
    shown = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * limit]).split())
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def log_to_stderr(level: int) -> None:
    # The journal adds its own time stamps.
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter(stamp + "%(levelname)s %(message)s"))
    log.handlers = [handler]
    log.setLevel(level)


class Trouble:
    """Logs the failures of one activity: each new cause at once, and repeats as a count."""

    def __init__(self, activity: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._activity = activity
        self._clock = clock
        self._lock = threading.Lock()
        self._causes: dict[str, tuple[float, int]] = {}  # when last logged, and repeats since
        self._failures = 0

    def report(self, error: Exception) -> None:
        cause = error.cause if isinstance(error, FabricError) else repr(error)
        now = self._clock()
        with self._lock:
            self._failures += 1
            logged_at, repeats = self._causes.get(cause, (-float("inf"), 0))
            if now - logged_at < _REMINDER_SECONDS:
                self._causes[cause] = logged_at, repeats + 1
                return
            self._causes[cause] = now, 0
            if len(self._causes) > _MAX_CAUSES:
                del self._causes[next(iter(self._causes))]
        log.error(
            "%s failed: %s%s",
            self._activity,
            printable(str(error), 600),
            f" ({repeats + 1} times since last logged)" if repeats else "",
            # Anything but our own errors is a bug, and deserves its traceback.
            exc_info=None if isinstance(error, SlingshotError | OSError) else error,
        )

    def clear(self) -> None:
        if not self._failures:
            return
        with self._lock:
            failures, self._failures = self._failures, 0
            self._causes.clear()
        if failures:
            log.info("%s works again, after %d failure(s)", self._activity, failures)
