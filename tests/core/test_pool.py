"""The daemon's count of the pool, against the simulator and a made-up job list."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from slingshot.collectives import Collectives
from slingshot.config import load_config
from slingshot.core.pool import Pool
from slingshot.core.service import Service
from slingshot.errors import FabricError, FmFault, Refused
from slingshot.fabric import Fabric
from slingshot.fabric.connections import Connections
from slingshot.model import Component, StepRequest
from tests.support.core import OWNER, SECONDS, CoreSite, MemorySlurm, config_for
from tests.support.daemon import write_config
from tests.support.waiting import wait_for

QUOTA = 4


class Rig:
    """One sweep has run, and the simulator has room to spare, so only our own count can refuse."""

    def __init__(self, sim, path, licences, size):
        settings = {"hwcoll_addrs_per_job": QUOTA, "hwcoll_num_nodes": 2, "pool_size": size}
        config = load_config(write_config(path, sim.settings() | settings))
        self.sim = sim
        self.slurm = MemorySlurm(licences)
        self.service = Service(config, slurm=self.slurm)
        self._collectives = Collectives(config, _service=self.service)
        self.service.sweeper.sweep()
        sim.clear_requests()

    def ask(self, job, **details):
        self.slurm.rows[job] = Component(job, job, 1, "RUNNING", 2, **details)
        try:
            self._collectives.setup_step(job, 0, uid=1, nodes=2, timeout=SECONDS)
        except Refused as refusal:
            return refusal.code
        return "granted"

    def end(self, job, state="COMPLETED"):
        self.slurm.rows[job] = self.slurm.rows[job]._replace(state=state)

    def paths_read(self):
        return [r["path"].rpartition("/")[2] for r in self.sim.requests() if r["method"] == "GET"]


@pytest.fixture
def make_rig(make_sim, tmp_path):
    return lambda licences, size: Rig(make_sim(), tmp_path / "slingshot.conf", licences, size)


def test_foreign_record_with_an_escaped_name_is_counted(make_rig):
    rig = make_rig(1, QUOTA + 16)
    rig.sim.plant("other+gpu-1", limit=16)
    assert rig.ask(1) == "pool_full"


def test_without_licences_nothing_is_counted(make_rig):
    rig = make_rig(0, 4)
    assert [rig.ask(1), rig.ask(2)] == ["granted"] * 2
    assert rig.paths_read() == ["prod-1", "prod-2"]


@pytest.mark.parametrize(
    ("size", "outcomes"),
    [
        (3, ["impossible"] * 2),
        (4, ["licensed_only"] * 2),
        (11, ["licensed_only"] * 2),
        (12, ["granted", "pool_full"]),
        (16, ["granted", "granted"]),
    ],
)
def test_unlicensed_jobs_get_what_the_licences_leave(make_rig, size, outcomes):
    rig = make_rig(2, size)
    assert [rig.ask(1), rig.ask(2)] == outcomes


def test_the_two_shares_do_not_touch(make_rig):
    rig = make_rig(2, 12)
    assert rig.ask(1, licences=1) == rig.ask(2) == rig.ask(3, licences=1) == "granted"
    rig.end(1)
    assert rig.ask(4) == "pool_full"
    rig.end(2, "COMPLETING")
    assert rig.ask(4) == "pool_full"
    rig.end(2)
    assert rig.ask(4) == "granted"
    assert set(rig.sim.jobs()) == {"prod-3", "prod-4"}


def test_a_crowd_fills_the_open_share_exactly(make_rig):
    rig = make_rig(2, 8 + 7 * QUOTA)
    rig.sim.add_fault("slow", method="POST", delay_ms=100)
    with ThreadPoolExecutor(16) as threads:
        outcomes = list(threads.map(rig.ask, range(1, 61)))
    assert (outcomes.count("granted"), outcomes.count("pool_full")) == (7, 53)
    assert rig.sim.stats()["peak_records"] == 7


def test_a_failed_registration_gives_its_room_back(make_rig):
    rig = make_rig(1, 8)
    rig.sim.add_fault("status", method="POST", status=400, times=2)
    with pytest.raises(FabricError):
        rig.ask(1)
    assert rig.ask(2) == "granted"


def test_other_clusters_count_by_their_own_quotas_and_are_read_once(make_rig):
    rig = make_rig(1, 4 + 10 + 4)
    rig.sim.plant("other-1", limit=9)
    rig.sim.plant("7.pbs", limit=1)
    assert [rig.ask(1), rig.ask(2)] == ["granted", "pool_full"]
    assert rig.paths_read().count("other-1") == 1
    rig.sim.forget("other-1")
    assert rig.ask(2) == "granted"


@pytest.mark.parametrize("status", [403, 503])
def test_an_unreadable_record_of_another_cluster_counts_as_one_quota(make_rig, monkeypatch, status):
    def get(fabric, name, real=Fabric.peek):
        if name == "other-1":
            raise FabricError("no", FmFault.HTTP, status=status)
        return real(fabric, name)

    monkeypatch.setattr(Fabric, "peek", get)
    rig = make_rig(1, 12)
    rig.sim.plant("other-1", limit=100)
    assert [rig.ask(1), rig.ask(2)] == ["granted", "pool_full"]


@pytest.mark.parametrize(("foreign", "limit"), [(0, "unlicensed"), (3, "pool")])
def test_a_refusal_has_the_true_figures_and_the_limit_that_was_to_blame(make_sim, foreign, limit):
    site = CoreSite(make_sim(), pool_size=4 + (6 if limit == "unlicensed" else 9))
    site.slurm.licence_count = 1
    if foreign:
        site.sim.plant("other-1", limit=foreign)
    site.grant(1)
    with pytest.raises(Refused, match="have no room for 4 more: 4 are reserved") as refusal:
        site.grant(2)
    site.close()
    assert refusal.value.limit == limit


def test_records_beyond_the_licences_use_the_open_share(make_rig):
    rig = make_rig(1, 8)  # as after the site has lowered the count
    assert rig.ask(1, licences=1) == rig.ask(2, licences=1) == "granted"
    assert rig.ask(3) == "pool_full"


def test_a_licensed_job_first_removes_its_predecessor(make_rig):
    rig = make_rig(1, 4)
    rig.ask(1, licences=1)
    rig.end(1)
    assert rig.ask(2, licences=1) == "granted"
    assert rig.sim.stats()["peak_records"] == 1


@pytest.mark.parametrize("fault", ["status", "hang"])
def test_a_licensed_job_does_not_depend_on_the_listing(make_rig, monkeypatch, fault):
    def reclaim(pool, real=Pool.reclaim):
        count = real(pool)
        wait_for(lambda: rig.sim.stats()["faults"], "the listing to arrive")
        return count

    monkeypatch.setattr(Pool, "reclaim", reclaim)
    if fault == "hang":
        monkeypatch.setattr("slingshot.core.pool._RECLAIM_SECONDS", 0.05)
    rig = make_rig(1, 4)
    rig.sim.add_fault(fault, route="list")
    assert rig.ask(1, licences=1) == "granted"
    # Had it waited for the time-out, the hung request would be over.
    assert rig.sim.stats()["peak_in_flight"] == (2 if fault == "hang" else 1)


def test_a_requeued_job_is_not_kept_out_by_its_own_earlier_record(make_rig):
    rig = make_rig(1, 4)
    rig.sim.pool = 4
    rig.ask(1, licences=1)
    assert rig.ask(1, licences=1, restarts=1) == "granted"
    assert set(rig.sim.jobs()) == {"prod-1-r1"}


def test_slow_deletes_in_the_past_do_not_make_a_job_wait_for_a_hung_one(make_sim, monkeypatch):
    monkeypatch.setattr(Connections, "patience", lambda _, kind: 600 if kind == "DELETE" else 1)
    sim, slurm = make_sim(), MemorySlurm()
    sim.plant("prod-1")
    sim.add_fault("hang", method="DELETE")
    slurm.set(2)
    service = Service(config_for(sim, pool_share=100, fm_timeout=600), slurm=slurm)
    assert service.grant(StepRequest(2, "0", OWNER, 2), 30).addrs == QUOTA
