"""The moves of `require` steps that may wait. Their waits go on through any later move."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.races.choices import (
    CREATION,
    GAP,
    GRANT,
    HINTED,
    INDEX,
    LENGTH,
    SERVERS,
    STALE_GRANT,
    WAIT,
    pick,
)
from tests.races.machine import Site
from tests.races.network import AILMENTS
from tests.races.slurm import CLUSTER

TROUBLES = "fabric", "pause", "restart", "slurm", "slow Slurm", *AILMENTS


class SiteWithWaits(Site):
    @rule(
        job=INDEX, daemons=SERVERS, seconds=WAIT, twists=GRANT, gap=CREATION, counted=st.booleans()
    )
    def launch_waiting(self, job, daemons, seconds, twists, gap, counted):
        job = self._running(job)
        self.world.launch_waiting(job, daemons, seconds, twists, gap=gap, has_restart_count=counted)

    @rule(
        troubles=st.lists(st.tuples(st.sampled_from(TROUBLES), LENGTH), min_size=1, max_size=2),
        job=INDEX,
        daemons=SERVERS,
        waits=st.lists(st.tuples(WAIT, CREATION, GAP, st.booleans()), min_size=1, max_size=3),
        twists=GRANT,
        then=st.sampled_from([10, 0, 1]),
    )
    def wait_through_trouble(self, troubles, job, daemons, waits, twists, then):
        """One trouble follows another. The twists meet the tries that come after the last."""
        world = self.world
        for trouble, length in troubles:
            ends = world.now + length
            self._begin(trouble, length, job, daemons[0])
            for index, (seconds, gap, delay, is_new) in enumerate(waits, job):
                if is_new:
                    self.stop_job(index, "end", (), None)
                self.launch_waiting(index, daemons, seconds, (), gap, False)
                world.pass_time(min(delay, length / len(waits)))
            world.pass_time(max(ends - world.now, 0))
            world.network.recover()
            if trouble == "pause":
                world.set_pause(daemons[0], False)
            waits = ()
        world.pass_time(then, twists)

    @rule(
        job=INDEX,
        before=SERVERS,
        after=SERVERS,
        how=st.sampled_from(["requeue", "same user", "other user"]),
        hinted=HINTED,
        twists=STALE_GRANT,
        gap=CREATION,
    )
    def change_runs_before_the_step_exists(self, job, before, after, how, hinted, twists, gap):
        """That leaves a lease which no step has used, so no step id can betray the next run."""
        world = self.world
        self.stop_job(job, "end", (), None)
        world.launch_waiting(self._running(job), before, 5, gap=3)
        if how == "requeue":
            self.stop_job(job, "requeue", hinted, None)
        else:
            world.reassign(self._running(job), same_user=how == "same user")
        self.launch_waiting(job, after, 5, twists, gap, False)
        world.pass_time(1)

    @precondition(lambda self: self._waiting())
    @rule(which=INDEX)
    def interrupt_a_wait(self, which):
        pick(self._waiting(), which).cancel()
        self.world.tally["waits that were interrupted"] += 1
        self.world.run()

    def _waiting(self):
        return [launch for launch in self.world.launches if not launch.task.done]

    def _begin(self, trouble, length, job, daemon):
        world, network = self.world, self.world.network
        if trouble == "pause":
            world.set_pause(daemon, True)
        elif trouble == "restart":
            world.restart(daemon, cold=True, away=length)
        elif trouble == "slow Slurm":
            network.slurm_delay = 5
        elif trouble in AILMENTS:
            network.ailments[f"{CLUSTER}-{self._running(job).id}"] = trouble
        else:
            network.down_until[trouble] = world.now + length
