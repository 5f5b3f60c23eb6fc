"""A bounded pool of threads that no user, and no job, can take for itself."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TypeVar

from slingshot.concurrency.coroutines import suspend
from slingshot.concurrency.runtime import Runtime, settle
from slingshot.logs import Trouble

T = TypeVar("T")
Work = Callable[[], object]

_IDLE_SECONDS = 60
# A user may have this many threads for each that is left free. So one user gets at most two
# thirds of them, a second two thirds of the rest, and a newcomer still finds one.
_BUSY_PER_FREE = 2


class Workers:
    """Users take turns, and so do each user's lanes. Within a lane, work starts in order."""

    def __init__(self, name: str, limit: int, runtime: Runtime, per_lane: int = 0) -> None:
        """`per_lane` is how many threads one lane may have, if it is to be limited."""
        self._name = name
        self._limit = limit
        self._per_lane = per_lane or limit
        self._runtime = runtime
        self._trouble = Trouble(f"work of the {name} threads", runtime.now)
        self._changed = runtime.condition()
        self._waiting: OrderedDict[Hashable, OrderedDict[Hashable, deque[Work]]] = OrderedDict()
        self._admitted: deque[tuple[Work, Hashable, Hashable]] = deque()  # still without a thread
        self._by_user: Counter[Hashable] = Counter()
        self._by_lane: Counter[tuple[Hashable, Hashable]] = Counter()
        self._threads = self._idle_threads = self._lasting_threads = 0
        self.busy = 0  # pieces of work that are admitted or running

    def start_all(self) -> None:
        """Starts every thread now and keeps them, so that `submit` can never block."""
        self._threads = self._idle_threads = self._lasting_threads = self._limit
        for _ in range(self._limit):
            self._runtime.spawn(self._serve, self._name)

    def submit(self, work: Work, user: Hashable = None, lane: Hashable = None) -> None:
        """If the system refuses us even one thread, the caller's does the work."""
        with self._changed:
            self._waiting.setdefault(user, OrderedDict()).setdefault(lane, deque()).append(work)
            if self._admit():
                self._changed.notify()
        self._add_thread_if_needed()

    def run(self, work: Callable[[], T], user: Hashable = None) -> Future[T]:
        outcome: Future[T] = Future()
        self.submit(lambda: settle(outcome, work), user)
        return outcome

    async def turn(self, user: Hashable = None, lane: Hashable = None) -> None:
        """The coroutine goes on in one of these threads, and keeps it until it next waits."""
        await suspend(lambda resume: self.submit(resume, user, lane))

    def _admit(self) -> bool:
        """Moves the next work that is within its shares to the front, if there is any."""
        free = self._limit - self.busy
        for user, lanes in self._waiting.items() if free else ():
            if user is not None and self._by_user[user] >= _BUSY_PER_FREE * free:
                continue
            for lane, queue in lanes.items():
                if self._by_lane[user, lane] < self._per_lane:
                    self._admitted.append((queue.popleft(), user, lane))
                    self._count(user, lane, 1)
                    lanes.move_to_end(lane) if queue else lanes.pop(lane)
                    self._waiting.move_to_end(user) if lanes else self._waiting.pop(user)
                    return True
        return False

    def _count(self, user: Hashable, lane: Hashable, change: int) -> None:
        self.busy += change
        self._by_user[user] += change
        self._by_lane[user, lane] += change
        if not self._by_lane[user, lane]:
            del self._by_lane[user, lane]
        if not self._by_user[user]:
            del self._by_user[user]

    def _add_thread_if_needed(self) -> None:
        with self._changed:
            if len(self._admitted) <= self._idle_threads:
                return
            self._threads += 1
            self._idle_threads += 1
        try:
            self._runtime.spawn(self._serve, self._name)
        except RuntimeError as error:
            self._trouble.report(OSError(f"{error}; raise the limit of tasks"))
            with self._changed:
                if self._threads > 1:
                    self._threads -= 1
                    self._idle_threads -= 1
                    return
            self._serve(patience=0)

    def _serve(self, patience: float = _IDLE_SECONDS) -> None:
        while True:
            with self._changed:
                while not self._admitted:
                    if self._lasting_threads:
                        self._changed.wait()
                    elif not self._changed.wait(patience) and not self._admitted:
                        self._threads -= 1
                        self._idle_threads -= 1
                        return
                work, user, lane = self._admitted.popleft()
                self._idle_threads -= 1
            if self._admitted:
                self._add_thread_if_needed()
            try:
                work()
            except Exception as error:
                self._trouble.report(error)
            del work  # an idle thread must not keep a request alive
            with self._changed:
                self._idle_threads += 1
                self._count(user, lane, -1)
                self._admit()  # for this thread
                while self._admit():
                    self._changed.notify()
