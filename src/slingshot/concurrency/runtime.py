"""Threads, time and randomness in one object, so that a test can take control of all three."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

# Orders questions and answers exactly, which a clock does not.
next_moment = itertools.count(1).__next__


class Runtime:
    """The real ones. Code that is given a runtime blocks only through it, or in a remote call."""

    random = random.Random()
    now = staticmethod(time.monotonic)
    wall_time = staticmethod(time.time)
    sleep = staticmethod(time.sleep)
    condition = threading.Condition

    def spawn(self, work: Callable[[], object], name: str) -> None:
        """The thread cannot keep the program alive. Raises RuntimeError if it cannot start."""
        threading.Thread(target=work, name=name, daemon=True).start()

    def wait(self, future: Future[Any], timeout: float | None = None) -> bool:
        """Returns whether the future is done."""
        return future.done() or bool(wait([future], timeout).done)

    def result(self, future: Future[T]) -> T:
        self.wait(future)
        return future.result()

    def background(self, work: Callable[[], T], name: str) -> Future[T]:
        future: Future[T] = Future()
        self.spawn(lambda: settle(future, work), name)
        return future


SYSTEM = Runtime()


def settle(future: Future[T], work: Callable[[], T]) -> None:
    """Gives the future whatever `work` returns or raises."""
    try:
        result = work()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
