"""Remembers briefly that the rules give a job nothing, so that not every step asks Slurm.

Only steps that can do without are answered from here. At worst one runs without collectives
just after its job's QOS or account was changed.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

from slingshot.concurrency.runtime import Runtime
from slingshot.config import Config
from slingshot.core.limits import Limits
from slingshot.core.setup import Setup
from slingshot.errors import Code, Refused
from slingshot.model import RecordName, StepRequest

# Slurm holds a requeued job back for longer than this.
LIFETIME_SECONDS = 10


class _Denial(NamedTuple):
    expiry: float
    config: Config
    name: RecordName
    reason: str


class Denials:
    def __init__(self, limits: Limits, runtime: Runtime) -> None:
        self._limits = limits
        self._runtime = runtime
        self._lock = threading.Lock()
        self._recent: OrderedDict[tuple[int, int, int], _Denial] = OrderedDict()  # oldest first

    def check(self, request: StepRequest, config: Config) -> None:
        """Never waits. Raises Refused."""
        denial = self._recent.get(_key(request))
        if (
            denial
            and not (request.require or config.check_every_step)
            and denial.config is config
            and self._runtime.now() < denial.expiry
            and not self._limits.may_exist(denial.name)
        ):
            raise Refused(Code.NO_QUOTA, denial.reason)

    def learn(self, setup: Setup, config: Config) -> None:
        """Call it once the step is answered, with the settings from before it asked."""
        error, now = setup.outcome.exception(), self._runtime.now()
        with self._lock:
            self._recent.pop(key := _key(setup.request), None)
            while self._recent and next(iter(self._recent.values())).expiry <= now:
                self._recent.popitem(last=False)
            if isinstance(error, Refused) and error.code == Code.NO_QUOTA and setup.facts:
                expiry = now - setup.deadline.spent + LIFETIME_SECONDS
                self._recent[key] = _Denial(expiry, config, setup.facts.name, str(error))


def _key(request: StepRequest) -> tuple[int, int, int]:
    return request.uid, request.job, request.restart_hint
