"""The one object behind both the daemon and `Collectives`."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import Config
from slingshot.config.live import LiveConfig, changed_keys, keep_restart_keys
from slingshot.core.completions import Completions
from slingshot.core.denials import Denials
from slingshot.core.grants import Grants, check_cluster
from slingshot.core.leases import Leases
from slingshot.core.limits import Limits
from slingshot.core.pause import LeaseKeeper, Pause
from slingshot.core.pool import Pool
from slingshot.core.reconcile import Reconciler
from slingshot.core.registrar import Registrar
from slingshot.core.releases import Releases
from slingshot.core.setup import Setup
from slingshot.core.step_checks import StepChecks
from slingshot.core.sweeper import Sweeper, SweepHealth
from slingshot.errors import Code, Refused
from slingshot.event_log import EventLog
from slingshot.events import Events
from slingshot.fabric import Fabric
from slingshot.logs import log
from slingshot.model import MAX_ID, Cluster, Ending, Grant, RecordName, StepRequest, is_step_key
from slingshot.slurm import Slurm, connect
from slingshot.text import printable

# A lease must outlast the sweep that renews it.
_LEASE_PERIODS = 1.5
RETRY_SECONDS = 3  # as long as srun waits by default


class Health(NamedTuple):
    leases: int
    queued_releases: int
    sweep: SweepHealth
    fm_error: str | None  # set while the fabric manager is taken to be down


class Service:
    """Safe for any number of threads. Without `fm_url` it starts none, and grants nothing."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime = SYSTEM,
        *,
        fabric: Fabric | None = None,
        slurm: Slurm | None = None,
    ) -> None:
        self._live = live = LiveConfig(config)
        self._runtime = runtime
        self.events = events = Events(EventLog(runtime.now))
        self._fabric = fabric = fabric or Fabric(config, events, runtime)
        self._slurm = slurm = slurm or connect(config)
        self.leases = leases = Leases(lambda: live.now.cleanup_period * _LEASE_PERIODS, runtime.now)
        self._limits = limits = Limits()
        self._denials = Denials(limits, runtime)
        events.subscribers += leases.on_event, limits.on_event
        reconciler = Reconciler(
            live, fabric, slurm, leave_stragglers=True, events=events, runtime=runtime
        )
        pool = Pool(live, fabric, slurm, reconciler, limits, runtime)
        registrar = Registrar(live, fabric, pool, limits, events, runtime)
        self._registrar, self._breaker = registrar, registrar.breaker
        self._lease_keeper = LeaseKeeper(live, slurm, leases, runtime)
        self._grants = Grants(live, slurm, leases, pool, limits, registrar, runtime)
        self.releases = Releases(live, fabric, slurm, leases, events, runtime)
        self.step_checks = checks = StepChecks(reconciler, runtime)
        self.sweeper = Sweeper(
            live, slurm, reconciler, leases, limits, registrar.breaker, checks, events, runtime
        )
        self.completions = Completions(fabric, slurm, self.releases, runtime)
        events.subscribers.append(self.completions.on_event)

    @property
    def config(self) -> Config:
        """The settings in force. A reload replaces them, so do not keep the answer."""
        return self._live.now

    def reload(self, config: Config) -> list[str]:
        """May read files. Returns the changed keys that keep their old value until a restart."""
        before = self.config
        config, waiting = keep_restart_keys(before, config)
        if any(key.startswith("fm_") for key in changed_keys(before, config)):
            self._fabric.reload(config)
        _ = config.rule_index  # built here, so that no step waits for it
        # Another daemon may just have registered a job that the new rules would turn away.
        self._limits.doubt_absence()
        self._slurm.needs_user_names = config.names_users
        self._live.now = config
        if config.cleanup_period != before.cleanup_period:
            # The leases, and the next sweep that renews them, were timed by the old period.
            self.sweeper.sweep_within(0)
        return waiting

    @property
    def pause(self) -> Pause | None:
        return self._registrar.pause

    def set_pause(self, pause: Pause | None) -> None:
        """None resumes. Never waits, and is for one thread at a time."""
        was_paused, self._registrar.pause = self.pause, pause
        if pause:
            self._lease_keeper.start()
        elif was_paused:
            self._lease_keeper.stop()
            self.sweeper.sweep_within(0)

    def start(self) -> None:
        if reason := self.config.why_disabled:
            log.warning("granting nothing: %s", reason)
        if self.config.fm_url:
            self.releases.start()
            self.step_checks.queue.start()
            self.sweeper.start()

    def stop(self, timeout: float = 5) -> None:
        deadline = self._runtime.now() + timeout
        self.completions.stop()
        self.step_checks.queue.stop(0)
        self._lease_keeper.stop()
        self.releases.stop(timeout)
        self.sweeper.stop(min(1, max(0, deadline - self._runtime.now())))

    @property
    def cluster(self) -> Cluster | None:
        """None until Slurm has answered for the first time."""
        return self._slurm.known_cluster

    @property
    def slurm_settings(self) -> Mapping[str, str]:
        """As of the last sweep. Empty until then, and under slurmrestd."""
        return self._slurm.known_settings

    @property
    def certificate_error(self) -> str | None:
        return self._fabric.certificate_error

    def check_cluster(self, theirs: str) -> None:
        check_cluster(self.cluster, theirs)

    def is_admin(self, uid: int) -> bool:
        return uid in (0, os.geteuid()) or bool(self.cluster and uid in self.cluster.admin_uids)

    def require_admin(self, uid: int, action: str) -> None:
        if not self.is_admin(uid):
            raise Refused(Code.NOT_ADMIN, f"only root and SlurmUser may {action}")

    def health(self) -> Health:
        error, queued = self._breaker.error, len(self.releases.queue)
        down = str(error) if error else None
        return Health(len(self.leases.jobs()), queued, self.sweeper.health, down)

    def grant_from_lease(self, request: StepRequest) -> Grant | None:
        """Never waits. None means that only `set_up` can tell. Raises Refused."""
        if reason := self.config.why_disabled:
            raise Refused(Code.DISABLED, f"they are switched off: {reason}")
        _check_job(request.job)
        _check_step(request.step)
        return self._granted(request, self._grants.from_lease(request))

    def set_up(self, request: StepRequest, seconds: float, spent: float = 0) -> Setup:
        """Never waits. The caller has `seconds` in all, less those `spent`. Raises Refused."""
        self._denials.check(request, config := self.config)
        self._slurm.expect_owner(request.uid)
        setup = self._grants.set_up(request, Deadline(seconds, self._runtime, spent))
        setup.outcome.add_done_callback(lambda _: self._denials.learn(setup, config))
        setup.outcome.add_done_callback(
            lambda done: done.exception() or self._granted(request, done.result())
        )
        return setup

    def grant(self, request: StepRequest, timeout: float | None) -> Grant | None:
        """Waits for the grant. Without a timeout, a slow answer is waited for to its end."""
        if grant := self.grant_from_lease(request):
            return grant
        setup = self.set_up(request, RETRY_SECONDS if timeout is None else timeout)
        while timeout is not None and not self._runtime.wait(setup.outcome, setup.seconds_left()):
            if not setup.seconds_left():
                raise setup.why_late()
        return self._runtime.result(setup.outcome)

    def release_step(self, name: str, step: str, uid: int) -> None:
        if self.config.fm_url:
            _check_step(step)
            self.releases.add(name, step, uid)
            self.step_checks.released(name, step, uid)

    def step_ending(self, job: int, name: str, step: int) -> None:
        """Never waits. `job` is Slurm's word, whereas `name` has passed through a user's hands."""
        record = self.cluster and RecordName.parse(name, self.cluster.name)
        if record and record.job == job:
            self.step_checks.ending(name, str(step))

    def release_job(self, job: int, nodes: int = 0) -> None:
        """`nodes` is the job's size, or 0 if that is unknown."""
        # Most jobs are small, and never had a record. One that shrank is left to the sweep.
        if not 0 < nodes < self.config.hwcoll_num_nodes or self.leases.get(job):
            _check_job(job)
            self.leases.drop(job)
            if self.config.fm_url:
                self.sweeper.watch(job)

    def report_ended(self, endings: Iterable[Ending], uid: int) -> None:
        """Never waits. `uid` must be an administrator's."""
        for job, step, began in endings:
            if step is not None:
                self.completions.step_ended(job, step, began, uid)
            elif self.completions.record_of(job):
                self.release_job(job)

    def _granted(self, request: StepRequest, grant: Grant | None) -> Grant | None:
        if grant:
            self.releases.hurry(grant.name)
            self.step_checks.granted(grant.name, grant.step, request.uid)
        return grant


def _check_job(job: int) -> None:
    if not 0 < job <= MAX_ID:
        raise Refused(Code.BAD_REQUEST, f"{job} is not a job id")


def _check_step(step: str) -> None:
    if not is_step_key(step):
        raise Refused(Code.BAD_REQUEST, f'"{printable(step, 40)}" is not a step id')
