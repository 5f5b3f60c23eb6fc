"""Tells systemd's watchdog that the daemon serves, for as long as that is so.

It serves if its socket listens, the event loop that reads requests runs, and no request is stuck
in the handler. None of these waits for the fabric manager, Slurm or MUNGE, whose trouble a restart
would not mend.
"""

import asyncio
import socket
import threading
import time

from slingshot.daemon import systemd
from slingshot.daemon.exchange import Deferred, Handler
from slingshot.logs import log
from slingshot.protocol.wire import Message

_BEATS_PER_PERIOD = 4


class Watchdog:
    """Stands in for the handler, to see whether its calls return."""

    def __init__(self, handler: Handler, period: float) -> None:
        self._handler = handler
        self._interval = period / _BEATS_PER_PERIOD
        self._calls: dict[int, float] = {}  # when each began, by thread

    def __call__(self, uid: int, request: Message, age: float) -> Message | Deferred:
        thread = threading.get_ident()
        self._calls[thread] = time.monotonic()
        try:
            return self._handler(uid, request, age)
        finally:
            del self._calls[thread]

    async def beat(self, listener: socket.socket) -> None:
        """Run it on the server's event loop."""
        while True:
            if fault := self._fault(listener):
                log.error("%s; systemd will restart the daemon if that lasts", fault)
            else:
                systemd.notify("WATCHDOG=1")
            await asyncio.sleep(self._interval)

    def _fault(self, listener: socket.socket) -> str | None:
        now = time.monotonic()
        if (waited := now - min(self._calls.copy().values(), default=now)) > self._interval:
            return f"a request has been stuck in the daemon for {waited:.0f} s"
        return None if systemd.is_listening(listener) else "the daemon's socket no longer listens"
