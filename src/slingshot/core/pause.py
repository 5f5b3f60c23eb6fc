"""An administrator's pause, as for maintenance of the fabric manager: no job is registered."""

from concurrent.futures import Future
from typing import NamedTuple

from slingshot.concurrency.runtime import Runtime
from slingshot.config.live import LiveConfig
from slingshot.core.leases import Leases
from slingshot.errors import Code, Refused
from slingshot.logs import Trouble
from slingshot.model import RecordName
from slingshot.slurm import Slurm


class Pause(NamedTuple):
    reason: str
    since: float  # seconds since the epoch
    uid: int  # who gave the reason

    def refusal(self) -> Refused:
        return Refused(Code.PAUSED, f"an administrator has paused them: {self.reason}")


class LeaseKeeper:
    """Renews leases on Slurm's word alone. A sweep cannot while the fabric manager is away."""

    def __init__(self, config: LiveConfig, slurm: Slurm, leases: Leases, runtime: Runtime) -> None:
        self._config = config
        self._slurm = slurm
        self._leases = leases
        self._runtime = runtime
        self._trouble = Trouble("renewing leases during the pause", runtime.now)
        self._stopped: Future[None] | None = None

    def start(self) -> None:
        """Starts afresh, with a renewal, if it is running already."""
        self.stop()
        stopped = self._stopped = Future()
        self._runtime.spawn(lambda: self._run(stopped), "pause")

    def stop(self) -> None:
        stopped, self._stopped = self._stopped, None
        if stopped:
            stopped.set_result(None)

    def _run(self, stopped: Future[None]) -> None:
        while not stopped.done():
            due = self._runtime.now() + self._config.now.cleanup_period
            try:
                self.renew()
                self._trouble.clear()
            except Exception as error:
                self._trouble.report(error)
            self._runtime.wait(stopped, max(due - self._runtime.now(), 0))

    def renew(self) -> None:
        slots = [slot for job in self._leases.jobs() if (slot := self._leases.get(job))]
        if not slots:
            return
        check, cluster = self._leases.check(), self._slurm.cluster()
        jobs = self._slurm.some_jobs([slot.job for slot in slots])
        for slot in slots:
            job = jobs[slot.job]
            if job.unreadable:
                continue  # its lease just runs out
            if job.holds_nodes and (job.leader.restarts, job.leader.owner) == (
                slot.run,
                slot.owner,
            ):
                self._leases.renew(check, RecordName(cluster.name, slot.job, slot.run), slot.token)
            else:
                self._leases.drop(slot.job)
