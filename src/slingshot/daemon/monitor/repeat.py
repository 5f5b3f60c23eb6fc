"""Repeats a check on a thread of its own, so that one which hangs holds up nothing else."""

import time
from collections.abc import Callable

from slingshot.concurrency.runtime import SYSTEM
from slingshot.logs import Trouble


def repeat(activity: str, check: Callable[[], None], period: Callable[[], float]) -> None:
    """Runs `check` until the process ends. What it raises is logged under `activity`."""
    trouble = Trouble(activity)

    def run() -> None:
        while True:
            try:
                check()
                trouble.clear()
            except Exception as error:
                trouble.report(error)
            time.sleep(period())

    SYSTEM.spawn(run, "monitor")
