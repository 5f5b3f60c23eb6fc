"""Polls, more and more slowly."""

import time
from collections.abc import Callable
from contextlib import suppress

from slingshot.errors import TryAgain


def wait(condition: Callable[[], bool], seconds: float, longest_pause: float = 2) -> bool:
    """Says whether `condition` came true in time. Only the last try may raise TryAgain."""
    deadline, pause = time.monotonic() + seconds, longest_pause / 40
    while (left := deadline - time.monotonic()) > 0:
        with suppress(TryAgain):
            if condition():
                return True
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, longest_pause)
    return condition()
