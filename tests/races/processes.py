"""The real core as the model runs it: one life of a daemon, and one run of cron."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from slingshot.admin.cleanup import remember_strangers
from slingshot.collectives import Collectives
from slingshot.core.context import Context
from slingshot.core.reconcile import Reconciler
from slingshot.core.service import Service
from slingshot.errors import TryAgain
from tests.races.excuses import LEASE
from tests.races.scheduler import Task
from tests.races.slurm import Step


class _Service(Service):
    """Shows when the work for a request ends, which may be long after its deadline."""

    def set_up(self, *args):
        step = super().set_up(*args)
        self._core.runtime.task.work_left = step.outcome
        return step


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

    def __init__(self, config, folder, runtime, fabric, slurm):
        service = _Service(config, runtime, fabric=fabric, slurm=slurm, state_dir=folder)
        # But not the sweeper's timer: the schedule says when to sweep.
        for queue in service.releases.queue, service.queue.names, service.ledger.saves:
            queue.start()
        self.service = service
        self.hooks = Collectives(config, _service=self.service)
        self.asked = defaultdict(list)  # by job id
        self.knows_of = set()  # (job, restart count)
        self._now = runtime.now

    def askers_of(self, name):
        """Each (job, run) with that record's name for which a request is being worked on."""
        steps = (it.step for asked in self.asked.values() for it in asked if it.is_open)
        return {(step.job, step.run) for step in steps if step.record_name == name}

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
        return _repeats_an_id(step, earlier)

    def has_sign_of_reuse(self, step):
        """Whether the last job with this id that it served was another user's, or had this step."""
        asked = self.asked[step.job.id]
        earlier = [old for old in asked if old.granted_at and old.step.job is not step.job]
        is_same_user = earlier and earlier[-1].step.job.owner == step.job.owner
        return not is_same_user or _repeats_an_id(step, earlier)


def _repeats_an_id(step, earlier):
    """Whether the run that asked last was granted a step with this id."""
    last = earlier[-1].step
    granted = (old.step for old in earlier if old.granted_at)
    return any((it.job, it.run, it.number) == (last.job, last.run, step.number) for it in granted)


def cron(config, folder, runtime, fabric, slurm):
    """As `cleanup` does."""
    core = Context(config, folder, runtime, fabric=fabric, slurm=slurm)
    with suppress(TryAgain):
        Reconciler(core).sweep()
        remember_strangers(core, folder)
