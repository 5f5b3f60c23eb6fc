"""A name is no proof: ids come again, and another cluster may have our ClusterName."""

import shutil
from dataclasses import replace

import pytest

from slingshot.admin.cleanup import sweep_once
from slingshot.core import context
from slingshot.core.registrar import Registrar
from slingshot.errors import Refused, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import UNREADABLE
from tests.support.core import OWNER, Clock, CoreSite, run_due

LEDGER = "ledger-prod.json"
# This controller has issued the ids below 10,000.
STRANGER = "prod-20000"
IN_USE = {"0": [1]}


@pytest.fixture
def make(make_sim, tmp_path_factory):
    sim = make_sim()
    return lambda **settings: CoreSite(sim, Clock(), tmp_path_factory.mktemp("state"), **settings)


@pytest.fixture
def it(make):
    return make()


def restart(site):
    assert site.service.ledger.save()
    site.restart()


def is_refused(site, *request):
    with pytest.raises(Refused, match="another cluster that is also called prod") as caught:
        site.grant(*request)
    return caught.value.code == "namesake"


def writes(site):
    return sum(map(site.sent, ["POST", "PATCH", "DELETE"]))


@pytest.mark.parametrize("has_swept", [False, True])
def test_a_newcomer_touches_nothing_and_registers_nothing(it, has_swept):
    it.sim.plant_many([STRANGER, "prod-5", "prod-6"], steps=IN_USE)
    if has_swept:
        it.sweep()
    assert is_refused(it, 5)
    assert is_refused(it, 7)
    it.release(5)
    it.release(20_000, uid=0)
    it.service.release_job(6)
    it.clock.time += 1
    run_due(it.service.queue.names)
    it.sweep()
    assert (writes(it), it.service.health().strangers) == (0, 1)
    it.sim.forget(STRANGER)
    assert it.grant(7)


def test_an_established_daemon_goes_on_with_its_own_records_only(it):
    tokens = [it.grant(job).token for job in (1, 2)]
    restart(it)
    it.sim.plant_many([STRANGER, "prod-5", "prod-6"], steps=IN_USE)
    assert is_refused(it, 5)
    assert it.grant(7)
    assert it.grant(1, 1).token == tokens[0]
    it.release(1)
    it.slurm.set(2, "COMPLETED")
    it.sweep()
    assert set(it.sim.jobs()) == {STRANGER, "prod-1", "prod-5", "prod-6", "prod-7"}
    assert it.sent("PATCH") == it.sent("PATCH", "prod-1") == 1


def test_a_name_in_the_ledger_proves_nothing_once_its_token_has_changed(it):
    for job in 1, 2:
        it.grant(job)
    it.sim.plant(STRANGER)
    it.sweep()
    it.sim.plant_many(["prod-1", "prod-2"], steps=IN_USE)
    it.sim.clear_requests()
    it.release(1)
    it.slurm.set(2, "COMPLETED")
    it.sweep()
    assert writes(it) == 0


def test_a_row_that_cannot_be_read_does_not_clear_a_namesake(it):
    it.sim.plant_many([STRANGER, "prod-5", "prod-6"])
    it.slurm.set(20_000, UNREADABLE)
    it.slurm.set(5)
    it.sweep()
    for job in 5, 7:
        with pytest.raises(TryAgain, match=f"Slurm has not shown whether {STRANGER}"):
            it.grant(job)
    del it.slurm.rows[20_000]
    assert is_refused(it, 7)
    assert writes(it) == 0


def test_a_job_that_has_never_started_cannot_have_a_record(it):
    it.sim.plant("prod-5")
    it.slurm.set(5, "PENDING")
    it.sweep()
    it.slurm.set(5)
    assert is_refused(it, 5)


def test_a_strangers_record_stays_one_however_far_our_ids_advance(it):
    it.sim.plant(STRANGER)
    it.sweep()
    restart(it)
    it.slurm.issued = range(1, 30_000)
    it.sweep()
    assert list(it.sim.jobs()) == [STRANGER]
    it.sim.forget()
    it.sweep()
    it.sim.plant(STRANGER)
    it.sweep()
    assert not it.sim.jobs()


def test_an_id_that_was_issued_since_we_last_asked_is_no_strangers(it):
    it.sweep()
    it.slurm.issued = range(1, 30_000)
    it.sim.plant_many([STRANGER, "prod-5"])
    assert it.grant(5)


def test_a_strangers_quota_counts_as_another_clusters(make):
    it = make(pool_size=4 + 16 + 3)
    it.slurm.licence_count = 1
    it.sweep()
    it.sim.plant(STRANGER, limit=16)
    with pytest.raises(Refused, match="other clusters hold 16"):
        it.grant(1)
    it.sweep()
    assert (it.service.health().sweep.records, it.service.sweeper.others) == (0, (1, 16, 0))


@pytest.mark.parametrize("is_swept", [False, True])
@pytest.mark.parametrize("new_job", [{"owner": OWNER + 1}, {"submitted": 5}], ids=str)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_gets_an_old_id_gets_a_record_of_its_own(it, restarts, new_job, is_swept):
    old = it.grant(1).token
    if restarts:
        restart(it)
    it.slurm.set(1, **new_job)
    if is_swept:
        it.sweep()
        assert not it.sent("DELETE"), "it could arrive after the grant has replaced the record"
    assert old != it.grant(1, uid=new_job.get("owner", OWNER)).token == it.token("prod-1")


def test_a_verdict_on_an_earlier_job_does_not_hit_the_record_that_replaced_its_own(it):
    it.grant(1)
    it.slurm.set(1, "COMPLETED")

    def reuse_the_id():
        it.slurm.after_query = lambda: None
        it.slurm.set(1, submitted=5)
        tokens.append(it.grant(1).token)

    tokens, it.slurm.after_query = [], reuse_the_id
    it.sweep()
    assert tokens == [it.token("prod-1")]


def test_an_earlier_jobs_release_is_not_sent_to_the_record_that_replaced_its_own(it):
    it.grant(1)
    it.sim.add_fault("status", method="PATCH", times=1)
    it.release(1)
    it.slurm.set(1, submitted=5)
    it.grant(1)
    it.clock.time += 1
    run_due(it.service.releases.queue)
    assert (it.sent("PATCH"), it.service.health().queued_releases) == (1, 0)


def test_a_sweep_deletes_an_earlier_jobs_record_whose_name_the_new_job_does_not_need(it):
    it.slurm.set(1, restarts=1)
    it.grant(1)
    it.slurm.set(1, submitted=5)
    it.sweep()
    assert not it.sim.jobs()


def test_a_second_daemon_adopts_at_a_grant_or_a_sweep_and_then_knows_an_earlier_job(make):
    first, second = make(), make()
    second.slurm.rows = first.slurm.rows
    tokens = {job: first.grant(job).token for job in (1, 2)}
    assert second.grant(1, 1).token == tokens[1]
    second.sweep()
    for job in tokens:
        second.slurm.set(job, submitted=5)
        assert second.grant(job).token != tokens[job]


def test_without_a_listing_nothing_is_adopted(it):
    it.sweep()
    it.sim.plant("prod-1")
    it.sim.add_fault("status", route="list", status=403)
    with pytest.raises(TryAgain, match="HTTP 403"):
        it.grant(1)
    assert it.grant(2)


@pytest.mark.parametrize("mishap", ["missing", "damaged", "cannot be written"])
def test_the_loss_of_the_ledger_refuses_no_job_and_leaks_no_record(it, mishap):
    token = it.grant(1).token
    it.grant(2)
    assert it.service.ledger.save()
    (file := it.state_dir / LEDGER).unlink()
    if mishap == "damaged":
        file.write_text("{")
    elif mishap == "cannot be written":
        file.mkdir()
    it.restart()
    del it.slurm.rows[2]
    assert (it.grant(1, 1).token, it.grant(3).name) == (token, "prod-3")
    assert it.service.ledger.save() is (mishap != "cannot be written")
    it.sweep()
    assert set(it.sim.jobs()) == {"prod-1", "prod-3"}


def test_a_copy_of_the_whole_cluster_leaves_the_originals_records_alone(make):
    original, copy = make(), make()
    for job in 1, 2:
        original.grant(job)
    restart(original)
    shutil.copy(original.state_dir / LEDGER, copy.state_dir)
    copy.slurm.controllers = {"test:6817": "10.9.0.1:6817"}
    copy.restart()
    copy.sim.clear_requests()
    assert is_refused(copy, 1)
    assert is_refused(copy, 3)
    copy.sweep()
    assert writes(copy) == 0

    (copy.state_dir / LEDGER).unlink()  # the step for a controller that has really moved
    copy.restart()
    assert copy.grant(1).token == copy.token("prod-1")


def test_ids_that_wrap_leave_no_stranger_behind(it):
    it.slurm.issued = range(1, 20_002)
    it.grant(20_000)
    it.slurm.set(20_001)
    it.sim.plant("prod-20001")
    restart(it)
    it.slurm.issued = range(1, 3)
    del it.slurm.rows[20_000]
    it.sweep()
    del it.slurm.rows[20_001]
    it.sweep()
    assert (it.sim.jobs(), it.service.health().strangers) == ({}, 0)


def test_in_a_federation_only_ids_of_our_own_origin_are_compared(it):
    ours, siblings = 2 * 2**26, 3 * 2**26
    it.slurm.issued = range(1, ours + 10)
    it.sim.plant_many([f"prod-{ours + 9}", f"prod-{siblings + 500}"])
    it.sweep()
    assert not it.sim.jobs()
    it.sim.plant(f"prod-{ours + 10}")
    it.sweep()
    assert it.service.health().strangers == 1


def test_without_slurms_next_id_the_highest_ever_listed_stands_in(it):
    it.slurm.issued = None
    it.sim.plant("prod-5")
    it.sweep()
    assert (list(it.sim.jobs()), it.service.health().strangers) == (["prod-5"], 0)
    it.slurm.set(6, "COMPLETED")
    it.sweep()
    assert not it.sim.jobs()
    it.slurm.rows.clear()
    restart(it)
    it.slurm.highest_id = 0  # as in a new process
    it.sim.plant("prod-6")
    it.sweep()
    it.sim.plant("prod-7")
    it.sweep()
    assert (list(it.sim.jobs()), it.service.health().strangers) == (["prod-7"], 1)


def test_the_file_does_not_grow_with_ended_jobs(it):
    def size():
        it.sweep()
        restart(it)
        return (it.state_dir / LEDGER).stat().st_size

    empty = size()
    for job in range(1, 21):
        it.grant(job)
    assert size() > empty
    Fabric(it.config).delete("prod-1")  # as by cron, while the daemon is down
    it.slurm.rows.clear()
    assert size() == empty


def test_cron_notes_strangers_and_keeps_what_the_daemon_has_written_meanwhile(make, monkeypatch):
    it = make()
    it.grant(1)
    restart(it)
    it.sim.plant(STRANGER)

    def register_once():
        it.slurm.after_query = lambda: None
        it.grant(2)
        assert it.service.ledger.save()

    it.slurm.after_query = register_once
    monkeypatch.setattr(context, "connect", lambda _: it.slurm)
    files = {"state_dir": it.state_dir, "lock_file": it.state_dir / "lock"}
    sweep_once(replace(it.config, **files), False, lambda *_: None)
    it.restart()
    (ledger := it.service.ledger).turn_to("prod")
    assert list(map(str, [*ledger.entries, *ledger.strangers])) == ["prod-1", "prod-2", STRANGER]


def test_replies_without_a_token_are_not_taken_for_a_replaced_record(it, monkeypatch):
    token, read = it.sim.plant("prod-1")["sessionToken"], Fabric.get
    hides_token = iter([False, True] * 5)

    def get(fabric, name):
        record = read(fabric, name)
        return replace(record, token="") if next(hides_token, False) else record

    monkeypatch.setattr(Fabric, "get", get)
    monkeypatch.setattr(Registrar, "read_ahead", lambda *_: None)
    assert it.grant(1).token == token


def test_a_release_that_has_waited_outlasts_a_reply_without_a_token(it):
    it.grant(1)
    it.sim.add_fault("status", method="PATCH", times=1)
    it.release(1)
    it.sim.add_fault("raw", method="GET", body="{}", times=1)
    for _ in range(2):
        it.clock.time += 20
        run_due(it.service.releases.queue)
    assert it.sent("PATCH") == 2
