"""What recent steps were given or refused, for `explain`. Bounded, and in memory only."""

from collections import OrderedDict, deque
from typing import NamedTuple

MAX_JOBS = 4096
MAX_STEPS_PER_JOB = 20


class Event(NamedTuple):
    time: float
    step: str
    nodes: int
    mode: str
    outcome: str  # "granted", "skipped", or the code of a refusal
    detail: str  # the record's name, or the reason


class History:
    """Kept by job and by who asked, so that nobody can add to another user's story."""

    def __init__(self) -> None:
        self._events: OrderedDict[tuple[int, int], deque[Event]] = OrderedDict()

    def add(self, job: int, uid: int, event: Event) -> None:
        self._events.setdefault((job, uid), deque(maxlen=MAX_STEPS_PER_JOB)).append(event)
        self._events.move_to_end((job, uid))
        if len(self._events) > MAX_JOBS:
            self._events.popitem(last=False)

    def of(self, job: int, uid: int | None) -> list[tuple[int, Event]]:
        """The latest events with who asked, oldest first. `uid` None means anybody."""
        found = [
            (asker, event)
            for (asked_about, asker), events in self._events.items()
            if asked_about == job and uid in (None, asker)
            for event in events
        ]
        return sorted(found, key=lambda pair: pair[1].time)[-MAX_STEPS_PER_JOB:]
