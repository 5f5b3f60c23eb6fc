"""A second process that tidies up after a command, in case the first gets SIGKILL."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

# It polls, because older kernels cannot wait for a process that is not one's child.
_POLL_SECONDS = 0.1


@contextmanager
def guard(afterwards: Callable[[], None]) -> Iterator[Callable[[], object]]:
    """If we die within the block, another process calls `afterwards` once the command has ended.

    The command's process must call what this yields, before its exec. The guard keeps our signal
    mask, so enter with signals blocked, and with SIGCHLD not ignored.
    """
    with ExitStack() as stack:
        try:
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            stack.callback(os.close, writer)
            child = os.fork()
        except OSError:
            child = None  # the command can do without
        if child is None:
            yield lambda: None
            return
        if not child:
            _watch(reader, writer, afterwards)
        stack.callback(os.waitpid, child, 0)
        stack.callback(os.kill, child, signal.SIGKILL)
        os.setpgid(child, child)  # shells and `timeout` kill our whole group
        yield lambda: os.write(writer, b"%d" % os.getpid())


def _watch(reader: int, writer: int, afterwards: Callable[[], None]) -> NoReturn:
    try:
        os.close(writer)
        with open(reader, "rb") as pipe:
            command = pipe.read()  # returns when our parent has died
        with suppress(ProcessLookupError):
            while command:
                with suppress(PermissionError):  # it has changed its user
                    os.kill(int(command), 0)
                time.sleep(_POLL_SECONDS)
        afterwards()
    finally:
        os._exit(0)
