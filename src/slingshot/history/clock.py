"""The history's time, which a clock that is wrong for a moment does not disturb."""

import time
from collections.abc import Callable

_JUMP_SECONDS = 60
_BELIEVED_AFTER_SECONDS = 60


class SteadyClock:
    """Seconds since the epoch. Any thread may read it, and one must call `adjust` often."""

    def __init__(
        self,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._agreed_at = monotonic()
        self._offset = wall() - self._agreed_at

    def __call__(self) -> float:
        return self._monotonic() + self._offset

    def adjust(self) -> None:
        now = self._monotonic()
        offset = self._wall() - now
        has_jumped = abs(offset - self._offset) > _JUMP_SECONDS
        if not has_jumped or now - self._agreed_at >= _BELIEVED_AFTER_SECONDS:
            self._offset, self._agreed_at = offset, now
