"""A step's wait for its grant: whom to ask next and for how long, and when to give up."""

import math
from collections.abc import Callable

from slingshot.admin.run.clock import RUNNING
from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.deadline import Deadline
from slingshot.config import Address
from slingshot.errors import PASSING, Code, SlurmError, SlurmSetupError, TryAgain
from slingshot.model import MAX_WAIT_SECONDS, NO_DAEMON
from slingshot.protocol.client import Unserved
from slingshot.protocol.wire import ReplyStatus
from slingshot.slurm.plugstack import PluginSettings
from slingshot.text import printable

_MAX_HOLD_SECONDS = 30
_MAX_PAUSE_SECONDS = 2
# A round with less time than this would only find that somebody is slow.
_MIN_ROUND_SECONDS = 0.25


class Waiter:
    """Call `begin` before each round, and `go_on` after one that failed."""

    def __init__(self, seconds: float | None, say: Callable[[str], None]) -> None:
        """With None, it waits for the site's require_wait."""
        self._seconds, self._say = seconds, say
        self._wait = Deadline(0, RUNNING)
        self.holder: Address | None = None  # if set, this round is a hold at that daemon alone
        self._cause = ""  # the code of the last refusal
        self._said: str | None = None
        self._is_first, self._is_last = True, False
        self._hold, self._pauses = 0.0, 0

    @property
    def is_first_or_last(self) -> bool:
        return self._is_first or self._is_last

    def begin(self, site: PluginSettings, spent: float = 0) -> Deadline:
        """The round's deadline, of which `spent` seconds have passed."""
        self._wait.seconds = site.require_wait if self._seconds is None else self._seconds
        self._alone = len(site.server) == 1
        left = self._wait.remaining
        self._is_last, self.holder = not left, self.holder if left else None
        self._hold = min(left, _MAX_HOLD_SECONDS) if self.holder else 0
        seconds = site.timeout_ms / 1000 + self._hold
        if left and not self.holder:
            seconds = min(seconds, spent + left)
        self._round = Deadline(seconds, RUNNING, spent)
        return self._round

    def keys(self) -> dict[str, int | str]:
        """What a request that is sent now says of the wait."""
        if not self._wait.seconds:
            return {}
        left = 0 if self._is_last else max(_ms(self._wait.remaining), 1)
        waited = 0 if self._is_first else _ms(self._wait.spent)
        keys: dict[str, int | str] = {"waited_ms": waited, "left_ms": left}
        if self._cause:
            keys["cause"] = self._cause
        if self.holder:
            keys["hold_ms"] = _ms(max(self._hold - self._round.spent, 0))
        return keys

    def go_on(self, error: TryAgain) -> bool:
        """Whether there is to be another round. If so, it returns when that is due."""
        if self._is_last:
            return False
        held, self.holder, self._is_first = self.holder, None, False
        refusals = error.refusals if isinstance(error, Unserved) else {}
        passing = [
            (server, reply)
            for server, reply in refusals.items()
            if reply.get("code") in PASSING and reply.get("final") != "1"
        ]
        # The other daemons may do better than the one that held the request.
        refused = any(reply["status"] == ReplyStatus.REFUSED for reply in refusals.values())
        turn_to_all = held and not self._alone and not refused
        if passing:
            server, reply = passing[0]
            # A daemon of 0.2.0 does not hold, but answers at once.
            pause = self._round.spent < self._hold / 2 and reply["code"] == self._cause
            self.holder, self._cause = None if turn_to_all else server, reply["code"]
            self._announce(self._cause, error)
        elif turn_to_all:
            pause = True
        elif _may_pass(error):
            pause = True
            if isinstance(error, SlurmError):
                self._announce(Code.SLURM_ERROR, error)
            else:
                self._cause = NO_DAEMON
                self._announce(self._cause, error)
        else:
            return False
        if held and self._round.spent >= self._hold / 2:
            self._pauses = 0
        self._pauses += pause
        delay = delay_after(self._pauses, _MAX_PAUSE_SECONDS) if pause else 0
        left = self._wait.remaining
        RUNNING.sleep(delay if left - delay >= _MIN_ROUND_SECONDS else left)
        return True

    def _announce(self, code: str, error: TryAgain) -> None:
        if code != self._said and (left := self._wait.remaining) >= _MIN_ROUND_SECONDS:
            seconds = self._wait.seconds if self._said is None else math.ceil(left)
            more = "" if self._said is None else " more"
            reason = printable(str(error), 1000)
            self._say(f"waiting up to {seconds:g} s{more} for hardware collectives: {reason}")
            self._said = code


def _may_pass(error: TryAgain) -> bool:
    """Of trouble other than a passing refusal."""
    return error.away if isinstance(error, Unserved) else not isinstance(error, SlurmSetupError)


def _ms(seconds: float) -> int:
    return int(min(seconds, MAX_WAIT_SECONDS) * 1000)
