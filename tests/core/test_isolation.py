"""One job's, record's, connection's or user's trouble costs nobody else anything."""

import threading
from contextlib import ExitStack, closing
from unittest.mock import patch

import pytest

from slingshot import Refused, TryAgain
from slingshot.concurrency.runtime import SYSTEM
from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.fabric import Fabric
from slingshot.model import MAX_ID, UNREADABLE
from tests.support.core import (
    OWNER,
    SECONDS,
    Clock,
    CoreSite,
    config_for,
    refuse_thread,
    why_late,
)
from tests.support.waiting import wait_for


class Site(CoreSite):
    def __init__(self, sim, runtime, licences, settings):
        super().__init__(sim, runtime, **settings)
        self.slurm.licence_count = licences
        self.sweep()  # as a daemon does when it starts
        sim.clear_requests()

    def grant_together(self, jobs, steps=1):
        setups = [self.begin(job, step) for job in jobs for step in range(steps)]
        return [setup.outcome.result(SECONDS) for setup in setups]


@pytest.fixture
def make(make_sim):
    with ExitStack() as stack:

        def make(runtime=SYSTEM, licences=0, sim=None, **settings):
            site = Site(sim or make_sim(), runtime, licences, {"fm_timeout": 600} | settings)
            return stack.enter_context(closing(site))

        yield make


@pytest.fixture
def it(make):
    return make()


def test_pool_that_holds_only_ended_jobs_serves_all_that_start_together(it):
    it.sim.pool, it.sim.delay_ms = 32, 150
    it.sim.plant_many([f"prod-{job}" for job in range(101, 109)], limit=4)
    assert len({grant.token for grant in it.grant_together(range(1, 9), steps=4)}) == 8


def test_job_whose_row_cannot_be_read_is_asked_about_again_and_not_called_a_strangers(it):
    it.slurm.set(1, state=UNREADABLE, owner=MAX_ID)
    setup = it.begin(1)
    assert it.grant(2)
    wait_for(lambda: isinstance(setup.last_error, SlurmError), "the bad row to be noticed")
    it.slurm.set(1)
    assert setup.outcome.result(SECONDS).name == "prod-1"


def test_room_that_somebody_else_has_made_since_the_refusal_is_used(it):
    it.sim.add_fault("status", method="POST", status=507, times=1)
    assert it.grant(1)


def test_full_pool_is_reported_to_all_steps_of_a_job_after_two_searches_at_most(it):
    it.sim.pool, it.sim.delay_ms = 3, 20
    answer = it.hold_slurm()  # a step that came after a search would get one of its own
    refusals = [it.begin(1, step).outcome for step in range(30)]
    answer.set()
    assert {refusal.exception(SECONDS).code for refusal in refusals} == {"pool_full"}
    assert it.sent("POST") <= 4


@pytest.mark.parametrize("fault", [{"kind": "hang"}, {"kind": "status", "retry_after": 300}])
def test_records_in_trouble_keep_no_other_job_out_while_their_jobs_loop(it, fault, monkeypatch):
    def peek(fabric, name, real=Fabric.peek):
        """Only a request that hangs can time out."""
        hangs = fault["kind"] == "hang" and name in ("prod-1", "prod-2")
        return real(hasty if hangs else fabric, name)

    hasty = Fabric(config_for(it.sim, fm_timeout=0.1))
    monkeypatch.setattr(Fabric, "peek", peek)
    for job in 1, 2:
        it.sim.add_fault(name=f"prod-{job}", **fault)
    with pytest.raises(TryAgain):
        it.begin(1, seconds=0.1).outcome.result(SECONDS)
    for job in range(3, 33):
        it.begin(1 + job % 2, job, seconds=0.1)
        assert it.grant(job)


def test_steps_of_a_hung_record_hold_one_connection_between_them(it):
    it.sim.add_fault("hang", name="prod-1")
    waiting = [it.begin(1, step) for step in range(200)]
    assert it.grant(2)
    assert it.sent("GET", "prod-1") <= 2  # the second in case the connection was at fault
    it.sim.clear_faults()
    assert len({setup.outcome.result(SECONDS).token for setup in waiting}) == 1


def test_one_users_hung_records_leave_threads_for_another(it):
    it.sim.add_fault("hang", method="POST", times=64)
    for job in range(1, 201):
        it.begin(job)
    wait_for(lambda: it.sim.stats()["faults"] == 64, "all of that user's threads to hang")
    assert it.grant(999, uid=OWNER + 1)


@pytest.mark.usefixtures("impatient_with_fm")
def test_connections_that_a_firewall_has_forgotten_cost_no_grant_release_or_sweep(it):
    it.service._core.bulk._patience = None  # the sweep waits for its DELETE, however slow
    it.sim.delay_ms = 100
    it.grant_together(range(1, 25))
    it.sim.delay_ms = 0
    assert it.sim.stats()["open_connections"] > 1
    it.sim.silence_connections()
    assert it.grant(25)
    it.sim.silence_connections()
    it.service.releases.queue.start()
    it.service.release_step("prod-25", "0", OWNER)
    wait_for(lambda: not it.service.health().queued_releases, "the release", SECONDS)
    it.sim.silence_connections()
    it.slurm.set(25, "COMPLETED")
    it.service.sweeper.sweep()
    assert "prod-25" not in it.sim.jobs()


@pytest.mark.parametrize("require", [False, True])
def test_one_request_in_five_failing_costs_no_job_its_grant(it, require):
    it.sim.add_fault("status", probability=0.2)
    assert all(it.grant(job, require=require) for job in range(1, 41))
    assert it.sim.stats()["faults"] > 5


def test_short_retry_after_is_waited_for_and_a_long_one_is_not(make):
    it = make(Clock())
    it.sim.add_fault("status", status=429, retry_after=2, method="POST", times=1)
    before = it.clock.time
    assert it.grant(1)
    assert it.clock.time - before >= 2
    it.sim.add_fault("status", status=429, retry_after=200, method="POST", times=1)
    before = it.clock.time
    with pytest.raises(TryAgain, match="HTTP 429"):
        it.grant(2)
    assert it.clock.time == before


def test_required_step_spends_its_deadline_on_an_outage_that_another_does_not_wait_for(make):
    it = make(Clock())
    it.sim.stop()
    for require, waits in (False, True), (False, False), (True, True):
        before = it.clock.time
        error = it.begin(1, require=require).outcome.exception(SECONDS)
        assert "refused the connection" in str(error)
        assert (it.clock.time - before > SECONDS - 1) is waits


def test_lasting_mistake_is_not_retried(make):
    it = make(Clock())
    it.sim.add_fault("status", status=403)
    with pytest.raises(TryAgain, match="does not accept our credentials"):
        it.grant(1)

    def no_squeue():
        raise SlurmSetupError("cannot run squeue")

    it.slurm.after_query = no_squeue
    with pytest.raises(TryAgain, match="cannot run squeue"):
        it.grant(1)
    assert (it.slurm.queries, it.clock.time) == (2, Clock.time)


def test_failed_slurm_query_is_repeated(it):
    failures = iter([SlurmError("socket timed out")] * 3)

    def fail():
        if error := next(failures, None):
            raise error

    it.slurm.after_query = fail
    assert it.grant(1)
    assert it.slurm.queries == 4


@pytest.mark.usefixtures("impatient_with_slurm")
def test_slurm_query_that_hangs_holds_up_neither_another_job_nor_a_later_step(it):
    answer = it.hold_slurm()
    first = it.begin(1)
    wait_for(lambda: it.slurm.queries, "the query")
    it.slurm.after_query = lambda: None
    assert it.grant(2)
    token = it.grant(1, 1).token
    answer.set()
    assert first.outcome.result(SECONDS).token == token


@pytest.mark.usefixtures("impatient_with_slurm")
def test_record_and_pool_are_read_while_slurm_is_asked_but_nothing_is_created(make):
    it = make(licences=1)
    answer = it.hold_slurm()
    setup = it.begin(1)
    wait_for(lambda: it.sent("GET", "/jobs/"), "the pool to be counted")
    assert (it.sent("GET", "prod-1"), it.sent("POST")) == (1, 0)
    answer.set()
    assert setup.outcome.result(SECONDS)
    assert [request["method"] for request in it.sim.requests()] == ["GET", "GET", "POST"]


def test_record_that_was_read_ahead_is_not_used_for_another_run(it):
    it.sim.plant("prod-1")
    it.slurm.set(1, restarts=1)
    answer = it.hold_slurm()
    setup = it.begin(1)
    wait_for(lambda: it.sent("GET", "prod-1"), "the guess")
    answer.set()
    assert setup.outcome.result(SECONDS).token == it.sim.jobs()["prod-1-r1"]["sessionToken"]


def test_reason_names_whoever_was_slow(make):
    it = make(licences=1)
    it.grant(1)
    answer = it.hold_slurm()
    with pytest.raises(TryAgain, match=r"^Slurm did not answer within 0\.1 s"):
        it.service.grant(it.request(2), 0.1)
    answer.set()
    it.sim.add_fault("hang", method="POST", name="prod-3")
    setup = it.begin(3)
    wait_for(lambda: it.sim.stats()["faults"], "the POST")
    assert why_late(it.service, setup).startswith("the fabric manager did not answer")


def test_reason_names_slurm_if_the_count_of_the_pool_waits_for_it(make):
    it = make(licences=1)
    it.grant(1)
    answer, queries = threading.Event(), it.slurm.queries
    it.slurm.after_query = lambda: it.slurm.queries > queries + 1 and answer.wait()
    setup = it.begin(2)
    wait_for(lambda: it.slurm.queries == queries + 2, "the count's query")
    assert why_late(it.service, setup).startswith("Slurm did not answer")
    answer.set()


@pytest.mark.parametrize("is_full", [True, False])
def test_reason_is_the_fms_own_while_a_rejected_post_is_tried_again(it, is_full):
    it.sim.add_fault("status", status=500, route="list")  # so no reclaim works
    if is_full:
        it.sim.pool = 0
    else:
        it.sim.add_fault("status", status=404, method="POST")
    setup = it.begin(1)
    wait_for(lambda: it.sent("POST") >= 3, "the third POST")
    assert ("no multicast addresses are free" if is_full else "HTTP 404") in why_late(
        it.service, setup
    )


def test_a_garbled_reply_to_the_login_is_tried_again(make, make_sim):
    it = make(sim=make_sim(auth="OAUTH"))
    it.sim.expire_tokens()
    it.sim.add_fault("raw", route="token", body="<html>", times=3)
    assert it.grant(1).token == it.sim.jobs()["prod-1"]["sessionToken"]
    assert it.sim.stats()["faults"]


def test_steps_out_of_order_keep_the_lease_while_the_fabric_manager_is_down(make):
    it = make(Clock())
    it.grant(1)
    it.sim.add_fault("status")
    for wave in range(1, 121, 8):
        it.clock.time += 0.1
        assert all(it.grant(1, wave + place) for place in (3, 0, 7, 1, 2, 6, 5, 4))
    assert it.slurm.queries == 1


@pytest.mark.parametrize(
    ("step", "seconds", "keeps"),
    [(7, 2, True), (7, 2.1, False), (9, 0, False), (5, 0, False), (4, 0, False)],
    ids=["late", "too late", "repeated", "the first", "below the first"],
)
def test_step_id_that_could_be_of_a_new_run_still_ends_the_lease(make, step, seconds, keeps):
    it = make(Clock())
    it.grant(1, 5)
    it.grant(1, 9)
    it.clock.time += seconds
    it.slurm.set(1, restarts=1)
    assert it.grant(1, step).name == ("prod-1" if keeps else "prod-1-r1")


def test_first_steps_may_come_in_any_order_too(make):
    it = make(Clock())
    answer = it.hold_slurm()
    setups = [it.begin(1, step) for step in (5, 2)]
    answer.set()
    assert all(setup.outcome.result(SECONDS) for setup in setups)
    assert it.service.grant_from_lease(it.request(1, 3))


def test_foreign_record_that_fails_once_is_read_again_rather_than_guessed(make):
    it = make(licences=2, pool_size=8 + 16 + 4)
    it.sim.plant("other-1", limit=16)
    it.sim.add_fault("status", name="other-1", times=1)
    assert it.grant(1)
    with pytest.raises(Refused, match="other clusters hold 16"):
        it.grant(2)


def test_guess_about_a_foreign_record_is_not_kept(make):
    it = make(licences=2, pool_size=8 + 16 + 4)
    it.sim.plant("other-1", limit=16)
    it.sim.add_fault("status", name="other-1")
    assert it.grant(1)
    it.sim.clear_faults()
    it.service.sweeper.sweep()
    with pytest.raises(Refused, match="other clusters hold 16"):
        it.grant(2)


def test_release_goes_ahead_of_another_users_flood(it):
    it.grant(1)
    answer = it.hold_slurm()
    it.service.releases.queue.start()
    for job in range(1000, 4000):
        it.service.release_step(f"prod-{job}", "0", OWNER + 1)
    it.service.release_step("prod-1", "0", OWNER)
    wait_for(lambda: it.sent("PATCH"), "the release")
    assert it.service.health().queued_releases >= 3000
    answer.set()


def test_release_goes_ahead_of_those_of_its_owners_hung_record(it):
    it.grant_together([1, 2])
    it.sim.add_fault("hang", name="prod-1")
    it.service.releases.queue.start()
    for step in range(100):
        it.service.release_step("prod-1", str(step), OWNER)
    it.service.release_step("prod-2", "0", OWNER)
    wait_for(lambda: it.sent("PATCH", "prod-2"), "the release")


def test_releases_and_grants_go_on_after_threads_could_not_start(it, monkeypatch):
    it.service.releases.queue.start()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse_thread)
        for step in range(20):
            it.service.release_step(it.grant(1, step).name, str(step), OWNER)
    it.service.release_step("prod-1", "20", OWNER)
    wait_for(lambda: it.sent("PATCH") == 21, "every release")


@pytest.mark.parametrize("method", ["GET", "DELETE"])
@pytest.mark.usefixtures("impatient_with_fm")
def test_hung_records_stop_neither_the_sweep_nor_the_hints(make, method):
    it = make(cleanup_period=3600, fm_connections=2)
    it.grant_together(range(1, 7))
    hung = {"prod-1", "prod-2", "prod-3"}
    for name in hung:
        it.sim.add_fault("hang", name=name, method=method)
    for job in 4, 5, *((1, 2, 3) if method == "DELETE" else ()):
        it.slurm.set(job, "COMPLETED")
    it.service.start()
    wait_for(lambda: it.sim.jobs().keys() == {*hung, "prod-6"}, "the sweep", SECONDS)
    it.slurm.set(6, "COMPLETED")
    it.service.release_job(6)
    wait_for(lambda: it.sim.jobs().keys() == hung, "the hint to be acted on", SECONDS)
    assert "has yet to answer" in wait_for(lambda: it.service.health().sweep.error, "its end")


@pytest.mark.usefixtures("impatient_with_fm")
def test_hung_delete_does_not_keep_a_job_from_the_room_that_the_others_make(it):
    it.sim.pool = 8
    it.sim.plant_many(["prod-101", "prod-102"], limit=4)
    it.sim.add_fault("hang", name="prod-101")
    assert it.grant(1)


def test_retry_after_of_one_record_is_kept_to_and_pauses_no_other(make):
    it = make(Clock())
    it.sim.plant_many(["prod-101", "prod-102"])
    it.sim.add_fault("status", name="prod-101", retry_after=100)
    it.service.sweeper.sweep()
    it.sim.plant("prod-103")
    it.service.sweeper.sweep()
    assert (list(it.sim.jobs()), it.sent("DELETE", "prod-101")) == (["prod-101"], 1)


@pytest.mark.parametrize("lease", ["held", "run out"])
def test_job_id_that_goes_to_another_user_gets_a_new_record(make, lease):
    it = make(Clock())
    old = it.grant(1).token
    it.clock.time += 0 if lease == "held" else 3600
    it.slurm.set(1, owner=OWNER + 1)
    new = it.grant(1, uid=OWNER + 1).token
    assert old != new == it.sim.jobs()["prod-1"]["sessionToken"]
    with pytest.raises(Refused, match="has no job"):
        it.grant(1, 1)
    assert it.grant(1, 1, uid=OWNER + 1).token == new


def test_record_that_another_daemon_has_made_for_the_new_owner_is_kept(it):
    it.grant(1)
    it.sim.forget()
    token = it.sim.plant("prod-1")["sessionToken"]
    it.slurm.set(1, owner=OWNER + 1)
    assert (it.grant(1, uid=OWNER + 1).token, it.sent("DELETE")) == (token, 0)


@pytest.mark.usefixtures("impatient_with_slurm")
def test_stale_request_of_the_earlier_owner_neither_gets_nor_deletes_the_new_record(it):
    answer = it.hold_slurm()
    stale = it.begin(1)
    wait_for(lambda: it.slurm.queries, "the query")
    it.slurm.after_query = lambda: None
    it.slurm.set(1, owner=OWNER + 1)
    it.grant(1, uid=OWNER + 1)
    answer.set()
    assert (stale.outcome.exception(SECONDS).code, it.sent("DELETE")) == ("not_owner", 0)


def test_stranger_cannot_end_a_lease(make):
    it = make(Clock())
    it.grant(1)
    with pytest.raises(Refused, match="has no job"):
        it.grant(1, 0, OWNER + 1)
    assert it.service.grant_from_lease(it.request(1, 1))


@pytest.mark.usefixtures("impatient_with_slurm")
def test_a_slow_slurm_gets_no_more_queries_than_a_quick_one_while_the_pool_has_room(it):
    answer = it.hold_slurm()
    steps, under_way = [], it.service._registrar._pool._listings._in_flight
    for job in range(1, 5):
        listings = it.sent("GET", "/jobs/")
        steps.append(it.begin(job))
        wait_for(lambda before=listings: it.sent("GET", "/jobs/") > before, "a look at the pool")
        wait_for(lambda: not under_way, "its end, or the next job would share it")
        it.sim.plant(f"prod-{100 + job}")
    answer.set()
    assert all(step.outcome.result(SECONDS) for step in steps)
    assert it.slurm.queries <= len(steps)


def test_the_sweep_reads_other_clusters_quotas_so_that_no_job_has_to(make):
    it = make(licences=1)
    it.sim.plant_many([f"alps-{job}" for job in range(1, 401)], 1)
    it.sim.add_fault("status", name="alps-7", status=503)
    it.sweep()
    it.sim.clear_requests()
    assert all(it.grant(job) for job in (1, 2))
    assert not [request for request in it.sim.requests() if "alps" in request["path"]]


def test_a_requeued_jobs_dead_record_does_not_keep_its_new_run_out_of_a_full_share(make):
    it = make(pool_share=4)
    it.grant(1)
    it.slurm.set(1, restarts=1)
    assert it.grant(1, restart_hint=1).name == "prod-1-r1"
    assert list(it.sim.jobs()) == ["prod-1-r1"]


@pytest.mark.parametrize(("seconds", "stays"), [(650, True), (670, False)])
def test_tasks_keep_their_record_for_as_long_as_slurm_lets_them_run(make, seconds, stays):
    it = make(completing_grace=0)
    it.slurm.kill_seconds = 600 + 60
    it.grant(1)
    it.slurm.set(1, "COMPLETING", end_time=(now := it.clock.wall_time()) - seconds)
    with patch.object(it.clock, "wall_time", lambda: now):
        it.sweep()
    assert bool(it.sim.jobs()) is stays
