"""The six hooks of a Slurm switch plugin, as a Python class."""

import time
from collections.abc import Callable
from typing import Self

from slingshot import slurm as slurm_sources
from slingshot.config import Config
from slingshot.core.grants import Grants
from slingshot.core.leases import Leases
from slingshot.core.pool import Pool
from slingshot.core.reconcile import Action, Reconciler
from slingshot.core.releases import Releases
from slingshot.core.sweeper import Sweeper
from slingshot.errors import Refused
from slingshot.fabric import Fabric
from slingshot.logs import log
from slingshot.metrics import Metrics
from slingshot.model import MAX_ID, Grant
from slingshot.slurm import Slurm

# A lease must outlast the sweep that renews it.
_LEASE_PERIODS = 1.5


class Core:
    """Internal: the working parts, wired together. They exist only if `fm_url` is set."""

    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        slurm: Slurm,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._metrics = metrics
        self.slurm = slurm
        self.leases = leases = Leases(config.cleanup_period * _LEASE_PERIODS, clock)
        reconciler = Reconciler(
            config, fabric, slurm, clock=clock, wall_clock=wall_clock, on_done=self._note
        )
        pool = Pool(config, fabric, slurm, reconciler)
        self.grants = Grants(config, fabric, slurm, leases, pool, clock)
        self.releases = Releases(config, fabric, slurm, leases, clock)
        self.sweeper = Sweeper(config, slurm, reconciler, leases, self.grants.gate, clock)

    def _note(self, action: Action) -> None:
        if action.step is not None:
            log.info("released step %s of %s: %s", action.step, action.name, action.reason)
            return
        log.info("deleted %s: %s", action.name, action.reason)
        self._metrics.deleted(action.code)
        slot = self.leases.get(action.name.job)
        if not slot or slot.run <= action.name.run:
            self.leases.drop(action.name.job)


class Collectives:
    """Keeps a Slurm cluster's reservations at the fabric manager. Safe for any number of threads.

        with Collectives(load_config()) as collectives:
            grant = collectives.setup_step(4711, 0, uid=1000, nodes=64)
            environment = collectives.step_environment(grant)
            ...
            collectives.release_step(grant.name, grant.step, uid=1000)
            collectives.release_job(4711)

    It stores nothing, so several instances and `slingshot-admin cleanup` may run at once. It
    must run as root or SlurmUser, and logs to the logger "slingshot".
    """

    def __init__(self, config: Config, *, _core: Core | None = None) -> None:
        self.config = config
        self._core = _core or make_core(config, Metrics())

    def start(self) -> None:
        """Starts the cleanup thread and the sending of releases. Waits for nobody."""
        if reason := self.config.why_disabled:
            log.warning("granting nothing: %s", reason)
        if self._core:
            self._core.releases.start()
            self._core.sweeper.start()

    def setup_step(
        self, job: int, step: int | str, *, uid: int, nodes: int, restart_hint: int = 0
    ) -> Grant | None:
        """Returns the step's grant, or None if the step is below `hwcoll_num_nodes`.

        The job's first step waits while the job is registered. `uid` must own the job; the
        caller vouches for it. `restart_hint` is srun's SLURM_RESTART_COUNT, if any.
        Raises Refused, or TryAgain if Slurm or the fabric manager gave no usable answer.
        """
        if nodes < self.config.hwcoll_num_nodes:
            return None
        core = self._core
        if not core or self.config.why_disabled:
            raise Refused("disabled", f"they are switched off: {self.config.why_disabled}")
        _check_job(job)
        request = job, str(step), uid, restart_hint
        grant = core.grants.from_lease(*request) or core.grants.from_slurm(*request)
        if grant:
            core.releases.hurry(grant.name)
        return grant

    @staticmethod
    def step_environment(grant: Grant | None) -> dict[str, str]:
        """The variables for the step's tasks. Remove any other of `VARIABLES` that they inherit."""
        return grant.environment() if grant else {}

    def release_step(self, name: str, step: int | str, *, uid: int) -> None:
        """Frees the step's addresses in the background. `name` is the grant's.

        Nothing is sent unless `uid` is the job's owner, root or SlurmUser.
        """
        if self._core:
            self._core.releases.add(name, str(step), uid)

    def release_job(self, job: int) -> None:
        """Has the job's record deleted in the background, once Slurm confirms that it has ended."""
        _check_job(job)
        if self._core:
            self._core.leases.drop(job)
            self._core.sweeper.watch(job)

    def stop(self, timeout: float = 5) -> None:
        """Sends the queued releases and stops the threads, waiting at most `timeout` seconds."""
        if self._core:
            deadline = time.monotonic() + timeout
            self._core.releases.stop(timeout)
            self._core.sweeper.stop(min(1, max(0, deadline - time.monotonic())))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def make_core(config: Config, metrics: Metrics) -> Core | None:
    """Internal."""
    if not config.fm_url:
        return None
    return Core(config, Fabric(config, metrics), slurm_sources.connect(config), metrics)


def _check_job(job: int) -> None:
    if not 0 < job <= MAX_ID:
        raise Refused("bad_request", f"{job} is not a job id")
