"""Quotas that differ from job to job, against the simulator and a made-up job list."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from slingshot import Collectives, Refused, TryAgain
from slingshot.config import parse_config
from slingshot.core.grant import DENIAL_SECONDS
from slingshot.core.service import Service
from slingshot.errors import FabricError, FmFault
from slingshot.events import Registered
from slingshot.fabric import Fabric
from slingshot.fabric.connections import Connections
from slingshot.fabric.replies import read_record
from slingshot.model import StepRequest
from tests.support.core import OWNER, SECONDS, Clock, MemorySlurm, config_for
from tests.support.waiting import wait_for

RULES = """
RuleName=debug Partition=debug Addrs=0
RuleName=big Partition=big Addrs=10 MaxAddrs=16
RuleName=tiny Partition=tiny Addrs=1
"""


class Site:
    """No sweep runs by itself, and the simulator has room to spare unless a test says otherwise."""

    def __init__(self, sim, licences=0, **settings):
        self.sim, self.slurm, self._steps = sim, MemorySlurm(licences), itertools.count()
        self.configure(**settings)
        self.restart()

    def configure(self, rules=RULES, **settings):
        parsed = parse_config(rules, Path("/slingshot.conf")).rules
        self.config = replace(config_for(self.sim, **settings), rules=parsed)

    def restart(self):
        self.service = Service(self.config, slurm=self.slurm)

    def reload(self, **settings):
        self.configure(**settings)
        assert self.service.reload(self.config) == []

    def grant(self, job, partition="main", *, addrs=0, require=False, licences=0, timeout=SECONDS):
        if job not in self.slurm.rows:
            self.slurm.set(job, partition=partition, licences=licences)
        request = StepRequest(job, str(next(self._steps)), OWNER, 2, require=require, addrs=addrs)
        return self.service.grant(request, timeout)

    def ask(self, *arguments, **options):
        """The addresses that the tasks are told of, or the code of the refusal."""
        try:
            return self.grant(*arguments, **options).addrs
        except Refused as refusal:
            return refusal.code

    def limits(self):
        return {name: record["mcastLimit"] for name, record in self.sim.jobs().items()}

    def reads_of(self, name):
        return sum(request["path"].endswith(f"/{name}") for request in self.sim.requests())


@pytest.fixture
def make(make_sim):
    return lambda licences=0, **settings: Site(make_sim(), licences, **settings)


def test_the_rule_chooses_the_records_quota_and_is_announced(make):
    site, events = make(), []
    site.service.events.subscribers.append(events.append)
    assert [site.ask(1), site.ask(2, "big"), site.ask(3, "debug")] == [4, 10, "no_quota"]
    assert site.limits() == {"prod-1": 4, "prod-2": 10}
    made = [(e.limit, e.rule, e.job.leader.partition) for e in events if isinstance(e, Registered)]
    assert made == [(4, None, "main"), (10, "big", "big")]


def test_a_job_that_gets_none_does_not_wait_for_the_fabric_manager(make):
    site = make(fm_timeout=600)
    site.service.sweeper.sweep()
    site.sim.add_fault("hang")
    with pytest.raises(Refused, match="rule debug gives this job no collectives"):
        site.grant(1, "debug", timeout=600)  # longer than a test may take


def test_a_job_that_gets_none_costs_few_queries_until_anything_may_have_changed(make):
    site, clock = make(), Clock()
    site.service = Service(site.config, clock, slurm=site.slurm)
    site.service.sweeper.sweep()

    def denied_then_moved(job):
        assert site.ask(job, "debug") == "no_quota"
        site.slurm.set(job, partition="big")
        queries = site.slurm.queries
        assert (site.ask(job), site.slurm.queries) == ("no_quota", queries)
        return job

    assert site.ask(denied_then_moved(1), require=True) == 10
    denied_then_moved(2)
    clock.sleep(DENIAL_SECONDS)
    assert site.ask(2) == 10
    requeued = StepRequest(denied_then_moved(3), "0", OWNER, 2, restart_hint=1)
    assert site.service.grant(requeued, None).addrs == 10
    with pytest.raises(Refused, match="has no job"):
        site.service.grant(StepRequest(denied_then_moved(4), "9", OWNER + 1, 2), None)
    site.sim.plant("prod-4")  # as another daemon would
    site.service.sweeper.sweep()
    assert site.grant(4).name == "prod-4"
    denied_then_moved(5)
    site.reload()
    site.service.sweeper.sweep()
    assert site.ask(5) == 10


def test_rules_may_be_the_only_way_to_get_any(make):
    site = make()
    site.service.reload(replace(site.config, hwcoll_addrs_per_job=0))
    assert [site.ask(1), site.ask(2, "big")] == ["no_quota", 10]


def test_above_the_cap_auto_gets_the_cap_and_require_gets_no_record(make):
    site = make(hwcoll_max_addrs_per_job=6)
    assert site.ask(1, "big", addrs=17, require=True) == "above_quota"
    assert site.limits() == {}
    assert site.grant(1, addrs=17).shortfall == "rule big allows at most 16"
    assert "(hwcoll_max_addrs_per_job) allows at most 6" in site.grant(2, addrs=7).shortfall
    assert site.grant(3, addrs=2, require=True).shortfall is None
    assert site.limits() == {"prod-1": 16, "prod-2": 6, "prod-3": 2}


@pytest.mark.parametrize("check_every_step", ["no", "yes"])
def test_the_first_grant_fixes_the_quota(make, check_every_step):
    site = make(check_every_step=check_every_step)
    assert [site.ask(1, "big", addrs=12), site.ask(1), site.ask(1, addrs=3)] == [12] * 3
    later = site.grant(1, addrs=13)
    assert (later.addrs, later.shortfall) == (12, "the job's first grant fixed its quota at 12")
    assert [site.ask(1, addrs=n, require=True) for n in (13, 12)] == ["above_quota", 12]


def test_one_steps_refusal_is_not_passed_to_a_sibling_that_asked_for_less(make):
    site = make()
    site.slurm.set(1, partition="big")
    site.sim.add_fault("slow", method="GET", delay_ms=100)
    requests = [StepRequest(1, str(n), OWNER, 2, require=True, addrs=n) for n in (99, 5)]
    greedy, modest = (site.service.set_up(request, 30).outcome for request in requests)
    assert (greedy.exception(30).code, modest.result(30).addrs) == ("above_quota", 5)


@pytest.mark.parametrize(
    "change",
    [
        {"rules": "RuleName=big Partition=big Addrs=2"},
        {"rules": "RuleName=big Partition=big Addrs=0"},
        {"rules": "", "hwcoll_addrs_per_job": 5000},
        {"pool_share": 1},
    ],
)
def test_a_running_job_keeps_its_quota_whatever_the_settings_become(make, change):
    site = make()
    ask = lambda: site.ask(1, "big", addrs=12, require=True)  # noqa: E731
    assert ask() == 12
    site.reload(**change)
    assert ask() == 12, "from the lease"
    site.service.release_job(1)
    assert ask() == 12, "from the record"
    site.restart()
    assert ask() == 12, "before the first sweep"
    site.restart()
    site.service.sweeper.sweep()
    assert ask() == 12, "after it"
    assert site.ask(2, "big") != 10, "but a new job goes by the new settings"


def test_new_rules_do_not_turn_away_a_job_that_another_daemon_has_just_registered(make):
    site = make()
    site.service.sweeper.sweep()
    site.sim.plant("prod-1", limit=10)
    site.reload(rules="RuleName=none Addrs=0")
    assert site.ask(1) == 10


def test_a_fabric_manager_that_hides_the_limit_gets_tasks_the_one_asked_for(make, monkeypatch):
    def hiding(*arguments):
        return replace(read_record(*arguments), limit=0)

    monkeypatch.setattr("slingshot.fabric.client.read_record", hiding)
    site = make(check_every_step="yes")
    assert [site.ask(1, "big", addrs=12), site.ask(1)] == [12, 12]
    site.restart()
    assert site.ask(1) == 10


def test_the_pool_is_counted_by_each_records_own_quota_read_once(make):
    site = make(pool_share=20)
    site.slurm.set(1)
    site.sim.plant("prod-1", limit=13)
    site.sim.plant("other-1", limit=100)
    outcomes = [site.ask(2, "big"), site.ask(3), site.ask(4), site.ask(5, "tiny")]
    assert outcomes == ["pool_full", 4, "pool_full", 1]
    assert (site.reads_of("prod-1"), site.reads_of("other-1")) == (1, 0)
    with pytest.raises(Refused) as refusal:
        site.grant(4)
    refusal.match(r"20 addresses \(pool_share\) have no room for 4 more: 18 are reserved")
    assert refusal.value.limit == "share"
    site.slurm.set(1, "COMPLETED")
    assert site.ask(2) == 10


def test_a_name_that_is_used_again_is_counted_at_its_new_quota(make):
    site = make(pool_share=20)
    assert site.ask(1, "tiny") == 1
    site.sim.plant("prod-1", limit=17)  # as by another daemon, after `release`
    site.service.sweeper.sweep()
    assert site.ask(2) == "pool_full"


def test_an_unreadable_record_of_ours_counts_as_the_most_it_could_hold(make):
    site = make(pool_share=19)
    site.slurm.set(1, partition="big")
    site.sim.plant("prod-1", limit=10)
    real = Fabric.get

    def get(fabric, name):
        if name == "prod-1":
            raise FabricError("no", FmFault.HTTP, status=403, transient=False)
        return real(fabric, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fabric, "get", get)
        assert [site.ask(2), site.ask(3, "tiny")] == ["pool_full", 1]


def test_a_quota_above_the_share_is_impossible(make):
    with pytest.raises(Refused, match=r"\(10, by rule big\) is larger .* \(pool_share=9\)"):
        make(pool_share=9).grant(1, "big")


@pytest.mark.parametrize("licences", [0, 3])
def test_a_mixed_crowd_stays_within_the_share(make, licences):
    site = make(licences, pool_share=50)
    site.sim.add_fault("slow", method="POST", delay_ms=50)
    partitions = "big", "main", "tiny"

    def ask(job):
        return site.ask(job, partitions[job % 3], licences=int(job > 60 - licences))

    with ThreadPoolExecutor(16) as threads:
        outcomes = list(threads.map(ask, range(1, 61)))
    assert sum(site.limits().values()) <= 50
    assert sum(site.limits().values()) > 50 - 4
    assert "pool_full" not in outcomes[60 - licences :]


def test_a_post_that_got_no_answer_keeps_its_room(make, monkeypatch):
    monkeypatch.setattr(Connections, "patience", lambda _, kind: 0.2 if kind == "POST" else 600)
    site = make(pool_share=12)
    site.sim.add_fault("hang", method="POST", times=1)
    site.slurm.set(1, partition="big")
    setup = site.service.set_up(StepRequest(1, "0", OWNER, 2), 0.1)
    assert isinstance(setup.outcome.exception(30), TryAgain)
    wait_for(lambda: site.sim.stats()["faults"], "the simulator to read the POST")
    assert [site.ask(2), site.ask(1)] == ["pool_full", 10]


@pytest.mark.parametrize("limit", [{"pool_size": 18}, {"pool_share": 18}])
def test_a_licensed_job_gets_the_rest_of_its_quota_only_if_the_open_share_has_room(make, limit):
    site = make(3, **limit)  # 12 are promised, and 6 are open
    assert [site.ask(1, "big", licences=1), site.ask(2, "big", licences=1)] == [10, 4]
    assert site.ask(3, "tiny") == "pool_full"
    assert site.ask(4, "big", licences=1, addrs=5, require=True) == "pool_full"
    assert "no room beyond what the job's licences cover" in site.grant(4, addrs=5).shortfall
    assert site.limits() == {"prod-1": 10, "prod-2": 4, "prod-4": 4}


def test_several_licences_cover_a_larger_quota(make):
    site = make(4, pool_size=16)
    assert site.ask(1, "big", licences=3, addrs=11, require=True) == 11
    assert [site.ask(2, "tiny"), site.ask(3, "debug", licences=1)] == ["licensed_only", "no_quota"]


def test_a_licensed_job_falls_back_when_the_count_was_wrong_or_is_missing(make):
    site = make(2, pool_size=100)
    site.sim.pool = 9
    assert site.ask(1, "big", licences=1) == 4
    site.sim.pool = 100
    site.sim.add_fault("status", route="list")
    assert site.ask(2, "big", licences=1) == 4


def test_a_record_that_outlives_its_licence_uses_the_open_share(make):
    site = make(1, pool_size=8)
    site.ask(1, licences=1)
    site.slurm.set(1, "COMPLETED", licences=1)
    site.sim.add_fault("status", method="DELETE", status=400)
    assert site.ask(2) == "pool_full"


def test_the_share_holds_even_against_too_many_licences(make):
    site = make(3, pool_share=8)
    assert [site.ask(job, licences=1) for job in (1, 2, 3)] == [4, 4, "pool_full"]


def test_setup_step_takes_addrs(make):
    site = make()
    collectives = Collectives(site.config, _service=site.service)
    site.slurm.set(1, partition="big")
    site.slurm.set(2, partition="debug")
    grant = collectives.setup_step(1, 0, uid=OWNER, nodes=2, addrs=12)
    assert grant.environment()["FI_CXI_HWCOLL_ADDRS_PER_JOB"] == "12"
    assert collectives.setup_step(2, 0, uid=OWNER, nodes=2) is None
    for bad in 0, -1, 2**32, "4", 4.0:
        with pytest.raises(Refused, match="addrs must be a whole number"):
            collectives.setup_step(1, 1, uid=OWNER, nodes=2, addrs=bad)
