"""A paused service, with the fabric manager up, down or silent; and the stored pause."""

import threading

import pytest

from slingshot.concurrency.fan_out import fan_out
from slingshot.config.pause_file import StoredPause, is_paused, read_pauses, store_pause
from slingshot.core.context import Pause
from slingshot.daemon.pause import Pauses
from slingshot.errors import ProtocolError, Refused
from slingshot.model import Cluster, RecordName, StepRequest
from slingshot.slurm import reservation
from tests.support.core import OWNER, Clock, CoreSite, config_for
from tests.support.waiting import wait_for

PAUSE = Pause("new firmware", 0, 0)


class Site(CoreSite):
    def is_told_of_the_pause(self, *step, **details):
        with pytest.raises(Refused, match="paused them: new firmware") as caught:
            self.grant(*step, **details)
        return caught.value.code == "paused"


@pytest.fixture
def make(make_sim):
    sites = []
    yield lambda *runtime, **keys: sites.append(Site(make_sim(), *runtime, **keys)) or sites[-1]
    for site in sites:
        site.service.stop()


def test_only_jobs_that_have_a_record_are_served(make):
    it = make(Clock())
    token = it.grant(1).token
    it.service.set_pause(PAUSE)
    assert it.is_told_of_the_pause(2)
    assert it.is_told_of_the_pause(2, 1, require=True)
    assert it.grant(1, 1).token == token
    it.service.release_job(1)  # ends the lease
    assert it.grant(1, 2).token == token
    assert list(it.sim.jobs()) == ["prod-1"]
    it.service.set_pause(None)
    assert it.grant(2, 2).name == "prod-2"


def test_resume_during_a_sweep_brings_another(make):
    it = make(cleanup_period=3600)
    it.grant(1)
    it.service.runs.hear(RecordName("prod", 1), None, 0)  # no lease, so only sweeps ask Slurm
    it.service.set_pause(PAUSE)
    answer = threading.Event()
    it.slurm.after_query = answer.wait
    it.service.start()
    wait_for(lambda: it.slurm.queries == 2, "the first sweep to ask Slurm")
    it.sim.plant("prod-2")
    it.service.set_pause(None)
    answer.set()
    wait_for(lambda: "prod-2" not in it.sim.jobs(), "another sweep")


def test_a_pause_that_begins_while_the_pool_is_counted_stops_the_registration(make):
    it = make(pool_share=100)
    it.sim.plant("prod-9")
    it.slurm.set(9)
    it.slurm.after_query = lambda: it.slurm.queries == 2 and it.service.set_pause(PAUSE)
    assert it.is_told_of_the_pause(1)
    assert list(it.sim.jobs()) == ["prod-9"]


@pytest.mark.usefixtures("impatient_with_fm")
def test_an_absent_fabric_manager_is_neither_blamed_nor_waited_for(make):
    it = make(fm_timeout=600)
    it.service.set_pause(PAUSE)
    it.sim.add_fault("hang")
    assert it.is_told_of_the_pause(1)
    it.sim.clear_faults()
    it.sim.stop()
    for job in range(2, 8):
        assert it.is_told_of_the_pause(job, require=True)


def test_once_it_is_known_to_be_down_it_is_not_asked(make):
    it = make()
    it.sim.add_fault("status", status=503)
    while not it.service.health().fm_error:
        it.service.sweeper.sweep()
    it.service.set_pause(PAUSE)
    before = it.sim.requests()
    assert it.is_told_of_the_pause(1, require=True)
    assert it.sim.requests() == before


def test_leases_are_renewed_for_the_same_run_only(make):
    it = make(clock := Clock())
    tokens = {job: it.grant(job).token for job in range(1, 5)}
    it.service.set_pause(PAUSE)
    it.sim.stop()
    it.slurm.set(2, "COMPLETED")
    it.slurm.set(3, restarts=1)
    it.slurm.set(4, owner=OWNER + 1)
    for _ in range(5):
        clock.time += it.service.config.cleanup_period
        it.service.sweeper.sweep()
    assert it.service.runs.leased() == [1]
    it.slurm.down = True
    assert it.service.grant(StepRequest(1, "1", OWNER, 2), 3).token == tokens[1]


def test_a_lease_that_no_sweep_has_renewed_serves_on_slurms_word(make):
    it = make(clock := Clock())
    token = it.grant(1).token
    it.service.set_pause(PAUSE)
    it.sim.stop()
    clock.time += 3600
    assert it.grant(1, 1).token == token


def test_a_repeated_request_is_harmless(make):
    it = make()
    token = it.grant(1).token
    it.service.set_pause(PAUSE)
    it.sim.stop()
    assert {it.grant(1, step).token for step in (0, 1, 1, 2, 3)} == {token}


def test_renewals_go_on_from_the_pause_even_after_slurm_failed(make):
    it = make(cleanup_period=0.1)
    it.grant(1)
    it.slurm.down, queries = True, it.slurm.queries
    expiry = it.service.runs.slot(1).expiry
    it.sim.stop()
    it.service.set_pause(PAUSE)
    it.service.start()
    wait_for(lambda: it.slurm.queries > queries + 1, "two failed renewals")
    assert it.service.runs.slot(1).expiry == expiry
    it.slurm.down = False
    wait_for(lambda: it.service.runs.slot(1).expiry > expiry, "a renewal")


def reply_to(deferred):
    deferred.ready.result(60)
    return deferred.reply()


def start(make, folder, cluster="prod", port=6825):
    """A daemon's pauses and service. Slurm has named the cluster, unless that is None."""
    it = make(listen=f"127.0.0.1:{port}", state_dir=folder)
    pauses = Pauses(it.service)
    it.slurm.known_cluster = cluster and Cluster(cluster, frozenset())
    return pauses, it.service


def test_the_stored_pause_keeps_its_start_and_takes_the_latest_reason(make, tmp_path):
    pauses, first = start(make, tmp_path)
    assert reply_to(pauses.resume(0, {}, 60)) == {"status": "ok"}
    reply_to(pauses.pause(0, {"reason": "one"}, 60))
    since, request = first.pause.since, {"reason": "Zürich \u202e100%", "user": "al as root"}
    assert reply_to(pauses.pause(0, request, 60)) == {"status": "ok"}
    _, second = start(make, tmp_path)
    assert first.pause == second.pause == Pause("Zürich 100%", since, 0, "al as root")
    reply_to(pauses.resume(0, {}, 60))
    assert (first.pause, list(tmp_path.iterdir())) == (None, [])


def test_each_change_is_published_once_with_its_user(make, tmp_path):
    pauses, service = start(make, tmp_path)
    service.events.subscribers.append((heard := []).append)
    for more in {}, {"peers": "127.0.0.1:1"}:
        reply_to(pauses.pause(0, {"reason": "why", "user": "al as root"} | more, 60))
    for _ in range(2):
        reply_to(pauses.resume(0, {"force": "1"}, 60))
    assert heard == [("pause", "al as root", "why"), ("resume", "uid 0", "without a check")]


def test_two_clusters_that_share_a_folder_each_keep_their_own_pause(make, tmp_path):
    def reason(cluster, port):
        pause = start(make, tmp_path, cluster, port)[1].pause
        return pause and pause.reason

    prod, test = start(make, tmp_path, "prod", 1)[0], start(make, tmp_path, None, 2)[0]
    reply_to(prod.pause(0, {"reason": "prod's"}, 60))
    assert [reason("test", 2), reason(None, 2), reason("test", 1)] == [None] * 3
    reply_to(test.pause(0, {"reason": "test's"}, 60))
    assert [reason("prod", 1), reason(None, 1), reason("prod", 3)] == ["prod's"] * 3
    assert [reason("test", 2), reason(None, 2)] == ["test's"] * 2
    reply_to(prod.resume(0, {}, 60))
    assert [reason("prod", 1), reason("test", 2)] == [None, "test's"]
    assert not is_paused(config_for(state_dir=tmp_path, listen="127.0.0.1:1"), "prod")
    reply_to(start(make, tmp_path, "test", 2)[0].resume(0, {}, 60))
    assert not list(tmp_path.iterdir())


def test_clusters_that_pause_at_one_moment_lose_no_pause(tmp_path):
    config, clusters = config_for(state_dir=tmp_path), [f"c{number}" for number in range(8)]
    fan_out(lambda name: store_pause(config, name, StoredPause("why", 0, 0)), clusters, 8)
    assert sorted(one.cluster for one in read_pauses(config)) == clusters


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"reason": 7, "since": 0, "uid": 0}', '{"reason":"x","since":NaN,"uid":0}'],
)
def test_a_damaged_file_still_means_paused(make, tmp_path, text):
    (tmp_path / "pause.json").write_text(text)
    assert "cannot be read" in start(make, tmp_path)[1].pause.reason


def test_without_a_folder_the_pause_holds_in_memory(make, tmp_path):
    pauses, service = start(make, tmp_path / "absent")
    assert "No such file" in reply_to(pauses.pause(0, {"reason": "why"}, 60))["not_stored"]
    assert service.pause.reason == "why"
    assert reply_to(pauses.resume(0, {}, 60)) == {"status": "ok"}


def test_it_takes_an_administrator_and_a_reason(make, tmp_path):
    pauses, service = start(make, tmp_path)
    with pytest.raises(Refused, match="only root and SlurmUser"):
        pauses.pause(54321, {"reason": "why"}, 60)
    with pytest.raises(Refused, match="only root and SlurmUser"):
        pauses.resume(54321, {}, 60)
    with pytest.raises(ProtocolError):
        pauses.pause(0, {"reason": " "}, 60)
    assert not service.pause


def test_resume_needs_a_good_request_and_drops_a_retry_after(make, tmp_path):
    pauses = Pauses((it := make(state_dir=tmp_path)).service)
    reply_to(pauses.pause(0, {"reason": "why"}, 60))
    it.sim.add_fault("status", status=503, retry_after=600)
    while not it.service.health().fm_error:
        it.sweep()
    reply = reply_to(pauses.resume(0, {}, 60))
    assert (reply["code"], "503" in reply["reason"]) == ("fm_error", True)
    assert it.service.pause
    it.sim.clear_faults()
    assert reply_to(pauses.resume(0, {}, 60)) == {"status": "ok"}
    assert it.grant(1).name == "prod-1"


def test_a_silent_fabric_manager_holds_up_only_a_resume_without_force(make, tmp_path):
    pauses = Pauses((it := make(state_dir=tmp_path, fm_timeout=600)).service)
    reply_to(pauses.pause(0, {"reason": "why"}, 60))
    it.sim.add_fault("hang")
    assert reply_to(pauses.resume(0, {}, 0.1))["code"] == "fm_error"
    assert it.service.pause
    assert reply_to(pauses.resume(0, {"force": "1"}, 60)) == {"status": "ok"}
    assert not it.service.pause


def test_a_new_pause_outlasts_the_news_that_the_last_one_has_ended(make, tmp_path, monkeypatch):
    answer, threads = threading.Event(), []
    reply_to(start(make, tmp_path)[0].pause(0, {"reason": "old", "reserved": "1"}, 60))

    def exists(_):
        threads.append(threading.current_thread())
        return not answer.wait()

    monkeypatch.setattr(reservation, "exists", exists)
    monkeypatch.setattr("slingshot.daemon.pause.ask_peers", lambda *_: [])
    pauses, service = start(make, tmp_path)
    wait_for(lambda: threads, "the question to Slurm")
    reply_to(pauses.pause(0, {"reason": "new"}, 60))
    since = service.pause.since
    answer.set()
    threads[0].join()
    reply_to(pauses.pause(0, {"reason": "new"}, 60))
    assert service.pause.since == since
