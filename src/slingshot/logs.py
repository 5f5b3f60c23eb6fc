"""Logging that outside text cannot forge and a lasting fault cannot flood. Internal."""

import logging
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from slingshot.errors import FabricError, SlingshotError, shortage
from slingshot.text import printable

log = logging.getLogger("slingshot")

_REMINDER_SECONDS = 300
_MAX_CAUSES = 32
_MAX_WAITING_LINES = 10_000
_FLUSH_SECONDS = 0.5
# Python's levels, and syslog's numbers for them.
_PRIORITIES = (logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6)
_DEBUG_PRIORITY = 7


class BackgroundHandler(logging.Handler):
    """Writes on a thread of its own, and drops lines rather than wait for a stuck reader."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.Queue[str | threading.Event] = queue.Queue(_MAX_WAITING_LINES)
        self.dropped = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            self.dropped += 1

    def flush(self) -> None:
        with suppress(queue.Full):
            self._lines.put(written := threading.Event(), timeout=_FLUSH_SECONDS)
            written.wait(_FLUSH_SECONDS)

    def _write(self) -> None:
        reported = 0
        while True:
            line = self._lines.get()
            if isinstance(line, threading.Event):
                line.set()
                continue
            data = f"{line}\n".encode(errors="backslashreplace")
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError:
                self.dropped += 1
                continue
            if self._lines.empty() and (unreported := self.dropped - reported):
                reported += unreported
                log.warning("dropped %d line(s) while the log could not be written", unreported)


class _Formatter(logging.Formatter):
    def __init__(self, layout: str) -> None:
        super().__init__(layout)
        self._to_journal = _stderr_is_the_journal()

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return _with_priority(text, record.levelno) if self._to_journal else text


def _stderr_is_the_journal() -> bool:
    """The variable alone is not enough: programs with another stderr inherit it."""
    try:
        stderr = os.fstat(2)
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


def _with_priority(text: str, level: int) -> str:
    """The journal makes an entry of each line, and takes its priority from a prefix."""
    priority = next((syslog for least, syslog in _PRIORITIES if level >= least), _DEBUG_PRIORITY)
    return "\n".join(f"<{priority}>{line}" for line in text.split("\n"))


def print_error(text: str) -> None:
    """For a command's last words, which are no log line but may reach the journal too."""
    marked = _with_priority(text, logging.ERROR) if _stderr_is_the_journal() else text
    print(marked, file=sys.stderr)


def log_uncaught_errors() -> None:
    """Otherwise the journal would take a crash's traceback for mere information."""
    sys.excepthook = lambda _, error, __: log.critical("the daemon crashed", exc_info=error)
    threading.excepthook = lambda ended: log.critical("a thread crashed", exc_info=ended.exc_value)


def log_to_stderr(level: int, *, in_background: bool = False) -> None:
    # The journal adds its own time stamps.
    stamp = "" if _stderr_is_the_journal() else "%(asctime)s "
    handler = BackgroundHandler(2) if in_background else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(stamp + "%(levelname)s %(message)s"))
    log.handlers = [handler]
    log.setLevel(level)
    logging.lastResort = handler  # for asyncio's complaints


def dropped_lines() -> int:
    return sum(one.dropped for one in log.handlers if isinstance(one, BackgroundHandler))


class Trouble:
    """Logs the failures of one activity: each new cause at once, and repeats as a count.

    A success may be another record's. So if a failure soon follows "works again", successes
    count for nothing until the failures have stopped for five minutes.
    """

    def __init__(self, activity: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._activity = activity
        self._clock = clock
        self._lock = threading.Lock()
        self._causes: dict[str, tuple[float, int]] = {}  # when last logged, and repeats since
        self._failures = 0  # since "works again"
        self._failed_at = -math.inf
        self._is_on_and_off = False

    def report(self, error: Exception) -> None:
        error = SlingshotError(lack) if (lack := shortage(error)) else error
        cause = repr(error)
        if isinstance(error, FabricError):
            cause = f"{error.fault} {error.status} {error.remedy}"  # whichever record met it
        now = self._clock()
        with self._lock:
            if is_first := not self._failures:
                self._is_on_and_off = now - self._failed_at < _REMINDER_SECONDS
                if not self._is_on_and_off:
                    self._causes.clear()
            self._failures, self._failed_at = self._failures + 1, now
            logged_at, repeats = self._causes.get(cause, (-math.inf, 0))
            is_due = now - logged_at >= _REMINDER_SECONDS
            self._causes[cause] = (now, 0) if is_due else (logged_at, repeats + 1)
            if len(self._causes) > _MAX_CAUSES:
                del self._causes[next(iter(self._causes))]
        if is_due:
            log.error(
                "%s failed: %s%s",
                self._activity,
                printable(str(error), 600),
                f" ({repeats + 1} times since last logged)" if repeats else "",
                # Anything but our own errors is a bug, and deserves its traceback.
                exc_info=None if isinstance(error, SlingshotError | OSError) else error,
            )
        elif is_first:  # or the log's last word would be that it works
            log.warning("%s fails on and off: %s", self._activity, printable(str(error), 600))

    def clear(self) -> None:
        if not self._failures:
            return
        with self._lock:
            if self._is_on_and_off and self._clock() - self._failed_at < _REMINDER_SECONDS:
                return
            failures, self._failures = self._failures, 0
        if failures:
            log.info("%s works again, after %d failure(s)", self._activity, failures)
