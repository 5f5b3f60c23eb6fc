"""Answers `explain`: what this daemon knows of one job."""

from collections.abc import Container

from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.service import Service
from slingshot.daemon.documents import WAITING_SHOWN, from_history, settings_of, with_document
from slingshot.daemon.exchange import Deferred
from slingshot.daemon.history import History
from slingshot.history.store import Story
from slingshot.protocol import wire
from slingshot.protocol.wire import Message


class Explanations:
    def __init__(
        self, service: Service, history: History, hinted: Container[int], started: float
    ) -> None:
        """`hinted` has the jobs whose end the epilog has reported."""
        self._service, self._history = service, history
        self._hinted, self._started = hinted, started

    def answer(self, uid: int, request: Message, sees_all: bool) -> Deferred:
        """Never waits. Unless `sees_all`, `uid` hears only of its own jobs."""
        prospect, job = self._prospect(uid, request, sees_all), wire.number(request, "job")

        def reply(story: Story) -> Message:
            found = {
                "events": [{"uid": asker, **step._asdict()} for asker, step in story.steps],
                "runs": [run._asdict() for run in story.runs],
                "history_since": story.since,
                "quota": prospect,
                "waiting": [
                    one._asdict()
                    for one in self._service.line.waiting()
                    if one.job == job and (one.uid == uid or sees_all)
                ][:WAITING_SHOWN],
            }
            if sees_all or story.runs:
                found["end_hint"] = job in self._hinted
            return with_document(settings_of(self._service, self._started) | found)

        return from_history(request, self._history.ask(job, uid, sees_all), reply)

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
