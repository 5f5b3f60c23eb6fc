"""The core while Slurm's own plugin serves jobs of 8 nodes. tests/stock runs the real one."""

from dataclasses import replace

import pytest

from slingshot.admin.release import Action, ManualRelease
from slingshot.errors import Code, Refused
from tests.support.core import CoreSite


@pytest.fixture
def make_trial(make_sim, tmp_path):
    sites = []

    def make(sim=None, **settings):
        (folder := tmp_path / f"state{len(sites)}").mkdir()
        site = CoreSite(sim or make_sim(), state_dir=folder, **settings)
        site.slurm.stock_plugin_active, site.slurm.stock_threshold = True, 8
        sites.append(site)
        return site

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def it(make_trial):
    return make_trial()


def refusal(site, *request, **details):
    with pytest.raises(Refused) as caught:
        site.grant(*request, **details)
    return caught.value


def changes(site):
    return [request for request in site.sim.requests() if request["method"] != "GET"]


def test_only_a_step_that_asks_is_served_even_from_a_lease(it):
    assert refusal(it, 1).code == Code.STOCK_PLUGIN
    assert it.grant(1, 1, is_chosen=True).token == it.token("prod-1")
    assert refusal(it, 1, 2).code == Code.STOCK_PLUGIN
    assert it.grant(1, 3, is_chosen=True).name == "prod-1"


@pytest.mark.parametrize(("nodes", "is_served"), [(7, True), (8, False), (9, False)])
def test_a_job_that_could_reach_its_threshold_is_left_to_it(it, nodes, is_served):
    it.slurm.set(1, nodes=nodes)
    if is_served:
        assert it.grant(1, is_chosen=True)
    else:
        assert "8 nodes or more" in str(refusal(it, 1, is_chosen=True))
    assert bool(it.sim.jobs()) == is_served


def test_without_a_threshold_it_serves_nobody_so_any_job_may_try(it):
    it.slurm.stock_threshold = 0
    it.slurm.set(1, nodes=1000)
    assert it.grant(1, is_chosen=True)


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETING", "COMPLETED", "PENDING", None])
def test_its_records_are_never_deleted_released_or_adopted(it, state):
    it.sim.plant("prod-1", steps={"0": [1]})
    it.slurm.set(1, nodes=8)
    it.slurm.ended_steps = lambda steps, jobs: dict(steps)
    it.sweep()
    if state:
        it.slurm.set(1, state, nodes=8, restarts=1, end_time=1)
    else:
        del it.slurm.rows[1]
    it.release(1)
    it.release(1, uid=0)
    it.sweep()
    assert (changes(it), it.service.ledger.entries) == ([], {})
    assert it.service.sweeper.health.records == 0
    assert it.service.sweeper.others.reserved == 4


def test_our_own_records_are_released_and_deleted(it):
    it.slurm.set(2, restarts=1)
    assert [it.grant(job, is_chosen=True).name for job in (1, 2)] == ["prod-1", "prod-2-r1"]
    it.release(1)
    assert it.sent("PATCH", "prod-1") == 1
    it.slurm.rows.clear()
    it.sweep()
    assert not it.sim.jobs()


def test_a_record_that_it_has_made_in_place_of_ours_is_kept(it):
    it.grant(1, is_chosen=True)
    it.sim.forget("prod-1")
    it.sim.plant("prod-1")
    it.slurm.set(1, "COMPLETED")
    it.sweep()
    assert "prod-1" in it.sim.jobs()


def test_the_record_of_a_job_that_has_shrunk_is_not_taken_over(it):
    it.sim.plant("prod-1")
    it.slurm.resized.add(1)
    assert refusal(it, 1, is_chosen=True).code == Code.STOCK_PLUGIN
    it.sweep()
    assert not it.service.ledger.entries


def test_a_second_daemon_serves_the_first_ones_job(it, make_trial):
    second = make_trial(it.sim)
    second.slurm.older_than_settings.add(1)  # as after `scontrol reconfigure`
    assert it.grant(1, is_chosen=True).token == second.grant(1, 1, is_chosen=True).token


@pytest.mark.parametrize(("share", "jobs"), [(None, 2), (16, 4)])
def test_we_take_a_tenth_of_the_pool_unless_a_share_is_set(make_trial, share, jobs):
    first = make_trial(pool_size=100, pool_share=share)
    second = make_trial(first.sim, pool_size=100, pool_share=share)
    second.slurm.rows = first.slurm.rows
    first.sim.plant("prod-50", limit=20)
    first.slurm.set(50, nodes=8)
    for job in range(1, jobs + 1):
        assert first.grant(job, is_chosen=True)
    for site in first, second:
        assert refusal(site, 9, is_chosen=True).code == Code.POOL_FULL


def test_the_switch_lifts_the_share_and_adopts_its_records(make_trial):
    it = make_trial(pool_size=20)
    it.sim.plant("prod-1")
    it.slurm.set(1, nodes=8)
    assert refusal(it, 2, is_chosen=True).code == Code.IMPOSSIBLE
    it.slurm.stock_plugin_active = False
    it.sweep()
    assert it.grant(2)
    assert {str(name) for name in it.service.ledger.entries} == {"prod-1", "prod-2"}


def test_a_step_that_sees_a_trial_begin_need_not_wait_for_a_sweep(it):
    it.slurm.stock_plugin_active = False
    it.sweep()
    it.slurm.stock_plugin_active = True
    it.slurm.set(1, nodes=8)
    assert refusal(it, 1, is_chosen=True, sees_trial=True).code == Code.STOCK_PLUGIN


@pytest.mark.parametrize("slurm_is_down", [False, True])
def test_not_even_force_deletes_its_records(it, slurm_is_down):
    it.sim.plant("prod-1")
    it.slurm.set(1, nodes=8)
    it.grant(2, is_chosen=True)
    it.service.ledger.save()
    it.slurm.down = slurm_is_down
    config = replace(it.config, state_dir=it.state_dir)

    def plan(target):
        _, decisions = ManualRelease(config, it.slurm, force=True).plan(target, lambda: None)
        return {one.name: one.action for one in decisions}

    assert plan(None) == {"prod-2": Action.DELETE}
    assert plan("prod-1") == {"prod-1": Action.REFUSE}
