"""How srun waits, as csrc/client/waiting.c does it, for the race model and the soak."""

from slingshot.concurrency.deadline import Deadline
from slingshot.errors import PASSING
from slingshot.model import NEXT_STEP, Wait

TIMEOUT = 3
MIN_REQUEST_SECONDS = 0.1  # with less left than this, the wait is over
_FIRST_PAUSE, _MAX_PAUSE = 0.1, 2


class Srun:
    """One launch that may wait for `seconds`. Ask for NEXT_STEP first, unless it is a bare srun.

    `send(server, step, wait, hold, timeout)` gives a daemon's reply, or None if it was away.
    """

    def __init__(self, seconds, servers, send, runtime, max_hold=30):
        self._seconds, self._servers, self._max_hold = seconds, servers, max_hold
        self._carry, self._runtime = send, runtime
        self.waited, self.cause = 0, ""
        self._ready_at = None  # the server that has answered NEXT_STEP with "ok"

    def ask(self, step):
        """The reply that ends the wait, or None if there was none."""
        now, pause = self._runtime.now, _FIRST_PAUSE
        began, is_first, holder = now() - self.waited, True, None
        while True:
            left = self._seconds - self.waited
            left = left if left >= MIN_REQUEST_SECONDS else 0
            if not left and step == NEXT_STEP:
                return None  # the step's own request is the last try
            wait, sent = Wait(self.waited, left, self.cause), now()
            if hold := 0 if holder is None else min(left, self._max_hold):
                reply = self._send(holder, step, wait, hold, TIMEOUT)
                is_away = not reply
            else:
                holder, reply, is_away = self._ask_in_turn(step, wait, is_first or not left)
            is_unavailable = not reply or reply["status"] == "unavailable"
            asks_others = hold and is_unavailable and len(self._servers) > 1
            may_hold = reply and _is_passing(reply)
            goes_on = left and (may_hold or asks_others or (is_away and is_unavailable))
            if goes_on or not is_first:
                self.waited = now() - began
            if not goes_on:
                self._ready_at = holder if reply and reply["status"] == "ok" else None
                return reply
            cause = reply["code"] if may_hold else "no_daemon"
            was_let_down = cause == self.cause and now() - sent < hold / 2
            self.cause, is_first = cause, False
            holder = holder if may_hold and not asks_others else None
            if was_let_down or not may_hold:
                delay = pause * self._runtime.random.uniform(0.5, 1)
                self._runtime.sleep(max(min(delay, self._seconds - self.waited), 0))
                self.waited, pause = now() - began, min(2 * pause, _MAX_PAUSE)

    def _send(self, server, step, wait, hold, timeout):
        wait = wait._replace(is_ready=server == self._ready_at)
        return self._carry(server, step, wait, hold, timeout)

    def _ask_in_turn(self, step, wait, is_persistent):
        """The server to go by, its reply, and whether any was away."""
        deadline = Deadline(min(wait.left or TIMEOUT, TIMEOUT), self._runtime)
        replies = {}
        while True:
            for server in self._servers:
                if not replies.get(server) and deadline.remaining:
                    reply = replies[server] = self._send(server, step, wait, 0, deadline.remaining)
                    if reply and reply["status"] != "unavailable":
                        return server, reply, False
            is_away = not all(replies.values())
            if not (is_away and is_persistent and deadline.pause()):
                heard = (server for server, reply in replies.items() if reply)
                server = max(heard, key=lambda it: _is_passing(replies[it]), default=None)
                return server, replies.get(server), is_away


def _is_passing(reply):
    return reply.get("code") in PASSING and "final" not in reply
