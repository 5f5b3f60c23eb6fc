"""Everything that can happen at a site, as methods that a schedule calls one at a time."""

import logging
import random
import zlib
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import patch

from slingshot import backoff, sharing
from slingshot.collectives import Collectives, Core
from slingshot.config import Config
from slingshot.core import pool, reconcile
from slingshot.core.reconcile import Reconciler
from slingshot.core.releases import Release
from slingshot.errors import Refused, TryAgain
from slingshot.fabric import Fabric, client
from slingshot.logs import log
from slingshot.metrics import Metrics
from slingshot.slurm import SlurmCommands, run, steps
from tests.races.fabric import URL, ModelFabric
from tests.races.judge import Judge
from tests.races.network import Network
from tests.races.scheduler import BatonFuture, InlineExecutor, Task, baton_threading
from tests.races.slurm import Job, ModelSlurm

PERIOD = 30
LEASE = 1.5 * PERIOD
GRACE = 300
QUOTA = 4
CRON = 2  # the daemons are 0 and 1


class Daemon:
    """One life of a daemon's process, and what the model knows that it has been shown."""

    def __init__(self, config, clock):
        sides = Fabric(config, clock=clock), SlurmCommands()
        self.core = Core(config, *sides, Metrics(), clock, clock)
        self.hooks = Collectives(config, _core=self.core)
        self.asked = defaultdict(list)  # by job: (step, task)
        self.knows_of = set()  # (job, restart count)


class World:
    def __init__(self, kinds=("plain",), records=100, licences=0, duplicate_is_ok=False):
        """`records` is how many fit the pool."""
        self.now = 1_000_000.0
        self.tally = Counter()
        self.slurm = ModelSlurm(licences)
        self.judge = Judge(self.slurm, self.tally)
        self.fabric = ModelFabric(records * QUOTA, duplicate_is_ok, self.judge.before_write)
        self.judge.fabric = self.fabric
        self.network = Network(self.slurm, self.fabric, self.tally)
        self.config = Config(
            fm_url=URL,
            fm_auth="NONE",
            fm_connections=1,
            hwcoll_addrs_per_job=QUOTA,
            hwcoll_num_nodes=2,
            pool_size=records * QUOTA,
            cleanup_period=PERIOD,
            completing_grace=GRACE,
        )
        self._patches = self._cut_off_the_outside()
        self.tasks = []
        self.daemons = [Daemon(self.config, self.clock) for _ in range(2)]
        self.jobs = [self.submit(kind) for kind in kinds]

    def close(self):
        with self._patches:
            for task in self.tasks:
                task.kill()

    def check(self):
        if self.judge.violations:
            raise self.judge.violations[0]

    def clock(self):
        return self.now

    # Slurm and its users

    def submit(self, kind):
        count = len(self.slurm.jobs)
        self.slurm.jobs.append(Job(10 * (count + 1), 70_000 + count % 2, kind))
        return self.slurm.jobs[-1]

    def launch(self, job, daemon, twists=(), *, part=0, has_restart_count=True):
        """Starts a step, whose srun asks that daemon. With None it is too small to ask."""
        step = job.new_step(part)
        if daemon is None:
            return step
        server = self.daemons[daemon]
        if self._must_know_of_requeue(server, step):
            server.knows_of.add((job.id, job.run))
        else:
            has_restart_count = True
        self.tally["requeued steps without a restart count"] += job.run and not has_restart_count

        def ask():
            hint = step.run if has_restart_count else 0
            grant = self._ask(server, job.id, step.number, job.owner, hint)
            if grant and step.alive:
                step.grant = grant
                server.knows_of.add((job.id, step.run))
                self.judge.step_granted(step, grant)

        server.asked[job.id].append((step, self._start(daemon, "grant", ask, twists)))
        return step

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

    def hint(self, job, daemon):
        self.daemons[daemon].hooks.release_job(job.id)
        self.daemons[daemon].knows_of.add((job.id, job.restarts))

    def stranger_asks(self, job, daemon, uid, twists=()):
        server, number = self.daemons[daemon], len(job.steps) + 1
        self._start(
            daemon,
            "grant",
            lambda: self._ask(server, job.parts[number % len(job.parts)], number, uid, job.run),
            twists,
        )

    def pass_time(self, seconds):
        self.now += seconds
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
            sweeper = self.daemons[process].core.sweeper
            self._start(process, "cleanup", sweeper.look if watched_only else sweeper.sweep, twists)

    def send_releases(self, daemon, twists=()):
        releases = self.daemons[daemon].core.releases

        def send():
            while releases.send_next():
                pass

        if len(releases):
            self._start(daemon, "release", send, twists)

    def resume(self, task, twists=()):
        self.pass_time(0.001)
        try:
            task.resume(twists)
        finally:
            if task.done:
                self.tasks.remove(task)

    def land(self, index=0):
        self.network.late.pop(index)()

    def restart(self, process):
        for task in [task for task in self.tasks if task.process == process]:
            self.tally["tasks killed midway"] += 1
            self.tasks.remove(task)
            task.kill()
        if process != CRON:
            self.daemons[process] = Daemon(self.config, self.clock)

    def settle(self, sweeper=CRON):
        """The faults stop, and all that is under way ends. Then two sweeps must tidy up."""
        while self.network.late:
            self.land()
        while ready := [task for task in self.tasks if task.is_ready()]:
            self.resume(ready[0])
        if self.tasks:
            self.judge.broke("deadlock", [task.role for task in self.tasks])
        self.network.outages.clear()
        for _ in range(2):
            self.pass_time(PERIOD)
            for daemon in range(2):
                self.send_releases(daemon)
            self.sweep(sweeper)
        self.judge.check_tidy()

    def _start(self, process, role, work, twists):
        task = Task(process, role, work)
        self.tasks.append(task)
        self.resume(task, twists)
        return task

    def _ask(self, server, job, step, uid, hint):
        with suppress(Refused, TryAgain):
            grant = server.hooks.setup_step(job, step, uid=uid, nodes=2, restart_hint=hint)
            self.judge.token_given(grant, uid)
            return grant
        return None

    def _cron(self):
        sides = Fabric(self.config, clock=self.clock), SlurmCommands()
        with suppress(TryAgain):
            Reconciler(self.config, *sides, clock=self.clock, wall_clock=self.clock).sweep()

    def _must_know_of_requeue(self, server, step):
        """Whether the daemon has had a sign of the requeue other than the restart count."""
        job = step.job
        earlier = [(old, task) for old, task in server.asked[job.id] if old.run < step.run]
        return (
            (job.id, job.run) in server.knows_of
            or all(task.done and step.number <= old.number for old, task in earlier)
            or self.now - job.stopped_at >= LEASE
        )

    def _cut_off_the_outside(self):
        judge = self.judge

        class Tracebacks(logging.Handler):
            def emit(self, record):
                if record.exc_info:
                    judge.broke("crash", self.format(record))

        stack = ExitStack()
        for owner, name, stand_in in (
            (client, "Rest", lambda **_: self.network),
            (run, "_capture", self.network.run),
            (sharing, "time", SimpleNamespace(sleep=lambda seconds: None)),
            (reconcile, "random", random.Random(0)),
            (steps, "ThreadPoolExecutor", InlineExecutor),
            (pool, "ThreadPoolExecutor", InlineExecutor),
            (pool, "threading", baton_threading),
            (sharing, "Future", BatonFuture),
            (sharing, "threading", baton_threading),
            (backoff, "threading", baton_threading),
            (backoff, "random", random.Random(0)),
            # Sets of them must not be ordered by where they happen to lie in memory.
            (Release, "__hash__", lambda it: zlib.crc32(f"{it.name} {it.step} {it.uid}".encode())),
            (log, "handlers", [Tracebacks()]),
            (log, "propagate", False),
        ):
            stack.enter_context(patch.object(owner, name, stand_in))
        return stack
