"""The core as a site switches from Slurm's own plugin. tests/stock runs the real one."""

import threading
from types import SimpleNamespace

import pytest

from slingshot.core.grant import MAX_REQUESTS_PER_USER
from slingshot.core.service import Service
from slingshot.errors import Code, Refused, SlurmError
from slingshot.model import StepRequest
from slingshot.slurm.source import RECHECK_SECONDS
from tests.support.core import OWNER, Clock, MemorySlurm, config_for, refuse_thread


@pytest.fixture
def it(make_sim):
    sim, clock = make_sim(), Clock()
    slurm = MemorySlurm(runtime=clock)
    core = Service(config_for(sim), clock, slurm=slurm)
    slurm.set(1)
    slurm.stock_plugin_active = True
    core.sweeper.sweep()
    slurm.cluster_reads = 0

    def ask(step):
        return core.set_up(StepRequest(1, str(step), OWNER, 2), 3).outcome

    return SimpleNamespace(**locals())


def is_refused(outcome):
    error = outcome.exception(30)
    return isinstance(error, Refused) and error.code == Code.STOCK_PLUGIN


def test_the_first_step_after_the_change_is_granted_without_a_sweep(it):
    it.slurm.stock_plugin_active = False
    assert it.ask(0).result(30).name == "prod-1"
    it.clock.time += RECHECK_SECONDS
    assert it.ask(1).result(30).name == "prod-1"
    assert it.slurm.cluster_reads == 1


def test_refused_steps_cost_slurm_one_query_a_second_and_the_fm_nothing(it):
    it.sim.clear_requests()
    for reads in 1, 2:
        assert all(is_refused(it.ask(step)) for step in range(50))
        assert it.slurm.cluster_reads == reads
        it.clock.time += RECHECK_SECONDS
    assert (it.slurm.queries, it.sim.requests()) == (0, [])


def test_the_refusal_stands_while_no_thread_can_start(it, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(it.clock, "spawn", refuse_thread)
        assert all(is_refused(it.ask(step)) for step in range(MAX_REQUESTS_PER_USER + 1))
    it.slurm.stock_plugin_active = False
    assert it.ask(0).result(30).name == "prod-1"


def test_steps_share_a_slow_query_and_hold_no_thread(it, monkeypatch):
    answer, read = threading.Event(), it.slurm._read_cluster
    monkeypatch.setattr(it.slurm, "_read_cluster", lambda: answer.wait(30) and read())
    it.slurm.stock_plugin_active = False
    first = it.ask(0)
    it.clock.time += 2 * RECHECK_SECONDS
    second = it.ask(1)
    assert not first.done()
    answer.set()
    assert first.result(30).token == second.result(30).token
    assert it.slurm.cluster_reads == 1


def test_the_refusal_stands_while_slurm_cannot_say(it, monkeypatch):
    def fail():
        raise SlurmError("slurmctld is down")

    monkeypatch.setattr(it.slurm, "_read_cluster", fail)
    assert is_refused(it.ask(0))


@pytest.mark.parametrize(
    ("active", "older", "licensed", "stays"),
    [
        (False, True, False, True),
        (True, False, False, True),
        (True, False, True, True),
        (False, False, False, False),
        (False, True, True, False),
    ],
)
def test_the_plain_name_stays_while_slurms_plugin_may_use_it(it, active, older, licensed, stays):
    it.slurm.stock_plugin_active = active
    it.slurm.older_than_settings = {1} if older else set()
    it.slurm.set(1, restarts=2, licences=int(licensed))
    it.sim.plant_many(["prod-1", "prod-1-r1", "prod-1-r2"])
    it.core.sweeper.sweep()
    assert set(it.sim.jobs()) == {"prod-1-r2"} | ({"prod-1"} if stays else set())

    it.slurm.set(1, "COMPLETED", restarts=2)
    it.core.sweeper.sweep()
    assert set(it.sim.jobs()) == ({"prod-1"} if active else set())
