"""Serves `pause` and `resume`, and keeps the pause in state_dir so that it outlasts a restart."""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM, settle
from slingshot.concurrency.workers import Workers
from slingshot.config.state import replace_file, sync_folder
from slingshot.core.context import Pause
from slingshot.core.service import Service
from slingshot.daemon.exchange import Deferred, refusal
from slingshot.errors import Code, ProtocolError
from slingshot.logs import log
from slingshot.protocol.wire import MAX_PAUSE_REASON, Message
from slingshot.text import printable


class Pauses:
    def __init__(self, service: Service, file: Path) -> None:
        """Takes up a stored pause."""
        self._service = service
        self._file = file
        self._writer = Workers("pause file", 1, SYSTEM)
        if pause := self._load():
            log.warning("still paused: %s", pause.reason)
            service.set_pause(pause)

    def pause(self, uid: int, request: Message, seconds: float) -> Deferred:
        reason = printable(request.get("reason", ""), MAX_PAUSE_REASON)
        if not reason:
            raise ProtocolError("a pause needs a reason")

        def change() -> Pause:
            log.warning("paused by uid %d: %s", uid, reason)
            earlier = self._service.pause
            return Pause(reason, earlier.since if earlier else time.time(), uid)

        return self._switch(uid, change, seconds)

    def resume(self, uid: int, request: Message, seconds: float) -> Deferred:
        def change() -> None:
            if self._service.pause:
                log.info("resumed by uid %d", uid)

        return self._switch(uid, change, seconds)

    def _switch(self, uid: int, change: Callable[[], Pause | None], seconds: float) -> Deferred:
        """One thread does it all, so that memory and disk agree on which request came last."""
        self._service.require_admin(uid, "pause and resume")
        done: Future[Message] = Future()
        deadline = Deadline(seconds, SYSTEM)
        self._writer.submit(lambda: settle(done, lambda: self._apply(change())))
        late = refusal("unavailable", Code.TOO_SLOW, f"writing {self._file} takes too long")
        return Deferred(
            done, lambda: deadline.remaining, lambda: done.result() if done.done() else late
        )

    def _apply(self, pause: Pause | None) -> Message:
        self._service.set_pause(pause)
        try:
            self._store(pause)
        except OSError as error:
            problem = printable(f"cannot update {self._file}: {error.strerror}")
            log.error("a restart would undo the %s: %s", "pause" if pause else "resume", problem)
            return {"status": "ok", "not_stored": problem}
        return {"status": "ok"}

    def _store(self, pause: Pause | None) -> None:
        if pause:
            replace_file(self._file, json.dumps(pause._asdict()))
        elif os.path.lexists(self._file):
            self._file.unlink(missing_ok=True)
            sync_folder(self._file.parent)

    def _load(self) -> Pause | None:
        if not os.path.lexists(self._file):
            return None
        try:
            stored = json.loads(self._file.read_bytes())
            reason = printable(stored["reason"], MAX_PAUSE_REASON)
            return Pause(reason, float(stored["since"]), int(stored["uid"]))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            # The file exists only during a pause, so only its details are lost.
            return Pause(f"the reason in {self._file} cannot be read", time.time(), 0)
