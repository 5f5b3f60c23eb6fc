"""How much of a period was recorded, and what happened to the service in it."""

from collections import defaultdict

from slingshot.events import Action
from slingshot.history.marks import Mark, Period, Span, gaps_in, spans_of
from slingshot.protocol.health import Document

# Gaps that are no longer than a restart, and leave this much recorded, are not worth a warning.
_RESTART_SECONDS = 10
_NEARLY_ALL = 0.9
# One command reaches all the daemons within this time, even by their different clocks.
_SAME_ACTION_SECONDS = 30


def coverage(histories: list[list[Mark]], since: float, until: float, now: float) -> Document:
    """`histories` has the marks of each."""
    marks = [mark for history in histories for mark in history]
    gaps = gaps_in(marks, since, until, now)
    lengths = [ended - began for began, ended in gaps]
    share = max(1 - sum(lengths) / (until - since), 0) if since < until else 0
    is_partial = share < _NEARLY_ALL or max(lengths, default=0) > _RESTART_SECONDS

    def described(spans: list[Span], kind: Period) -> list[Document]:
        details = {max(mark.began, since): mark.detail for mark in marks if mark.kind == kind}
        return [{"since": a, "until": b, "detail": details.get(a)} for a, b in spans]

    return {
        "coverage": {"share": share, "partial": is_partial, "gaps": described(gaps, Period.LOST)},
        "outages": described(spans_of(marks, Period.OUTAGE, since, until), Period.OUTAGE),
        "pauses": described(spans_of(marks, Period.PAUSED, since, until), Period.PAUSED),
        "actions": [
            {"time": mark.began, "action": mark.kind, "user": mark.user, "detail": mark.detail}
            for mark in _actions(histories)
            if since <= mark.began < until
        ],
    }


def _actions(histories: list[list[Mark]]) -> list[Mark]:
    """Oldest first. What several histories have counts once, and what one has twice, twice."""
    kinds, actions = set(Action), []
    heard = [(mark, n) for n, marks in enumerate(histories) for mark in marks if mark.kind in kinds]
    recent: dict[object, list[tuple[float, set[int]]]] = defaultdict(list)  # with who has them
    for mark, history in sorted(heard, key=lambda pair: pair[0].began):
        alike = recent[mark.kind, mark.user, mark.detail]
        alike[:] = [one for one in alike if mark.began - one[0] <= _SAME_ACTION_SECONDS]
        if hearers := next((them for _, them in alike if history not in them), None):
            hearers.add(history)
        else:
            alike.append((mark.began, {history}))
            actions.append(mark)
    return actions
