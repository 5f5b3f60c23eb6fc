"""Serves `pause` and `resume`, and keeps the pause in state_dir so that it outlasts a restart."""

import time
from collections.abc import Callable
from contextlib import suppress

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM
from slingshot.concurrency.workers import Workers
from slingshot.config.pause_file import FILE_NAME, StoredPause, read_pauses, store_pause
from slingshot.config.state import state_path
from slingshot.core.context import Pause
from slingshot.core.service import Service
from slingshot.daemon.exchange import Deferred, refusal
from slingshot.errors import Code, ProtocolError, SlingshotError, TryAgain, code_of
from slingshot.events import Acted, Action
from slingshot.logs import log
from slingshot.protocol.peers import ask_peers
from slingshot.protocol.wire import MAX_PAUSE_REASON, Message, user_of
from slingshot.slurm import reservation
from slingshot.slurm.plugstack import parse_servers
from slingshot.text import printable

_ASK_SECONDS = 10
_CHECK_SHARE = 0.9  # of a resume's time; the rest is for the file


class Pauses:
    def __init__(self, service: Service) -> None:
        """Takes up a stored pause."""
        self._service = service
        self._file = state_path(service.config) / FILE_NAME
        self._writer = Workers("pause file", 1, SYSTEM)
        self._found = read_pauses(service.config)
        self._may_have_missed_resume = any(one.peers or one.reserved for one in self._found)
        if self._found:
            service.restore_pause(lambda: _in_force(self._found_for_us()))
        if pause := service.pause:
            log.warning("still paused: %s", pause.reason)
        if self._may_have_missed_resume:
            SYSTEM.spawn(self._catch_up, "pause")

    def pause(self, uid: int, request: Message, seconds: float) -> Deferred:
        reason = printable(request.get("reason", ""), MAX_PAUSE_REASON)
        if not reason:
            raise ProtocolError("a pause needs a reason")
        witnesses = request.get("peers", ""), request.get("reserved") == "1"

        def change(_: Deadline) -> Message:
            earlier = self._service.pause
            since = earlier.since if earlier else time.time()
            pause = StoredPause(reason, since, uid, request.get("user", ""), *witnesses)
            if _in_force(pause) != earlier:
                log.warning("paused by %s: %s", user := user_of(request, uid), reason)
                self._service.events.publish(Acted(Action.PAUSE, user, reason))
            return self._apply(pause)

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
                    return refusal(Code.FM_ERROR, "the fabric manager is too slow")
                except TryAgain as error:
                    return refusal(code_of(error), str(error))
            if service.pause:
                user, how = user_of(request, uid), "without a check" if is_forced else ""
                log.info("resumed by %s%s", user, how and f", {how}")
                service.events.publish(Acted(Action.RESUME, user, how))
            # This promises that we would lift the outage's reservation.
            holds = is_forced and is_down and not config.slurmrestd_url
            return self._apply(None) | ({"outage": "1"} if holds else {})

        return self._switch(uid, change, seconds)

    def _switch(self, uid: int, change: Callable[[Deadline], Message], seconds: float) -> Deferred:
        """One thread does it all, so that memory and disk agree on which request came last."""
        self._service.require_admin(uid, "pause and resume")
        deadline = Deadline(seconds, SYSTEM)
        done = self._writer.run(lambda: change(deadline))
        late = refusal(Code.TOO_SLOW, f"writing {self._file} takes too long")
        return Deferred(
            done, lambda: deadline.remaining, lambda: done.result() if done.done() else late
        )

    def _found_for_us(self) -> StoredPause | None:
        config, cluster = self._service.config, self._service.cluster_name
        return next((one for one in self._found if one.is_for(config, cluster)), None)

    def _catch_up(self) -> None:
        def resume(evidence: str) -> None:
            if self._may_have_missed_resume:  # else a request has come meanwhile, and is newer
                log.warning("resumed, as %s", evidence)
                self._service.events.publish(Acted(Action.RESUME, None, f"late, as {evidence}"))
                self._apply(None)

        while self._may_have_missed_resume:
            if (pause := self._found_for_us()) and (evidence := self._sign_of_resume(pause)):
                self._writer.submit(lambda: resume(evidence))
                return
            time.sleep(_ASK_SECONDS)

    def _sign_of_resume(self, pause: StoredPause) -> str | None:
        config, cluster = self._service.config, self._service.cluster
        with suppress(SlingshotError):
            for peer in ask_peers(config, cluster, parse_servers(pause.peers) or ()):
                if peer.document and not peer.document.get("pause"):
                    return f"the daemon at {peer.server} is no longer paused"
        with suppress(SlingshotError):
            can_tell = pause.reserved and not config.slurmrestd_url
            if can_tell and not reservation.exists(reservation.PAUSE):
                return f"the reservation {reservation.PAUSE} is gone"
        return None

    def _apply(self, pause: StoredPause | None) -> Message:
        self._may_have_missed_resume = False
        self._service.set_pause(_in_force(pause))
        try:
            store_pause(self._service.config, self._service.cluster_name, pause)
        except OSError as error:
            problem = printable(f"cannot update {self._file}: {error.strerror}")
            log.error("a restart would undo the %s: %s", "pause" if pause else "resume", problem)
            return {"status": "ok", "not_stored": problem}
        return {"status": "ok"}


def _in_force(stored: StoredPause | None) -> Pause | None:
    if not stored:
        return None
    reason = printable(stored.reason, MAX_PAUSE_REASON)
    return Pause(reason, stored.since, stored.uid, printable(stored.user, 100))
