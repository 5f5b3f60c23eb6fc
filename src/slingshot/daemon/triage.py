"""Lets quick requests overtake those that set much work going.

Registrations keep many threads busy, and a request that must share Python's lock with them is
decoded ten times more slowly. So a burst is decoded first, and only then registered.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable

from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Work, Workers

# Enough to decode a thousand requests. A flood that never ends must not keep new jobs out.
MAX_HOLD_SECONDS = 0.25


class Triage:
    def __init__(self, workers: Workers, runtime: Runtime) -> None:
        self._workers, self._now = workers, runtime.now
        self._lock = threading.Lock()
        self._held: deque[tuple[float, Work]] = deque()  # with the time at which each is due

    def submit(self, work: Callable[[], Work | None], user: Hashable = None) -> None:
        """`work` may return a rest, which is done once no other work is waiting for a thread.

        Rests that have waited too long take turns with that work.
        """
        self._workers.submit(lambda: self._run(work), user)

    def _run(self, work: Callable[[], Work | None]) -> None:
        if rest := work():
            self._held.append((self._now() + MAX_HOLD_SECONDS, rest))
        while rest := self._next_rest():
            rest()
            if self._workers.has_backlog:
                break  # whichever thread does that work will come by here too

    def _next_rest(self) -> Work | None:
        with self._lock:
            if not self._held or (self._workers.has_backlog and self._now() < self._held[0][0]):
                return None
            return self._held.popleft()[1]
