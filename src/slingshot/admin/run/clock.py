"""A clock that stands still while this process is stopped, as it is in a suspended job.

A frozen cgroup sends no signal, so a stop shows only as a gap between two readings. Whoever waits
must therefore read the clock at every tick.
"""

import time

from slingshot.concurrency.runtime import Runtime

TICK_SECONDS = 0.1
_GAP_SECONDS = 3 * TICK_SECONDS


class _RunningTime(Runtime):
    def __init__(self) -> None:
        self.stops = 0  # so far
        self._read_at, self._total = time.monotonic(), 0.0

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        if (passed := self._read_at - before) > _GAP_SECONDS:
            self.stops, passed = self.stops + 1, TICK_SECONDS
        self._total += passed
        return self._total

    def sleep(self, seconds: float) -> None:  # type: ignore[override]
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            time.sleep(min(left, TICK_SECONDS))


RUNNING = _RunningTime()
