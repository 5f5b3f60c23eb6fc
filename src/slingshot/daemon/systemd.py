"""What systemd and the daemon hand each other: the listening socket, and word of its state."""

import os
import socket
from contextlib import suppress

from slingshot.config import Address
from slingshot.config.listening import listen_stream, resolve
from slingshot.logs import log

_FIRST_PASSED_DESCRIPTOR = 3
_SEND_SECONDS = 1


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.settimeout(_SEND_SECONDS)
            systemd.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float:
    """The unit's WatchdogSec=, or 0."""
    is_ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    return _number("WATCHDOG_USEC") / 1e6 if is_ours else 0


def is_listening(listener: socket.socket) -> bool:
    return bool(listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def passed_listener(listen: Address) -> socket.socket | None:
    """The socket unit's socket, if it is the one that `listen` names. Raises OSError.

    `listen` always wins. Any other socket is shut down: it might hold the port that we must
    bind, and its clients would wait for an answer that never comes.
    """
    count = _number("LISTEN_FDS") if _number("LISTEN_PID") == os.getpid() else 0
    chosen = None
    for descriptor in range(_FIRST_PASSED_DESCRIPTOR, _FIRST_PASSED_DESCRIPTOR + count):
        passed = socket.socket(fileno=descriptor)
        passed.set_inheritable(False)
        if not chosen and _serves(passed, listen):
            chosen = passed
            continue
        log.warning(
            "not using a socket of slurm-slingshot.socket, because listen is %s; unless the "
            "unit has just ListenStream=%s, steps may lose their collectives during a restart",
            listen,
            listen_stream(listen),
        )
        with passed, suppress(OSError):
            passed.shutdown(socket.SHUT_RDWR)
    return chosen


def _serves(passed: socket.socket, listen: Address) -> bool:
    family, wanted = resolve(listen)
    if passed.family != family or not is_listening(passed):
        return False
    needs_both = family == socket.AF_INET6 and not listen.host
    if needs_both and passed.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
        return False
    return bool(passed.getsockname()[:2] == wanted)


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
