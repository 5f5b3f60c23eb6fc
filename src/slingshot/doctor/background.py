"""Runs slow work side by side, and gives up on what hangs."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from slingshot.errors import TryAgain

T = TypeVar("T")


class Background(Generic[T]):
    """Starts `work` at once. Unlike an executor's, its thread cannot keep the program alive."""

    def __init__(self, work: Callable[[], T], who: str, seconds: float) -> None:
        self._outcome: Future[T] = Future()
        self._deadline = time.monotonic() + seconds
        self._too_late = f"{who} gave no answer within {seconds:g} s"
        self._given_up = False
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def result(self) -> T:
        """Returns or raises what `work` did. Raises TryAgain if it took too long."""
        if self._given_up or not wait([self._outcome], self._deadline - time.monotonic()).done:
            self._given_up = True  # so that every check tells the same story
            raise TryAgain(self._too_late)
        return self._outcome.result()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._outcome.set_result(work())
        except Exception as error:
            self._outcome.set_exception(error)
