"""Lets Hypothesis choose the schedule.

The invariants, by the names that a Violation carries:

- "live run deleted", "live step released": no DELETE hits a live run, and no PATCH a live step.
- "foreign record changed": records that are not ours never change.
- "token reached a stranger": a token reaches only its run's owner.
- "token changed": a run keeps one token, and it works.
- "record leaked", "addresses leaked": two sweeps after the faults stop, no ended job has a record,
  and no ended step has addresses where Slurm can show that it has ended.
- "crash", "deadlock": the core raises only its own errors, and every request ends.

Any process may be restarted at any remote call, which must change none of this.

The model assumes what the design does:

- A daemon gets some sign of a requeue. A step of the new run may lack SLURM_RESTART_COUNT only if
  that daemon has had the job-end hint, or has already granted to the new run, or a lease's
  lifetime has passed, or it has been asked for a step id that is not above any that it answered
  for earlier runs, with none of those requests still open.
- Tasks are gone once their job has been completing for `completing_grace`.
- An srun whose step has ended makes no use of a grant that arrives afterwards.
- Job ids are not reused, and the fabric manager neither loses a record nor changes its token.
"""

from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.races.fabric import FOREIGN
from tests.races.network import FAULTS, PAUSES
from tests.races.slurm import HOLDING, KINDS
from tests.races.world import CRON, GRACE, LEASE, World

STRANGER = 70_009


def twists_at(*targets):
    """Often none, and more often a pause than a fault: those make for the deepest schedules."""
    pauses = [(target, pause) for target in targets for pause in PAUSES]
    faults = [(target, fault) for target in targets for fault in FAULTS]
    twist = st.sampled_from(pauses * 3 + faults)
    return st.one_of(st.just(()), st.tuples(twist), st.tuples(twist, twist))


GRANT = twists_at("jobs", "GET", "POST", 1, 4)
RELEASE = twists_at("PATCH", 1)
SWEEP = twists_at("LIST", "jobs", "DELETE", "GET", "steps", "show job", "show step", "PATCH", 1)
NEXT = twists_at(1, 2, 3, "DELETE", "PATCH")
# These leave a verdict or a write in the air while the job moves on.
STALE_SWEEP = st.sampled_from([(("DELETE", "late"),), (("jobs", "pause after"),)]) | SWEEP
STALE_RELEASE = st.sampled_from([(("PATCH", "late"),), (("PATCH", "pause before"),)]) | RELEASE
INDEX = st.sampled_from(range(6))  # taken modulo the number of candidates
DAEMON = st.sampled_from([0, 1])
DAEMON_OR_NONE = st.sampled_from([0, 1, None])
PROCESS = st.sampled_from([0, 1, CRON])
HINTED = st.sampled_from([(), (0, 1), (0,), (1,)])


def pick(candidates, index):
    return candidates[index % len(candidates)]


class Site(RuleBasedStateMachine):
    """Each rule does something in nearly every state, so that few moves are wasted."""

    def __init__(self, tally, only):
        super().__init__()
        self._tally = tally
        self._only = only
        self.world = None

    @initialize(
        kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=3),
        pool=st.sampled_from([(100, 0), (100, 1), (2, 0), (2, 1)]),
        duplicate_is_ok=st.booleans(),
        sweeper=PROCESS,
    )
    def open(self, kinds, pool, duplicate_is_ok, sweeper):
        self.world = World(kinds, *pool, duplicate_is_ok)
        self.world.judge.only = self._only
        self._last_sweeper = sweeper

    @rule(job=INDEX, daemon=DAEMON_OR_NONE, twists=GRANT, part=DAEMON, counted=st.booleans())
    def launch_step(self, job, daemon, twists, part, counted):
        job = self._running(job)
        self.world.launch(job, daemon, twists, part=part, has_restart_count=counted)

    @precondition(lambda self: self._live_steps())
    @rule(step=INDEX, daemon=DAEMON_OR_NONE, twists=RELEASE)
    def end_step(self, step, daemon, twists):
        self.world.end_step(pick(self._live_steps(), step), daemon)
        if daemon is not None:
            self.world.send_releases(daemon, twists)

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

    @rule(process=PROCESS, twists=SWEEP, watched_only=st.sampled_from([False, False, True]))
    def sweep(self, process, twists, watched_only):
        self.world.sweep(process, twists, watched_only=watched_only)

    # Shortcuts. The other rules make these schedules too, but seldom.

    @rule(job=INDEX, process=PROCESS, twists=STALE_SWEEP, daemon=DAEMON, hinted=HINTED, first=GRANT)
    def requeue_across_a_sweep(self, job, process, twists, daemon, hinted, first):
        self.world.launch(self._running(job), daemon)
        self.stop_job(job, "requeue", hinted, None)
        self.world.sweep(process, twists)
        for grant_twists in first, ():
            self.world.launch(self._running(job), daemon, grant_twists, has_restart_count=False)

    @rule(job=INDEX, twists=STALE_RELEASE, daemon=DAEMON, hinted=HINTED)
    def requeue_across_a_release(self, job, twists, daemon, hinted):
        self.world.end_step(self.world.launch(self._running(job), daemon), daemon)
        self.world.send_releases(daemon, twists)
        self.stop_job(job, "requeue", hinted, None)
        self.world.launch(self._running(job), daemon, has_restart_count=False)

    @rule(job=INDEX, process=PROCESS, twists=SWEEP, daemon=DAEMON)
    def kill_srun_and_sweep(self, job, process, twists, daemon):
        self.world.end_step(self.world.launch(self._running(job), daemon), None)
        self.world.sweep(process, twists)

    @precondition(lambda self: self.world.tasks or self.world.network.late)
    @rule(which=INDEX, twists=NEXT)
    def go_on(self, which, twists):
        world = self.world
        chosen = pick([*world.tasks, *range(len(world.network.late))], which)
        if isinstance(chosen, int):
            world.land(chosen)
        else:
            world.resume(chosen, twists)

    @rule(process=PROCESS)
    def restart(self, process):
        self.world.restart(process)

    @rule(seconds=st.sampled_from([1, 3, 20, LEASE, GRACE]), daemon=DAEMON, twists=RELEASE)
    def pass_time(self, seconds, daemon, twists):
        self.world.pass_time(seconds)
        self.world.send_releases(daemon, twists)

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
        job, hooks = pick(world.jobs, job), world.daemons[daemon].hooks
        uid = pick([STRANGER, *(it.owner for it in world.jobs if it.owner != job.owner)], other)
        world.stranger_asks(job, daemon, uid, twists)
        for step in job.live_steps:
            hooks.release_step(job.record_name, step.number, uid=uid)
        hooks.release_step(name, 0, uid=pick([0, job.owner], other))
        world.send_releases(daemon)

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
        if job.state == "COMPLETED":
            job.state = None
            job = world.jobs[index % len(world.jobs)] = world.submit(job.kind)
        if job.state == "PENDING":
            job.start()
        return job


def search(schedules, *, seed_number=0, only=None):
    """Raises Violation, or returns counts of what happened.

    With `only`, just that invariant is checked, and no time goes into shortening the schedule.
    """
    tally = Counter()
    options = settings(
        max_examples=schedules,
        stateful_step_count=50,
        database=None,
        deadline=None,
        phases=[Phase.generate, *([] if only else [Phase.shrink])],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(seed_number)(lambda: Site(tally, only)), settings=options)
    return tally
