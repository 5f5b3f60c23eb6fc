"""Keeps requests away from a fabric manager that is known to be down. Internal."""

import random
import threading
from collections.abc import Callable
from typing import TypeVar

from slingshot.errors import FabricError

T = TypeVar("T")

_FIRST_DELAY = 0.25
_FAILURES_TO_CLOSE = 3


def delay_after(failures: int, cap: float, retry_after: float = 0) -> float:
    """Seconds until the next try: doubling, capped and jittered, or as the server asked."""
    ceiling = min(cap, _FIRST_DELAY * 2 ** min(failures - 1, 20))
    return max(ceiling * random.uniform(0.5, 1), retry_after * random.uniform(1, 1.1))


class Gate:
    """Closes after a run of outages, then lets one request at a time find out if it is over.

    A time-out or a Retry-After closes it at once. Callers that it turns away get the last error.
    """

    def __init__(self, clock: Callable[[], float], cap: float, patience: float = 0) -> None:
        """`patience` is how long a caller waits to hear how the trial request went."""
        self._clock = clock
        self._cap = cap
        self._patience = patience
        self._changed = threading.Condition()
        self._failures = 0
        self._closed_until = 0.0
        self._trying = False
        self.error: FabricError | None = None  # set while closed

    def call(self, request: Callable[[], T], *, insist: bool = False) -> T:
        """`insist` goes through regardless, unless the server itself asked for a pause."""
        is_trial = self._admit(insist)
        try:
            result = request()
        except FabricError as error:
            self.failed(error)
            raise
        else:
            self.succeeded()
            return result
        finally:
            if is_trial:
                with self._changed:
                    self._trying = False
                    self._changed.notify_all()

    def check(self) -> None:
        """Raises if `call` would, so that a caller can spare itself the preparation."""
        with self._changed:
            self._turn_away(insist=False)

    def failed(self, error: FabricError) -> None:
        if not error.outage:
            self.succeeded()
            return
        with self._changed:
            self._failures += 1
            if self._failures >= _FAILURES_TO_CLOSE or error.timed_out or error.retry_after:
                self.error = error
                pause = delay_after(self._failures, self._cap, error.retry_after)
                self._closed_until = max(self._closed_until, self._clock() + pause)

    def succeeded(self) -> None:
        with self._changed:
            # A reply that was already on its way does not cancel a Retry-After.
            if not self._asked_to_pause():
                self._failures, self._closed_until, self.error = 0, 0.0, None

    def _asked_to_pause(self) -> bool:
        return bool(self.error and self.error.retry_after and self._clock() < self._closed_until)

    def _admit(self, insist: bool) -> bool:
        """Returns whether this request is the trial."""
        with self._changed:
            self._turn_away(insist)
            is_trial = self.error is not None and not self._trying
            self._trying |= is_trial
            return is_trial

    def _turn_away(self, insist: bool) -> None:
        if self.error and self._trying and self._patience:
            self._changed.wait_for(lambda: not self._trying, self._patience)
        error, remaining = self.error, self._closed_until - self._clock()
        if not error or (insist and not self._asked_to_pause()):
            return
        if self._trying or remaining > 0:
            pause = max(remaining, 0) if error.retry_after else 0
            raise FabricError(str(error), error.cause, status=error.status, retry_after=pause)
