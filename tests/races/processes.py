"""The real core as the model runs it: one life of a daemon, and one run of cron."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from slingshot.collectives import Collectives
from slingshot.config.live import LiveConfig
from slingshot.core.reconcile import Reconciler
from slingshot.core.service import Service
from slingshot.errors import TryAgain
from tests.races.excuses import LEASE
from tests.races.scheduler import Task
from tests.races.slurm import Step

OUT_OF_ORDER = 5


class _Service(Service):
    """Shows when the work for a request ends, which may be long after its deadline."""

    def set_up(self, *args):
        setup = super().set_up(*args)
        self._runtime.task.work_left = setup.outcome
        return setup


@dataclass
class Asked:
    step: Step
    at: float
    task: Task = None
    granted_at: float | None = None

    @property
    def is_open(self):
        return not self.task.done or (self.task.work_left and not self.task.work_left.done())


class Daemon:
    """One life of a daemon's process, and the requests and hints that it has had."""

    def __init__(self, config, runtime, fabric, slurm):
        self.service = _Service(config, runtime, fabric=fabric, slurm=slurm)
        # But not the sweeper: the schedule says when to sweep.
        self.service.releases.start()
        self.service.step_checks.queue.start()
        self.hooks = Collectives(config, _service=self.service)
        self.asked = defaultdict(list)  # by job id
        self.knows_of = set()  # (job, restart count)
        self._now = runtime.now

    def must_know_of_requeue(self, step):
        """Whether it has had a sign of the requeue other than the restart count."""
        job, asked = step.job, self.asked[step.job.id]
        earlier = [old for old in asked if old.step.job is not job or old.step.run < step.run]
        if (job, job.run) in self.knows_of or not earlier or not job.run:
            return True
        if self._now() - job.stopped_at >= LEASE:
            return True
        if any(old.is_open for old in earlier):
            return False
        if all(step.number <= old.step.number for old in earlier):
            return True
        last = earlier[-1]
        if last.granted_at is None or any(old.step.job is not job for old in earlier):
            return False
        is_stale = self._now() - last.granted_at > OUT_OF_ORDER
        return step.number == last.step.number or (step.number < last.step.number and is_stale)

    def has_sign_of_reuse(self, step):
        """Whether the last grant under this id was to another user, or to this very step id."""
        granted = [old.step for old in self.asked[step.job.id] if old.granted_at is not None]
        if not (earlier := [old for old in granted if old.job is not step.job]):
            return True
        return earlier[-1].job.owner != step.job.owner or earlier[-1].number == step.number


def cron(config, runtime, fabric, slurm):
    with suppress(TryAgain):
        Reconciler(LiveConfig(config), fabric, slurm, runtime=runtime).sweep()
