"""Turns the signals that end a program into an exception, so that its job is cancelled first."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class Signals:
    """Inside `with`, the first such signal raises Interrupted and later ones do nothing."""

    def __enter__(self) -> Self:
        self._caught: int | None = None
        self._holding = False
        # One that is ignored, as under nohup, stays so.
        wanted = [number for number in _ENDING if signal.getsignal(number) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._catch) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Puts off the exception until the block has ended."""
        self._holding, earlier = True, self._caught
        try:
            yield
        finally:
            self._holding = False
        if self._caught and not earlier:
            raise Interrupted(self._caught)

    def _catch(self, number: int, _frame: object) -> None:
        if not self._caught:
            self._caught = number
            if not self._holding:
                raise Interrupted(number)
