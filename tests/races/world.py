"""Everything that can happen at a site, as methods that a schedule calls one at a time."""

import logging
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from unittest.mock import patch

from slingshot.collectives import Collectives
from slingshot.config import Config
from slingshot.config.live import LiveConfig
from slingshot.core.reconcile import Reconciler
from slingshot.core.service import Service
from slingshot.errors import Refused, TryAgain
from slingshot.fabric import Fabric
from slingshot.logs import log
from slingshot.model import StepRequest
from slingshot.slurm import SlurmCommands, run
from tests.races.fabric import URL, ModelFabric
from tests.races.judge import Judge
from tests.races.network import FM_TIMEOUT, Network
from tests.races.quotas import QUOTA, Quotas
from tests.races.refusals import DEADLINE, Refusals
from tests.races.scheduler import ModelRuntime, Scheduler, Task
from tests.races.slurm import Job, ModelSlurm, Step

PERIOD = 30
LEASE = 1.5 * PERIOD
GRACE = 300
CRON = 2  # the daemons are 0 and 1
OUT_OF_ORDER = 5
MODES = ("auto", "require", "no deadline")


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
    """One life of a daemon's process, and what the model knows that it has been shown."""

    def __init__(self, config, runtime, fabric, slurm):
        self.service = _Service(config, runtime, fabric=fabric, slurm=slurm)
        self.service.releases.start()  # but not the sweeper: the schedule says when to sweep
        self.hooks = Collectives(config, _service=self.service)
        self.asked = defaultdict(list)  # by job
        self.knows_of = set()  # (job, restart count)


class World:
    def __init__(
        self, kinds=("plain",), records=100, licences=0, duplicate_is_ok=False, share=None
    ):
        """`records` is how many fit the pool. A `share` brings rules, and only daemon 0 grants."""
        self.scheduler = Scheduler()
        self.tasks = self.scheduler.tasks
        self.tally = Counter()
        self.slurm = ModelSlurm(licences)
        self.judge = Judge(self.slurm, self.tally)
        self.fabric = ModelFabric(records * QUOTA, duplicate_is_ok, self.judge.before_write)
        self.judge.fabric = self.fabric
        self.network = Network(self.scheduler, self.slurm, self.fabric, self.tally)
        sides = self.slurm, self.fabric, self.network
        self.quotas = Quotas(self.slurm, self.judge, licences, share)
        self.fabric.after_post = self.quotas.after_post
        self.network.on_untimely_post = lambda: setattr(self.quotas, "is_count_spoilt", True)
        size = share or records * QUOTA
        self.refusals = Refusals(self.scheduler, *sides, size, licences, self.quotas)
        self.config = Config(
            fm_url=URL,
            fm_auth="NONE",
            fm_connections=4,
            fm_timeout=FM_TIMEOUT,
            hwcoll_addrs_per_job=QUOTA,
            hwcoll_num_nodes=2,
            pool_size=records * QUOTA,
            pool_share=share,
            rules=self.quotas.rules(),
            cleanup_period=PERIOD,
            completing_grace=GRACE,
        )
        self._patches = self._cut_off_the_outside()
        self.daemons = [self._start_daemon(process, False) for process in range(2)]
        self.jobs = [self.submit(kind) for kind in kinds]

    def close(self):
        with self._patches:
            self.scheduler.kill(list(self.tasks))

    def check(self):
        if self.judge.violations:
            raise self.judge.violations[0]

    @property
    def now(self):
        return self.scheduler.now

    @property
    def paused(self):
        return [task for task in self.tasks if task.paused]

    # Slurm and its users

    def submit(self, kind):
        count = len(self.slurm.jobs)
        self.slurm.jobs.append(Job(10 * (count + 1), 70_000 + count % 2, kind))
        return self.slurm.jobs[-1]

    def launch(self, job, daemon, twists=(), *, part=0, **how):
        """Starts a step, whose srun asks that daemon. With None it is too small to ask."""
        step = job.new_step(part)
        if daemon is not None:
            self.ask_for(step, daemon, twists, **how)
        return step

    def ask_for(self, step, daemon, twists=(), *, has_restart_count=True, mode="auto"):
        daemon = 0 if self.quotas.share else daemon
        job, server, asked = step.job, self.daemons[daemon], Asked(step, self.now)
        waiting_since = next((old.at for old in server.asked[job.id] if old.is_open), self.now)
        if self._must_know_of_requeue(server, step):
            server.knows_of.add((job.id, job.run))
        else:
            has_restart_count = True
        self.tally["requeued steps without a restart count"] += job.run and not has_restart_count

        def ask():
            hint, require = step.run if has_restart_count else 0, mode == "require"
            request = self.refusals.arrive(step, daemon, require, hint, waiting_since)
            try:
                grant = server.service.grant(
                    StepRequest(job.id, str(step.number), request.uid, 2, hint, require),
                    None if mode == "no deadline" else DEADLINE,
                )
            except (Refused, TryAgain) as error:
                step.refusal = error
                excuse = self.refusals.excuse_for(request)
                self.judge.step_refused(step, error, excuse, self.refusals.calls_during(request))
                return
            finally:
                self.refusals.open.remove(request)
            asked.granted_at = self.now
            self.judge.token_given(grant, request.uid, request.uid, server)
            if step.alive:
                step.grant = grant
                server.knows_of.add((job.id, step.run))
                self.judge.step_granted(step, grant)
                self.tally["grants of a quota that the rules no longer give"] += (
                    job.kind != "licensed" and grant.addrs != self.quotas.of(job)
                )

        earlier = [old.step for old in server.asked[job.id] if old.step.run == step.run]
        self.tally["steps out of order"] += any(old.number > step.number for old in earlier)
        asked.task = self._start(daemon, "ask", ask, twists)
        server.asked[job.id].append(asked)

    def end_step(self, step, daemon):
        """Its srun sends the release to that daemon. With None it was killed, or is not heard."""
        step.alive = False
        if step.grant and daemon is not None:
            self.daemons[daemon].hooks.release_step(
                step.grant.name, step.grant.step, uid=step.job.owner
            )

    def suspend_or_resume(self, job):
        job.state = "SUSPENDED" if job.state == "RUNNING" else "RUNNING"
        job.suspend_time = self.now

    def cancel_part(self, job, part):
        job.cancelled_part = job.parts[part]
        for step in job.live_steps:
            if step.part == job.cancelled_part:
                self.end_step(step, None)

    def stop(self, job, *, requeue, hinted=()):
        """The job starts completing, and the epilog's hint reaches the `hinted` daemons."""
        job.begin_completing(requeue, self.now)
        for daemon in hinted:
            self.hint(job, daemon)

    def complete(self, job, daemon=None):
        for step in job.live_steps:
            self.end_step(step, daemon)
        job.state, job.end_time = job.next_state, None

    def reassign(self, job):
        """slurmctld restarts without having saved the job, and another user's gets its id."""
        for step in job.live_steps:
            self.end_step(step, None)
        self.judge.reassigned.add(job.record_name)
        job.owner += 100
        job.start()

    def hint(self, job, daemon):
        self.daemons[daemon].hooks.release_job(job.id)
        self.daemons[daemon].knows_of.add((job.id, job.restarts))

    def stranger_asks(self, job, daemon, uid, twists=()):
        server, number, owner = self.daemons[daemon], len(job.steps) + 1, job.owner
        part = job.parts[number % len(job.parts)]

        def ask():
            with suppress(Refused, TryAgain):
                grant = server.hooks.setup_step(
                    part, number, uid=uid, nodes=2, restart_hint=job.run
                )
                self.judge.token_given(grant, uid, owner, server)

        self._start(daemon, "ask", ask, twists)

    def pass_time(self, seconds, twists=()):
        self.run(twists, seconds)
        for job in self.slurm.jobs:
            if job.state == "COMPLETING" and self.now - int(job.stopped_at) >= GRACE:
                for step in job.live_steps:
                    self.end_step(step, None)

    # Our own processes

    def sweep(self, process, twists=(), *, watched_only=False):
        """A daemon has one cleanup thread: if that is busy, it goes on with what it was doing."""
        if process == CRON:
            self._start(CRON, "cron", self._cron, twists)
        elif busy := [t for t in self.tasks if (t.process, t.role) == (process, "cleanup")]:
            self.resume(busy[0], twists)
        else:
            sweeper = self.daemons[process].service.sweeper
            work = sweeper.check_watched if watched_only else sweeper.sweep
            self._start(process, "cleanup", work, twists)

    def reload(self, policy):
        self.quotas.policy = policy
        self.config = replace(self.config, rules=self.quotas.rules())
        for daemon in self.daemons:
            daemon.service.reload(self.config)
        self.tally["reloads with requests open"] += bool(self.refusals.open)
        self.run()

    def run(self, twists=(), seconds=0.001):
        """Lets our processes do all that they can in that time."""
        self.network.twists, self.network.calls = list(twists), 0
        self.refusals.observe()
        self.scheduler.run(seconds)
        self.network.twists = []

    def resume(self, task, twists=()):
        task.paused = False
        self.run(twists)

    def land(self, index=0):
        self.network.late.pop(index)()
        self.refusals.observe()

    def restart(self, process, *, cold=False):
        """A `cold` daemon gets its first request before it has asked Slurm anything."""
        tasks = [task for task in self.tasks if task.process == process]
        self.tally["tasks killed midway"] += sum(task.paused for task in tasks)
        self.scheduler.kill(tasks)
        if process != CRON:
            self.network.forget(process)
            self.daemons[process] = self._start_daemon(process, cold)

    def settle(self, sweeper=CRON):
        """The faults stop, and all that is under way ends. Then two sweeps must tidy up."""
        self.network.recover()
        while self.network.late or self.paused:
            self.land() if self.network.late else self.resume(self.paused[0])
        self.pass_time(PERIOD)
        if stuck := [task.role for task in self.tasks if task.role in ("ask", "cleanup", "cron")]:
            self.judge.broke("deadlock", stuck)
        self.network.recover()  # a paused call may have begun an outage
        for _ in range(2):
            self.sweep(sweeper)
            self.pass_time(PERIOD)
        self.judge.check_tidy()

    def _start(self, process, role, work, twists):
        task = self.scheduler.start(process, role, work)
        self.run(twists)
        return task

    def _start_daemon(self, process, cold):
        runtime, fabric, slurm = self._sides(process)

        def read_settings():
            with suppress(TryAgain):
                slurm.cluster()
                slurm.licences()

        if not cold:
            self._start(process, "start-up", read_settings, ())
        return Daemon(self.config, runtime, fabric, slurm)

    def _sides(self, process):
        runtime = ModelRuntime(self.scheduler, process)
        return runtime, Fabric(self.config, None, runtime, self.network), SlurmCommands(runtime)

    def _cron(self):
        runtime, *sides = self._sides(CRON)
        with suppress(TryAgain):
            Reconciler(LiveConfig(self.config), *sides, runtime=runtime).sweep()

    def _must_know_of_requeue(self, server, step):
        """Whether the daemon has had a sign of the requeue other than the restart count."""
        job = step.job
        earlier = [old for old in server.asked[job.id] if old.step.run < step.run]
        if (job.id, job.run) in server.knows_of or not earlier:
            return True
        if self.now - job.stopped_at >= LEASE:
            return True
        if any(old.is_open for old in earlier):
            return False
        if all(step.number <= old.step.number for old in earlier):
            return True
        last = earlier[-1]
        if last.granted_at is None or job.record_name.partition("-r")[0] in self.judge.reassigned:
            return False
        is_stale = self.now - last.granted_at > OUT_OF_ORDER
        return step.number == last.step.number or (step.number < last.step.number and is_stale)

    def _cut_off_the_outside(self):
        judge = self.judge

        class Tracebacks(logging.Handler):
            def emit(self, record):
                if record.exc_info:
                    judge.broke("crash", self.format(record))

        stack = ExitStack()
        for owner, name, stand_in in (
            (run, "_capture", self.network.run),
            (log, "handlers", [Tracebacks()]),
            (log, "propagate", False),
        ):
            stack.enter_context(patch.object(owner, name, stand_in))
        return stack
