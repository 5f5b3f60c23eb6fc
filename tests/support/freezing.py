"""A process that is there, but does not answer."""

import os
import signal
from contextlib import contextmanager


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
