"""Keeps a dead connection from being taken for a dead fabric manager."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence

from slingshot.concurrency.runtime import Runtime
from slingshot.errors import DeadConnection
from slingshot.fabric.tls import TlsClient
from slingshot.native.rest import FABRIC_MANAGER, Peer, Response, Rest

_MIN_PATIENCE_SECONDS = 1
_TIMES_THE_USUAL = 3
# A connection that has answered this recently is taken to be alive.
_PROVEN_SECONDS = 1
# More than can be registered at once.
_MAX_CUT_SHORT = 256


class Connections:
    """`kind` names a sort of request whose replies take about equally long."""

    def __init__(self, rest: Rest | TlsClient, runtime: Runtime) -> None:
        self._rest = rest
        self._runtime = runtime
        self._lock = threading.Lock()
        # How long the last two URLs took to answer, by kind; None for any.
        self._latest: defaultdict[str | None, dict[str, float]] = defaultdict(dict)
        self._cut_short: deque[bytes | None] = deque(maxlen=_MAX_CUT_SHORT)  # POSTs, by body

    def patience(self, kind: str) -> float:
        """How long a reply may take before that is a sign of trouble."""
        with self._lock:
            # One slow record says nothing about the others, so the quicker of two counts.
            usual, alike = min(self._latest[None].values(), default=0), self._latest[kind]
            if len(alike) > 1 or kind in ("LIST", "POST"):  # each of these has only one URL
                usual = max(usual, min(alike.values(), default=0))
        return max(_MIN_PATIENCE_SECONDS, _TIMES_THE_USUAL * usual)

    def _note(self, kind: str, url: str, seconds: float) -> None:
        with self._lock:
            for key in kind, None:
                others = [item for item in self._latest[key].items() if item[0] != url]
                self._latest[key] = dict([*others[-1:], (url, seconds)])

    def request(
        self,
        kind: str,
        method: str,
        url: str,
        headers: Sequence[str] = (),
        body: bytes | None = None,
        peer: Peer = FABRIC_MANAGER,
    ) -> Response:
        """Repeats a request that met a dead connection, except for a POST of a record.

        That may have arrived, so it raises DeadConnection, and the caller must GET first.
        """

        def send(**connection: float) -> Response:
            started = self._runtime.now()
            response = self._rest.request(method, url, headers, body, peer, **connection)
            self._note(kind, url, self._runtime.now() - started)
            return response

        if kind != "POST":
            try:
                return send(patience=self.patience(kind))
            except DeadConnection:
                return send(max_idle=0)
        with self._lock:
            is_repeat = body in self._cut_short
        try:
            # The first may only have been slow. On a new connection a repeat gets its full time.
            return send(max_idle=0 if is_repeat else _PROVEN_SECONDS, patience=self.patience(kind))
        except DeadConnection:
            with self._lock:
                self._cut_short.append(body)
            raise
