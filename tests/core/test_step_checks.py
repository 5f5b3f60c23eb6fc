"""A grant or a hint prompts a look for dead steps, at a bounded rate."""

import pytest

from slingshot.core.service import Service
from slingshot.core.step_checks import SUSPECT_AFTER_SECONDS
from slingshot.model import StepRequest
from tests.support.core import OWNER, Clock, MemorySlurm, config_for
from tests.support.waiting import wait_for


class SlurmWithSteps(MemorySlurm):
    def __init__(self, runtime):
        super().__init__(runtime=runtime)
        self.ended, self.step_queries = set(), 0

    def ended_steps(self, steps, jobs):
        self.step_queries += 1
        return {job: numbers & self.ended for job, numbers in steps.items()}


class Site:
    """The queue of looks is not started, so only `wait` makes them happen."""

    def __init__(self, sim):
        self.sim, self.clock = sim, Clock()
        self.slurm = SlurmWithSteps(self.clock)
        self.service = Service(config_for(sim, cleanup_period=3600), self.clock, slurm=self.slurm)

    def grant(self, step, job=1):
        self.slurm.set(job)
        assert self.service.grant(StepRequest(job, str(step), OWNER, 2), 60)

    def hold(self, *steps, job=1):
        """Makes the job's record, with an address for each of these steps."""
        self.sim.plant(f"prod-{job}", steps={str(step): [job * 200 + step] for step in steps})

    def held(self):
        return {int(key) for key, used in self.sim.jobs()["prod-1"]["jobSteps"].items() if used}

    def wait(self, seconds):
        checks = self.service.step_checks
        for _ in range(round(seconds * 8)):
            self.clock.time += 1 / 8
            if checks.queue.submit_due():
                wait_for(lambda: not checks.workers.busy, "the looks to end")


@pytest.fixture
def it(make_sim):
    site = Site(make_sim())
    yield site
    site.service.stop(0)


def test_the_next_grant_frees_only_what_slurm_says_has_ended(it):
    it.hold(0, 1)
    it.grant(0)
    it.grant(1)
    it.wait(100)
    it.slurm.ended = {0}
    it.wait(100)
    assert it.held() == {0, 1}
    it.grant(2)
    assert it.held() == {0, 1}
    it.wait(0.25)
    assert it.held() == {1}


def test_steps_that_are_released_cost_no_query(it):
    it.hold(*range(120))
    it.grant(0)
    it.sim.clear_requests()
    before = it.slurm.queries
    for step in range(1, 128):
        if step >= 8:
            it.service.release_step("prod-1", str(step - 8), OWNER)
        if step < 120:
            it.grant(step)
        it.wait(0.25)
    it.wait(60)
    assert (it.slurm.queries - before, it.slurm.step_queries, it.sim.requests()) == (0, 0, [])


def test_an_old_step_without_addresses_costs_one_get_and_no_query(it):
    it.grant(0)
    it.wait(SUSPECT_AFTER_SECONDS)
    it.sim.clear_requests()
    for step in range(1, 20):
        it.grant(step)
        it.service.release_step("prod-1", str(step), OWNER)
        it.wait(2)
    assert (it.slurm.step_queries, len(it.sim.requests())) == (0, 1)


def test_a_long_step_among_short_ones_is_asked_about_ever_more_rarely(it):
    it.hold(0)
    it.grant(0)
    for step in range(1, 481):
        it.grant(step)
        it.service.release_step("prod-1", str(step), OWNER)
        it.wait(0.25)
    assert 8 <= it.slurm.step_queries <= 14


def test_many_jobs_share_four_looks_a_second(it):
    for job in range(1, 21):
        it.hold(0, job=job)
        it.grant(0, job)
    it.wait(SUSPECT_AFTER_SECONDS)
    for job in range(1, 21):
        it.grant(1, job)
    it.wait(2)
    assert it.slurm.step_queries == 8
    it.wait(10)
    assert it.slurm.step_queries == 20


def test_a_hint_is_followed_until_there_is_evidence(it):
    it.hold(5)
    it.grant("run-0123456789abcdef")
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
    it.wait(2)
    assert it.held() == set()
    it.wait(2)
    assert not it.service.step_checks.queue


def test_a_hint_without_evidence_waits_for_the_next_grant(it):
    it.hold(5)
    it.grant("run-0123456789abcdef")
    it.service.step_ending(1, "prod-1", 5)
    it.wait(100)
    assert not it.service.step_checks.queue
    assert it.slurm.step_queries <= 12
    it.slurm.ended = {5}
    it.grant(6)
    it.wait(0.25)
    assert it.held() == set()


def test_a_sweep_tells_of_steps_from_before_a_restart(it):
    it.hold(0)
    it.slurm.set(1)
    it.service.sweeper.sweep()
    it.slurm.ended = {0}
    it.grant(1)
    it.wait(SUSPECT_AFTER_SECONDS + 1)
    assert it.held() == set()
