"""Our own process: who started it, its limits, and what its children inherit. Internal."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from slingshot.text import printable, user_name

_ASIDE = "SLINGSHOT_ASIDE_"  # as in csrc/launcher/launcher.c
_PR_SET_DUMPABLE = 4
_M_ARENA_MAX = -8
_STACK_BYTES = 8 * 2**20  # as under the usual ulimit -s
_LOGIN_UID = Path("/proc/self/loginuid")
_NO_LOGIN = 2**32 - 1


def restore_after_launcher() -> None:
    """Python and the dynamic linker have read their variables, so only children will see these."""
    os.environ.pop("LD_LIBRARY_PATH", None)  # the launcher's own, if it has one
    aside = [name for name in os.environ if name.startswith(_ASIDE)]
    os.environ.update({name.removeprefix(_ASIDE): os.environ.pop(name) for name in aside})


def forbid_core_dumps() -> None:
    """Unlike RLIMIT_CORE, this holds if core_pattern is a pipe, and ends at a child's exec."""
    import ctypes

    _first_locale()  # afterwards only root may open /proc/self/environ
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4)


def limit_thread_memory() -> None:
    """Unlike threading.stack_size, this covers libcurl's threads. It ends at a child's exec."""
    import ctypes

    libc, attributes = ctypes.CDLL(None), (ctypes.c_long * 32)()  # room for a pthread_attr_t
    # glibc would give each thread a stack of ulimit -s, which HPC sites set to gigabytes.
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
    libc.pthread_setattr_default_np(attributes)
    # It would also give them up to eight heaps for each core, and each keeps its peak size.
    libc.mallopt(_M_ARENA_MAX, 1)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work that makes many objects and keeps them. They are not scanned later either."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def acting_user() -> str:
    """Who runs this command: "root" or, under sudo or su, "alice as root"."""
    user, people = user_name(os.geteuid()), [os.environ.get("SUDO_USER")]
    with suppress(OSError, ValueError):
        if (login := int(_LOGIN_UID.read_text())) != _NO_LOGIN:
            people.insert(0, user_name(login))
    person = next((one for one in people if one and one != user), None)
    return printable(f"{person} as {user}" if person else user, 100)


def callers_environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    if (locale := _first_locale()) is not None:
        environment["LC_CTYPE"] = locale
    return environment


@cache
def _first_locale() -> str | None:
    """In the C locale Python sets LC_CTYPE as it starts. The kernel keeps what was there before."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return os.environ.get("LC_CTYPE")
    return next((one.partition("=")[2] for one in entries if one.startswith("LC_CTYPE=")), None)
