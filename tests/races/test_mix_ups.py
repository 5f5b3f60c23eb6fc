"""Schedules in which a name changes hands, or a record or a daemon is lost at a bad moment."""

import gc

import pytest

from slingshot.core.run import Runs
from tests.races.world import CRON, NAMESAKE


def test_collecting_a_dropped_service_leaves_its_freed_slot_table_alone(make_world, monkeypatch):
    world, job = make_world()
    world.launch(job, 0, [("GET", "pause before")])
    world.launch(job, 0)
    tidied = []
    monkeypatch.setattr(Runs, "tidy", lambda *_: tidied.append(True))
    world.restart(0)
    tidied.clear()
    gc.collect()
    assert not tidied


def test_an_ended_jobs_record_that_another_daemon_made_again_still_makes_room(make_world):
    world, job = make_world(records=1)
    world.stop(job, requeue=False)
    world.complete(job)
    (ended := world.submit("plain")).start()  # after the daemon last read Slurm's next id
    world.lose_record(world.launch(ended, 0).grant.name)
    world.launch(ended, 1)
    world.stop(ended, requeue=False)
    world.complete(ended)
    ended.state = None
    (successor := world.submit("plain")).start()
    step = world.launch(successor, 0)
    world.pass_time(1)
    assert step.grant.name == successor.record_name


def test_a_step_does_not_share_a_confirmation_that_read_the_record_long_ago(make_world):
    world, job = make_world()
    world.end_step(first := world.launch(job, 0), 0)
    world.pass_time(3)
    lost = first.grant
    world.launch(job, 0, [("jobs", "pause after")])
    world.lose_record(lost.name)
    world.pass_time(4)
    step = world.launch(job, 0)
    world.resume(world.paused[0])
    world.pass_time(1)
    assert lost.token != step.grant.token == world.fabric.tokens[lost.name]


@pytest.mark.parametrize("by", ["sweep", "grant"])
def test_a_new_jobs_record_is_not_adopted_on_slurms_word_about_the_old_job(make_world, by):
    world, job = make_world()
    if by == "sweep":
        world.launch(job, 0)
        world.sweep(1, [("jobs", "pause after")])
    else:
        world.sweep(1)
        world.launch(job, 1, [("jobs", "pause after")])
    job = world.reassign(job)
    first = world.launch(job, 0)
    world.resume(world.paused[0])
    second = world.launch(job, 1)
    world.pass_time(1)
    assert first.grant.token == second.grant.token == world.fabric.tokens["c-10"]


def test_a_hung_look_for_dead_steps_does_not_hold_up_later_confirmations(make_world):
    world, job = make_world()
    world.end_step(killed := world.launch(job, 0), None)
    world.pass_time(5)
    world.launch(job, 0, [("steps", "pause after")])
    world.pass_time(10)
    world.lose_record(killed.grant.name)
    world.pass_time(3)
    step = world.launch(job, 0)
    world.pass_time(3)
    assert killed.grant.token != step.grant.token == world.fabric.tokens["c-10"]


@pytest.mark.parametrize(("ailment", "seconds"), [("fails", 5), ("hangs", 15)])
def test_a_neighbours_record_that_has_recovered_is_read_again(make_world, ailment, seconds):
    world, job = make_world(records=2, licences=1)
    world.network.ailments["other-10"] = ailment
    world.launch(job, 0)
    world.pass_time(seconds)
    world.network.recover()
    step = world.launch(job, 0)
    world.pass_time(3)
    assert step.grant.name == "c-10"


def test_a_slow_slurm_is_not_asked_three_times_in_a_row_about_another_daemons_leftover(make_world):
    world, job = make_world(records=1)
    world.stop(job, requeue=False)
    world.complete(job)
    world.sweep(0)
    (ended := world.submit("plain")).start()  # after the daemon last read Slurm's next id
    world.launch(ended, 1)
    world.stop(ended, requeue=False)
    world.complete(ended)
    ended.state = None
    world.network.slurm_delay = 1
    (successor := world.submit("plain")).start()
    step = world.launch(successor, 0)
    world.pass_time(3)
    assert step.grant.name == successor.record_name


def test_a_namesakes_record_is_not_judged_by_the_next_id_from_before_a_wipe(make_world):
    world, job = make_world(records=1)
    world.add_namesake(job.id, world.slurm.next_id, copied=False)
    (theirs := world.jobs[-1]).start()
    token = world.launch(theirs, NAMESAKE).grant.token
    world.submit("plain")  # so our controller has issued that id too
    world.restart(0)
    world.wipe()
    (first := world.submit("plain")).start()
    world.launch(first, 0)
    world.pass_time(3)
    assert world.fabric.tokens == {theirs.record_name: token}


def test_a_requeue_during_a_slow_query_costs_the_new_run_no_second_one(make_world):
    world, job = make_world()
    world.network.slurm_delay = 2
    world.launch(job, 0)
    world.stop(job, requeue=True)
    world.complete(job)
    job.start()
    step = world.launch(job, 0)
    world.pass_time(3)
    assert step.grant.name == "c-10-r1"


def test_a_record_that_is_made_after_its_job_was_forgotten_brings_no_lease(make_world):
    world, job = make_world()
    world.network.ailments["c-10"] = "hangs"
    world.launch(job, 0)
    successor = world.reassign(job)
    world.network.recover()
    world.run()
    world.stranger_asks(successor, 0, job.owner)
    world.check()


def test_a_pause_that_outlasts_an_outage_still_confirms_leases(make_world):
    world, job = make_world()
    world.launch(job, 0)
    world.network.down_until["fabric"] = world.now + 10
    for _ in range(3):
        (other := world.submit("plain")).start()
        world.launch(other, 0)
    world.set_pause(0, True)
    world.pass_time(15)
    world.lose_record("c-10")
    step = world.launch(job, 0)
    world.pass_time(3)
    assert not step.grant
    assert "maintenance" in str(step.refusal)


def test_one_jobs_throttled_runs_do_not_make_other_jobs_wait(make_world):
    world, job = make_world()
    world.network.ailments["c-10"] = "throttles"
    for _ in range(3):
        world.launch(job, 0)
        world.stop(job, requeue=True)
        world.complete(job)
        job.start()
    (other := world.submit("plain")).start()
    step = world.launch(other, 0)
    world.pass_time(3)
    assert step.grant.name == other.record_name


def test_a_late_release_at_another_daemon_spares_the_next_job_with_that_id(make_world):
    world, job = make_world()
    world.end_step(world.launch(job, 0), 1)
    world.run([(1, "pause before")])
    [release] = world.paused
    world.launch(world.reassign(job, same_user=True), 0)
    world.resume(release)
    world.pass_time(3)
    assert list(world.fabric.records["c-10"]["jobSteps"]) == ["0"]


@pytest.mark.parametrize("by_root", [False, True])
@pytest.mark.parametrize(("granted_by", "successor_at"), [(0, 1), (1, 0), (1, 1)])
def test_a_release_that_has_waited_spares_the_next_job_with_that_id(
    make_world, granted_by, successor_at, by_root
):
    world, job = make_world()
    step = world.launch(job, granted_by)
    world.sweep(1)
    world.network.ailments["c-10"] = "fails"
    world.end_step(step, None)
    world.daemons[0].hooks.release_step("c-10", "0", uid=0 if by_root else job.owner)
    world.pass_time(60)  # so that its next try is not due for a while
    successor = world.reassign(job, same_user=True)
    world.network.recover()
    world.lose_record("c-10")
    world.launch(successor, successor_at)
    world.pass_time(20)
    assert list(world.fabric.records["c-10"]["jobSteps"]) == ["0"]


def test_a_forgotten_jobs_unreadable_record_counts_as_the_largest_quota(make_world):
    world, job = make_world(share=15)
    world.reload((9, 9, 9))
    world.launch(job, 0)
    world.pass_time(1)
    world.network.ailments["c-10"] = "fails"
    world.stop(job, requeue=False)
    world.complete(job)
    job.state = None
    world.restart(0)
    (successor := world.submit("plain")).start()
    step = world.launch(successor, 0)
    world.pass_time(3)
    assert not step.grant
    assert "no room for 9 more" in str(step.refusal)


def test_a_slow_answer_that_a_job_was_ending_costs_its_next_run_no_second_query(make_world):
    world, job = make_world()
    world.network.slurm_delay = 2
    world.stop(job, requeue=True)
    world.stranger_asks(job, 0, job.owner)
    world.pass_time(0.5)
    world.complete(job)
    job.start()
    step = world.launch(job, 0)
    world.pass_time(3)
    assert step.grant.name == "c-10-r1"


def test_cron_deletes_a_forgotten_jobs_record_although_the_ledger_has_an_older_one(make_world):
    world, job = make_world()
    world.lose_record(world.launch(job, 0).grant.name)
    world.launch(job, 1)
    world.stop(job, requeue=False)
    world.complete(job)
    job.state = None
    world.pass_time(1)
    world.sweep(CRON)
    assert not world.fabric.tokens


def test_a_slow_slurm_is_asked_only_once_when_a_requeued_job_began(make_world):
    world, job = make_world(share=8)
    world.launch(job, 0)
    world.stop(job, requeue=True)
    world.complete(job)
    job.start()
    world.network.slurm_delay = 0.8
    step = world.launch(job, 0)
    world.pass_time(3)
    assert step.grant.name == "c-10-r1"
    assert sum(call.kind == "show job" for call in world.network.log[0]) == 1


def test_a_daemon_that_has_just_started_lists_the_fabric_while_a_slow_slurm_is_asked(make_world):
    world, job = make_world()
    world.launch(job, 0)
    world.restart(1, cold=True)
    world.network.slurm_delay = 0.8
    (other := world.submit("plain")).start()
    step = world.launch(other, 1)
    world.pass_time(3)
    assert step.grant.name == other.record_name


def test_a_full_pool_does_not_refuse_a_job_whose_record_another_daemon_has_just_made(make_world):
    world, job = make_world(records=2, licences=1)
    step = world.launch(job, 1, [("GET", "pause after")])
    world.launch(job, 0)
    world.fabric.records["other-10"]["mcastLimit"] += 1
    world.resume(world.paused[0])
    world.pass_time(1)
    assert step.grant.token == world.fabric.tokens["c-10"]


def test_a_forgotten_jobs_late_post_does_not_claim_the_next_jobs_record(make_world):
    world, job = make_world(licences=1, duplicate_is_ok=True)
    world.launch(job, 0, [("LIST", "pause before")])
    successor = world.reassign(job)
    token = world.launch(successor, 1).grant.token
    world.resume(world.paused[0])
    step = world.launch(successor, 0)
    world.pass_time(1)
    assert step.grant.token == token


def test_no_record_is_made_for_a_run_that_is_known_to_be_over(make_world):
    world, job = make_world()
    world.launch(job, 0, [("LIST", "pause before")])
    world.stop(job, requeue=False)
    world.complete(job)
    world.stranger_asks(job, 0, job.owner)
    world.resume(world.paused[0])
    world.pass_time(1)
    assert not world.fabric.tokens


def test_a_run_that_is_over_before_its_post_takes_no_room_from_the_next(make_world):
    world, job = make_world(share=9)
    world.reload((9, 9, 9))
    world.launch(job, 0, [("GET", "pause after")])
    world.stop(job, requeue=True)
    world.complete(job)
    job.start()
    step = world.launch(job, 0)
    world.resume(world.paused[0])
    world.pass_time(3)
    assert step.grant.name == "c-10-r1"


def test_a_step_does_not_share_a_refusal_that_rests_on_a_count_from_before_it_came(make_world):
    world, job = make_world(records=1)
    world.launch(job, 0)
    (other := world.submit("plain")).start()
    world.network.slurm_delay = 2
    world.launch(other, 0)
    world.pass_time(0.5)
    world.stop(job, requeue=False)
    world.complete(job)
    step = world.launch(other, 0)
    world.pass_time(3)
    assert step.grant.name == other.record_name


def test_a_slow_cron_does_not_disown_a_record_that_the_daemon_has_made_since(make_world):
    world, _ = make_world()
    world.sweep(CRON, [("LIST", "pause before")])
    (later := world.submit("plain")).start()
    world.launch(later, 0)
    world.wipe()
    world.resume(world.paused[0])
    world.sweep(CRON)
    assert not world.fabric.tokens


def test_a_retry_after_that_passed_while_slurm_was_asked_is_not_waited_for_again(make_world):
    world, job = make_world(share=9)
    world.sweep(0)
    world.sweep(0, [("LIST", "throttled")])
    world.network.slurm_delay = 2
    step = world.launch(job, 0)
    world.pass_time(3)
    assert step.grant.name == "c-10"


def test_an_old_entry_does_not_cost_a_namesake_its_record_just_after_a_wipe(make_world):
    world, _ = make_world(licences=1)
    (second := world.submit("plain")).start()
    world.restart(0)
    world.add_namesake(second.id, second.id, copied=False)
    world.lose_record(world.launch(second, 0).grant.name)
    world.wipe()
    (theirs := world.jobs[-1]).start()
    token = world.launch(theirs, NAMESAKE).grant.token
    (first := world.submit("plain")).start()
    world.launch(first, 0)
    world.pass_time(3)
    assert world.fabric.tokens.get(second.record_name) == token
