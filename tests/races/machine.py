"""Lets Hypothesis choose the schedule.

The invariants, by the names that a Violation carries:

- "live run deleted", "live step released": no DELETE hits a live run, and no PATCH a live step.
- "foreign record changed": records that are not ours never change.
- "token reached a stranger": a token reaches only its run's owner.
- "token changed": a run keeps one token, and it works.
- "record leaked", "addresses leaked": two sweeps after the faults stop, no ended job has a record,
  and no ended step has addresses where Slurm can show that it has ended.
- "wrong quota": a step is told its record's quota, whatever the rules have become.
- "pool overdrawn": one daemon keeps to `pool_share`, and leaves what licences promise.
- "unjust refusal": a step is refused, or unanswered after 3 s, only for a reason in `refusals`.
- "failed though it could wait": no `require` step fails if the trouble ended within its wait.
- "kept waiting": nor does it go on waiting for long after that.
- "token passed on": a daemon that gave a token to one user never gives it to another, not even
  when slurmctld has given the job's id to that user.
- "namesake's record touched": no record of another controller's job is deleted, released or
  handed out.
- "token shared": no token reaches two runs.
- "lost token given": a token whose record is gone is given only as long as a lease allows.
- "crash", "deadlock": the core raises only its own errors, and every request ends.

`excuses` has the exceptions. Any process may be restarted at any remote call, which must change
none of this.

The model assumes what the design does:

- A daemon gets some sign of a requeue. A step of the new run may lack SLURM_RESTART_COUNT only if
  that daemon has had the job-end hint, or has already granted to the new run, or a lease's
  lifetime has passed. Or else, with no request of an earlier run still open, the step's id must be
  one that the last such run was granted, or be above none that they asked for.
- Tasks are gone once their job has been completing for `completing_grace`.
- An srun whose step has ended makes no use of a grant that arrives afterwards.
- A POST takes effect within 30 s of its sender giving up, and not after its daemon's restart. A
  schedule in which one does is exempt from "pool overdrawn".
- The fabric manager may lose a record, but never changes a record's token.
- A controller that forgets a job takes over 3 s to come back, and the job's tasks are gone by then.
"""

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from tests.races.choices import (
    CHECK,
    DAEMON,
    DAEMON_OR_NONE,
    GAP,
    GRANT,
    HINTED,
    INDEX,
    MODE,
    NEXT,
    PROCESS,
    RELEASE,
    STALE_RELEASE,
    STALE_SWEEP,
    SWEEP,
    TROUBLE,
    pick,
)
from tests.races.excuses import FRESH, LEASE
from tests.races.fabric import FOREIGN
from tests.races.network import AILMENTS
from tests.races.quotas import LARGEST, POLICIES, QUOTA
from tests.races.refusals import DEADLINE
from tests.races.slurm import CLUSTER, HOLDING, KINDS
from tests.races.world import CRON, GRACE, World

STRANGER = 70_009


class Site(RuleBasedStateMachine):
    """Each rule does something in nearly every state, so that few moves are wasted."""

    def __init__(self, tally, only, mixed):
        super().__init__()
        self._tally = tally
        self._only = only
        self._mixed = mixed
        self.world = None

    @initialize(
        kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=3),
        pool=st.sampled_from([(100, 0), (100, 1), (1, 0), (2, 0), (2, 1), (3, 0), (3, 1)]),
        duplicate_is_ok=st.booleans(),
        sweeper=PROCESS,
    )
    def open(self, kinds, pool, duplicate_is_ok, sweeper):
        records, licences = pool
        if self._mixed:
            share = LARGEST + records % 4 * 2 + licences * QUOTA
            self.world = World(kinds, 100, licences, duplicate_is_ok, share)
        else:
            self.world = World(kinds, records, licences, duplicate_is_ok)
        self.world.judge.only = self._only
        self._last_sweeper = sweeper

    @rule(
        job=INDEX,
        daemon=DAEMON_OR_NONE,
        twists=GRANT,
        part=DAEMON,
        counted=st.booleans(),
        mode=MODE,
    )
    def launch_step(self, job, daemon, twists, part, counted, mode):
        job = self._running(job)
        self.world.launch(job, daemon, twists, part=part, has_restart_count=counted, mode=mode)

    @rule(
        job=INDEX, daemon=DAEMON, order=st.permutations(range(3)), twists=GRANT, gap=GAP, mode=MODE
    )
    def launch_steps_together(self, job, daemon, order, twists, gap, mode):
        job = self._running(job)
        steps = [job.new_step(0) for _ in order]
        for index in order:
            twists_now = () if index else twists
            self.world.ask_for(steps[index], daemon, twists_now, has_restart_count=False, mode=mode)
            self.world.pass_time(gap)

    @rule(
        what=st.sampled_from(["ail", "ail", "slow Slurm", "silence", "down", *["recover"] * 3]),
        job=INDEX,
        ailment=st.sampled_from(["hangs", *AILMENTS]),
        seconds=st.sampled_from([0.8, 2, 2, 5]),
        which=DAEMON,
    )
    def change_conditions(self, what, job, ailment, seconds, which):
        world, network = self.world, self.world.network
        if what == "ail":
            network.ailments[f"{CLUSTER}-{pick(world.jobs, job).id}"] = ailment
        elif what == "slow Slurm":
            network.slurm_delay = seconds
        elif what == "silence":
            network.silence_connections(which)
        elif what == "down":
            network.down_until[pick(["fabric", "slurm"], which)] = world.now + seconds
        else:
            network.recover()
        world.run()

    @precondition(lambda self: self._live_steps())
    @rule(step=INDEX, daemon=DAEMON_OR_NONE, twists=RELEASE)
    def end_step(self, step, daemon, twists):
        self.world.end_step(pick(self._live_steps(), step), daemon)
        if daemon is not None:
            self.world.run(twists)

    @rule(
        job=INDEX,
        how=st.sampled_from(["requeue", "requeue", "requeue slowly", "end", "end slowly"]),
        hinted=HINTED,
        daemon=DAEMON_OR_NONE,
    )
    def stop_job(self, job, how, hinted, daemon):
        job = pick(self.world.jobs, job)
        if job.state in HOLDING:
            requeue = "requeue" in how and not job.cancelled_part
            self.world.stop(job, requeue=requeue, hinted=hinted)
        if job.state == "COMPLETING" and "slowly" not in how:
            self.world.complete(job, daemon)

    @precondition(lambda self: self._live_steps())
    @rule(step=INDEX, daemon=DAEMON, twists=GRANT, mode=MODE)
    def repeat_a_request(self, step, daemon, twists, mode):
        step = pick(self._live_steps(), step)
        if step.job.state in HOLDING:
            self.world.tally["repeated requests"] += 1
            self.world.ask_for(step, daemon, twists, mode=mode)

    @rule(job=INDEX, daemon=DAEMON, twists=CHECK, ends=st.booleans(), reported=st.booleans())
    def tell_of_a_step(self, job, daemon, twists, ends, reported):
        """Its srun sends no release. A node hints at its end, or the switch plugin reports it."""
        world = self.world
        step = world.launch(self._running(job), daemon)
        if ends or reported:
            world.end_step(step, None)
        if reported:
            world.report(step, daemon)
        else:
            world.hint_at_step(step, daemon)
        self._count_releases("a report" if reported else "a hint", 1, twists)

    @rule(
        daemon=DAEMON,
        job=INDEX,
        twists=GRANT,
        mode=MODE,
        seconds=st.sampled_from([0, 3, LEASE]),
        lasts=st.sampled_from([False, False, False, True]),
    )
    def pause(self, daemon, job, twists, mode, seconds, lasts):
        world = self.world
        world.launch(self._running(job), daemon)
        world.set_pause(daemon, True)
        world.pass_time(seconds)
        for index in job, job + 1:
            world.launch(self._running(index), daemon, twists, mode=mode)
        world.set_pause(daemon, lasts)

    @rule(process=PROCESS, twists=SWEEP)
    def sweep(self, process, twists):
        self.world.sweep(process, twists)

    # Shortcuts. The other rules make these schedules too, but seldom.

    @rule(job=INDEX, process=PROCESS, twists=STALE_SWEEP, daemon=DAEMON, hinted=HINTED, first=GRANT)
    def requeue_across_a_sweep(self, job, process, twists, daemon, hinted, first):
        self.world.launch(self._running(job), daemon)
        self.stop_job(job, "requeue", hinted, None)
        self.world.sweep(process, twists)
        for grant_twists in first, ():
            self.world.launch(self._running(job), daemon, grant_twists, has_restart_count=False)

    @rule(job=INDEX, process=PROCESS, call=st.sampled_from(["LIST", "jobs"]), daemon=DAEMON)
    def start_a_job_during_a_sweep(self, job, process, call, daemon):
        self.stop_job(job, "end", (), None)
        self.world.sweep(process, [(call, "pause before")])
        self.world.launch(self._running(job), daemon)
        for task in self.world.paused[-1:]:
            self.world.resume(task)

    @rule(job=INDEX, twists=STALE_RELEASE, daemon=DAEMON, hinted=HINTED)
    def requeue_across_a_release(self, job, twists, daemon, hinted):
        self.world.end_step(self.world.launch(self._running(job), daemon), daemon)
        self.world.run(twists)
        self.stop_job(job, "requeue", hinted, None)
        self.world.launch(self._running(job), daemon, has_restart_count=False)

    @rule(job=INDEX, process=PROCESS, twists=SWEEP, daemon=DAEMON)
    def kill_srun_and_sweep(self, job, process, twists, daemon):
        self.world.end_step(self.world.launch(self._running(job), daemon), None)
        self.world.sweep(process, twists)

    @rule(job=INDEX, daemon=DAEMON, seconds=st.sampled_from([5, 0]), twists=CHECK, mode=MODE)
    def kill_srun_and_launch(self, job, daemon, seconds, twists, mode):
        world = self.world
        world.end_step(world.launch(self._running(job), daemon), None)
        world.pass_time(seconds)
        patches = world.tally["PATCH"]
        world.launch(self._running(job), daemon, twists, mode=mode)
        world.pass_time(1, twists)
        world.tally["releases after the next grant"] += world.tally["PATCH"] - patches

    @rule(job=INDEX, daemon=DAEMON, hinted=HINTED, twists=CHECK, job_too=st.booleans())
    def requeue_across_a_report(self, job, daemon, hinted, twists, job_too):
        world = self.world
        step = world.launch(self._running(job), daemon)
        self.stop_job(job, "requeue", hinted, None)
        while len(self._running(job).steps) <= min(step.number, 2):
            world.launch(self._running(job), daemon)
        world.report(step, daemon, job_too=job_too)
        world.pass_time(1, twists)

    @rule(
        job=INDEX,
        daemon=DAEMON,
        asks=st.sampled_from([(False, True), (False, False, True), (True, False), (True, True)]),
        seconds=st.sampled_from([FRESH + 1, 0]),
        unheard=st.sampled_from([1, 0, 2]),
    )
    def requeue_without_a_hint(self, job, daemon, asks, seconds, unheard):
        """Steps that do not ask, being small, leave gaps in the ids that the daemon sees."""
        world = self.world
        for does_ask in True, *asks:
            world.launch(self._running(job), daemon if does_ask else None, has_restart_count=False)
        self.stop_job(job, "requeue", (), None)
        world.pass_time(seconds)
        for asked in *[None] * unheard, daemon:
            world.launch(self._running(job), asked, has_restart_count=False)
        world.sweep(CRON)
        world.launch(self._running(job), daemon)

    @rule(job=INDEX, daemon=DAEMON, ailment=st.sampled_from([*AILMENTS]), twists=GRANT, mode=MODE)
    def loop_on_an_ailing_record(self, job, daemon, ailment, twists, mode):
        world = self.world
        world.network.ailments[f"{CLUSTER}-{self._running(job).id}"] = ailment
        for _ in range(3):
            world.end_step(world.launch(self._running(job), daemon), daemon)
            world.pass_time(1)
        self.start_new_jobs(job + 1, daemon, twists, 0, mode, None)

    @rule(job=INDEX, daemon=DAEMON, twists=GRANT, gap=GAP, mode=MODE, trouble=TROUBLE)
    def start_new_jobs(self, job, daemon, twists, gap, mode, trouble):
        """Each takes the place of one whose record nobody has been told to delete."""
        world = self.world
        if trouble:
            self.change_conditions(trouble, job, None, 2, daemon)
        for index, its_twists in (job, twists), (job + 1, ()):
            self.stop_job(index, "end", (), None)
            world.launch(self._running(index), daemon, its_twists, mode=mode)
            world.pass_time(gap)
        world.pass_time(DEADLINE)
        world.network.recover()
        world.run()

    @precondition(lambda self: self.world.paused or self.world.network.late)
    @rule(which=INDEX, twists=NEXT)
    def go_on(self, which, twists):
        world = self.world
        chosen = pick([*world.paused, *range(len(world.network.late))], which)
        if isinstance(chosen, int):
            world.land(chosen)
        else:
            world.resume(chosen, twists)

    @precondition(lambda self: self._mixed)
    @rule(policy=st.sampled_from(POLICIES), job=INDEX, before=GRANT, after=GRANT, mode=MODE)
    def reload_between_steps(self, policy, job, before, after, mode):
        self.world.launch(self._running(job), 0, before, mode=mode)
        self.world.reload(policy)
        for index in job, job + 1:
            self.world.launch(self._running(index), 0, after, mode=mode)

    @rule(process=PROCESS, cold=st.booleans())
    def restart(self, process, cold):
        self.world.restart(process, cold=cold)

    @rule(seconds=st.sampled_from([1, 3, 20, LEASE, GRACE]), twists=RELEASE)
    def pass_time(self, seconds, twists):
        self.world.pass_time(seconds, twists)

    @rule(job=INDEX, what=st.sampled_from(["suspend", "cancel part", "hint"]), which=DAEMON)
    def disturb_job(self, job, what, which):
        job = pick(self.world.jobs, job)
        if what == "hint" or job.state not in HOLDING:
            self.world.hint(job, which)
        elif what == "cancel part" and len(job.parts) > 1 and not job.cancelled_part:
            self.world.cancel_part(job, which)
        else:
            self.world.suspend_or_resume(job)

    @rule(job=INDEX, daemon=DAEMON, twists=GRANT, name=st.sampled_from(FOREIGN), other=INDEX)
    def stranger_calls(self, job, daemon, twists, name, other):
        world = self.world
        job = pick(world.jobs, job)
        hooks = world.server_of(job, daemon).hooks
        uid = pick([STRANGER, *(it.owner for it in world.jobs if it.owner != job.owner)], other)
        world.stranger_asks(job, daemon, uid, twists)
        for step in job.live_steps:
            hooks.release_step(job.record_name, step.number, uid=uid)
        hooks.release_step(name, 0, uid=pick([0, job.owner], other))
        world.run()

    @invariant()
    def nothing_is_broken(self):
        self.world.check()

    def teardown(self):
        if world := self.world:
            try:
                if not world.judge.violations:
                    world.settle(self._last_sweeper)
                    world.check()
            finally:
                world.close()
                self._tally.update(world.tally, schedules=1)

    def _count_releases(self, cause, seconds, twists):
        tally = self.world.tally
        before = tally["PATCH"]
        self.world.pass_time(seconds, twists)
        tally[f"releases after {cause}"] += tally["PATCH"] - before

    def _live_steps(self):
        return [step for job in self.world.jobs for step in job.live_steps]

    def _running(self, index):
        """That job, or its successor, taken by the shortest way to where it can start a step."""
        world = self.world
        job = pick(world.jobs, index)
        if job.state == "SUSPENDED":
            world.suspend_or_resume(job)
        if job.state == "COMPLETING":
            world.complete(job)
        if job.state in ("COMPLETED", None):
            job.state = None
            job = world.jobs[index % len(world.jobs)] = world.submit(job.kind, job.slurm)
        if job.state == "PENDING":
            job.start()
        return job
