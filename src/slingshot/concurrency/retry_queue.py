"""Hands items to workers, and again after a delay for as long as they ask for it."""

import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from slingshot.concurrency.runtime import Runtime

K = TypeVar("K", bound=Hashable)


class RetryQueue(Generic[K]):
    """An item is queued once, however often it is added, and only one thread has it at a time."""

    def __init__(
        self,
        attempt: Callable[[K], float | None],
        submit: Callable[[K, Callable[[], None]], None],
        runtime: Runtime,
    ) -> None:
        """`attempt` returns the seconds until the item's next try, or None if it is finished.

        `submit` must have its second argument called on some thread.
        """
        self._attempt = attempt
        self._submit = submit
        self._runtime = runtime
        self._changed = runtime.condition()
        self._tickets: dict[K, int | None] = {}  # its entry in the schedule; None once submitted
        self._schedule: list[tuple[float, int, K]] = []
        self._counter = itertools.count()
        self.stopping = False
        self._life: object = None  # the timer runs while this is the one that it began with

    def __len__(self) -> int:
        return len(self._tickets)

    def start(self) -> None:
        self.stopping = False
        life = self._life = object()
        self._runtime.spawn(lambda: self._keep_time(life), "retry")

    def stop(self, timeout: float) -> None:
        """Makes every item due, and waits for at most `timeout` seconds for them to finish."""
        self.stopping = True
        for item in list(self._tickets):
            self.hurry(item)
        with self._changed:
            self._changed.wait_for(lambda: not self._tickets, timeout if self._life else 0)
            self._life = None
            self._changed.notify_all()

    def add(self, item: K, delay: float = 0) -> bool:
        """Returns False if the item is there already. Nothing is tried before `start`."""
        with self._changed:
            if item in self._tickets:
                return False
            if delay or not self._life:
                self._plan(item, delay)
                return True
            self._tickets[item] = None
        self._hand_over(item)
        return True

    def hurry(self, item: K) -> None:
        """If the item is waiting for its next try, makes that now."""
        with self._changed:
            if self._tickets.get(item) is not None:
                self._plan(item, 0)

    def submit_due(self) -> int:
        """Returns how many there were."""
        due = []
        with self._changed:
            while self._schedule and self._schedule[0][0] <= self._runtime.now():
                _, ticket, item = heapq.heappop(self._schedule)
                if self._tickets.get(item) == ticket:
                    self._tickets[item] = None
                    due.append(item)
        for item in due:
            self._hand_over(item)
        return len(due)

    def _hand_over(self, item: K) -> None:
        self._submit(item, lambda: self._try(item))

    def _try(self, item: K) -> None:
        delay = self._attempt(item)
        with self._changed:
            if delay is not None:
                self._plan(item, delay)
                return
            del self._tickets[item]
            if self.stopping and not self._tickets:
                self._changed.notify_all()

    def _plan(self, item: K, delay: float) -> None:
        ticket = self._tickets[item] = next(self._counter)
        heapq.heappush(self._schedule, (self._runtime.now() + delay, ticket, item))
        if self._schedule[0][1] == ticket:
            self._changed.notify_all()

    def _keep_time(self, life: object) -> None:
        while self._life is life:
            self.submit_due()
            with self._changed:
                if self._life is life:
                    next_due = self._schedule[0][0] if self._schedule else None
                    self._changed.wait(next_due and max(next_due - self._runtime.now(), 0))
