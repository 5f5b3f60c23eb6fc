"""Turns the protocol's requests into calls of the service."""

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from slingshot.config.live import shared_settings
from slingshot.core.service import Service
from slingshot.daemon.documents import WAITING_SHOWN, from_history, settings_of, with_document
from slingshot.daemon.exchange import Deferred, time_to_answer
from slingshot.daemon.explain import Explanations
from slingshot.daemon.history import History
from slingshot.daemon.operators import Operators, require_operator
from slingshot.daemon.overview import Overviews
from slingshot.daemon.pause import Pauses
from slingshot.daemon.reload import Reloader
from slingshot.daemon.steps import STEP_OPS, Steps
from slingshot.errors import Code, ProtocolError, Refused
from slingshot.events import Acted, Action, Deleter, Reclaimed
from slingshot.logs import log
from slingshot.model import RecordName, cluster_of
from slingshot.protocol import wire
from slingshot.protocol.wire import Message
from slingshot.text import printable

_HINTS_KEPT = 10_000
_OK = {"status": "ok"}


class Handler:
    """It never waits: an answer that needs Slurm or the fabric manager is deferred."""

    def __init__(self, service: Service, reloader: Reloader, history: History) -> None:
        self._reloader = reloader
        self._service = service
        self._history = history
        self._started = time.time()
        self._steps = Steps(service)
        self._hinted = deque[int](maxlen=_HINTS_KEPT)  # jobs, so that `verify` can test the epilog
        explanations = Explanations(service, history, self._hinted, self._started)
        pauses = Pauses(service)
        reading = Operators(service).serve
        self._operations: dict[str, Callable[[int, Message], Message | Deferred]] = {
            "release": self._release,
            "end": self._end,
            "ended": self._ended,
            "check": self._check,
            "deleted": self._deleted,
            "released": self._released,
            "explain": partial(reading, explanations.answer),
            "look_up": partial(reading, explanations.look_up),
            "history": partial(reading, self._history_page),
            "overview": partial(reading, Overviews(service).page),
            "status": partial(reading, self._status),
            "pause": lambda uid, request: pauses.pause(uid, request, time_to_answer(request)),
            "resume": lambda uid, request: pauses.resume(uid, request, time_to_answer(request)),
        }

    def __call__(self, uid: int, request: Message, age: float) -> Message | Deferred:
        if request.get("v") != wire.VERSION:
            reason = f"the daemon speaks protocol version {wire.VERSION} only; upgrade it"
            raise Refused(Code.VERSION, reason)
        op = request.get("op", "")
        if op not in STEP_OPS and op not in self._operations:
            raise Refused(Code.VERSION, "the daemon does not know this request")
        self._service.check_cluster(request.get("cluster", ""))
        if op in STEP_OPS:
            return self._steps.answer(uid, request, age)
        return self._operations[op](uid, request)

    def is_costly(self, request: Message) -> bool:
        """Whether it asks for the first grant of a job, which will probably be registered."""
        with suppress(ProtocolError):
            is_grant = request.get("op") in STEP_OPS and "hold_ms" not in request
            return is_grant and not self._service.runs.get(wire.number(request, "job"))
        return False

    def _release(self, uid: int, request: Message) -> Message:
        name = request.get("name", "")
        if not 0 < len(name) <= 128:
            raise ProtocolError("a release needs the name that was granted")
        self._service.release_step(name, request.get("step", ""), uid)
        return _OK

    def _end(self, uid: int, request: Message) -> Message:
        self._service.require_admin(uid, "report a job's end")
        self._service.release_job(wire.number(request, "job"), wire.number(request, "nodes", 0))
        self._hinted.append(wire.number(request, "job"))
        return _OK

    def _ended(self, uid: int, request: Message) -> Message:
        self._service.require_admin(uid, "report what has ended")
        self._service.report_ended(wire.endings(request))
        return _OK

    def _check(self, uid: int, request: Message) -> Message:
        self._service.require_admin(uid, "report a step's end")
        job, step = wire.number(request, "job"), wire.number(request, "step")
        self._service.step_ending(job, request.get("name", ""), step)
        return _OK

    def _deleted(self, uid: int, request: Message) -> Message:
        """`cleanup` or `release`, on a host without the history, has deleted a record."""
        self._service.require_admin(uid, "report a deletion")
        text, by = request.get("name", ""), request.get("by", "")
        name = RecordName.parse(text, cluster := cluster_of(text) or "")
        if not name or by not in list(Deleter):
            raise ProtocolError("a deletion needs the record's name, and who deleted it")
        self._service.check_cluster(cluster)
        owner = wire.number(request, "owner") if "owner" in request else None
        why = request.get("code", ""), request.get("reason", "")
        user = wire.user_of(request, uid) if by == Deleter.RELEASE else None
        self._history.add(Reclaimed(name, *why, owner=owner, by=Deleter(by), user=user))
        return _OK

    def _released(self, uid: int, request: Message) -> Message:
        self._service.require_admin(uid, "report a release")
        user, detail = wire.user_of(request, uid), printable(request.get("detail", ""))
        log.warning("release by %s: %s", user, detail)
        self._service.events.publish(Acted(Action.RELEASE, user, detail))
        return _OK

    def _history_page(self, uid: int, request: Message, sees_all: bool | None) -> Deferred:
        require_operator(sees_all)
        bounds = [wire.number(request, key) for key in ("since", "until", "after")]
        page = self._history.ask_for_page(request.get("table", ""), *bounds)
        return from_history(request, page, lambda fields: _OK | fields)

    def _status(self, uid: int, request: Message, sees_all: bool | None) -> Message:
        document = settings_of(self._service, self._started) | {"sees_all": sees_all}
        if sees_all:
            document["is_operator"], reload = not self._service.is_admin(uid), self._reloader.state
            if reload.error and document["is_operator"]:  # it may quote the file
                reload = reload._replace(error="root can see why")
            document["settings"] = shared_settings(self._service.config)
            document["reload"] = reload._asdict()
            document["certificate_error"] = self._service.certificate_error
        if self._service.config.fm_url and sees_all:
            health = self._service.health()
            document |= health._asdict() | {"sweep": health.sweep._asdict()}
            document["history"] = self._history.health()._asdict()
            waiting = self._service.line.waiting()
            document["waiting"] = [one._asdict() for one in waiting[:WAITING_SHOWN]]
            document["waiting_by_cause"] = Counter(one.code for one in waiting)
        return with_document(document)
