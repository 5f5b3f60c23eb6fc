"""Keeps our process's secrets from a core dump, and its settings from its children. Internal."""

import os
from functools import cache
from pathlib import Path

_ASIDE = "SLINGSHOT_ASIDE_"  # as in csrc/launcher/launcher.c
_PR_SET_DUMPABLE = 4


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
