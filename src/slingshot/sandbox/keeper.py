"""A process that starts daemons, and ends them and all their descendants when its owner goes.

slurmstepd detaches from slurmd, so neither a process group nor a parent-death signal reaches it
or its tasks. As a subreaper, the keeper inherits them instead.

Run as a script: the arguments are the owner's pid, the seconds between SIGTERM and SIGKILL, and a
JSON list of commands. Their pids go to stdout.
It imports nothing of this package.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_AWAITED_SIGNALS = _STOP_SIGNALS | {signal.SIGALRM}


def main() -> None:
    owner, grace = int(sys.argv[1]), float(sys.argv[2])
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED_SIGNALS)
    daemons: list[subprocess.Popen[bytes]] = []
    try:
        for argv in json.loads(sys.argv[3]):
            daemons.append(_start(argv))
        print(json.dumps([daemon.pid for daemon in daemons]), flush=True)
        # The owner is polled because PR_SET_PDEATHSIG fires when the starting thread ends.
        # Not by sigtimedwait: after a suspension past its timeout, Python's reports a signal.
        signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        while _reap() and os.getppid() == owner:
            if signal.sigwait(_AWAITED_SIGNALS) in _STOP_SIGNALS:
                break
    finally:
        _stop({daemon.pid for daemon in daemons}, grace)


def _start(argv: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
    )


def _stop(daemons: set[int], grace: float) -> None:
    # Only our own children are signalled: until we reap one, its pid cannot be reused.
    running = daemons & _children()
    for pid in running:
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while running and time.monotonic() < deadline:
        time.sleep(0.01)
        running = {pid for pid in running if os.waitpid(pid, os.WNOHANG)[0] == 0}
    while _reap():
        for pid in _children():
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _reap() -> bool:
    """Collects the children that have ended, and says whether any are left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _children() -> set[int]:
    children = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                children.add(int(pid))
    return children


if __name__ == "__main__":
    main()
