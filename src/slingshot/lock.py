"""Keeps cron runs from piling up. Nothing relies on it for safety. Internal."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slingshot.errors import ConfigError, TryAgain
from slingshot.logs import printable


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    except OSError as error:
        raise ConfigError(
            f"lock_file: cannot open {path}: {error.strerror}; name a file that this user can write"
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TryAgain(f"another cleanup{_holder(descriptor)} holds {path}") from None
        yield
    finally:
        os.close(descriptor)


def _holder(descriptor: int) -> str:
    """Asks the kernel, so that we never write to a file that `lock_file` names by mistake."""
    status = os.fstat(descriptor)
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    for line in Path("/proc/locks").read_text().splitlines():
        if file in (words := line.split()):
            return f" (pid {printable(words[words.index(file) - 1])})"
    return ""
