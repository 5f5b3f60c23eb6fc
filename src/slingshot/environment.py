"""Undoes what starting Python has done to the caller's environment. Internal."""

import os
from contextlib import suppress
from pathlib import Path

_ASIDE = "SLINGSHOT_ASIDE_"  # as in csrc/launcher/launcher.c


def restore_after_launcher() -> None:
    """Python and the dynamic linker have read their variables, so only children will see these."""
    os.environ.pop("LD_LIBRARY_PATH", None)  # the launcher's own, if it has one
    aside = [name for name in os.environ if name.startswith(_ASIDE)]
    os.environ.update({name.removeprefix(_ASIDE): os.environ.pop(name) for name in aside})


def callers_environment() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE as it starts. The kernel keeps what was there before."""
    environment = dict(os.environ)
    with suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop("LC_CTYPE", None)
        for name, equals, value in (entry.partition(b"=") for entry in entries):
            if (name, equals) == (b"LC_CTYPE", b"="):
                environment.setdefault("LC_CTYPE", os.fsdecode(value))
    return environment
