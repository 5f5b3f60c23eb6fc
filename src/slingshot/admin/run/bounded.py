"""Puts a time limit on calls that have none: Slurm's commands, MUNGE and the resolver.

The call is made in a child process, because a thread could not be stopped, and would still be
there when the user's command is started.
"""

import os
import pickle
import select
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from slingshot.errors import SlingshotError, TooSlow, TryAgain, UsageError

T = TypeVar("T")


def within(seconds: float, call: Callable[[], T], too_slow: str) -> T:
    """Returns what `call` does. Its errors keep their text, and whether trying again may help."""
    try:
        reader, writer = os.pipe()
        child = os.fork()
    except OSError as error:
        raise TryAgain(f"cannot start a process: {error.strerror}") from None
    if not child:
        _answer(writer, seconds, call)
    os.close(writer)
    waiting = select.poll()
    waiting.register(reader, select.POLLIN)
    with suppress(OSError):  # the child does the same, and either of us may be first
        os.setpgid(child, child)
    try:
        with open(reader, "rb") as pipe:
            answer = pipe.read() if waiting.poll(max(seconds, 0) * 1000) else b""
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ChildProcessError):  # our caller may have left SIGCHLD ignored
            os.waitpid(child, 0)
    if not answer:
        raise TooSlow(too_slow)
    outcome: T | SlingshotError = pickle.loads(answer)
    if isinstance(outcome, SlingshotError):
        raise outcome
    return outcome


def _answer(writer: int, seconds: float, call: Callable[[], object]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        # If a signal ends our parent meanwhile, nobody else will end us.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0) + 1)
        # With SIGCHLD ignored, a Slurm command that failed would seem to have succeeded.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            outcome = call()
        except Exception as error:
            kinds = (kind for kind in (UsageError, TryAgain) if isinstance(error, kind))
            outcome = next(kinds, SlingshotError)(str(error))
        with open(writer, "wb") as pipe:
            pickle.dump(outcome, pipe)
    finally:
        os._exit(0)
