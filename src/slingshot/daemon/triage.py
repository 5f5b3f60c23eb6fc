"""Lets quick requests overtake those that set much work going.

Registrations keep many threads busy, and a request that must share Python's lock with them is
decoded several times more slowly. So a burst is decoded first, and only then registered.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable

from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Work, Workers

# Enough to decode a thousand requests. A flood that never ends must not keep new jobs out.
MAX_HOLD_SECONDS = 0.25
# Together they are one user of the threads, so a new request waits for few of them.
_RESTS = object()


class Triage:
    def __init__(self, workers: Workers, runtime: Runtime) -> None:
        self._workers, self._now = workers, runtime.now
        self._lock = threading.Lock()
        self._unstarted = 0
        self._held: deque[tuple[float, Work, Hashable]] = deque()  # when it is due, and its host

    def submit(self, work: Callable[[], Work | None], host: Hashable) -> None:
        """`work` may return a rest, which is held back while other work waits for a thread."""
        with self._lock:
            self._unstarted += 1
        self._workers.submit(lambda: self._run(work, host), host)

    def let_go(self) -> None:
        """Never waits. Call it often, in case the work that rests are held for is stuck."""
        with self._lock:
            while self._held and (not self._unstarted or self._held[0][0] <= self._now()):
                _, rest, host = self._held.popleft()
                self._workers.submit(rest, _RESTS, host)

    def _run(self, work: Callable[[], Work | None], host: Hashable) -> None:
        with self._lock:
            self._unstarted -= 1
        if rest := work():
            self._held.append((self._now() + MAX_HOLD_SECONDS, rest, host))
        self.let_go()
