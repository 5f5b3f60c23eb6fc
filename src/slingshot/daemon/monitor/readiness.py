"""Judges whether the daemon is alive, and whether a new job would be served. Never waits.

Anybody can read the reasons, so they quote neither Slurm nor the fabric manager, whose messages
may name a job.
"""

import asyncio
import time
from enum import StrEnum, auto

from slingshot.core.service import Service
from slingshot.daemon.monitor.plugin import LocalPlugin
from slingshot.daemon.monitor.repeat import repeat
from slingshot.daemon.monitor.signers import Signers
from slingshot.errors import FabricError, SlurmError
from slingshot.protocol.health import is_overdue

_SIGNER_SECONDS = 5
_BEAT_SECONDS = 1
_STUCK_SECONDS = 10
_SEE_STATUS = "`slingshot-admin status` gives the cause"


class Check(StrEnum):
    ALIVE = auto()
    AUTH = auto()
    SETTINGS = auto()
    PLUGIN = auto()
    SLURM = auto()
    FABRIC_MANAGER = auto()
    SWEEP = auto()


class Readiness:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._last_beat: float | None = None
        self.signers = Signers(service.config)
        self.plugin = LocalPlugin(service)

    def start(self) -> None:
        """Call it on the event loop, once that accepts requests."""
        self._beat()
        repeat("authentication", self.signers.check, lambda: _SIGNER_SECONDS)
        repeat("the check of the plugin", self.plugin.check, lambda: 1)

    def _beat(self) -> None:
        self._last_beat = time.monotonic()
        asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._beat)

    def why_not_alive(self) -> str | None:
        """Only what a restart could mend."""
        if self._last_beat is None:
            return "the daemon is starting"
        if (silent := time.monotonic() - self._last_beat) > _STUCK_SECONDS:
            return f"the daemon has accepted no connections for {silent:.0f} s; restart it"
        return None

    def problems(self) -> dict[Check, str]:
        """Empty if the daemon is ready."""
        found = {
            Check.ALIVE: self.why_not_alive(),
            Check.AUTH: self.signers.error,
            Check.SETTINGS: self._settings_problem(),
            Check.PLUGIN: self.plugin.error,
        }
        if self._service.config.fm_url:
            found |= self._outages()
        return {check: problem for check, problem in found.items() if problem}

    def _settings_problem(self) -> str | None:
        if (ledger := self._service.ledger).strangers and not ledger.is_established:
            return f"nothing is granted while another cluster has our ClusterName; {_SEE_STATUS}"
        reason = self._service.config.why_disabled
        return reason and f"nothing is granted: {reason}"

    def _outages(self) -> dict[Check, str]:
        """One bad record fails a sweep too, but is no outage: other jobs are served."""
        service, found = self._service, {}
        ended, error = service.sweeper.last_attempt
        fm_is_down = isinstance(error, FabricError) or service.health().fm_error
        # A pause is for servicing the fabric manager, and leased jobs are served without it.
        if fm_is_down and not service.pause:
            found[Check.FABRIC_MANAGER] = f"the fabric manager is failing; {_SEE_STATUS}"
        if isinstance(error, SlurmError):
            found[Check.SLURM] = f"Slurm gives no usable answer; {_SEE_STATUS}"
        elif error and not isinstance(error, FabricError):
            found[Check.SWEEP] = "the last sweep failed; see the daemon's log"
        if ended is None and not (service.pause and service.cluster):
            found[Check.SWEEP] = "Slurm and the fabric manager have not both answered yet"
        elif (
            ended
            and not error
            and is_overdue(time.monotonic() - ended, service.config.cleanup_period)
        ):
            found[Check.SWEEP] = "the sweep is overdue; see the daemon's log"
        return found
