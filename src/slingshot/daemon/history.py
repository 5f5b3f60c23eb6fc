"""What recent steps were given or refused, for `explain`. Bounded, and in memory only."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from slingshot.model import RecordName

MAX_JOBS = 4096
MAX_STEPS_PER_JOB = 20


class Event(NamedTuple):
    time: float
    step: str
    nodes: int
    mode: str
    outcome: str  # "granted", "skipped", or the code of a refusal
    detail: str  # the record's name, or the reason
    released: bool = False  # the fabric manager has accepted the step's release


class History:
    """Kept by job and by who asked, so that nobody can add to another user's story."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: OrderedDict[tuple[int, int], list[Event]] = OrderedDict()

    def add(self, job: int, uid: int, event: Event) -> None:
        with self._lock:
            events = self._events.setdefault((job, uid), [])
            if events and events[-1].detail == event.detail:
                event = event._replace(detail=events[-1].detail)  # keep one copy of the text
            events.append(event)
            del events[:-MAX_STEPS_PER_JOB]
            self._events.move_to_end((job, uid))
            if len(self._events) > MAX_JOBS:
                self._events.popitem(last=False)

    def mark_released(self, name: RecordName, step: str, uid: int) -> None:
        with self._lock:
            events = self._events.get((name.job, uid), [])
            for index, event in enumerate(events):
                if event.step == step and event.detail == str(name):
                    events[index] = event._replace(released=True)

    def of(self, job: int, uid: int | None) -> list[tuple[int, Event]]:
        """The latest events with who asked, oldest first. `uid` None means anybody."""
        with self._lock:
            found = [
                (asker, event)
                for (asked_about, asker), events in self._events.items()
                if asked_about == job and uid in (None, asker)
                for event in events
            ]
        return sorted(found, key=lambda pair: pair[1].time)[-MAX_STEPS_PER_JOB:]
