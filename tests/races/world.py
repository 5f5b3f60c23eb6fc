"""Everything that can happen at a site, as methods that a schedule calls one at a time."""

import logging
import math
import shutil
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from slingshot.config import Config
from slingshot.core.context import Pause
from slingshot.errors import Refused, TryAgain
from slingshot.fabric import Fabric
from slingshot.logs import log
from slingshot.model import NEXT_STEP, Ending, StepRequest
from slingshot.slurm import SlurmCommands, run
from tests.races.excuses import PERIOD, Wait
from tests.races.fabric import FOREIGN, URL, ModelFabric
from tests.races.judge import Judge
from tests.races.network import FM_TIMEOUT, Network
from tests.races.processes import Asked, Daemon, cron
from tests.races.quotas import QUOTA, Quotas
from tests.races.refusals import DEADLINE, Refusals
from tests.races.scheduler import ModelRuntime, Scheduler
from tests.races.slurm import ModelSlurm
from tests.races.waits import SRUN, Launch
from tests.races.witness import Witness

GRACE = 300
LONGEST_WAIT = 50  # more than one hold
CRON = 2  # the daemons are 0 and 1
NAMESAKE, NAMESAKE_CRON = 3, 4  # of another cluster with the same name
_HOST_OF_CRON = {CRON: 0, NAMESAKE_CRON: NAMESAKE}
MODES = ("auto", "require", "no deadline")
_CONTROLLER_RESTART_SECONDS = DEADLINE + 0.5


class World:
    def __init__(
        self, kinds=("plain",), records=100, licences=0, duplicate_is_ok=False, share=None
    ):
        """`records` is how many fit the pool. A `share` brings rules, and only daemon 0 grants."""
        self.scheduler = Scheduler()
        self.tasks = self.scheduler.tasks
        self.tally = Counter()
        self.slurm, self.namesake = ModelSlurm(licences, lambda: self.now), None
        self._licences = licences
        self.judge = Judge(self._witness_of, self.slurm.clock, self.tally)
        self.fabric = ModelFabric(records * QUOTA, duplicate_is_ok, self.judge.before_write)
        self.judge.fabric = self.fabric
        self.witnesses = {host: self._new_witness(self.slurm) for host in range(2)}
        self.network = Network(self.scheduler, self._slurm_of, self.fabric, self.tally)
        self.network.on_call = self._observe
        self.network.askers_of = lambda call: self.daemons[call.process].askers_of(call.record)
        self.network.on_reply = self._on_reply
        self.quotas = Quotas(self.slurm, self.judge, licences, share)
        self.fabric.after_post = self._after_post
        self.network.on_untimely_post = lambda: setattr(self.quotas, "is_count_spoilt", True)
        size = share or records * QUOTA
        self.refusals = Refusals(
            self.scheduler, self.fabric, self.network, size, licences, self.quotas
        )
        self.config = Config(
            fm_url=URL,
            fm_auth="NONE",
            fm_connections=4,
            fm_timeout=FM_TIMEOUT,
            hwcoll_addrs_per_job=QUOTA,
            hwcoll_num_nodes=2,
            pool_size=records * QUOTA + len(FOREIGN),
            pool_share=share,
            rules=self.quotas.rules(),
            cleanup_period=PERIOD,
            completing_grace=GRACE,
        )
        self._patches = self._cut_off_the_outside()
        # In memory, because the ledger waits for the disk at each write.
        self._disks = Path(self._patches.enter_context(TemporaryDirectory(dir="/dev/shm")))
        self.daemons = {process: self._start_daemon(process, False) for process in range(2)}
        self.jobs = [self.submit(kind) for kind in kinds]
        self.launches = []  # those that may wait, oldest first
        self.away_until = Counter()  # by daemon, for those launches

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

    def submit(self, kind, slurm=None):
        slurm = slurm or self.slurm
        return slurm.submit(kind, 70_000 + len(slurm.jobs) % 2 + 50 * (slurm is self.namesake))

    def launch(self, job, daemon, twists=(), *, part=0, **how):
        """Starts a step, whose srun asks that daemon. With None it is too small to ask."""
        step = job.new_step(part)
        if daemon is not None:
            self.ask_for(step, daemon, twists, **how)
        return step

    def launch_waiting(self, job, daemons, seconds, twists=(), **how):
        """Starts a `require` srun that asks those daemons in turn, and may wait that long."""
        servers = [*dict.fromkeys(self._granting(job, daemon) for daemon in daemons)]
        self.launches.append(launch := Launch(self, job, servers, seconds, **how))
        self.run(twists)
        return launch

    def ask_for(self, step, daemon, twists=(), *, has_restart_count=True, mode="auto"):
        seconds = None if mode == "no deadline" else DEADLINE
        self.send(step, self._granting(step.job, daemon), has_restart_count, mode, seconds)
        self.run(twists)

    def send(self, step, daemon, has_restart_count, mode, seconds, is_held=False, **fields):
        """One request. A step without a number is yet to be created, and gets no token."""
        job, server, witness = step.job, self.daemons[daemon], self.witnesses[daemon]
        waiting_since = next((old.at for old in server.asked[job.id] if old.is_open), self.now)
        had_sign = server.has_sign_of_reuse(step)
        if step.number is not None:
            has_restart_count |= not self._note_step(step, server)
            is_uncounted = job.run and not has_restart_count
            self.tally["requeued steps without a restart count"] += is_uncounted
        hint, require = step.run if has_restart_count else 0, mode == "require"
        key = NEXT_STEP if step.number is None else str(step.number)
        asked = Asked(
            step, StepRequest(job.id, key, job.owner, 2, hint, require, **fields), self.now
        )

        def ask():
            request = self.refusals.arrive(step, daemon, witness, require, hint, waiting_since)
            try:
                grant = server.answer(asked, seconds, is_held)
            except (Refused, TryAgain) as error:
                step.refusal = asked.refusal = error
                asked.excuse, asked.incurable = self.refusals.excuse_for(request), request.incurable
                if not asked.request.wait:  # or else its launch is judged as a whole
                    calls = self.refusals.calls_during(request)
                    self.judge.step_refused(step, error, asked.excuse, calls)
                return
            finally:
                self.refusals.open.remove(request)
            if step.number is None:
                witness.gave(grant.token, job)
                return
            asked.granted_at = self.now
            self.judge.token_given(grant, request.uid, request.uid, server)
            if step.alive:
                step.grant = grant
                server.knows_of.add((job, step.run))
                calls = self.refusals.calls_during(request)
                met_failure = any(c.failed and c.record in (None, grant.name) for c in calls)
                wait = Wait(asked.tried_at, met_failure, had_sign)
                self.judge.step_granted(step, grant, witness, wait)
                self.tally["grants during a pause"] += witness.is_paused
                self.tally["grants of a quota that the rules no longer give"] += (
                    job.kind != "licensed" and grant.addrs != self.quotas.of(job)
                )

        asked.task = self.scheduler.start(daemon, "ask", ask)
        server.asked[job.id].append(asked)
        return asked

    def _note_step(self, step, server):
        """Returns whether it may come without a restart count."""
        earlier = (old.step for old in server.asked[step.job.id] if old.step.run == step.run)
        self.tally["steps out of order"] += any((old.number or 0) > step.number for old in earlier)
        if must_know := server.must_know_of_requeue(step):
            server.knows_of.add((step.job, step.job.run))
        return must_know

    def end_step(self, step, daemon):
        """Its srun sends the release to that daemon. With None it was killed, or is not heard."""
        step.alive = False
        if step.grant and daemon is not None:
            hooks = self.server_of(step.job, daemon).hooks
            hooks.release_step(step.grant.name, step.grant.step, uid=step.job.owner)

    def hint_at_step(self, step, daemon):
        """A node says that the step is ending. Its other tasks may go on for a long time."""
        service = self.server_of(step.job, daemon).service
        service.step_ending(step.job.id, step.record_name, step.number)

    def report(self, step, daemon, *, job_too=False):
        """The switch plugin's word on a step that has ended, perhaps in an earlier run."""
        endings = [Ending(step.job.id, step.number, step.began), *[Ending(step.job.id)] * job_too]
        self.server_of(step.job, daemon).service.report_ended(endings)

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

    def reassign(self, job, *, same_user=False):
        """slurmctld restarts without having saved the job. Returns the one that gets its id."""
        self._forget([job])
        successor = job.slurm.submit(job.kind, job.owner + 100 * (not same_user), job.id)
        self.jobs = [successor if each is job else each for each in self.jobs]
        successor.start()
        return successor

    def wipe(self):
        """Our controller loses all its state, and counts from its first id again."""
        self.slurm.next_id = self.slurm.first_id
        self._forget(self.slurm.jobs)

    def hint(self, job, daemon):
        server = self.server_of(job, daemon)
        server.hooks.release_job(job.id)
        server.knows_of.add((job, job.restarts))

    def stranger_asks(self, job, daemon, uid, twists=()):
        daemon = self._serving(job, daemon)
        server, number, owner = self.daemons[daemon], len(job.steps) + 1, job.owner
        part = job.parts[number % len(job.parts)]

        def ask():
            with suppress(Refused, TryAgain):
                grant = server.hooks.setup_step(
                    part, number, uid=uid, nodes=2, restart_hint=job.run
                )
                owners = {job.slurm.job_of(grant.name).owner, *self.judge.owners_of(grant.token)}
                self.judge.token_given(grant, uid, uid if uid in owners else owner, server)

        self._start(daemon, "ask", ask, twists)

    def pass_time(self, seconds, twists=()):
        self.run(twists, seconds)
        for job in *self.slurm.jobs, *(self.namesake.jobs if self.namesake else ()):
            if job.state == "COMPLETING" and self.now - int(job.stopped_at) >= GRACE:
                for step in job.live_steps:
                    self.end_step(step, None)

    # The fabric manager and its other clients

    def lose_record(self, name):
        self.judge.record_lost(name)
        del self.fabric.records[name]

    def add_namesake(self, first_id, next_id, *, copied):
        """A cluster with our name starts. If `copied`, it has daemon 0's state folder."""
        self.namesake = ModelSlurm(self._licences, self.slurm.clock, "ctl(192.0.2.2)", first_id)
        self.namesake.next_id = next_id
        self.witnesses[NAMESAKE] = self._new_witness(self.namesake)
        if copied:
            self.witnesses[NAMESAKE].copy_ledger_of(self.witnesses[0])
            shutil.copytree(self._folder(0), self._folder(NAMESAKE), dirs_exist_ok=True)
        self.daemons[NAMESAKE] = self._start_daemon(NAMESAKE, False)
        self.jobs.append(self.submit("plain", self.namesake))

    # Our own processes

    def sweep(self, process, twists=()):
        """A daemon has one cleanup thread: if that is busy, it goes on with what it was doing."""
        if process in _HOST_OF_CRON:
            given = self.config, self._folder(process), *self._sides(process)
            self._start(process, "cron", lambda: cron(*given), twists)
        elif busy := [t for t in self.tasks if (t.process, t.role) == (process, "cleanup")]:
            self.resume(busy[0], twists)
        else:
            self._start(process, "cleanup", lambda: self._sweep(process), twists)

    def set_pause(self, daemon, is_paused):
        witness = self.witnesses[daemon]
        witness.is_paused, witness.resumed_at = is_paused, self.now
        pause = Pause("maintenance", self.now, 0) if witness.is_paused else None
        self.daemons[daemon].service.set_pause(pause)
        self.run()

    def reload(self, policy):
        self.quotas.policy = policy
        self.config = replace(self.config, rules=self.quotas.rules())
        for daemon in self.daemons.values():
            daemon.service.reload(self.config)
        self.tally["reloads with requests open"] += bool(self.refusals.open)
        self.run()

    def run(self, twists=(), seconds=0.001):
        """Lets our processes do all that they can in that time."""
        self.network.twists, self.network.calls = list(twists), 0
        self._observe()
        self.scheduler.run(seconds)
        self.network.twists = []

    def resume(self, task, twists=()):
        task.paused = False
        self.run(twists)

    def land(self, index=0):
        self.network.late.pop(index)()
        self._observe()

    def restart(self, process, *, cold=False, ledger_lost=False, away=0):
        """A `cold` daemon gets its first request before it has asked Slurm anything."""
        self.away_until[process] = math.inf  # sruns run on while the new life is being made
        tasks = [task for task in self.tasks if task.process == process]
        self.tally["tasks killed midway"] += sum(task.paused for task in tasks)
        self.scheduler.kill(tasks)
        if process in self.daemons:
            self.network.forget(process)
            self.witnesses[process].restart(ledger_lost=ledger_lost)
            if ledger_lost:
                shutil.rmtree(self._folder(process))
            self.daemons[process] = self._start_daemon(process, cold)
        self.away_until[process] = self.now + away

    def settle(self, sweeper=CRON):
        """The faults stop, and all that is under way ends. Then two sweeps must tidy up."""
        self.network.recover()
        while self.network.late or self.paused:
            self.land() if self.network.late else self.resume(self.paused[0])
        self.pass_time(PERIOD)
        if any(task.role == SRUN for task in self.tasks):
            self.pass_time(LONGEST_WAIT)
        finite = "ask", SRUN, "cleanup", "cron"
        if stuck := [task.role for task in self.tasks if task.role in finite]:
            self.judge.broke("deadlock", stuck)
        self.network.recover()  # a paused call may have begun an outage
        for daemon in self.daemons:
            if self.witnesses[daemon].is_paused:
                self.set_pause(daemon, False)
        sweepers = [sweeper, *[NAMESAKE] * bool(self.namesake)]
        for process in sweepers * 2:
            self.sweep(process)
            self.pass_time(PERIOD)
        for process in sweepers:
            self.judge.check_tidy(self._witness_of(process))

    def _sweep(self, daemon):
        began, log = self.now, self.network.log[daemon]
        self.daemons[daemon].service.sweeper.sweep()
        calls = [call for call in log if call.ended >= began]
        is_whole = all(call.ended <= self.now and not call.failed for call in calls)
        if is_whole and sum(call.kind == "LIST" for call in calls) == 1:
            self.witnesses[daemon].swept(began)

    def _forget(self, jobs):
        for job in jobs:
            for step in job.live_steps:
                self.end_step(step, None)
            job.state = None
        self.pass_time(_CONTROLLER_RESTART_SECONDS)

    def _serving(self, job, daemon):
        return NAMESAKE if job.slurm is self.namesake else daemon

    def _granting(self, job, daemon):
        return 0 if self.quotas.share else self._serving(job, daemon)

    def server_of(self, job, daemon):
        return self.daemons[self._serving(job, daemon)]

    def _new_witness(self, slurm):
        return Witness(slurm, self.fabric, self.judge.made_by)

    def _witness_of(self, process):
        return self.witnesses[_HOST_OF_CRON.get(process, process)]

    def _slurm_of(self, process):
        return self._witness_of(process).slurm

    def _observe(self):
        for witness in self.witnesses.values():
            witness.observe()
        self.refusals.observe()

    def _on_reply(self, call):
        self._witness_of(call.process).heard(call, call.process in self.daemons)
        if call.kind == "POST":
            self.judge.post_answered(call)

    def _after_post(self, call, records):
        self.judge.record_made(call)
        self.quotas.after_post(call, records, self._witness_of(call.process))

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
        return Daemon(self.config, self._folder(process), runtime, fabric, slurm)

    def _folder(self, process):
        (folder := self._disks / str(_HOST_OF_CRON.get(process, process))).mkdir(exist_ok=True)
        return folder

    def _sides(self, process):
        runtime = ModelRuntime(self.scheduler, process)
        return runtime, Fabric(self.config, None, runtime, self.network), SlurmCommands(runtime)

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
