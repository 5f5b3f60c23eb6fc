"""Puts a time limit on calls that have none: Slurm's commands, MUNGE and the resolver.

The call is made in a child process, because a thread could not be stopped, and would still be
there when the user's command is started.
"""

import os
import pickle
import select
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from slingshot.admin.run.clock import RUNNING, TICK_SECONDS
from slingshot.concurrency.deadline import Deadline
from slingshot.errors import SlingshotError, TryAgain

T = TypeVar("T")


def within(deadline: Deadline, call: Callable[[], T], too_slow: TryAgain) -> T:
    """Returns or raises what `call` does. The deadline must be on the RUNNING clock."""
    while True:
        stops = RUNNING.stops
        try:
            return _in_child(deadline, call, too_slow)
        except TryAgain:
            # The call's own time limits, and the daemon's, ran on while we were stopped.
            if not deadline.remaining or RUNNING.stops == stops:
                raise


def _in_child(deadline: Deadline, call: Callable[[], T], too_slow: TryAgain) -> T:
    try:
        reader, writer = os.pipe()
        child = os.fork()
    except OSError as error:
        raise TryAgain(f"cannot start a process: {error.strerror}") from None
    if not child:
        _answer(reader, writer, call)
    os.close(writer)
    waiting = select.poll()
    waiting.register(reader, select.POLLIN)
    with suppress(OSError):  # the child does the same, and either of us may be first
        os.setpgid(child, child)
    try:
        with open(reader, "rb") as pipe:
            while not waiting.poll(min(deadline.remaining, TICK_SECONDS) * 1000):
                if not deadline.remaining:
                    raise too_slow
            answer = pipe.read()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ChildProcessError):  # our caller may have left SIGCHLD ignored
            os.waitpid(child, 0)
    if not answer:
        raise too_slow
    result: T
    result, failure = pickle.loads(answer)
    if failure:
        kind, text, attributes = failure
        failed = kind.__new__(kind, text)  # pickle would call __init__, whose arguments vary
        vars(failed).update(attributes)
        raise failed
    return result


def _answer(reader: int, writer: int, call: Callable[[], object]) -> NoReturn:
    try:
        os.close(reader)
        os.setpgid(0, 0)
        with suppress(RuntimeError):  # the call can do without
            threading.Thread(target=_end_with_parent, args=(writer,)).start()
        # With SIGCHLD ignored, a Slurm command that failed would seem to have succeeded.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        result, failure = None, None
        try:
            result = call()
        except Exception as error:
            ours = error if isinstance(error, SlingshotError) else SlingshotError(str(error))
            failure = type(ours), str(ours), vars(ours)
        with open(writer, "wb", closefd=False) as pipe:
            pickle.dump((result, failure), pipe)
    finally:
        os._exit(0)


def _end_with_parent(writer: int) -> None:
    """If a signal ends our parent, nobody else would end us, or our place in the daemon's line."""
    unread = select.poll()
    unread.register(writer, select.POLLERR)
    unread.poll()
    os.killpg(os.getpid(), signal.SIGKILL)
