"""When a lease answers at once, when it is confirmed first, and when it never answers."""

from dataclasses import replace

import pytest

from slingshot.errors import TryAgain
from slingshot.fabric import Fabric
from tests.support.core import SECONDS, Clock, CoreSite
from tests.support.waiting import wait_for


@pytest.fixture
def it(make_sim):
    site = CoreSite(make_sim(), Clock(), fm_timeout=600)
    site.first = site.grant(1)
    site.sim.clear_requests()
    yield site
    site.close()


def at_once(it, step):
    return bool(it.service.grant_from_lease(it.request(1, step)))


def test_it_answers_at_once_for_two_seconds_after_the_fms_last_word(it):
    it.clock.time += 2
    assert at_once(it, 1)
    it.clock.time += 0.1
    assert not at_once(it, 2)
    for step in 0, 1:
        it.release(1, step)
    it.clock.time += 2
    assert at_once(it, 3)
    assert (it.slurm.queries, it.sent("GET")) == (1, 0)


def test_a_release_whose_reply_shows_another_token_ends_it(it):
    it.sim.plant("prod-1")
    it.release(1)
    assert it.grant(1, 1).token == it.token("prod-1") != it.first.token


def test_a_404_to_a_release_ends_it_only_if_the_record_is_gone(it):
    it.sim.quirks = ["patch-noop-404"]
    it.release(1)
    assert [r["status"] for r in it.sim.requests() if r["method"] == "PATCH"] == [404]
    assert (at_once(it, 1), len(it.service.ledger.entries)) == (True, 1)
    it.sim.forget()
    it.release(1, 1)
    assert (at_once(it, 2), len(it.service.ledger.entries)) == (False, 0)


def test_after_a_quiet_spell_the_jobs_steps_share_one_confirmation(it):
    it.clock.time += 4
    answer = it.hold_slurm()
    steps = [it.begin(1, step) for step in range(1, 21)]
    answer.set()
    assert {step.outcome.result(SECONDS).token for step in steps} == {it.first.token}
    assert (it.slurm.queries, it.sent("GET")) == (2, 1)
    assert at_once(it, 21)


@pytest.mark.parametrize("is_slurm_slow", [False, True])
def test_a_record_that_the_fm_has_forgotten_is_made_again(it, is_slurm_slow):
    it.sim.forget()
    it.clock.time += 4
    answer = it.hold_slurm()
    steps = [it.begin(1, step) for step in range(1, 5)]
    if is_slurm_slow:
        wait_for(lambda: not it.service.runs.leased(), "the lease to end")
        it.clock.time += 1
        assert all(map(it.service.seconds_left, steps))
    answer.set()
    assert {step.outcome.result(SECONDS).token for step in steps} == {it.token("prod-1")}
    assert it.sent("POST") == 1


def test_a_requeue_that_gives_no_sign_is_noticed(it):
    it.slurm.set(1, restarts=1)
    it.clock.time += 2.1
    assert it.grant(1, 1).name == "prod-1-r1"


@pytest.mark.parametrize("silent", ["Slurm", "the fabric manager"])
def test_it_still_serves_if_no_confirmation_comes_in_250_ms(it, silent):
    answer = it.hold_slurm()
    if silent != "Slurm":
        answer.set()
        it.sim.add_fault("hang")
    it.clock.time += 30
    step = it.begin(1, 1)
    it.clock.time += 0.24
    assert it.service.seconds_left(step)
    it.clock.time += 0.02
    assert not it.service.seconds_left(step)
    assert it.service.answer(step).token == it.first.token
    answer.set()


@pytest.mark.parametrize("sign", ["step id", "restart count", "hint"])
def test_it_never_serves_after_a_sign_of_another_run(it, sign):
    it.slurm.down = True
    if sign == "hint":
        it.service.release_job(1)
    first = it.request(1, int(sign != "step id"), restart_hint=int(sign == "restart count"))
    for request in first, it.request(1, 2):
        with pytest.raises(TryAgain, match="slurmctld is down"):
            it.service.grant(request, 1)


def test_a_step_id_stays_used_however_many_steps_follow(it):
    assert all(at_once(it, step) for step in range(1, 3000))
    assert not at_once(it, 5)


def test_check_every_step_applies_as_soon_as_it_is_reloaded(it):
    it.service.reload(replace(it.config, check_every_step=True))
    it.slurm.set(1, restarts=1)
    assert it.grant(1, 1).name == "prod-1-r1"


def test_nothing_is_remembered_of_jobs_that_have_ended_or_never_were(it):
    for job in range(2, 12):
        it.grant(job)
        it.slurm.set(job, "COMPLETED")
    it.slurm.set(12, "PENDING")
    assert it.begin(12).outcome.exception(SECONDS)
    Fabric(it.config).delete("prod-2")
    it.sweep()
    assert [job for job in range(1, 13) if it.service.runs.get(job)] == [1]
    assert [name.job for name in it.service.ledger.entries] == it.service.runs.leased() == [1]
