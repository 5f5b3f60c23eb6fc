"""Shows long work on a terminal, and nothing anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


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
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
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
        progress.stop()
