"""A record is read before a release, until the job has been seen to use an address."""

import pytest

from slingshot.core import use
from slingshot.events import InUse
from slingshot.probe import create_multicast
from tests.support.core import SECONDS, Clock, CoreSite
from tests.support.waiting import wait_for


@pytest.fixture
def it(make_sim, pki, monkeypatch):
    monkeypatch.setattr(use, "HEAD_START_SECONDS", SECONDS)
    site = CoreSite(make_sim(), Clock(), fm_timeout=600, task_cacert=pki.ca)
    site.service.releases.measures_use = True
    site.sweep()
    site.grant(1)
    site.seen = []
    site.service.events.subscribers.append(
        lambda event: isinstance(event, InUse) and site.seen.append(event.addresses)
    )
    site.sim.clear_requests()
    yield site
    site.close()


def test_readings_end_once_one_has_shown_use(it):
    it.release(1, 0)
    environment = it.grant(1, 1).environment()
    for nic in 1, 3, 5:
        create_multicast(environment, macs=[f"0:00:0{nic}", f"0:00:0{nic + 1}"])
    for step in 1, 2:
        it.release(1, step)
    assert [request["method"] for request in it.sim.requests() if "/jobs" in request["path"]] == [
        *("GET", "PATCH"),
        *("GET", "PATCH"),
        "PATCH",
    ]
    assert it.seen == [3]
    assert it.service.sweeper.picture().pool.in_use == 0  # as an operator's `status` has it


def test_many_short_steps_without_use_cost_one_reading_a_second(it):
    for step in range(use.FREE_READINGS + 10):
        it.release(1, step)
    assert it.sent("GET") == use.FREE_READINGS
    it.clock.time += 1
    for step in 100, 101:
        it.release(1, step)
    assert it.sent("GET") == use.FREE_READINGS + 1


def test_a_reading_that_fails_costs_the_release_nothing(it):
    it.sim.add_fault("status", status=500, method="GET")
    it.release(1)
    assert (it.sent("PATCH"), it.service.health().queued_releases) == (1, 0)


def test_a_reading_that_hangs_does_not_hold_the_release_up(it, monkeypatch):
    monkeypatch.setattr(use, "HEAD_START_SECONDS", 0.05)
    it.sim.add_fault("hang", method="GET")
    it.release(1)
    wait_for(lambda: it.sent("PATCH") == 1, "the release")
    assert it.service.health().queued_releases == 0


def test_the_use_of_a_record_that_is_no_longer_the_jobs_does_not_count(it):
    it.sim.plant("prod-1", steps={"0": [7]})
    it.release(1)
    assert it.seen == []
