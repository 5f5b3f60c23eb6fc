"""Gives operators the picture for `status`, from what the daemon knows. It asks nobody."""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future

from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.service import Service
from slingshot.daemon.documents import from_history
from slingshot.daemon.exchange import Deferred
from slingshot.daemon.operators import require_operator
from slingshot.errors import Code, Refused
from slingshot.protocol import wire
from slingshot.protocol.wire import Message

_SHARED_SECONDS = 1  # so that no number of requests keeps the daemon busy
_KEPT = 10


class Overviews:
    """All the pages of an overview are cut from one text, so that its figures agree."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._texts: deque[tuple[str, Future[str]]] = deque(maxlen=_KEPT)  # each with its id
        self._began = -math.inf

    def page(self, uid: int, request: Message, sees_all: bool | None) -> Deferred:
        """Never waits. Raises Refused."""
        require_operator(sees_all)
        start = wire.number(request, "offset", 0)
        with self._lock:
            key = request.get("id") or self._latest()
            text = dict(self._texts).get(key)
        if not text:
            raise Refused(Code.TOO_SLOW, "it no longer has that overview", remedy="try again")

        def reply(whole: str) -> Message:
            return {"status": "ok", "id": key, "page": whole[start : start + wire.PAGE_CHARACTERS]}

        return from_history(request, text, reply, "its overview")

    def _latest(self) -> str:
        is_old = time.monotonic() - self._began >= _SHARED_SECONDS
        if is_old and all(text.done() for _, text in self._texts):
            self._texts.append((str(time.time_ns()), SYSTEM.background(self._pack, "overview")))
            self._began = time.monotonic()
        return self._texts[-1][0]

    def _pack(self) -> str:
        return wire.pack(self._service.sweeper.picture())
