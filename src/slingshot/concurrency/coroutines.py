"""Runs coroutines without an event loop: each goes on in the thread that ends its wait.

A waiting coroutine holds no thread. It may block only after `await Workers.turn(...)`, and until
its next `await`.
"""

import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
# Is given the function that resumes the coroutine, and sees to it that this is called once.
Waker = Callable[[Callable[..., None]], None]


def start(coroutine: Coroutine[Any, None, T], outcome: Future[T] | None = None) -> Future[T]:
    """Runs it on this thread until it first has to wait."""
    outcome = outcome or Future()

    def resume(*_: object) -> None:
        try:
            wake = coroutine.send(None)
        except StopIteration as end:
            outcome.set_result(end.value)
        except Exception as error:
            outcome.set_exception(error)
        else:
            wake(resume)

    resume()
    return outcome


@types.coroutine
def suspend(wake: Waker) -> Generator[Waker, None, None]:
    yield wake


async def done(future: Future[T]) -> Future[T]:
    """Waits for the future, and leaves its outcome in it."""
    if not future.done():
        await suspend(future.add_done_callback)
    return future
