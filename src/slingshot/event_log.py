"""Logs one line for each registration, refusal and deletion. No user can flood it. Internal."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable

from slingshot.events import Event, Reclaimed, Registered, StepAnswered, Swept
from slingshot.logs import log
from slingshot.model import Job, RecordName
from slingshot.text import printable

WINDOW_SECONDS = 60
# Lines for one user in a window. A refusal costs its user nothing, whereas a record takes a job.
MAX_REFUSALS = 30
MAX_REFUSALS_ALIKE = 5  # of one job for one cause, so that the user's other jobs are heard of too
MAX_RECORD_LINES = 600
_MAX_OWNERS = 10_000


class EventLog:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._window_ends = 0.0
        self._lines: Counter[object] = Counter()  # in this window
        self._withheld: Counter[tuple[int, str]] = Counter()
        # Slurm may have forgotten a job by the time that its record is deleted.
        self._owners: OrderedDict[RecordName, tuple[int, str]] = OrderedDict()

    def __call__(self, event: Event) -> None:
        if isinstance(event, StepAnswered):
            self._log_answer(event)
        elif isinstance(event, Registered):
            self._log_registration(event)
        elif isinstance(event, Reclaimed):
            self._log_reclaim(event)
        elif isinstance(event, Swept):
            with self._lock:
                self._end_window_if_due()

    def _log_answer(self, event: StepAnswered) -> None:
        asked, outcome, detail, facts = event.request, event.outcome, event.detail, event.facts
        is_refusal, alike = outcome not in ("granted", "skipped"), (asked.uid, asked.job, outcome)
        if is_refusal and self._may_log((asked.uid, "refusal"), MAX_REFUSALS, alike):
            step, user = printable(asked.step, 24), _user(asked.uid, facts and facts.job)
            log.info("refused step %d.%s of %s: %s: %s", asked.job, step, user, outcome, detail)
        words = asked.job, asked.step[:24], asked.uid, outcome, detail
        log.debug("step %d.%r of uid %d: %s: %s", *words)

    def _log_registration(self, event: Registered) -> None:
        name, uid = event.name, event.job.leader.owner
        user = _user(uid, event.job)
        with self._lock:
            self._owners[name] = uid, user
            if len(self._owners) > _MAX_OWNERS:
                self._owners.popitem(last=False)
        if self._may_log((uid, "record"), MAX_RECORD_LINES):
            by_rule = f", by rule {event.rule}" if event.rule else ""
            words = name, event.limit, by_rule, name.job, user
            log.info("registered %s with %d addresses%s, for job %d of %s", *words)

    def _log_reclaim(self, event: Reclaimed) -> None:
        with self._lock:
            known = self._owners.get(event.name)
            if not event.step:
                self._owners.pop(event.name, None)
        uid, user = known or (event.owner, "")
        if uid is None or self._may_log((uid, "record"), MAX_RECORD_LINES):
            what = f"released step {event.step} of" if event.step else "deleted"
            whose = "" if uid is None else f"; the job of {user or _user(uid)}"
            log.info("%s %s: %s%s", what, event.name, event.reason, whose)

    def _may_log(self, share: tuple[int, str], limit: int, alike: object = None) -> bool:
        with self._lock:
            self._end_window_if_due()
            if self._lines[share] >= limit or self._lines[alike] >= MAX_REFUSALS_ALIKE:
                self._withheld[share] += 1
                return False
            self._lines.update([share, alike] if alike else [share])
            return True

    def _end_window_if_due(self) -> None:
        if (now := self._clock()) < self._window_ends:
            return
        for (uid, kind), count in self._withheld.items():
            log.warning("left out %d %s line(s) of uid %d; see `explain`", count, kind, uid)
        self._withheld.clear()
        self._lines.clear()
        self._window_ends = now + WINDOW_SECONDS


def _user(uid: int, job: Job | None = None) -> str:
    # The name is Slurm's. Looking it up here could make a grant wait for LDAP.
    name = printable(job.leader.user, 100) if job else ""
    return f"{name} (uid {uid})" if name else f"uid {uid}"
