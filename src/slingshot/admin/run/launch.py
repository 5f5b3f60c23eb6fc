"""Runs a command with its signals and exit status passed through, and tidies up after it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from slingshot.admin.run.guard import guard
from slingshot.errors import SlingshotError
from slingshot.text import printable

# Every signal that can be caught and would otherwise end us before the command.
_FORWARDED = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP),
    *(signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT),
    *(signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH),
}
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
_SI_KERNEL = 0x80


class CannotStart(SlingshotError):
    """`status` is what a shell would exit with."""

    def __init__(self, program: str, error: OSError) -> None:
        # An unreadable folder on PATH turns "not found" into "permission denied".
        missing = isinstance(error, FileNotFoundError) or (
            "/" not in program and not shutil.which(program, os.F_OK)
        )
        cause = "not found" if missing else error.strerror
        super().__init__(f'cannot run "{printable(program)}": {cause}')
        self.status = 127 if missing else 126


def supervise(
    argv: Sequence[str], environment: Mapping[str, str], afterwards: Callable[[], None] | None
) -> int:
    """Returns the command's exit status, or 128 + its signal. Raises CannotStart.

    Signals are held from before the command starts until `afterwards` has returned, so none
    can come between them. After SIGKILL a guard calls it, when the command has ended.
    Call this from a process that has only one thread.
    """
    forwarded = {number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN}
    forwarded |= _IGNORED_BY_PYTHON
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*forwarded, signal.SIGCHLD})
    # If SIGCHLD were ignored, the kernel would discard the exit status.
    old_on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def restore() -> None:
        signal.signal(signal.SIGCHLD, old_on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)

    def drop_signals() -> None:
        while signal.sigtimedwait(forwarded, 0):
            pass  # meant for a command that has gone

    def prepare_child() -> None:
        if tell_guard:
            tell_guard()
        if signal.SIGINT in forwarded:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        restore()

    with ExitStack() as stack:
        stack.callback(restore)
        stack.callback(drop_signals)
        tell_guard = None
        if afterwards:
            tell_guard = stack.enter_context(guard(afterwards))
            stack.callback(afterwards)
        try:
            # It stays in our process group, and so keeps the terminal and its job control.
            child = subprocess.Popen(
                argv, env=environment, close_fds=False, preexec_fn=prepare_child
            )
        except OSError as error:
            raise CannotStart(argv[0], error) from None
        status = _wait(child, forwarded)
        return 128 - status if status < 0 else status


def _wait(child: subprocess.Popen[bytes], forwarded: set[signal.Signals]) -> int:
    # A signal that came before the command existed has missed it, even one from the terminal.
    while early := signal.sigtimedwait(forwarded, 0):
        _send(child, early.si_signo)
    while (status := child.poll()) is None:
        received = signal.sigwaitinfo({*forwarded, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD and not _also_reached(child.pid, received):
            _send(child, received.si_signo)
    return status


def _also_reached(pid: int, received: signal.struct_siginfo) -> bool:
    """A terminal signals its whole foreground group, but a hang-up only the session's leader."""
    if received.si_code != _SI_KERNEL or os.getpgid(pid) != os.getpgrp():
        return False
    if received.si_signo == signal.SIGHUP:
        return os.getsid(0) != os.getpid()
    return received.si_signo in (signal.SIGINT, signal.SIGQUIT)


def _send(child: subprocess.Popen[bytes], number: int) -> None:
    # A command that has changed its user may be beyond our reach. We still wait for it.
    with suppress(PermissionError):
        child.send_signal(number)
