"""Periods in a daemon's life and what administrators did, and from those the history's gaps."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum, auto
from typing import NamedTuple

from slingshot.history.rows import POOL_SAMPLE_SECONDS

# A running daemon extends its periods this often, so a file always ends a little before now.
HEARTBEAT_SECONDS = 5
MAX_LAG_SECONDS = 2 * HEARTBEAT_SECONDS
# After a longer silence the daemon was frozen, or the clock has been set.
MAX_TICK_SECONDS = 30
_MAX_UNWRITTEN = 1000

Span = tuple[float, float]


class Period(StrEnum):
    RECORDING = auto()
    STOPPED = auto()  # in order, with everything written. It takes no time
    LOST = auto()  # the daemon may have answered steps that this file lacks
    OUTAGE = auto()  # of the fabric manager
    PAUSED = auto()


class Mark(NamedTuple):
    """A row of the table `marks`."""

    began: float
    ended: float  # or, if it still lasts, when it was last written. Equals `began` for an Action
    kind: str  # a Period or an Action
    detail: str | None = None
    user: str | None = None  # who took an Action


class Periods:
    """Follows the daemon's state, and holds what the file has yet to hear of it."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._open: dict[str, Mark] = {}
        self._closed: deque[Mark] = deque(maxlen=_MAX_UNWRITTEN)
        self._lost: Mark | None = None
        self._written_at = -float("inf")

    def update(self, now: float, states: Mapping[Period, str | None]) -> None:
        """`states` are the periods that last now, each with its detail."""
        before, self._now = self._now, now
        is_unbroken = 0 <= now - before <= MAX_TICK_SECONDS
        for kind, mark in list(self._open.items()):
            self._open[kind] = mark._replace(ended=now) if is_unbroken else mark
            if not (is_unbroken and kind in states):
                self._closed.append(self._open.pop(kind))
        for kind in states.keys() - self._open.keys():
            self._open[kind] = Mark(before if is_unbroken else now, now, kind, states[kind])
            self._written_at = -float("inf")

    def note_loss(self, began: float, ended: float, why: str) -> None:
        if lost := self._lost:
            began, ended = min(began, lost.began), max(ended, lost.ended)
        self._lost = Mark(began, ended, Period.LOST, why)

    @property
    def unwritten(self) -> list[Mark]:
        return [*self._closed, *self._open.values(), *filter(None, [self._lost])]

    @property
    def is_due(self) -> bool:
        return bool(self._closed or self._lost) or self._now - self._written_at >= HEARTBEAT_SECONDS

    def written(self) -> None:
        """Periods go on from here, so that a new or restored file claims nothing that it lacks."""
        self._open = {kind: mark._replace(began=mark.ended) for kind, mark in self._open.items()}
        self._closed.clear()
        self._lost, self._written_at = None, self._now


def recording_shown_by(slots: Iterable[int], created: float, now: float) -> Iterator[Mark]:
    """For formats without marks: a sample of the pool shows that the daemon was sweeping."""
    spans = ((max(slot, created), min(slot + POOL_SAMPLE_SECONDS, now)) for slot in slots)
    return (Mark(*span, Period.RECORDING) for span in joined(spans) if span[0] < span[1])


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch made one."""
    result: list[Span] = []
    for began, ended in sorted(spans):
        if result and began <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], ended)
        else:
            result.append((began, ended))
    return result


def spans_of(marks: Iterable[Mark], kind: Period, since: float, until: float) -> list[Span]:
    """When, within the period, any daemon was in that state."""
    within = (m for m in marks if m.kind == kind and m.ended >= since and m.began < until)
    return joined((max(mark.began, since), min(mark.ended, until)) for mark in within)


def gaps_in(marks: list[Mark], since: float, until: float, now: float) -> list[Span]:
    """When, within the period, steps may be missing. `marks` are those of all the daemons."""
    gaps, known_until = spans_of(marks, Period.LOST, since, until), since
    recorded = spans_of(marks, Period.RECORDING, since - MAX_LAG_SECONDS, until)
    for began, ended in recorded:
        if began > known_until:
            gaps.append((known_until, began))
        known_until = max(known_until, ended)
    is_current = recorded and now - recorded[-1][1] <= MAX_LAG_SECONDS
    if known_until < until and not is_current:
        gaps.append((known_until, until))
    return joined(gaps)
