"""What the daemon's background checks conclude, and what they cost the FM and Slurm."""

import asyncio
import time

import pytest

from slingshot.core.service import Service
from slingshot.daemon.monitor import silence
from slingshot.daemon.monitor.readiness import Check, Readiness
from slingshot.model import Mode
from slingshot.slurm import large_steps
from slingshot.slurm.plugstack import PluginSettings
from tests.support.core import Clock, MemorySlurm, config_for


@pytest.fixture
def sim(make_sim):
    return make_sim()


@pytest.fixture
def slurm():
    return MemorySlurm()


@pytest.fixture
def service(sim, slurm):
    return Service(config_for(sim), slurm=slurm)


@pytest.fixture
def count(service, sim):
    """Sweeps. Gives the others' usage, and how many records were read."""

    def run():
        sim.clear_requests()
        service.sweeper.sweep()
        reads = sum(bool(request["path"].partition("/jobs/")[2]) for request in sim.requests())
        return service.sweeper.others, reads

    return run


def test_other_clusters_are_summed_at_a_bounded_cost(sim, count):
    sim.plant_many([f"alps-{job}" for job in range(1, 31)], 136)
    assert count() == ((30, 4080, 0), 30)
    assert count() == ((30, 4080, 0), 4)
    sim.forget("alps-1")
    sim.plant("alps-2", 1)
    assert [count() for _ in range(8)][-1] == ((29, 4080 - 136 - 135, 0), 4)


@pytest.mark.parametrize("status", [403, 500, 503])
def test_an_unreadable_record_hides_no_other_and_is_no_error_of_ours(sim, service, count, status):
    events = []
    service.events.subscribers.append(lambda event: events.append(type(event).__name__))
    sim.plant_many(["flux-a", "alps-1", "alps-2"], 10)
    sim.add_fault("status", name="flux-a", status=status)
    assert count()[0] == (3, 20, 1)
    sim.clear_faults()
    assert count()[0] == (3, 30, 0)
    assert set(events) == {"Swept"}


def test_a_failing_fabric_manager_is_spared(sim, count):
    sim.plant_many([f"alps-{job}" for job in range(1, 201)])
    sim.add_fault("status", route="job", status=503)
    usage, reads = count()
    assert usage == (200, 0, 200)
    assert reads <= 12 + 16  # and those that were under way by then
    sim.clear_faults()
    sim.add_fault("status", route="job", status=429, retry_after=30)
    assert count()[1] <= 3 + 16
    assert count()[1] == 0


class Site(Clock):
    """Each job has an owner, and may have a large step."""

    def __init__(self, service, monkeypatch):
        self.owners, self.steps, self.requests, self.queries = {}, {}, 0, 0
        self.plugin = PluginSettings()
        self.silence = silence.Silence(service, lambda: self.requests, lambda: self.plugin, self)
        monkeypatch.setattr(large_steps, "running_jobs", lambda _: self._ask(self.owners))
        monkeypatch.setattr(large_steps, "latest_start", lambda j, _: self._ask(self.steps[j]))
        self.check()

    def wall_time(self):
        return self.time

    def _ask(self, answer):
        self.queries += 1
        return answer

    def start_steps(self, owners):
        self.owners |= owners
        self.steps |= dict.fromkeys(owners, self.time + 1)

    def check(self):
        """Gives the users counted, and the questions to Slurm."""
        self.time, self.queries = self.time + 300, 0
        self.silence.check()
        return self.silence.users, self.queries


@pytest.fixture
def site(service, monkeypatch):
    return Site(service, monkeypatch)


def test_silence_counts_users_at_a_bounded_cost_and_forgets_them(site):
    site.start_steps(dict.fromkeys(range(1, 1000), 7))
    assert [site.check(), site.check()] == [(1, 2), (1, 1)]
    site.start_steps({job: job for job in range(1000, 2000)})
    assert [site.check() for _ in range(4)] == [(5, 5), (9, 5), (13, 5), (13, 0)]
    site.owners.clear()
    site.time += silence.REMEMBER_SECONDS
    assert site.check() == (0, 1)


def test_any_request_ends_the_silence_and_earlier_steps_never_count(site):
    site.start_steps({1: 1, 2: 2, 3: 3})
    assert site.check() == (3, 4)
    site.requests += 1
    assert site.silence.users == 0
    assert [site.check() for _ in range(3)] == [(0, 0), (0, 0), (0, 4)]


def test_a_site_where_users_opt_in_is_never_silent(site):
    site.plugin = PluginSettings(default=Mode.OFF)
    site.start_steps({1: 1, 2: 2, 3: 3})
    assert site.check() == (0, 0)


def test_an_idle_daemon_sees_from_the_records_that_another_is_asked(site, service, sim, slurm):
    site.start_steps({1: 1, 2: 2})
    assert site.check() == (2, 3)
    slurm.set(3)
    sim.plant("prod-3")
    service.sweeper.sweep()
    assert [site.check(), site.check()] == [(0, 0), (0, 0)]
    site.start_steps({3: 3})
    assert site.check() == (0, 3)


def test_readiness_from_the_start_to_a_stuck_daemon(service, slurm, monkeypatch):
    readiness = Readiness(service)
    assert list(readiness.problems()) == [Check.ALIVE, Check.AUTH, Check.SWEEP]
    monkeypatch.setattr("slingshot.daemon.monitor.readiness.repeat", lambda *_: None)

    async def start():
        readiness.start()

    service.sweeper.sweep()
    asyncio.run(start())
    assert list(readiness.problems()) == [Check.AUTH]
    slurm.stock_plugin_active = True
    service.sweeper.sweep()
    assert list(readiness.problems()) == [Check.AUTH], "a trial is no fault"
    later = time.monotonic() + 121
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert "restart it" in readiness.why_not_alive()
    assert "overdue" in readiness.problems()[Check.SWEEP]
