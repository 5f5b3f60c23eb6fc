"""Waiting steps: the search among them, proof that it can find fault, and some rare schedules."""

import pytest

from slingshot import errors
from slingshot.core import line
from slingshot.core.outage import Outage
from slingshot.errors import Code
from tests.races.judge import Violation
from tests.races.search import search

pytestmark = pytest.mark.timeout(900)


def assert_search_breaks(invariant):
    with pytest.raises(Violation, match=f"^{invariant}: "):
        search(3000, only=invariant, moves=["wait_through_trouble"])


def test_no_schedule_breaks_an_invariant():
    moves = "wait_through_trouble", "change_runs_before_the_step_exists", "interrupt_a_wait"
    wanted = {
        *(f"waits that outlasted {cause}" for cause in ("fm_error", "paused", "no_daemon")),
        "waits in vain: Slurm or the fabric manager was down",
        "waits that were interrupted",
        "holds that a restart broke",
        "steps that came ready",
    }
    # One seed favours a few moves, and which ones changes with any edit of the source.
    for seed in range(20):
        wanted -= (+search(20, seed_number=seed, moves=[*moves, "restart"])).keys()
        if seed and not wanted:
            break
    assert not wanted, "the search never tried these"


def test_taking_a_pause_for_final_fails_a_step_that_could_wait(monkeypatch):
    monkeypatch.setattr(errors, "PASSING", errors.PASSING - {Code.PAUSED})
    assert_search_breaks("failed though it could wait")


def test_a_last_try_that_gives_way_fails_a_step_that_could_wait(monkeypatch):
    set_up = line.Grants.set_up

    def set_up_in_line(self, request, *rest):
        if request.wait and not request.wait.left:
            raise errors.Refused(Code.QUEUED, "others go first")
        return set_up(self, request, *rest)

    monkeypatch.setattr(line.Grants, "set_up", set_up_in_line)
    assert_search_breaks("failed though it could wait")


def test_probing_too_seldom_keeps_a_step_waiting(monkeypatch):
    take_turn = Outage._take_turn

    async def slowly(self, key):
        return await take_turn(self, key) and 60

    monkeypatch.setattr(Outage, "_take_turn", slowly)
    monkeypatch.setattr(
        Outage, "suspect", lambda self, *_: self._failures or self.timer.add(None, 1)
    )
    assert_search_breaks("kept waiting")


def requeue_before_the_step_exists(world, job, daemon):
    world.launch_waiting(job, [daemon], 5, gap=3)
    world.stop(job, requeue=True)
    world.complete(job)
    job.start()


def test_an_unused_lease_makes_no_later_run_ready_while_slurm_is_slow(make_world):
    world, job = make_world()
    requeue_before_the_step_exists(world, job, 0)
    world.network.slurm_delay = 1
    launch = world.launch_waiting(job, [0], 5, has_restart_count=False)
    world.pass_time(3)
    assert launch.step.grant.name == "c-10-r1"


def test_one_daemons_word_that_a_step_is_ready_does_not_vouch_for_anothers_lease(make_world):
    world, job = make_world()
    requeue_before_the_step_exists(world, job, 1)
    launch = world.launch_waiting(job, [0, 1], 5, gap=0.5, has_restart_count=False)
    world.restart(0, away=10)
    world.pass_time(1)
    assert launch.step.grant.name == "c-10-r1"
