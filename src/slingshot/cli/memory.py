"""Spares a command the garbage collector's useless scans."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work that makes many objects and keeps them. They are not scanned later either."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
