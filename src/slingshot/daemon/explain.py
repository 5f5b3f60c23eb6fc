"""Answers `explain`: what this daemon knows of one job and, for operators, what Slurm does."""

import math
import threading
from collections.abc import Container
from concurrent.futures import Future

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.service import Service
from slingshot.daemon.documents import WAITING_SHOWN, from_history, settings_of, with_document
from slingshot.daemon.exchange import Deferred, time_to_answer
from slingshot.daemon.history import History
from slingshot.errors import ProtocolError, SlingshotError
from slingshot.history.marks import Mark, Period, spans_of
from slingshot.history.store import Story
from slingshot.protocol import wire
from slingshot.protocol.wire import Message
from slingshot.slurm.job_ids import WrittenJob
from slingshot.slurm.job_view import SlurmView, look_up

MAX_MARKS = 100  # so that they fit in a reply
MAX_LOOKUPS_PER_USER = 4


class Explanations:
    def __init__(
        self, service: Service, history: History, hinted: Container[int], started: float
    ) -> None:
        """`hinted` has the jobs whose end the epilog has reported."""
        self._service, self._history = service, history
        self._hinted, self._started = hinted, started
        self._lookups: list[tuple[int, Future[SlurmView]]] = []
        self._lock = threading.Lock()

    def answer(self, uid: int, request: Message, sees_all: bool | None) -> Deferred:
        """Never waits. Unless `sees_all`, `uid` hears only of its own jobs."""
        sees_all = bool(sees_all)
        prospect, job = self._prospect(uid, request, sees_all), wire.number(request, "job")

        def reply(story: Story) -> Message:
            health = self._history.health()
            found = {
                "events": [{"uid": asker, **step._asdict()} for asker, step in story.steps],
                "runs": [run._asdict() for run in story.runs],
                "history_since": story.since,
                "marks": outline(story.marks),
                "is_recording": health.is_stored and not health.error,
                "quota": prospect,
                "cap": self._cap(story),
                "waiting": [
                    one._asdict()
                    for one in self._service.line.waiting()
                    if one.job == job and (one.uid == uid or sees_all)
                ][:WAITING_SHOWN],
            }
            if sees_all or story.runs:
                found["end_hint"] = job in self._hinted
            return with_document(settings_of(self._service, self._started) | found)

        since = wire.number(request, "since", 0)
        return from_history(request, self._history.ask(job, uid, sees_all, since), reply)

    def look_up(self, uid: int, request: Message, sees_all: bool | None) -> Message | Deferred:
        """Never waits. Tells an operator what Slurm may hide from them."""
        text = request.get("job", "")
        if not (written := WrittenJob.parse(text) or WrittenJob.parse_sluid(text)):
            raise ProtocolError("a look-up needs a job")
        if not sees_all:
            return with_document({"sees_all": sees_all, "view": None})

        def told(view: SlurmView) -> Message:
            return with_document({"sees_all": True, "view": view.to_document()})

        def failure(error: str) -> Message:
            return told(SlurmView(written.raw_id, error=error))

        with self._lock:
            self._lookups = [(asker, one) for asker, one in self._lookups if not one.done()]
            if sum(asker == uid for asker, _ in self._lookups) >= MAX_LOOKUPS_PER_USER:
                return failure("your earlier questions are still waiting for it")
            lookup = SYSTEM.background(lambda: look_up(self._service.slurm, written), "look-up")
            self._lookups.append((uid, lookup))

        def reply() -> Message:
            try:
                return told(lookup.result()) if lookup.done() else failure("it was too slow")
            except SlingshotError as error:
                return failure(str(error))

        deadline = Deadline(time_to_answer(request), SYSTEM)
        return Deferred(lookup, lambda: deadline.remaining, reply)

    def _cap(self, story: Story) -> int | None:
        """The most that --hwcoll-addrs could give a job like the latest run."""
        if not (run := next((run for run in reversed(story.runs) if run.nodes), None)):
            return None
        names = (name or "" for name in (run.partition, run.qos, run.account, run.user))
        partition, qos, account, user = names
        job = JobFacts(run.nodes or 0, partition, qos, account, user, run.uid)
        return choose_quota(self._service.config, job).cap

    def _prospect(self, uid: int, request: Message, sees_all: bool) -> dict[str, object] | None:
        """What the settings would give the job that the caller describes. It decides nothing."""
        config = self._service.config
        if "nodes" not in request or not (config.rules or config.hwcoll_max_addrs_per_job):
            return None
        names = {key: request.get(key, "") for key in ("partition", "qos", "account", "user")}
        owner = wire.number(request, "owner", uid) if sees_all else uid
        nodes, licences = wire.number(request, "nodes"), wire.number(request, "licences", 0)
        job = JobFacts(nodes, **names, uid=owner, licences=licences)
        return choose_quota(config, job)._asdict()


def outline(marks: list[Mark]) -> list[tuple[float, float, str]]:
    """Periods, without reasons or names. The time of those that do not fit counts as lost."""
    kinds = set(Period) - {Period.STOPPED}
    spans = sorted((*span, kind) for kind in kinds for span in spans_of(marks, kind, 0, math.inf))
    if rest := spans[MAX_MARKS:]:
        spans[MAX_MARKS:] = [(rest[0][0], max(ended for _, ended, _ in spans), Period.LOST)]
    return list(spans)
