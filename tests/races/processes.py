"""The real core as the model runs it: one life of a daemon, and one run of cron."""

from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from slingshot.admin.cleanup import remember_strangers
from slingshot.collectives import Collectives
from slingshot.core.context import Context
from slingshot.core.reconcile import Reconciler
from slingshot.core.service import Service
from slingshot.errors import TryAgain
from slingshot.model import StepRequest
from tests.races.excuses import LEASE
from tests.races.scheduler import Task
from tests.races.slurm import Step


@dataclass
class Asked:
    step: Step
    request: StepRequest
    at: float
    task: Task = None
    tried_at: float | None = None  # later than `at`, if it was held in the line
    work: Future | None = None  # for its latest try, which may go on long after the deadline
    has_hung_up: bool = False
    granted_at: float | None = None
    refusal: Exception | None = None
    excuse: str | None = None  # for the refusal
    incurable: str | None = None  # an excuse that no wait would have outlasted

    @property
    def is_open(self):
        return not self.task.done or (self.work and not self.work.done())


class Daemon:
    """One life of a daemon's process, and the requests and hints that it has had."""

    def __init__(self, config, folder, runtime, fabric, slurm):
        service = Service(config, runtime, fabric=fabric, slurm=slurm, state_dir=folder)
        # But not the sweeper's timer: the schedule says when to sweep.
        for queue in (
            *(service.releases.queue, service.queue.names, service.ledger.saves),
            *(service.outage.timer, service.line.turns, service.line.polls),
        ):
            queue.start()
        self.service = service
        self.hooks = Collectives(config, _service=self.service)
        self.asked = defaultdict(list)  # by job id
        self.knows_of = set()  # (job, restart count)
        self._runtime, self._now = runtime, runtime.now
        self._note_tries(service._grants)

    def answer(self, asked, seconds, is_held):
        """As daemon/steps.py does."""
        if not is_held:
            return self.service.grant(asked.request, seconds)
        waiter = self.service.hold(asked.request)
        self._runtime.block(lambda: waiter.outcome.done() or asked.has_hung_up, seconds)
        return self.service.end_hold(waiter)

    def _note_tries(self, grants):
        from_lease, set_up = grants.from_lease, grants.set_up

        def note(request, **facts):
            for asked in self.asked[request.job]:
                if asked.request is request:
                    vars(asked).update(facts)

        def noting_the_time(request):
            note(request, tried_at=self._now())
            return from_lease(request)

        def noting_the_work(request, *rest):
            note(request, work=(step := set_up(request, *rest)).outcome)
            return step

        grants.from_lease, grants.set_up = noting_the_time, noting_the_work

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
        if all(old.step.number is None or step.number <= old.step.number for old in earlier):
            return True
        return _repeats_an_id(step, [old for old in earlier if old.step.number is not None])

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
