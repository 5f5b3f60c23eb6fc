"""Shows long work on a terminal, and nothing anywhere else."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

_RESERVE_BYTES = 4 * 2**20  # to take the bar down with, if the work runs out of memory


class Show(Protocol):
    def __call__(self, done: int, planned: int, doing: str = "", /) -> None: ...


@contextmanager
def progress_bar(title: str) -> Iterator[Show]:
    """Yields a function to call with the work done, the work planned, and what is under way."""
    if not sys.stderr.isatty():
        yield lambda done, planned, doing="": None
        return
    # Slow to import, and cron has no use for it.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    # Most of the time goes on waiting for others, so what remains cannot be estimated.
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    refresh = progress.live.refresh

    def draw() -> None:
        with suppress(MemoryError):  # the bar's own thread would print a traceback
            refresh()

    progress.live.refresh = draw  # type: ignore[method-assign]
    reserve = mmap.mmap(-1, _RESERVE_BYTES)
    try:
        progress.start()  # `with` would leave the cursor hidden if its thread cannot start
        task = progress.add_task(title, total=None)

        def show(done: int, planned: int, doing: str = "") -> None:
            description = f"{title}: {doing}" if doing else title
            progress.update(
                task,
                completed=done,
                total=planned or None,
                description=description,
                refresh=bool(doing),
            )

        yield show
    finally:
        reserve.close()
        progress.stop()
