"""Does the same work for many items, on a bounded number of threads."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from slingshot.concurrency.runtime import SYSTEM, Runtime

K = TypeVar("K")
T = TypeVar("T")
Progress = Callable[[int, int], None]  # items done, and items in all

_RECONSIDER_SECONDS = 0.25  # `patience` may shrink while we wait


def fan_out(
    work: Callable[[K], T],
    items: Collection[K],
    limit: int,
    progress: Progress | None = None,
    runtime: Runtime = SYSTEM,
    patience: Callable[[], float] | None = None,
) -> dict[K, T]:
    """Returns each item's result, in the order of `items`. An exception ends the work.

    With `patience`, it returns once no item has finished for that many seconds. Items under way
    then go on by themselves, and have no result.
    """
    # Shuffled, so that a few bad items cannot always come first and trip a circuit breaker.
    queue = runtime.random.sample(list(items), len(items))
    results: dict[K, T] = {}

    moved_at = runtime.now()

    def drain() -> None:
        nonlocal moved_at
        try:
            while True:
                try:
                    item = queue.pop()
                except IndexError:
                    return
                results[item] = work(item)
                moved_at = runtime.now()
                if progress:
                    progress(len(results), len(items))
        finally:
            queue.clear()  # after an error or Ctrl-C, the other threads stop too

    helpers = []
    with suppress(RuntimeError):  # fewer threads will do
        for _ in range(min(limit, len(items)) - (0 if patience else 1)):
            helpers.append(runtime.background(drain, "fan-out"))
    if not (patience and helpers):
        drain()
    for helper in helpers:
        while (
            patience and not helper.done() and (left := moved_at + patience() - runtime.now()) > 0
        ):
            runtime.wait(helper, min(left, _RECONSIDER_SECONDS))
        if helper.done() or not patience:
            runtime.result(helper)
    queue.clear()
    return {item: results[item] for item in items if item in results}
