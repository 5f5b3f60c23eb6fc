"""Works on keys when they are due, and again for as long as the work asks for it."""

import heapq
import itertools
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from slingshot.concurrency.coroutines import start
from slingshot.concurrency.runtime import Runtime

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """A key is queued once, for the earliest time asked. One added during its turn gets another."""

    def __init__(self, work: Callable[[K], Awaitable[float | None]], runtime: Runtime) -> None:
        """`work` returns the seconds until the key's next turn, or None. It must not raise."""
        self._work = work
        self._runtime = runtime
        self._changed = runtime.condition()
        self._due: dict[K, float] = {}  # every key; infinity if no turn follows its present one
        self._schedule: list[tuple[float, int, K]] = []
        self._counter = itertools.count()
        self._life: object = None  # the timer runs while this is the one that it began with
        self.active: set[K] = set()
        self.stopping = False

    def __len__(self) -> int:
        return len(self._due)

    def start(self) -> None:
        self.stopping = False
        life = self._life = object()
        self._runtime.spawn(lambda: self._keep_time(life), "timer")

    def stop(self, timeout: float = 0) -> None:
        """With a `timeout`, every key is made due, and has that long to finish."""
        with self._changed:
            self.stopping = True
            if timeout and self._life:
                for key in list(self._due):
                    self.hurry(key)
                self._changed.wait_for(lambda: not self._due, timeout)
            self._life = None
            self._changed.notify_all()

    def add(self, key: K, delay: float = 0) -> None:
        """Without a delay, the work begins on this thread. Nothing begins before `start`."""
        with self._changed:
            if delay or not self._life or key in self.active:
                return self._plan(key, delay)
            self._take(key)
        start(self._turn(key))

    def hurry(self, key: K) -> None:
        """If the key is waiting for its next turn, makes that now."""
        with self._changed:
            if key in self._due and key not in self.active:
                self._plan(key, 0)

    def run_due(self) -> int:
        """Returns how many there were."""
        keys = []
        with self._changed:
            while self._schedule and self._schedule[0][0] <= self._runtime.now():
                due, _, key = heapq.heappop(self._schedule)
                if self._due.get(key) == due and key not in self.active:
                    keys.append(key)
                    self._take(key)
        for key in keys:
            start(self._turn(key))
        return len(keys)

    def _take(self, key: K) -> None:
        self._due[key] = math.inf
        self.active.add(key)

    async def _turn(self, key: K) -> None:
        delay = await self._work(key)
        with self._changed:
            self.active.remove(key)
            asked = self._due.pop(key) - self._runtime.now()
            if (soonest := min(asked, math.inf if delay is None else delay)) < math.inf:
                self._plan(key, soonest)
            elif self.stopping:
                self._changed.notify_all()

    def _plan(self, key: K, delay: float) -> None:
        if (due := self._runtime.now() + delay) < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._schedule, (due, next(self._counter), key))
            if self._schedule[0][0] == due:
                self._changed.notify_all()

    def _keep_time(self, life: object) -> None:
        while self._life is life:
            self.run_due()
            with self._changed:
                if self._life is life:
                    next_due = self._schedule[0][0] if self._schedule else None
                    self._changed.wait(next_due and max(next_due - self._runtime.now(), 0))
