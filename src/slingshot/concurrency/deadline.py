"""The time that a request has left, which all its waits and retries share."""

from slingshot.concurrency.backoff import short_delay_after
from slingshot.concurrency.runtime import Runtime


class Deadline:
    def __init__(self, seconds: float, runtime: Runtime, spent: float = 0) -> None:
        """`spent` seconds of it have passed already."""
        self.seconds = seconds
        self._runtime = runtime
        self._started = runtime.now() - spent
        self._failures = 0

    @property
    def spent(self) -> float:
        return self._runtime.now() - self._started

    @property
    def remaining(self) -> float:
        return max(self.seconds - self.spent, 0)

    def pause(self, retry_after: float = 0) -> bool:
        """Sleeps before another try. Returns False at once if there is no time for one."""
        self._failures += 1
        delay = short_delay_after(self._failures, self._runtime, retry_after)
        if delay >= self.remaining:
            return False
        self._runtime.sleep(delay)
        return True
