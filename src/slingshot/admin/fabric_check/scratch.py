"""Names, makes and removes scratch records. Nothing else in this package changes a record."""

import hashlib
import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from slingshot.admin.fabric_check.wire import Away, Wire, soon
from slingshot.errors import FabricError, FmFault
from slingshot.model import Record, cluster_of

QUOTA = 1
# No check lasts this long, and no host's clock should be so far off.
ABANDONED_SECONDS = 3600

_NAME = re.compile(r"slingshot-check-([0-9a-f]+)(?:-r[0-9]+)?")
_STAMP = re.compile(r"(?P<time>.{8})(?P<host>.{6})(?P<pid>.{6}).{4}f")


def new_name() -> str:
    # With a letter at its end, neither we nor Slurm's own plugin can read a job id in it.
    stamp = f"{int(time.time()):08x}{_host()}{os.getpid():06x}{secrets.token_hex(2)}f"
    return f"slingshot-check-{stamp}"


def _host() -> str:
    """The same wherever a process id means the same process."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256((boot + os.readlink("/proc/self/ns/pid")).encode()).hexdigest()[:6]


def _may_be_in_use(digits: str) -> bool:
    stamp = _STAMP.fullmatch(digits)
    if not stamp or time.time() - int(stamp["time"], 16) > ABANDONED_SECONDS:
        return False
    if stamp["host"] != _host():
        return True
    try:
        os.kill(pid := int(stamp["pid"], 16), 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return pid != os.getpid()  # we have made none yet


class Scratch:
    def __init__(self, wire: Wire, fm_timeout: float) -> None:
        self._wire, self._fabric, self._fm_timeout = wire, wire.fabric, fm_timeout
        self._unanswered = Counter[str]()  # POSTs, which may yet take effect
        self._seen: set[str] = set()
        self.left: dict[str, str] = {}  # records that may exist, each with the reason
        self.refusal: FabricError | None = None  # of the latest removal's DELETE
        self.abandoned: list[str] = []  # by earlier runs
        self.busy: list[str] = []  # other runs' that may be going on

    def take_over(self, listed: Iterable[str]) -> None:
        for name in listed:
            # A cluster may be called slingshot-check.
            if (match := _NAME.fullmatch(name)) and not cluster_of(name):
                (self.busy if _may_be_in_use(match[1]) else self.abandoned).append(name)
        self.left = dict.fromkeys(self.abandoned, "an earlier run made it")

    def get(self, name: str) -> Record | None:
        if record := self._wire.ask(self._fabric.get, name):
            self._seen.add(name)
        return record

    def post(self, name: str) -> Record:
        return self._wire.ask(self._post_once, name, is_post=True)

    def _post_once(self, name: str) -> Record:
        self.left[name] = "it was not deleted"
        self._unanswered[name] += 1
        try:
            record = self._fabric.create(name, QUOTA)
        except FabricError as error:
            if error.fault is FmFault.BAD_REPLY or error.status not in (0, 408, 504):
                self._unanswered[name] -= 1
            raise
        self._unanswered[name] -= 1
        self._seen.add(name)
        return record

    def release(self, name: str, step: str) -> str | None:
        self.left[name] = "it was not deleted"  # a PATCH might make it
        return self._wire.ask(self._fabric.release_step, name, step)

    def delete(self, name: str) -> None:
        self._wire.ask(self._fabric.delete, name)

    def remove(self, name: str) -> bool:
        """Returns whether it is gone, and otherwise leaves the reason in `left`."""
        self.left[name], self.refusal = "it is still there after its DELETE", None
        try:
            self.delete(name)
        except FabricError as error:
            self.left[name], self.refusal = error.problem, error
        if is_gone := soon(lambda: not self.get(name)):
            del self.left[name]
        return is_gone

    def clean_up(self) -> None:
        """Raises nothing, and may be called again if it is interrupted."""
        for name in sorted({*self.left, *+self._unanswered}):
            try:
                is_settled = not self._unanswered[name] or self._appears(name)
                if self.remove(name) and not is_settled:
                    self.left[name] = "its POST got no answer, and may yet be carried out"
            except (Away, FabricError) as error:
                self.left[name] = error.problem

    def _appears(self, name: str) -> bool:
        with suppress(Away, FabricError):  # a DELETE may get through all the same
            return name in self._seen or soon(lambda: self.get(name), self._fm_timeout)
        return False
