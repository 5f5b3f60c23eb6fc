"""The one object behind both the daemon and `Collectives`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import Config
from slingshot.config.live import changed_keys, keep_restart_keys
from slingshot.core.context import Context, Pause
from slingshot.core.grant import RETRY_SECONDS, Grants, check_cluster
from slingshot.core.line import Line, Waiter
from slingshot.core.outage import Outage
from slingshot.core.queue import Queue
from slingshot.core.reconcile import Reconciler
from slingshot.core.registrar import Registrar
from slingshot.core.releases import Releases
from slingshot.core.step import Step
from slingshot.core.sweeper import Sweeper, SweepHealth
from slingshot.errors import PASSING, Code, Refused, SlingshotError, code_of, is_passing
from slingshot.event_log import EventLog
from slingshot.fabric import Fabric
from slingshot.logs import log
from slingshot.model import (
    MAX_ID,
    NEXT_STEP,
    Cluster,
    Ending,
    Grant,
    RecordName,
    StepRequest,
    Wait,
    is_step_key,
    step_number,
)
from slingshot.slurm import Slurm
from slingshot.text import printable

_SAVE_SECONDS = 1


class Health(NamedTuple):
    leases: int
    queued_releases: int
    sweep: SweepHealth
    fm_error: str | None  # set while the fabric manager is taken to be down
    strangers: int  # records of another cluster with our name


class Service:
    """Safe for any number of threads. Without `fm_url` it starts none, and grants nothing."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime = SYSTEM,
        *,
        fabric: Fabric | None = None,
        slurm: Slurm | None = None,
        state_dir: Path | None = None,
    ) -> None:
        """Without `state_dir`, the ledger is only in memory."""
        self._core = core = Context(
            config, state_dir, runtime, fabric=fabric, slurm=slurm, leave_stragglers=True
        )
        self.events, self.runs, self.ledger = core.events, core.runs, core.ledger
        self.slurm = core.slurm
        self.events.subscribers.append(EventLog(runtime.now))
        reconciler = Reconciler(core)
        self.queue = Queue(core, reconciler)
        self.outage = Outage(core)
        self._registrar = Registrar(core, reconciler, self.outage)
        self._grants = Grants(core, self._registrar, self.queue, self.outage)
        self.line = Line(core, self._grants, self.outage)
        self.seconds_left = self._grants.seconds_left
        self.releases = Releases(core, reconciler)
        self.sweeper = Sweeper(core, reconciler, self.queue, self.outage)

    @property
    def config(self) -> Config:
        """The settings as last read. A reload replaces them, so do not keep the answer."""
        return self._core.settings

    def reload(self, config: Config) -> list[str]:
        """May read files. Returns the changed keys that keep their old value until a restart."""
        before = self.config
        config, waiting = keep_restart_keys(before, config)
        if any(key.startswith("fm_") for key in changed_keys(before, config)):
            self._core.fabric.reload(config)
        _ = config.rule_index  # built here, so that no step waits for it
        # Another daemon may just have registered a job that the new rules would turn away.
        self._core.inventory.doubt_absence()
        self._core.slurm.needs_user_names = config.names_users
        self._core.settings = config
        if config.cleanup_period != before.cleanup_period:
            # The leases, and the next sweep that renews them, were timed by the old period.
            self.sweeper.timer.add(None)
        return waiting

    @property
    def pause(self) -> Pause | None:
        return self._core.pause

    def restore_pause(self, find: Callable[[], Pause | None]) -> None:
        """`find` must never wait. It is asked at each use, until `set_pause` is called."""
        self._core.find_pause = find

    def set_pause(self, pause: Pause | None) -> None:
        """None resumes. Never waits, and is for one thread at a time."""
        was_paused, self._core.find_pause = self.pause, lambda: pause
        if pause != was_paused:
            self.sweeper.timer.add(None)

    def start(self) -> None:
        if reason := self.config.why_disabled:
            log.warning("granting nothing: %s", reason)
        if self.config.fm_url:
            for queue in (
                self.releases.queue,
                self.queue.names,
                self.ledger.saves,
                self.outage.timer,
                self.line.turns,
                self.line.polls,
                self.sweeper.timer,
            ):
                queue.start()
            self.sweeper.timer.add(None)

    def stop(self, timeout: float = 5) -> None:
        deadline = self._core.runtime.now() + timeout
        for timer in self.sweeper.timer, self.outage.timer, self.line.turns, self.line.polls:
            timer.stop()
        self.queue.names.stop()
        self.ledger.saves.stop(min(timeout, _SAVE_SECONDS))
        self.releases.stop(max(deadline - self._core.runtime.now(), 0))
        self._core.fabric.close()

    @property
    def cluster(self) -> Cluster | None:
        """None until Slurm has answered for the first time."""
        return self._core.slurm.known_cluster

    @property
    def cluster_name(self) -> str:
        return cluster.name if (cluster := self.cluster) else ""

    @property
    def certificate_error(self) -> str | None:
        return self._core.fabric.certificate_error

    def check_cluster(self, theirs: str) -> None:
        check_cluster(self.cluster, theirs)

    def is_admin(self, uid: int) -> bool:
        return uid in (0, os.geteuid()) or bool(self.cluster and uid in self.cluster.admin_uids)

    def require_admin(self, uid: int, action: str) -> None:
        if not self.is_admin(uid):
            raise Refused(Code.NOT_ADMIN, f"only root and SlurmUser may {action}")

    def health(self) -> Health:
        error, queued = self.outage.error, len(self.releases)
        down = str(error) if error else None
        return Health(
            len(self.runs.leased()), queued, self.sweeper.health, down, len(self.ledger.strangers)
        )

    def threshold(self, job: int, restart_hint: int) -> int:
        """The fewest nodes that a step of the job must have."""
        identity = (run := self.runs.get(job)) and run.identity
        return self._core.threshold(job, identity.name.run if identity else restart_hint)

    def grant_from_lease(self, request: StepRequest) -> Grant | None:
        """Never waits. None means that only `set_up` can tell. Raises Refused."""
        self._check(request)
        return self._granted(request, self._grants.from_lease(request))

    def set_up(self, request: StepRequest, seconds: float, spent: float = 0) -> Step:
        """Never waits. The caller has `seconds` in all, less those `spent`.

        Call `answer` once the step's `outcome` is done, or no `seconds_left`.
        Raises Refused or TryAgain.
        """
        runtime, wait = self._core.runtime, request.wait
        is_late = spent >= seconds
        give_way = self.line.admit(request.job, wait, is_late) if wait and wait.left else None
        self._core.slurm.expect_owner(request.uid)
        return self._grants.set_up(request, Deadline(seconds, runtime, spent), give_way)

    def hold(self, request: StepRequest) -> Waiter:
        """Never waits. Puts a step in line that has been refused. Raises Refused.

        Call `end_hold` once its `outcome` is done, or sooner.
        """
        self._check(request)
        if not (request.wait and request.wait.cause in PASSING):
            raise Refused(Code.BAD_REQUEST, "a step can wait only for a cause that may pass")
        return self.line.join(request, request.wait)

    def end_hold(self, waiter: Waiter) -> Grant | None:
        """Never waits. Like `answer`."""
        self.line.leave(waiter)
        if not waiter.outcome.done():
            raise waiter.cause
        return self._granted(waiter.request, waiter.outcome.result())

    def answer(self, step: Step) -> Grant | None:
        """None means that the job is too small. Raises Refused or TryAgain."""
        return self._granted(step.request, self._grants.answer(step))

    def grant(self, request: StepRequest, timeout: float | None) -> Grant | None:
        """Waits for the grant. Without a timeout, a slow answer is waited for to its end."""
        if grant := self.grant_from_lease(request):
            return grant
        step = self.set_up(request, RETRY_SECONDS if timeout is None else timeout)
        while (left := self.seconds_left(step)) and not self._core.runtime.wait(step.outcome, left):
            pass
        if timeout is None and not self._grants.fallback(step):
            self._core.runtime.wait(step.outcome)
        return self.answer(step)

    def wait_for_grant(
        self, request: StepRequest, timeout: float | None, seconds: float
    ) -> Grant | None:
        """Like `grant`, but first waits so many `seconds` for whatever waiting can mend."""
        runtime, cause = self._core.runtime, ""
        deadline = Deadline(seconds, runtime)
        while True:
            request = request._replace(wait=Wait(deadline.spent, deadline.remaining, cause))
            try:
                if not (cause and request.will_ask_again):
                    return self.grant(request, timeout)
                runtime.wait((waiter := self.hold(request)).outcome, deadline.remaining)
                return self.end_hold(waiter)
            except SlingshotError as error:
                if not (request.will_ask_again and is_passing(error)):
                    raise
                cause = code_of(error)
            if cause == Code.BUSY:  # the line may be full
                deadline.pause()

    def release_step(self, name: str, step: str, uid: int) -> None:
        if self.config.fm_url:
            _check_step(step)
            record = self._parse(name)
            self.releases.add(name, step, uid, record and self.ledger.entries.get(record))
            if record and (number := step_number(step)) is not None:
                self.runs.note_release(record, number, uid)

    def step_ending(self, job: int, name: str, step: int) -> None:
        """Never waits. `job` is Slurm's word, whereas `name` has passed through a user's hands."""
        if (record := self._parse(name)) and record.job == job:
            self.queue.step_ending(record, step)

    def release_job(self, job: int, nodes: int = 0) -> None:
        """`nodes` is the job's size, or 0 if that is unknown."""
        # Most jobs are small, and never had a record. One that shrank is left to the sweep.
        if not 0 < nodes < self.threshold(job, 0) or self.runs.slot(job):
            _check_job(job)
            # Until Slurm has answered once there is no lease, and the first sweep is to come.
            if self.config.fm_url and self.cluster:
                self.queue.job_ending(RecordName(self.cluster.name, job))

    def report_ended(self, endings: Iterable[Ending]) -> None:
        """Never waits. Takes the switch plugin's word; nearly all of it needs no query."""
        for job, step, began in endings:
            identity = (run := self.runs.get(job)) and run.identity
            if identity and step is not None:
                self.queue.step_ending(identity.name, step, began)
            elif identity:
                self.release_job(job)

    def _check(self, request: StepRequest) -> None:
        if reason := self.config.why_disabled:
            raise Refused(Code.DISABLED, f"they are switched off: {reason}")
        _check_job(request.job)
        if request.step != NEXT_STEP:
            _check_step(request.step)

    def _parse(self, name: str) -> RecordName | None:
        return self.cluster and RecordName.parse(name, self.cluster.name)

    def _granted(self, request: StepRequest, grant: Grant | None) -> Grant | None:
        if grant and (name := self._parse(grant.name)):
            self.releases.hurry(grant.name, request.uid)
            if request.step != NEXT_STEP:
                self.queue.step_granted(name, step_number(grant.step))
        return grant


def _check_job(job: int) -> None:
    if not 0 < job <= MAX_ID:
        raise Refused(Code.BAD_REQUEST, f"{job} is not a job id")


def _check_step(step: str) -> None:
    if not is_step_key(step):
        raise Refused(Code.BAD_REQUEST, f'"{printable(step, 40)}" is not a step id')
