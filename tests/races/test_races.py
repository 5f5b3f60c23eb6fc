"""The invariants hold under any interleaving, and under schedules that the search seldom makes."""

import itertools
from contextlib import closing

import pytest

from tests.races import excuses
from tests.races.refusals import DEADLINE
from tests.races.search import search
from tests.races.world import CRON, GRACE, World

# A search only computes, so a busy machine stretches it more than any other test.
pytestmark = pytest.mark.timeout(900)


def requeue(world, job, hinted=()):
    world.stop(job, requeue=True, hinted=hinted)
    world.complete(job)
    job.start()


def test_no_schedule_breaks_an_invariant():
    tally = search(80)
    search(20, moves=["tell_of_a_step", "kill_srun_and_launch", "pause"], tally=tally)
    search(25, moves=["namesake_acts", "both_clusters_reach_one_id"], tally=tally)
    search(15, moves=["wipe_the_controller", "give_the_id_out_again", "lose_a_record"], tally=tally)
    for event in (
        "DELETE",
        "PATCH",
        "late writes",
        "tasks killed midway",
        "writes that outlived their process",
        "grants to requeued runs",
        "requeued steps without a restart count",
        "steps out of order",
        "calls of hung records",
        "calls on dead connections",
        "slow answers from Slurm",
        "repeated requests",
        "grants during a pause",
        "releases after a hint",
        "releases after a report",
        "releases after the next grant",
        "grants after an id was given out again",
        "grants from a record that was made again",
        "wipes",
        "restarts with the ledger lost",
        "namesakes with our ledger",
        "namesakes with no ledger",
        f"excused: {excuses.LOOKS_LIKE_OURS}",
        f"excused: {excuses.NO_ENTRY}",
        "refusals: the pool had no room",
    ):
        assert tally[event], f"the search never tried {event}"


@pytest.mark.parametrize("order", [*itertools.permutations([1, 2, 3])], ids=str)
def test_steps_in_any_order_keep_the_lease_and_a_requeue_still_ends_it(order):
    for first_to_ask in range(4):
        with closing(World()) as world:
            (job := world.jobs[0]).start()
            world.launch(job, 0)
            steps, calls = [job.new_step(0) for _ in order], world.tally["remote calls"]
            for number in order:
                world.ask_for(steps[number - 1], 0)
            assert all(step.grant for step in steps)
            assert world.tally["remote calls"] == calls

            requeue(world, job)
            for _ in range(first_to_ask):
                world.launch(job, None)
            step = world.launch(job, 0, has_restart_count=False)
            assert world.tally["requeued steps without a restart count"] == 1
            assert step.grant.name == "c-10-r1"


@pytest.mark.parametrize("twists", [[], [("GET", "garbled")]], ids=str)
def test_ended_jobs_make_room_even_while_slurm_is_slow(make_world, twists):
    world, job = make_world(records=1)
    world.launch(job, 0)
    world.stop(job, requeue=False)
    world.complete(job)
    (successor := world.submit("plain")).start()
    world.network.slurm_delay = 2
    step = world.launch(successor, 0, twists)
    world.pass_time(DEADLINE)
    assert step.grant.name == "c-20"


def test_a_step_that_waits_behind_its_sibling_is_told_who_was_slow(make_world):
    world, other = make_world(licences=1)
    world.launch(other, 0)
    (job := world.submit("plain")).start()
    world.launch(job, 0, [("LIST", "pause after")])
    world.resume(world.paused[0], [("jobs", "pause before")])
    step = world.launch(job, 0)
    world.pass_time(DEADLINE)
    assert "Slurm did not answer" in str(step.refusal)


def test_one_slow_record_does_not_hide_a_dead_connection(make_world):
    world, job = make_world()
    (other := world.submit("plain")).start()
    world.launch(job, 0)
    world.hint(job, 0)
    world.launch(job, 0, [("GET", "pause after")])
    world.pass_time(5)
    world.resume(world.paused[0])
    world.network.silence_connections(0)
    step = world.launch(other, 0)
    world.pass_time(DEADLINE)
    assert step.grant.name == "c-20"


@pytest.mark.parametrize("duplicate_is_ok", [False, True])
def test_two_owners_of_an_id_who_both_post_get_different_tokens(make_world, duplicate_is_ok):
    world, job = make_world(duplicate_is_ok=duplicate_is_ok)
    world.launch(job, 0, [("POST", "pause before")])
    job = world.reassign(job)
    step = world.launch(job, 0, [("POST", "pause before")])
    world.resume(world.paused[0])
    first_token = world.fabric.records["c-10"]["sessionToken"]
    world.resume(world.paused[0])
    world.pass_time(DEADLINE)
    world.check()
    assert first_token != step.grant.token == world.fabric.records["c-10"]["sessionToken"]


@pytest.mark.parametrize("duplicate_is_ok", [False, True])
def test_a_record_that_an_ids_last_owner_makes_again_is_replaced_again(make_world, duplicate_is_ok):
    world, job = make_world(duplicate_is_ok=duplicate_is_ok)
    world.lose_record(world.launch(job, 0).grant.name)
    world.hint(job, 0)
    world.launch(job, 0, [("POST", "pause before")])
    (old_owner,) = world.paused
    job = world.reassign(job)
    step = world.launch(job, 0, [("POST", "pause before")])
    world.resume(old_owner)
    old_token = world.fabric.records["c-10"]["sessionToken"]
    world.resume(world.paused[0])
    world.pass_time(DEADLINE)
    world.check()
    assert old_token != step.grant.token == world.fabric.records["c-10"]["sessionToken"]


def test_a_delete_that_lands_after_a_requeue_misses_the_new_run(make_world):
    world, job = make_world()
    world.launch(job, 0)
    world.stop(job, requeue=True)
    world.complete(job)
    world.sweep(CRON, [("DELETE", "late")])
    job.start()
    step = world.launch(job, 0)
    world.land()
    world.check()
    assert step.grant.name == "c-10-r1"
    assert world.fabric.records.keys() & {"c-10", "c-10-r1"} == {"c-10-r1"}


@pytest.mark.parametrize("mishap", [("jobs", "lost"), ("POST", "late"), ("jobs", "pause after")])
def test_a_sign_of_a_requeue_is_not_forgotten_when_the_fresh_query_fails(make_world, mishap):
    world, job = make_world()
    world.launch(job, 0)
    requeue(world, job)
    world.launch(job, 0, [mishap], has_restart_count=False)
    world.pass_time(5)
    second = world.launch(job, 0, has_restart_count=False)
    world.settle()
    world.check()
    assert second.grant.name == "c-10-r1"


@pytest.mark.parametrize("is_requeued", [False, True])
def test_a_job_that_ends_after_a_long_suspension_still_has_its_grace(make_world, is_requeued):
    world, job = make_world()
    world.launch(job, 0)
    world.suspend_or_resume(job)
    world.pass_time(GRACE)
    world.stop(job, requeue=is_requeued)
    world.sweep(CRON)
    assert "c-10" in world.fabric.records
    world.complete(job)
    world.sweep(CRON)
    assert "c-10" not in world.fabric.records


def test_with_no_sign_of_a_requeue_the_old_token_is_given_until_slurm_is_asked_again(make_world):
    """The limit that the model's first assumption excludes."""
    world, job = make_world()
    world.launch(job, 0)
    requeue(world, job)
    hooks = world.daemons[0].hooks
    assert hooks.setup_step(job.id, 1, uid=job.owner, nodes=2).name == "c-10"
    world.pass_time(excuses.FRESH)
    for _ in range(2):
        world.launch(job, None)
    assert world.launch(job, 0, has_restart_count=False).grant.name == "c-10-r1"
