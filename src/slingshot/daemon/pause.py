"""Serves `pause` and `resume`, and keeps the pause in state_dir so that it outlasts a restart."""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM, settle
from slingshot.concurrency.workers import Workers
from slingshot.config.state import replace_file, sync_folder
from slingshot.core.context import Pause
from slingshot.core.service import Service
from slingshot.daemon.exchange import Deferred, refusal
from slingshot.errors import Code, ProtocolError, SlingshotError, TryAgain, code_of
from slingshot.logs import log
from slingshot.protocol.peers import ask_peers
from slingshot.protocol.wire import MAX_PAUSE_REASON, Message
from slingshot.slurm import reservation
from slingshot.slurm.plugstack import parse_servers
from slingshot.text import printable

_ASK_SECONDS = 10
_CHECK_SHARE = 0.9  # of a resume's time; the rest is for the file


class Witnesses(NamedTuple):
    """Who can tell a daemon, after a restart, that it has missed `resume`."""

    peers: str = ""  # the daemons that stored this pause too, written as for server=
    reserved: bool = False  # whether Slurm has the pause's reservation


class Pauses:
    def __init__(self, service: Service, file: Path) -> None:
        """Takes up a stored pause."""
        self._service = service
        self._file = file
        self._writer = Workers("pause file", 1, SYSTEM)
        pause, witnesses = self._load()
        self._may_have_missed_resume = any(witnesses)
        if pause:
            log.warning("still paused: %s", pause.reason)
            service.set_pause(pause)
        if self._may_have_missed_resume:
            SYSTEM.spawn(lambda: self._catch_up(witnesses), "pause")

    def pause(self, uid: int, request: Message, seconds: float) -> Deferred:
        reason = printable(request.get("reason", ""), MAX_PAUSE_REASON)
        if not reason:
            raise ProtocolError("a pause needs a reason")
        witnesses = Witnesses(request.get("peers", ""), request.get("reserved") == "1")

        def change(_: Deadline) -> Message:
            earlier = self._service.pause
            pause = Pause(reason, earlier.since if earlier else time.time(), uid)
            if pause != earlier:
                log.warning("paused by uid %d: %s", uid, reason)
            return self._apply(pause, witnesses)

        return self._switch(uid, change, seconds)

    def resume(self, uid: int, request: Message, seconds: float) -> Deferred:
        service, is_forced = self._service, request.get("force") == "1"

        def change(deadline: Deadline) -> Message:
            config, outage = service.config, service.outage
            is_down = outage.error or outage.seconds_down
            checked = outage.check() if config.fm_url else None
            if checked and not is_forced:
                try:
                    checked.result(deadline.remaining * _CHECK_SHARE)
                except TimeoutError:
                    return refusal("unavailable", Code.FM_ERROR, "the fabric manager is too slow")
                except TryAgain as error:
                    return refusal("unavailable", code_of(error), str(error))
            if service.pause:
                log.info("resumed by uid %d%s", uid, ", without a check" if is_forced else "")
            # This promises that we would lift the outage's reservation.
            holds = is_forced and is_down and not config.slurmrestd_url
            return self._apply(None) | ({"outage": "1"} if holds else {})

        return self._switch(uid, change, seconds)

    def _switch(self, uid: int, change: Callable[[Deadline], Message], seconds: float) -> Deferred:
        """One thread does it all, so that memory and disk agree on which request came last."""
        self._service.require_admin(uid, "pause and resume")
        done: Future[Message] = Future()
        deadline = Deadline(seconds, SYSTEM)
        self._writer.submit(lambda: settle(done, lambda: change(deadline)))
        late = refusal("unavailable", Code.TOO_SLOW, f"writing {self._file} takes too long")
        return Deferred(
            done, lambda: deadline.remaining, lambda: done.result() if done.done() else late
        )

    def _catch_up(self, witnesses: Witnesses) -> None:
        def resume(evidence: str) -> None:
            if self._may_have_missed_resume:  # else a request has come meanwhile, and is newer
                log.warning("resumed, as %s", evidence)
                self._apply(None)

        while self._may_have_missed_resume:
            if evidence := self._sign_of_resume(witnesses):
                self._writer.submit(lambda: resume(evidence))
                return
            time.sleep(_ASK_SECONDS)

    def _sign_of_resume(self, witnesses: Witnesses) -> str | None:
        config, cluster = self._service.config, self._service.cluster
        with suppress(SlingshotError):
            for peer in ask_peers(config, cluster, parse_servers(witnesses.peers) or ()):
                if peer.document and not peer.document.get("pause"):
                    return f"the daemon at {peer.server} is no longer paused"
        with suppress(SlingshotError):
            can_tell = witnesses.reserved and not config.slurmrestd_url
            if can_tell and not reservation.exists(reservation.PAUSE):
                return f"the reservation {reservation.PAUSE} is gone"
        return None

    def _apply(self, pause: Pause | None, witnesses: Witnesses | None = None) -> Message:
        self._may_have_missed_resume = False
        self._service.set_pause(pause)
        try:
            self._store(pause, witnesses or Witnesses())
        except OSError as error:
            problem = printable(f"cannot update {self._file}: {error.strerror}")
            log.error("a restart would undo the %s: %s", "pause" if pause else "resume", problem)
            return {"status": "ok", "not_stored": problem}
        return {"status": "ok"}

    def _store(self, pause: Pause | None, witnesses: Witnesses) -> None:
        if pause:
            replace_file(self._file, json.dumps(pause._asdict() | witnesses._asdict()))
        elif os.path.lexists(self._file):
            self._file.unlink(missing_ok=True)
            sync_folder(self._file.parent)

    def _load(self) -> tuple[Pause | None, Witnesses]:
        if not os.path.lexists(self._file):
            return None, Witnesses()
        try:
            stored = json.loads(self._file.read_bytes())
            reason = printable(stored["reason"], MAX_PAUSE_REASON)
            witnesses = Witnesses(str(stored.get("peers", "")), stored.get("reserved") is True)
            return Pause(reason, float(stored["since"]), int(stored["uid"])), witnesses
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            # The file exists only during a pause, so only its details are lost.
            return Pause(f"the reason in {self._file} cannot be read", time.time(), 0), Witnesses()
