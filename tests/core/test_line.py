"""Steps that wait in the daemon's line: for what, in which order, and at what cost."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from slingshot import Collectives
from slingshot.core.context import Pause
from slingshot.errors import Code, FabricError, Refused, SlurmSetupError, code_of, is_passing
from slingshot.model import NEXT_STEP, Wait
from tests.support.core import OWNER, SECONDS, Clock, CoreSite, run_due
from tests.support.waiting import wait_for

PAUSE = Pause("new firmware", 0, 0)
LONG = Wait(left=3600)


@pytest.fixture
def start(make_sim, monkeypatch):
    monkeypatch.setattr("slingshot.core.line.RETURN_SECONDS", 0)
    sites = []

    def start(**settings):
        sites.append(site := CoreSite(make_sim(), cleanup_period=3600, **settings))
        site.service.start()
        wait_for(lambda: site.service.health().sweep.last_good, "the first sweep")
        return site

    yield start
    for site in sites:
        site.close()


def hold(site, job, cause, spent=0, **details):
    """`spent` is in minutes, so that the time between two calls cannot change their order."""
    return site.service.hold(site.request(job, wait=Wait(60 * spent, 3600, cause), **details))


@contextmanager
def no_turns(site):
    site.service.line.turns.stop()
    yield
    site.service.line.turns.start()


def heard(site, waiter):
    """The record's name, or else the code of the refusal."""
    waiter.outcome.exception(SECONDS)
    try:
        return site.service.end_hold(waiter).name
    except (Refused, FabricError) as error:
        return code_of(error)


def break_fm(site, status=503):
    site.sim.add_fault("status", status=status)
    site.service.outage.suspect()
    wait_for(lambda: site.service.outage.error, "the outage to be known")


def wait_for_polls(site, count=2):
    before = site.slurm.queries
    wait_for(lambda: site.slurm.queries >= before + count, "the line to ask Slurm")


@pytest.mark.parametrize("status", [500, 503])
def test_in_an_outage_they_cost_no_thread_and_no_request_and_then_go_in_order(start, status):
    site = start()
    break_fm(site, status)
    site.sim.clear_requests()
    threads = threading.active_count()
    waiters = {job: hold(site, job, Code.FM_ERROR, spent=job) for job in range(1, 101)}
    wait_for_polls(site)
    assert threading.active_count() <= threads + 5
    assert {r["path"].rpartition("/")[2] for r in site.sim.requests()} <= {"prod-4294967295", ""}
    assert [one.job for one in site.service.line.waiting()] == list(range(100, 0, -1))

    tried, set_up = [], site.service._grants.set_up
    site.service._grants.set_up = lambda asked, *rest: (
        tried.append(asked.job) or set_up(asked, *rest)
    )
    site.sim.clear_faults()
    assert all(heard(site, waiter) == f"prod-{job}" for job, waiter in waiters.items())
    assert list(dict.fromkeys(tried)) == list(range(100, 0, -1))
    assert site.service.line.waiting() == []


def test_a_recovering_fm_gets_only_a_few_at_once(start, monkeypatch):
    monkeypatch.setattr("slingshot.core.line.MAX_GAP_SECONDS", 0.01)
    site = start(fm_timeout=600)
    site.sim.add_fault("hang", method="GET", route="job")
    for job in range(1, 41):
        hold(site, job, Code.FM_ERROR, spent=100 - job)

    def asked_for():
        return {job for job in range(1, 41) if site.service.runs.get(job)}

    wait_for(lambda: len(asked_for()) >= 16, "the first tries")
    wait_for_polls(site)
    assert asked_for() == set(range(1, 17))


def test_room_goes_to_whoever_began_to_wait_first_and_not_to_a_newcomer(start):
    site = start(pool_share=8)
    site.grant(1), site.grant(2)
    with no_turns(site):
        later, earlier = hold(site, 4, Code.POOL_FULL, 10), hold(site, 3, Code.POOL_FULL, 20)
    with pytest.raises(Refused, match=r"2 step\(s\) began to wait for room earlier"):
        site.grant(5, wait=LONG)
    wait_for(lambda: earlier.job.failures >= 2, "the first in line to look for room")
    assert not later.job.failures

    site.slurm.set(1, "COMPLETED")
    assert heard(site, earlier) == "prod-3"
    assert not later.outcome.done()
    site.slurm.set(3, "COMPLETED")
    assert heard(site, later) == "prod-4"


@pytest.mark.parametrize(("ended", "served"), [([1], "prod-4"), ([1, 2], "prod-3")])
def test_a_smaller_step_passes_only_one_that_does_not_fit(start, ended, served):
    site = start(pool_share=8, hwcoll_max_addrs_per_job=8)
    site.grant(1), site.grant(2)
    for job in ended:
        site.slurm.set(job, "COMPLETED")
    large = hold(site, 3, Code.POOL_FULL, spent=20, require=True, addrs=8)
    small = hold(site, 4, Code.POOL_FULL, spent=10)
    first, other = (small, large) if served == "prod-4" else (large, small)
    assert (heard(site, first), other.outcome.done()) == (served, False)


def test_a_jobs_other_steps_need_no_room_once_it_has_its_record(start):
    site = start(pool_share=4)
    site.grant(1)
    first, _, again = (
        hold(site, job, Code.POOL_FULL, spent, step=step)
        for job, step, spent in [(2, 0, 30), (3, 0, 20), (2, 1, 10)]
    )
    site.slurm.set(1, "COMPLETED")
    assert heard(site, first) == heard(site, again) == "prod-2"


def test_the_last_try_gives_way_to_nobody(start):
    site = start(pool_share=8, hwcoll_max_addrs_per_job=8)
    site.grant(1)
    hold(site, 2, Code.POOL_FULL, spent=600, require=True, addrs=8)
    assert site.grant(3, wait=Wait(300, 0, Code.POOL_FULL)).name == "prod-3"


def test_a_licensed_job_does_not_wait_behind_those_that_want_the_open_share(start):
    site = start(pool_size=8)
    site.slurm.licence_count = 1
    site.sweep()
    site.grant(1)
    waiter = hold(site, 2, Code.POOL_FULL, spent=60)
    wait_for(lambda: waiter.job.is_covered is False, "Slurm's word on the job")
    site.slurm.set(3, licences=1)
    assert site.grant(3, wait=LONG).name == "prod-3"
    assert not waiter.outcome.done()


def test_a_newcomer_queues_behind_those_that_an_outage_has_held_up(make_sim):
    site = CoreSite(make_sim())  # not started, so the line stands still
    hold(site, 1, Code.FM_ERROR, spent=60)
    with pytest.raises(Refused) as caught:
        site.grant(2, wait=LONG)
    assert caught.value.code == Code.QUEUED
    assert site.grant(3).name == "prod-3"  # `auto` waits for nobody
    assert site.grant(3, 1, wait=LONG).name == "prod-3"


def test_after_a_restart_the_line_forms_again_before_anybody_is_served(make_sim):
    site = CoreSite(make_sim(), Clock())
    for job, spent in (1, 10), (2, 30), (3, 20):
        with pytest.raises(Refused, match="has kept waiting"):
            site.grant(job, wait=Wait(spent, 100, "no_daemon"))
        hold(site, job, Code.QUEUED, spent)
        site.clock.time += 0.5
        run_due(site.service.line.turns)
    assert (site.slurm.queries, site.sim.jobs()) == (0, {})
    site.clock.time += 0.5
    run_due(site.service.line.turns)
    assert list(wait_for(site.sim.jobs, "the first to be served")) == ["prod-2"]
    site.close()


@pytest.mark.parametrize("reads", [1, 2, 3])
@pytest.mark.parametrize(
    ("source", "trouble", "cause"),
    [
        ("slingshot.core.context.Context.pause", PAUSE, Code.PAUSED),
        ("slingshot.core.outage.Outage.error", Refused(Code.FM_ERROR, "down"), Code.FM_ERROR),
    ],
    ids=["pause", "outage"],
)
def test_trouble_that_ends_during_a_turn_lets_nobody_pass(
    make_sim, monkeypatch, source, trouble, cause, reads
):
    site = CoreSite(make_sim(), Clock())
    for job in 1, 2, 3, 4:
        hold(site, job, cause, spent=10 - job)
    answers = iter([trouble] * reads)
    monkeypatch.setattr(source, property(lambda _: next(answers, None)))
    tried = []
    site.service.line._try = tried.append
    for _ in range(reads + 1):
        site.clock.time += 3
        run_due(site.service.line.turns)
    assert tried[0].request.job == 1
    site.close()


def test_a_request_that_is_overdue_on_arrival_costs_no_try(make_sim):
    site = CoreSite(make_sim())
    with pytest.raises(Refused, match="has kept waiting"):
        site.service.set_up(site.request(1, wait=LONG), 3, spent=3)
    assert (site.slurm.queries, site.sim.requests()) == (0, [])


def test_a_job_that_turns_out_too_small_waits_no_longer(start):
    site = start()
    site.service.set_pause(PAUSE)
    site.slurm.set(1, nodes=1)
    assert hold(site, 1, Code.PAUSED).outcome.result(SECONDS) is None


def test_bad_records_at_the_front_hold_up_nobody(start, monkeypatch):
    monkeypatch.setattr("slingshot.core.line.MAX_GAP_SECONDS", 0.05)
    site = start()
    for job in range(1, 9):
        site.sim.add_fault("status", status=400, name=f"prod-{job}")
        hold(site, job, Code.FM_ERROR, spent=100)
    assert heard(site, hold(site, 9, Code.FM_ERROR)) == "prod-9"
    assert len(site.service.line.waiting()) == 8


def test_a_bad_records_failures_count_for_all_its_steps_and_their_later_holds(start):
    site = start()
    site.sim.add_fault("status", status=400, name="prod-1")
    old = hold(site, 1, Code.FM_ERROR, spent=100)
    wait_for(lambda: old.job.failures >= 2, "the record to fail twice")
    for step in range(400):
        hold(site, 1, Code.FM_ERROR, spent=100, step=step)
    site.service.line.leave(old)
    assert heard(site, hold(site, 2, Code.FM_ERROR)) == "prod-2"


def test_steps_that_a_lease_serves_are_not_paced(make_sim):
    site = CoreSite(make_sim(), Clock())
    site.clock.time += 10
    site.grant(1)
    waiters = [hold(site, 1, Code.QUEUED, 9 - step, step=step) for step in range(1, 6)]
    site.clock.time += 0.2
    for _ in waiters:
        site.clock.time += 0.02
        run_due(site.service.line.turns)
    assert [waiter.outcome.done() for waiter in waiters] == [True] * 5


def test_in_a_pause_a_job_with_a_record_is_served_without_a_lease(start):
    site = start(check_every_step="yes")
    site.grant(1)
    site.service.set_pause(PAUSE)
    assert heard(site, hold(site, 1, Code.PAUSED, step=1)) == "prod-1"


def test_an_outage_that_was_met_while_slurm_was_silent_is_probed_too(start):
    site = start()
    site.sim.add_fault("status", status=503)
    site.slurm.set(1)
    released = threading.Event()
    site.slurm.after_query = lambda: released.wait(SECONDS)
    try:
        site.service.set_up(site.request(1, wait=LONG), SECONDS)
        wait_for(lambda: site.service.outage.seconds_down, "a probe", SECONDS / 2)
    finally:
        released.set()


def test_a_grant_ends_an_outage_that_only_the_probe_has_seen(start):
    site = start()
    site.sim.add_fault("status", status=429, retry_after=120, name="prod-4294967295")
    site.service.outage.suspect()
    wait_for(lambda: site.service.outage.seconds_down, "a probe")
    site.service.outage.timer.stop()
    wait_for(lambda: not site.service.outage.timer.active, "the probe to end")
    site.grant(1)
    assert (site.service.outage.error, site.service.outage.seconds_down) == (None, 0)


def test_an_fm_that_refuses_the_probes_name_is_up(start):
    site = start()
    site.sim.add_fault("status", status=400, name="prod-4294967295")
    assert site.service.outage.check().exception(SECONDS) is None


def test_a_step_hears_of_each_new_cause(start):
    site = start()
    break_fm(site)
    waiter = hold(site, 1, Code.FM_ERROR)
    site.service.set_pause(PAUSE)
    assert heard(site, waiter) == Code.PAUSED
    waiter = hold(site, 1, Code.PAUSED)
    site.sim.clear_faults()
    wait_for(lambda: not site.service.outage.error, "the outage to end")
    assert not waiter.outcome.done()
    site.service.set_pause(None)
    assert heard(site, waiter) == "prod-1"


def test_nobody_tries_while_slurm_is_down(start):
    site = start()
    site.slurm.down = True
    site.service.set_pause(PAUSE)
    waiters = [hold(site, job, Code.PAUSED) for job in range(1, 7)]
    wait_for_polls(site)
    site.sim.clear_requests()
    site.service.set_pause(None)
    wait_for_polls(site)
    assert not any(site.service.runs.get(job) for job in range(1, 7))
    site.slurm.down = False
    assert [heard(site, waiter) for waiter in waiters] == [f"prod-{job}" for job in range(1, 7)]


def test_the_wait_ends_with_the_job_and_is_only_for_its_owner(start):
    site = start()
    site.service.set_pause(PAUSE)
    own = hold(site, 1, Code.PAUSED)
    assert heard(site, hold(site, 1, Code.PAUSED, uid=OWNER + 1)) == Code.NOT_OWNER
    site.slurm.set(1, "COMPLETING")
    assert heard(site, own) == Code.NOT_RUNNING


def test_one_user_cannot_fill_the_line(make_sim):
    site = CoreSite(make_sim())
    site.service.line.capacity = 8
    waiters = [hold(site, job, Code.PAUSED) for job in range(1, 5)]
    with pytest.raises(Refused, match="already has 4 steps waiting"):
        hold(site, 5, Code.PAUSED)
    site.service.line.leave(waiters[0])
    hold(site, 5, Code.PAUSED)
    hold(site, 6, Code.PAUSED, uid=OWNER + 1)


def test_a_lease_serves_a_step_that_may_wait_in_a_pause_but_not_in_an_outage(start):
    site = start()
    token = site.grant(1).token
    break_fm(site)
    assert not site.service.grant_from_lease(site.request(1, 1, wait=LONG))
    step = site.begin(1, 1, wait=LONG)
    wait_for(lambda: step.last_error, "its request to fail")
    step.deadline.seconds = 0
    with pytest.raises(FabricError):
        site.service.answer(step)
    assert site.grant(1, 2).token == token
    site.service.set_pause(PAUSE)
    assert site.grant(1, 3, wait=LONG).token == token


def test_the_wait_ends_with_a_lease_that_serves_only_the_step_that_waited(make_sim):
    site = CoreSite(make_sim(), Clock())
    for job in 1, 2:
        site.grant(job, NEXT_STEP, wait=LONG)
    at_once = site.service.grant_from_lease
    assert at_once(site.request(1, 5, wait=LONG._replace(is_ready=True)))
    assert at_once(site.request(1, NEXT_STEP, wait=LONG))
    # Each of these could be the first step of a requeued job.
    assert not at_once(site.request(1, 0))
    assert not at_once(site.request(2, NEXT_STEP, wait=LONG))
    assert not at_once(site.request(2, 0))


def test_a_run_keeps_the_threshold_that_it_was_registered_under(make_sim, tmp_path):
    site = CoreSite(make_sim(), state_dir=tmp_path)
    site.slurm.set(1, nodes=4)
    site.grant(1)
    site.service.ledger.save()
    site.config = replace(site.config, hwcoll_num_nodes=8)
    site.restart()
    collectives = Collectives(site.config, _service=site.service)
    assert collectives.setup_step(1, 1, uid=OWNER, nodes=2).min_nodes == 2
    assert collectives.setup_step(1, 2, uid=OWNER, nodes=1) is None
    site.slurm.set(2, nodes=4)
    assert collectives.setup_step(2, 0, uid=OWNER, nodes=4) is None


def test_a_broken_installation_is_not_waited_for():
    assert not is_passing(SlurmSetupError("squeue is missing"))


def test_the_python_class_waits_only_if_asked_to(start):
    site = start()
    collectives = Collectives(site.config, _service=site.service)
    site.slurm.set(1)
    site.service.set_pause(PAUSE)
    for wait in 0, 0.3:
        with pytest.raises(Refused, match="new firmware"):
            collectives.setup_step(1, 0, uid=OWNER, nodes=2, wait=wait)
    with pytest.raises(Refused, match="has no job 2"):
        collectives.setup_step(2, 0, uid=OWNER, nodes=2, wait=3600)
    with pytest.raises(Refused, match="from 0 to 86400"):
        collectives.setup_step(1, 0, uid=OWNER, nodes=2, wait=float("nan"))
    with ThreadPoolExecutor() as threads:
        grant = threads.submit(collectives.setup_step, 1, 0, uid=OWNER, nodes=2, wait=SECONDS)
        wait_for(site.service.line.waiting, "the step to wait")
        site.service.set_pause(None)
        assert grant.result().token == site.token("prod-1")
