"""Runs slow work side by side, and gives up on what hangs."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from slingshot.concurrency.runtime import SYSTEM
from slingshot.errors import TryAgain

T = TypeVar("T")


class Background(Generic[T]):
    """Starts `work` at once, and gives `who` so many seconds to answer."""

    def __init__(self, work: Callable[[], T], who: str, seconds: float) -> None:
        self._outcome = SYSTEM.background(work, who)
        self._deadline = time.monotonic() + seconds
        self._too_late = f"{who} gave no answer within {seconds:g} s"
        self._given_up = False

    def result(self) -> T:
        """Returns or raises what `work` did. Raises TryAgain if it took too long."""
        if self._given_up or not SYSTEM.wait(self._outcome, self._deadline - time.monotonic()):
            self._given_up = True  # a late answer would make later checks contradict earlier ones
            raise TryAgain(self._too_late)
        return self._outcome.result()
