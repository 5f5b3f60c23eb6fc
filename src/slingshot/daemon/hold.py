"""Keeps licensed jobs in the queue while the fabric manager is down.

The reservation is the only state, so any daemon can lift what another, or an earlier one, has made.
"""

from collections.abc import Callable, Sequence

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import Address
from slingshot.core.service import Service
from slingshot.daemon.monitor.repeat import repeat
from slingshot.errors import FabricError
from slingshot.logs import Trouble, log
from slingshot.protocol.peers import ask_peers, is_serving
from slingshot.slurm import Slurm, reservation
from slingshot.slurm.reservation import OUTAGE, OUTAGE_SECONDS, PAUSE
from slingshot.slurm.run import Rejected
from slingshot.text import printable

# Between looks at Slurm's reservations, while the fabric manager is down and while it is up.
DOWN_SECONDS, UP_SECONDS = 10, 30
_ACTIVITY = f"keeping the reservation {OUTAGE}"


class Hold:
    def __init__(
        self,
        service: Service,
        slurm: Slurm,
        servers: Callable[[], Sequence[Address]],
        runtime: Runtime = SYSTEM,
    ) -> None:
        """`servers` gives the daemons on the plugin's line, if that is known."""
        self._service, self._slurm, self._servers, self._now = service, slurm, servers, runtime.now
        self._trouble = Trouble(_ACTIVITY, runtime.now)
        self._task: Callable[[], None] | None = None
        self._due = 0.0
        self._was_held = False  # in this outage
        self._last_warning = ""

    def start(self) -> None:
        repeat(_ACTIVITY, self.tick, lambda: 1)

    def tick(self) -> None:
        """Asks Slurm only when something has changed, or a look is due."""
        task = self._choose()
        if task != self._task or self._now() >= self._due:
            self._task = task
            try:
                if task:
                    task()
                    self._trouble.clear()
            except Exception as error:
                self._trouble.report(error)
            self._due = self._now() + (UP_SECONDS if task == self._lift else DOWN_SECONDS)

    def _choose(self) -> Callable[[], None] | None:
        config, outage = self._service.config, self._service.outage
        if not self._slurm.known_licences:
            return None
        if config.slurmrestd_url:
            self._warn("a daemon that reads slurmrestd cannot hold licensed jobs in an outage")
            return None
        if down := outage.seconds_down:
            return self._hold if down >= OUTAGE_SECONDS and not config.why_disabled else None
        self._was_held, self._last_warning = False, ""
        return None if outage.error or self._service.pause else self._lift

    def _hold(self) -> None:
        found = reservation.read_reservations()
        if PAUSE in found.ours:
            self._was_held = False
            return
        if OUTAGE not in found.ours and self._may_be_only_our_trouble():
            return
        try:
            reservation.reserve_licences(OUTAGE, found)
        except Rejected:
            if reservation.read_reservations().ours == found.ours:  # else somebody was quicker
                raise
            return
        if found.wanted and OUTAGE not in found.ours:
            log.warning("the fabric manager is down, so %s keeps licensed jobs pending", OUTAGE)
        self._was_held = bool(found.wanted)
        if found.others:
            names = printable(", ".join(found.others))
            self._warn(f"jobs can still start with the licences in other reservations: {names}")

    def _may_be_only_our_trouble(self) -> bool:
        answers = ask_peers(self._service.config, self._service.cluster, self._servers())
        if serving := next(filter(is_serving, answers), None):
            self._was_held = False  # so that we hold them if that daemon falls silent
            self._warn(f"not holding licensed jobs, as the daemon at {serving.server} serves them")
            return True
        # Whoever has lifted the hold reaches the fabric manager, and may be one that we cannot ask.
        if self._was_held and (not answers or any(answer.error for answer in answers)):
            self._warn(
                f"somebody else has deleted {OUTAGE}, so it is not made again in this outage"
            )
            return True
        return False

    def _lift(self) -> None:
        if not reservation.exists(OUTAGE):
            return
        try:
            # Only a reply that is later than the hold counts: we may not have noticed the outage.
            self._service.outage.check().result()
        except FabricError:
            return
        if reservation.free_licences(OUTAGE):
            log.info("the fabric manager answers: deleted %s, so licensed jobs can start", OUTAGE)

    def _warn(self, text: str) -> None:
        if text != self._last_warning:
            log.warning("%s", text)
        self._last_warning = text
