"""The moves after which a record's name no longer tells whose it is, or whether it is there."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from tests.races.choices import DAEMON, GRANT, INDEX, MODE, PROCESS, SWEEP
from tests.races.machine import Site
from tests.races.world import NAMESAKE, NAMESAKE_CRON

# None stands for no restart.
LEDGER = st.sampled_from(["kept", None, "kept", "lost"])
_FAR_ID = 1000


class SiteWithMixUps(Site):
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
