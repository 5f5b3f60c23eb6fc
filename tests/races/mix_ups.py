"""The moves after which a record's name no longer tells whose it is, or whether it is there."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from tests.races.choices import (
    DAEMON,
    FAILED_RELEASE,
    GRANT,
    INDEX,
    MODE,
    PROCESS,
    STALE_GRANT,
    STALE_SWEEP,
    SWEEP,
)
from tests.races.waiting_moves import SiteWithWaits
from tests.races.world import NAMESAKE, NAMESAKE_CRON

# None stands for no restart.
LEDGER = st.sampled_from(["kept", None, "kept", "lost"])
_FAR_ID = 1000


class SiteWithMixUps(SiteWithWaits):
    # A stranger's record excuses many refusals, so most schedules are to have none.
    @initialize(upheavals=st.sampled_from(["namesake", "", "", "wipe", "namesake, wipe"]))
    def allow(self, upheavals):
        self._upheavals = upheavals

    @rule(
        job=INDEX,
        daemons=st.sampled_from([(0, 0), (0, 0), (1, 1), (0, 1), (1, 0)]),
        before=GRANT,
        after=GRANT,
        same_user=st.sampled_from([True, False]),
        ledger=LEDGER,
    )
    def give_the_id_out_again(self, job, daemons, before, after, same_user, ledger):
        world, (first, second) = self.world, daemons
        world.launch(self._running(job), first, before)
        world.reassign(self._running(job), same_user=same_user)
        self._restart(second, ledger)
        world.launch(self._running(job), second, after)

    @rule(job=INDEX, daemon=DAEMON, twists=FAILED_RELEASE, same_user=st.booleans(), then=DAEMON)
    def give_the_id_out_across_a_release(self, job, daemon, twists, same_user, then):
        world = self.world
        self.stop_job(job, "end", (), None)  # so that both jobs have a step 0
        step = world.launch(self._running(job), daemon)
        world.end_step(step, daemon)
        world.run(twists)
        world.reassign(step.job, same_user=same_user)
        world.launch(self._running(job), then)
        world.pass_time(5)

    @rule(job=INDEX, daemon=DAEMON, process=PROCESS, twists=STALE_SWEEP, ends=st.booleans())
    def give_the_id_out_across_a_sweep(self, job, daemon, process, twists, ends):
        world = self.world
        first = world.launch(self._running(job), daemon).job
        if ends:
            self.stop_job(job, "end", (), None)
        world.sweep(process, twists)
        world.reassign(first)
        world.launch(self._running(job), daemon)
        for task in world.paused[-1:]:
            world.resume(task)

    @rule(job=INDEX, daemon=DAEMON, twists=STALE_GRANT, same_user=st.booleans(), then=DAEMON)
    def give_the_id_out_across_a_grant(self, job, daemon, twists, same_user, then):
        world = self.world
        self.stop_job(job, "end", (), None)  # so that it has no lease
        world.reassign(world.launch(self._running(job), daemon, twists).job, same_user=same_user)
        world.launch(self._running(job), then)
        for task in world.paused[-1:]:
            world.resume(task)
        world.launch(self._running(job), daemon)

    @precondition(lambda self: "wipe" in self._upheavals)
    @rule(job=INDEX, daemon=DAEMON, ledger=LEDGER, sweeper=st.none() | PROCESS, twists=GRANT)
    def wipe_the_controller(self, job, daemon, ledger, sweeper, twists):
        self.world.wipe()
        self.world.tally["wipes"] += 1
        self._restart(daemon, ledger)
        if sweeper is not None:
            self.world.sweep(sweeper)
        self.world.launch(self._running(job), daemon, twists)

    @rule(daemon=DAEMON, job=INDEX, twists=GRANT)
    def lose_the_ledger(self, daemon, job, twists):
        self._restart(daemon, "lost")
        self.world.launch(self._running(job), daemon, twists)

    @rule(job=INDEX, daemon=DAEMON, seconds=st.sampled_from([4, 0, 1.5]), twists=GRANT, mode=MODE)
    def lose_a_record(self, job, daemon, seconds, twists, mode):
        world = self.world
        world.launch(self._running(job), daemon)
        if (name := self._running(job).record_name) in world.fabric.records:
            world.lose_record(name)
        world.pass_time(seconds)
        world.launch(self._running(job), daemon, twists, mode=mode)

    # One daemon cannot keep to a share that a namesake draws on too.
    @precondition(lambda self: "namesake" in self._upheavals and not self._mixed)
    @rule(
        ids=st.sampled_from(["from ours on", "from the start", "far from ours"]),
        copied=st.sampled_from([True, False]),
        is_early=st.booleans(),
        what=st.sampled_from(["step", "new job", "new job", "restart", "lose the ledger"]),
        sweeper=st.sampled_from([NAMESAKE, NAMESAKE_CRON, None]),
        twists=SWEEP,
        grant_twists=GRANT,
    )
    def namesake_acts(self, ids, copied, is_early, what, sweeper, twists, grant_twists):
        """The other moves pick its job too, once it has appeared."""
        if not self.world.namesake:
            self._add_namesake(ids, copied, is_early)
        elif what == "new job":
            self.stop_job(-1, "end", (), None)
        elif what != "step":
            self._restart(NAMESAKE, "kept" if what == "restart" else "lost")
        if sweeper:
            self.world.sweep(sweeper, twists)
        self.world.launch(self._running(-1), NAMESAKE, grant_twists)

    @precondition(lambda self: self.world.namesake)
    @rule(daemon=DAEMON, twists=GRANT, is_betrayed=st.booleans(), sweeper=st.none() | PROCESS)
    def both_clusters_reach_one_id(self, daemon, twists, is_betrayed, sweeper):
        """If `is_betrayed`, the namesake has a record with a later id too."""
        world, theirs = self.world, self.world.namesake
        theirs.next_id = max(theirs.next_id, world.slurm.next_id)
        for _ in range(1 + is_betrayed):
            world.jobs.append(world.submit("plain", theirs))
            world.launch(self._running(-1), NAMESAKE)
        if sweeper is not None:
            world.sweep(sweeper)
        self.stop_job(0, "end", (), None)
        world.launch(self._running(0), daemon, twists)

    def _add_namesake(self, ids, copied, is_early):
        """Unless it `is_early`, it surely finds a record of ours."""
        world = self.world
        if not is_early:
            world.launch(self._running(0), 0)
            world.pass_time(1)
        first = _FAR_ID if ids == "far from ours" else world.slurm.first_id
        next_id = world.slurm.next_id if ids == "from ours on" else first
        world.add_namesake(first, next_id, copied=copied)
        world.tally[f"namesakes with {'our' if copied else 'no'} ledger"] += 1

    def _restart(self, daemon, ledger):
        if ledger:
            self.world.tally[f"restarts with the ledger {ledger}"] += 1
            self.world.restart(daemon, ledger_lost=ledger == "lost")
