"""A grant or a hint prompts a look for dead steps, at a bounded rate."""

import threading

import pytest

from slingshot.core.run import SUSPECT_AFTER_SECONDS
from slingshot.core.service import Service
from slingshot.model import StepRequest
from slingshot.probe import create_multicast
from tests.support.core import OWNER, Clock, MemorySlurm, config_for, run_due
from tests.support.waiting import wait_for

ASYNC = "run-0123456789abcdef"


class SlurmWithSteps(MemorySlurm):
    def __init__(self, runtime):
        super().__init__(runtime=runtime)
        self.ended, self.step_queries, self.during_step_query = set(), 0, lambda: None

    def ended_steps(self, steps, jobs):
        self.step_queries += 1
        self.during_step_query()
        return {job: numbers & self.ended for job, numbers in steps.items()}


class Site:
    """No queue is started, so only `wait` makes the looks between grants happen."""

    def __init__(self, sim):
        self.sim, self.clock = sim, Clock()
        self.slurm = SlurmWithSteps(self.clock)
        self.slurm.set(1)
        self.restart()

    def restart(self):
        config = config_for(self.sim, cleanup_period=3600, hwcoll_addrs_per_job=16)
        self.service = Service(config, self.clock, slurm=self.slurm)

    def grant(self, step):
        return self.service.grant(StepRequest(1, str(step), OWNER, 2), 60)

    def hold(self, step, as_step=None):
        """The step is granted, and takes an address."""
        variables = self.grant(step).environment()
        create_multicast(variables | {"FI_CXI_COLL_JOB_STEP_ID": str(as_step or step)})

    def release(self, step):
        self.service.release_step("prod-1", str(step), OWNER)
        run_due(self.service.releases.queue)

    def held(self):
        return {int(key) for key, used in self.sim.jobs()["prod-1"]["jobSteps"].items() if used}

    def reads(self):
        return sum(request["method"] == "GET" for request in self.sim.requests())

    def wait(self, seconds):
        for _ in range(round(seconds * 8)):
            self.clock.time += 1 / 8
            run_due(self.service.queue.names)


@pytest.fixture
def it(make_sim):
    site = Site(make_sim())
    yield site
    site.service.stop(0)


@pytest.mark.parametrize("just_before", ["nothing", "a sweep", "a restart"])
def test_the_next_grant_first_frees_what_slurm_says_has_ended(it, just_before):
    it.hold(0)
    it.hold(1)
    it.wait(100)
    if just_before == "a sweep":
        it.service.sweeper.sweep()
    elif just_before == "a restart":
        it.restart()
    it.slurm.ended = {0}
    it.wait(1)
    assert it.held() == {0, 1}
    it.grant(2)
    assert it.held() == {1}


def test_steps_that_start_together_all_wait_for_the_look_but_not_for_ever(it):
    it.hold(0)
    it.wait(5)
    it.slurm.during_step_query = (answer := threading.Event()).wait
    steps = [it.service.set_up(StepRequest(1, "1", OWNER, 2), 60)]
    wait_for(lambda: it.slurm.step_queries, "the look")
    request = StepRequest(1, "2", OWNER, 2)
    assert not it.service.grant_from_lease(request)
    steps.append(it.service.set_up(request, 60))
    it.clock.time += 1.9
    assert all(map(it.service.seconds_left, steps))
    it.clock.time += 0.2
    assert not any(map(it.service.seconds_left, steps))
    assert all(map(it.service.answer, steps))
    answer.set()


def test_a_step_that_was_young_at_the_next_grant_is_looked_at_later(it):
    it.hold(0)
    it.slurm.ended = {0}
    it.grant(1)
    assert it.held() == {0}
    it.wait(SUSPECT_AFTER_SECONDS)
    assert it.held() == set()


def test_steps_that_are_released_cost_no_query(it):
    it.hold(0)
    it.sim.clear_requests()
    before = it.slurm.queries
    for step in range(1, 68):
        if step >= 8:
            it.release(step - 8)
        if step < 60:
            it.hold(step)
        it.wait(0.25)
    it.wait(60)
    assert (it.slurm.queries - before, it.slurm.step_queries, it.reads()) == (0, 0, 0)


def test_an_old_step_without_addresses_costs_one_get_and_no_query(it):
    it.grant(0)
    it.sim.clear_requests()
    for step in range(1, 20):
        it.grant(step)
        it.release(step)
        it.wait(1)
    assert (it.slurm.step_queries, it.reads()) == (0, 1)


def test_a_long_step_among_short_ones_is_asked_about_ever_more_rarely(it):
    it.hold(0)
    for step in range(1, 481):
        it.grant(step)
        it.release(step)
        it.wait(0.25)
    assert 8 <= it.slurm.step_queries <= 14


def test_a_hint_is_followed_until_there_is_evidence(it):
    it.grant(0)
    it.release(0)
    it.hold(ASYNC, as_step=5)
    it.service.step_ending(2, "prod-1", 5)  # another job's node
    it.wait(5)
    assert it.slurm.step_queries == 0
    it.service.step_ending(1, "prod-1", 5)
    it.slurm.down = True
    it.wait(2)
    it.slurm.down = False
    it.wait(2)
    assert it.slurm.step_queries
    assert it.held() == {5}
    it.slurm.ended = {5}
    it.wait(3)
    assert it.held() == set()
    assert not it.service.queue.names


def test_a_hint_without_evidence_waits_for_the_next_grant(it):
    it.hold(ASYNC, as_step=5)
    it.service.step_ending(1, "prod-1", 5)
    it.wait(100)
    assert not it.service.queue.names
    assert it.slurm.step_queries <= 12
    it.grant(ASYNC)
    it.slurm.ended = {5}  # a step manager shows that only once the new step exists
    it.wait(1)
    assert it.held() == set()


def test_a_sweep_tells_of_steps_from_before_a_restart(it):
    it.hold(0)
    it.restart()
    it.grant(1)
    it.service.sweeper.sweep()
    it.slurm.ended = {0}
    it.grant(2)
    it.wait(SUSPECT_AFTER_SECONDS + 1)
    assert it.held() == set()
