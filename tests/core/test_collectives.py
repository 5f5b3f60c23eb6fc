"""The public class and its core, against the simulator, with a clock that the tests move."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

import slingshot
from slingshot import Collectives, Refused, TryAgain
from slingshot.concurrency.runtime import SYSTEM
from slingshot.core.service import Service
from slingshot.errors import FabricError, FmFault
from slingshot.fabric import Fabric
from slingshot.logs import Trouble
from tests.support.core import OWNER, SECONDS, Clock, MemorySlurm, config_for, run_due
from tests.support.waiting import wait_for


@pytest.fixture
def make(make_sim):
    def make(clock=None, **settings):
        sim, clock = make_sim(), clock or Clock()
        slurm = MemorySlurm(runtime=clock)
        config = config_for(sim, **settings)
        core = Service(config, clock, slurm=slurm)
        hooks = Collectives(config, _service=core)
        slurm.set(1)

        def grant(step, job=1, uid=OWNER, **options):
            return hooks.setup_step(job, step, uid=uid, nodes=2, **options)

        def methods():
            sent = [request["method"] for request in sim.requests()]
            sim.clear_requests()
            return sent

        return SimpleNamespace(**locals())

    return make


@pytest.fixture
def it(make):
    return make()


def test_public_names_exist():
    assert all(getattr(slingshot, name) for name in slingshot.__all__)


@pytest.mark.parametrize(
    "event", ["nothing", "same step", "restart hint", "end hint", "expiry", "404", "setting"]
)
def test_what_forces_a_fresh_query(make, event):
    it = make(check_every_step=event == "setting")
    it.grant(5)
    if event == "end hint":
        it.hooks.release_job(1)
    elif event == "expiry":
        it.clock.time += 45
    elif event == "404":
        it.sim.forget()
        it.hooks.release_step("prod-1", 5, uid=OWNER)
        send_due(it)
    it.slurm.set(1, restarts=1)
    grant = it.grant(5 if event == "same step" else 6, restart_hint=event == "restart hint")
    assert grant.name == ("prod-1" if event == "nothing" else "prod-1-r1")


def test_sweep_renews_a_lease_from_the_start_of_its_query(it):
    it.grant(0)
    it.clock.time += 30
    it.slurm.after_query = lambda: setattr(it.clock, "time", it.clock.time + 10)
    it.core.sweeper.sweep()
    assert it.core.runs.slot(1).expiry == it.clock.time + 35
    it.slurm.after_query = lambda: None
    it.sim.add_fault("status", status=403)
    it.clock.time += 34
    assert it.grant(1)
    it.clock.time += 1
    with pytest.raises(TryAgain, match="HTTP 403"):
        it.grant(2)


@pytest.mark.parametrize("query", ["sweep", "grant"])
def test_hint_during_a_query_is_not_undone_by_it(it, query):
    it.grant(0)
    it.slurm.after_query = lambda: it.hooks.release_job(1)
    it.core.sweeper.sweep() if query == "sweep" else it.grant(0)
    assert it.core.runs.leased() == []


def test_sweep_drops_a_lease_whose_token_the_fm_no_longer_has(it):
    it.grant(0)
    it.sim.forget()
    token = it.sim.plant("prod-1")["sessionToken"]
    it.core.sweeper.sweep()
    assert it.grant(1).token == token


@pytest.mark.parametrize("state", ["PENDING", "COMPLETING", "COMPLETED", "NEW_STATE"])
def test_job_that_is_not_running_is_not_registered(it, state):
    it.slurm.set(1, state)
    with pytest.raises(Refused, match="not running"):
        it.grant(0)
    assert "POST" not in it.methods()


def test_size_comes_from_slurm_not_from_the_caller(it):
    it.slurm.set(1, nodes=1)
    assert it.grant(0) is None


def test_component_of_a_heterogeneous_job_gets_its_leaders_record(it):
    it.slurm.set(1, nodes=1)
    it.slurm.set(2, nodes=1, leader=1)
    assert it.grant(0, job=2).name == "prod-1"


@pytest.mark.parametrize("status", [None, 408, 409, 500])
def test_unclear_post_is_followed_by_a_get(it, status):
    it.sim.add_fault("lost", method="POST", times=1, **({"status": status} if status else {}))
    assert it.grant(0).token == it.sim.jobs()["prod-1"]["sessionToken"]
    assert it.methods()[-1] == "GET"


def test_name_that_the_fm_will_not_reuse_is_given_up_with_the_reason(it):
    it.sim.quirks = ["deleted-name-409"]
    it.sim.plant("prod-1")
    Fabric(it.config).delete("prod-1")
    with pytest.raises(TryAgain, match="HTTP 409"):
        it.grant(0)
    assert it.methods().count("POST") == 3


@pytest.mark.parametrize("quirks", [[], ["pool-full-400"], ["error-detail"]])
def test_full_pool_is_reported_in_the_fms_words(it, quirks):
    it.sim.quirks, it.sim.pool = quirks, 3
    with pytest.raises((Refused, TryAgain), match=r"POST with HTTP (507|400): \w+"):
        it.grant(0, timeout=SECONDS)
    assert it.methods().count("POST") == 2  # before and after a search for ended jobs


def test_many_jobs_share_slurm_queries_but_never_one_in_flight(it, monkeypatch):
    monkeypatch.setattr("slingshot.concurrency.coalescing.OVERLAP_SECONDS", SECONDS)
    entered, proceed = threading.Event(), threading.Event()
    it.slurm.after_query = lambda: (entered.set(), proceed.wait())
    with ThreadPoolExecutor(21) as pool:
        first = pool.submit(it.grant, 0)
        entered.wait()
        for job in range(2, 22):
            it.slurm.set(job)
        others = [pool.submit(it.grant, 0, job) for job in range(2, 22)]
        wait_for(lambda: len(it.slurm._batcher._keys) == 20, "all to be waiting")
        proceed.set()
        assert len({future.result().token for future in [first, *others]}) == 21
    assert it.slurm.queries == 2


def test_in_a_lasting_outage_a_step_that_can_do_without_gets_one_try(it):
    it.sim.add_fault("status", status=503)
    for job in range(1, 21):
        it.slurm.set(job)
        before = it.clock.time
        with pytest.raises(TryAgain, match="HTTP 503"):
            it.grant(0, job)
        if job <= 3:  # until then, the records themselves could be at fault
            assert it.clock.time - before > 2
        else:
            assert it.clock.time == before
    it.sim.clear_faults()
    assert it.grant(0)


def send_due(it):
    run_due(it.core.releases.queue)
    return it.methods()


def test_failed_release_backs_off_up_to_a_cap_with_jitter(it):
    it.grant(0)
    it.sim.add_fault("status", status=400, method="PATCH")
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    times = []
    for _ in range(3000):
        if it.core.releases.queue.run_due():
            run_due(it.core.releases.queue)
            times.append(it.clock.time)
        it.clock.time += 0.1
    gaps = [round(later - earlier, 1) for earlier, later in pairwise(times)]
    assert gaps[0] <= 0.3
    assert all(7.4 <= gap <= 15.1 for gap in gaps[7:])
    assert len(set(gaps[7:])) > 3


def test_retry_after_holds_even_against_a_new_grant(it):
    it.grant(0)
    it.methods()
    it.sim.add_fault("status", status=429, retry_after=20, times=1)
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    assert send_due(it) == ["PATCH"]
    it.clock.time += 19
    it.grant(1)
    assert send_due(it) == ["GET"]  # which confirms the lease
    it.clock.time += 6
    assert send_due(it) == ["GET", "PATCH"]  # by now the record could be another job's
    assert it.core.health().queued_releases == 0


def test_next_grant_retries_a_failed_release_at_once(it):
    it.grant(0)
    it.methods()
    it.sim.add_fault("status", times=1)
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    assert (send_due(it), send_due(it)) == (["PATCH"], [])
    it.grant(1)
    assert send_due(it) == ["PATCH"]


def test_grants_do_not_throw_the_whole_backlog_at_an_fm_that_is_down(it):
    it.grant(0)
    it.sim.add_fault("status", method="PATCH")
    sent = []
    for step in range(1, 41):
        it.hooks.release_step("prod-1", it.grant(step).step, uid=OWNER)
        sent += send_due(it)
    assert sent.count("PATCH") <= 43
    it.sim.clear_faults()
    it.grant(41)
    assert (send_due(it), it.core.health().queued_releases) == (["PATCH"] * 40, 0)


def test_queue_of_releases_is_bounded_in_size_and_age(it):
    it.sim.stop()
    for step in range(10_000):
        it.hooks.release_step("prod-1", step, uid=0)
    with pytest.raises(Refused, match="10000 releases queued"):
        it.hooks.release_step("prod-1", 10_000, uid=0)
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    it.clock.time += 3601
    send_due(it)
    assert it.core.health().queued_releases == 0


@pytest.mark.parametrize("status", [400, 500, 503])
def test_undeletable_records_do_not_stop_the_rest_of_a_sweep(it, status):
    stuck = {f"prod-{job}" for job in range(100, 130)}
    it.sim.plant_many(["prod-1", *stuck, *(f"prod-{job}" for job in range(130, 200))])
    for name in stuck:
        it.sim.add_fault("status", method="DELETE", name=name, status=status)
    it.core.sweeper.sweep()
    assert set(it.sim.jobs()) == {"prod-1", *stuck}
    assert it.sim.requests()[-1]["path"].endswith("/prod-1")


def test_backlog_is_not_thrown_at_an_fm_that_is_down_or_just_back(make):
    it = make(clock=SYSTEM, fm_connections=4, cleanup_period=1)
    it.grant(0)
    it.sim.add_fault("status", method="PATCH")
    for step in range(300):
        it.hooks.release_step("prod-1", step, uid=0)
    assert len(send_due(it)) < 30
    it.sim.clear_faults()
    it.sim.delay_ms = 5
    with it.hooks:
        wait_for(lambda: not it.core.health().queued_releases, "the backlog")
    assert it.methods().count("PATCH") == 300
    assert it.sim.stats()["peak_in_flight"] <= 4 + 1  # and the sweep's listing


def test_release_without_a_lease_is_checked_with_slurm(it):
    it.sim.plant("prod-1", steps={"0": [1]})
    for name, uid in ("prod-1", OWNER + 1), ("prod-2", OWNER), ("other-1", 0):
        it.hooks.release_step(name, 0, uid=uid)
    assert send_due(it) == []
    it.slurm.down = True
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    assert send_due(it) == []
    it.slurm.down = False
    it.clock.time += 1
    assert send_due(it) == ["GET", "GET", "PATCH"]  # a listing shows that no namesake has records
    assert not it.sim.jobs()["prod-1"]["jobSteps"]


def test_release_makes_no_record(it):
    it.hooks.release_step("prod-1", 0, uid=OWNER)
    assert (send_due(it), it.sim.jobs(), it.core.health().queued_releases) == (["GET"], {}, 0)


def test_release_that_the_fm_rejects_holds_up_no_other_step(it):
    it.grant(0)
    it.sim.add_fault("status", status=400, method="PATCH", times=1)
    for step in 0, 1:
        it.hooks.release_step("prod-1", step, uid=OWNER)
        send_due(it)
    assert it.core.health().queued_releases == 1


def test_releases_follow_one_that_the_fm_rejects_once_it_is_back(it):
    it.grant(0)
    it.sim.add_fault("status", status=503, method="PATCH", times=1)
    for step in 0, 1:
        it.hooks.release_step("prod-1", step, uid=OWNER)
        send_due(it)
    it.sim.add_fault("status", status=400, method="PATCH", times=1)
    it.clock.time += 1
    assert (send_due(it), it.core.health().queued_releases) == (["PATCH"] * 2, 1)


def test_releases_are_sent_again_after_a_stop_in_an_outage(make):
    it = make(clock=SYSTEM)
    it.grant(0)
    it.sim.add_fault("status", method="PATCH")
    with it.hooks:
        it.hooks.release_step("prod-1", 0, uid=OWNER)
        wait_for(lambda: it.sim.stats()["faults"], "the release to fail")
    it.sim.clear_faults()
    it.methods()
    with it.hooks:
        it.hooks.release_step("prod-1", 1, uid=OWNER)
    assert "PATCH" in it.methods()


def test_stop_closes_the_connections_and_the_copy_of_the_key(make):
    def copies():
        inodes = set()
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):  # it has been closed meanwhile
                if "slingshot-tls" in str(link.readlink()):
                    inodes.add(link.stat().st_ino)
        return inodes

    def stop_leaves_nothing():
        it.hooks.stop()  # again, in case work that was under way has opened them anew
        return not (it.sim.stats()["open_connections"] or copies() & own)

    it = make()
    for job in 1, 2:  # it can be used again
        it.slurm.set(job)
        it.grant(0, job)
        assert it.sim.stats()["open_connections"]
        # An earlier test's sweep may still be under way, and make copies of its own.
        own = {path.stat().st_ino for path in it.core._core.fabric._tls._good_pair.paths}
        assert len(copies() & own) == 2
        wait_for(stop_leaves_nothing, "the connections and the copies to be closed")


def test_hint_for_a_running_or_completing_job_deletes_nothing(it):
    it.grant(0)
    for state in "RUNNING", "COMPLETING":
        it.slurm.set(1, state)
        it.hooks.release_job(1)
        it.clock.time += 1
        run_due(it.core.queue.names)
        assert list(it.sim.jobs()) == ["prod-1"]
    it.slurm.set(1, "CANCELLED")
    it.clock.time += 1
    run_due(it.core.queue.names)
    assert it.sim.jobs() == {}


def test_record_that_cannot_be_read_does_not_hold_up_hints(make):
    it = make(clock=SYSTEM, cleanup_period=3600)
    it.sim.plant("prod-1")
    it.sim.add_fault("raw", method="GET", route="job", body="<html>")
    for _ in range(20):
        it.core.sweeper.sweep()
    assert it.core.sweeper.health.addresses_reserved == 4
    with it.hooks:
        wait_for(lambda: it.slurm.queries > 20, "the first sweep")
        it.slurm.set(1, "COMPLETED")
        it.hooks.release_job(1)
        wait_for(lambda: not it.sim.jobs(), "the hint to be acted on")


def test_cleanup_thread_survives_a_bug(make, caplog):
    it = make(clock=SYSTEM, cleanup_period=0.1)
    it.sim.plant("prod-2")
    it.slurm.after_query = lambda: 1 / 0
    with it.hooks:
        wait_for(lambda: it.slurm.queries > 2, "several sweeps")
        it.slurm.after_query = lambda: None
        wait_for(lambda: not it.sim.jobs(), "the orphan to go")
    assert caplog.text.count("the sweep failed") == 1


def test_repeated_error_is_logged_once_then_counted(caplog):
    caplog.set_level(logging.INFO, "slingshot")
    clock = Clock()
    trouble = Trouble("it", clock.now)
    for job in range(5):
        trouble.report(FabricError(f"503 for job {job}", FmFault.HTTP, status=503))
    trouble.report(FabricError("refused\nERROR forged", FmFault.NETWORK))
    clock.time += 300
    trouble.report(FabricError("503 again", FmFault.HTTP, status=503))
    trouble.clear()
    trouble.clear()
    assert caplog.messages == [
        "it failed: 503 for job 0",
        "it failed: refused ERROR forged",
        "it failed: 503 again (5 times since last logged)",
        "it works again, after 7 failure(s)",
    ]
