"""Decides who may read about every job: the administrators, and those whom `operators` names."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM, Runtime, settle
from slingshot.concurrency.workers import Workers
from slingshot.config.operators import is_named
from slingshot.core.service import Service
from slingshot.daemon.exchange import Deferred, refusal, time_to_answer
from slingshot.errors import Code, Refused
from slingshot.protocol.wire import Message

# How long the user database's word holds. It is asked again after half of that.
TRUSTED_SECONDS = 60
PATIENCE_SECONDS = 1.5
_THREADS = 4
_SLOW = "the user database of the daemon's host is too slow to say whether you are an operator"

# Takes the uid, the request, and whether the user sees every job: None if that is not known.
Reading = Callable[[int, Message, bool | None], Message | Deferred]
_Question = tuple[int, tuple[str, ...]]  # a uid, and the value of `operators`


class Operators:
    """The user database may hang, so it has threads of its own, and one question for each uid."""

    def __init__(self, service: Service, runtime: Runtime = SYSTEM) -> None:
        self._service, self._runtime = service, runtime
        self._lock = threading.Lock()
        self._answers: dict[_Question, tuple[float, bool]] = {}  # each with when it was asked
        self._waits: dict[int, Future[bool]] = {}  # for each lookup under way

    def serve(self, read: Reading, uid: int, request: Message) -> Message | Deferred:
        """Never waits. Calls `read` once it is known what `uid` may see, or that takes too long."""
        if self._sees_all(uid) is None and (wait := self._waits.get(uid)) and not wait.done():
            return _after(wait, request, lambda: read(uid, request, self._sees_all(uid)))
        return read(uid, request, self._sees_all(uid))

    def _sees_all(self, uid: int) -> bool | None:
        names = self._service.config.operators
        if self._service.is_admin(uid) or str(uid) in names:
            return True
        if all(name.isdecimal() for name in names):
            return False
        with self._lock:
            asked, answer = self._answers.get((uid, names), (-math.inf, None))
            age = self._runtime.now() - asked
            if age > TRUSTED_SECONDS / 2 and uid not in self._waits:
                workers, lookup = self._workers, Future[None]()
                wait = partial(self._runtime.wait, lookup, PATIENCE_SECONDS)
                self._waits[uid] = self._runtime.background(wait, "operators")
                workers.submit(lambda: settle(lookup, partial(self._look_up, uid, names)))
        return answer if age < TRUSTED_SECONDS else None

    def _look_up(self, uid: int, names: tuple[str, ...]) -> None:
        asked, answer = self._runtime.now(), False
        try:
            answer = is_named(uid, names)
        finally:
            with self._lock:
                kept = self._answers.items()
                self._answers = {key: it for key, it in kept if asked - it[0] < TRUSTED_SECONDS}
                self._answers[uid, names] = asked, answer
                del self._waits[uid]

    @cached_property
    def _workers(self) -> Workers:
        workers = Workers("operators", _THREADS, self._runtime)
        workers.start_all()
        return workers


def require_operator(sees_all: bool | None) -> None:
    if sees_all is None:
        raise Refused(Code.TOO_SLOW, _SLOW, remedy="try again")
    if not sees_all:
        problem = "only root, SlurmUser and those in operators= of slingshot.conf see every job"
        raise Refused(Code.NOT_ADMIN, problem)


def _after(
    wait: Future[bool], request: Message, read: Callable[[], Message | Deferred]
) -> Deferred:
    deadline = Deadline(time_to_answer(request), SYSTEM)
    answer, ready = Future[Message | Deferred](), Future[None]()

    def go_on(_: object) -> None:
        settle(answer, read)
        if not answer.exception() and isinstance(inner := answer.result(), Deferred):
            inner.ready.add_done_callback(lambda _: ready.set_result(None))
        else:
            ready.set_result(None)

    def reply() -> Message:
        if not answer.done():
            return refusal(Code.TOO_SLOW, _SLOW)
        inner = answer.result()
        return inner.reply() if isinstance(inner, Deferred) else inner

    wait.add_done_callback(go_on)
    return Deferred(ready, lambda: deadline.remaining, reply)
