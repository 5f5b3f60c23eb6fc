"""The invariants hold under any interleaving, and the search would notice if they did not."""

import itertools
import math
from contextlib import closing

import pytest
from slingshot.core.grants import Grants
from slingshot.core.leases import Leases

from slingshot.concurrency import coalescing
from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.deadline import Deadline
from slingshot.core import leases, policy
from slingshot.core.pool import Pool
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.core.registrar import Registrar
from slingshot.errors import Code, Refused
from slingshot.fabric import connections
from slingshot.model import RecordName
from slingshot.slurm import steps
from tests.races.excuses import LEASE
from tests.races.judge import Violation
from tests.races.processes import OUT_OF_ORDER
from tests.races.refusals import DEADLINE
from tests.races.search import search
from tests.races.world import CRON, GRACE, World

# A search only computes, so a busy machine stretches it more than any other test.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def make_world():
    worlds = []

    def make(kind="plain", **site):
        worlds.append(world := World([kind], **site))
        world.jobs[0].start()
        return world, world.jobs[0]

    yield make
    for world in worlds:
        world.close()


def requeue(world, job, hinted=()):
    world.stop(job, requeue=True, hinted=hinted)
    world.complete(job)
    job.start()


def assert_search_breaks(invariant):
    with pytest.raises(Violation, match=f"^{invariant}: "):
        search(3000, only=invariant)


def test_no_schedule_breaks_an_invariant():
    tally = search(100)
    for event in (
        "DELETE",
        "PATCH",
        "late writes",
        "tasks killed midway",
        "writes that outlived their process",
        "grants to requeued runs",
        "requeued steps without a restart count",
        "steps out of order",
        "calls of hung records",
        "calls on dead connections",
        "slow answers from Slurm",
        "repeated requests",
        "grants during a pause",
        "releases after a hint",
        "releases after a report",
        "releases after the next grant",
        "refusals: the pool had no room",
    ):
        assert tally[event], f"the search never tried {event}"


@pytest.mark.parametrize("invariant", ["live run deleted", "live step released"])
def test_with_one_name_for_all_runs_a_late_request_hits_the_new_run(monkeypatch, invariant):
    monkeypatch.setattr(RecordName, "__str__", lambda name: f"{name.cluster}-{name.job}")
    assert_search_breaks(invariant)


def test_asking_slurm_before_the_fabric_manager_deletes_a_live_run(monkeypatch):
    in_the_right_order = Reconciler.survey

    def slurm_first(self, only=None):
        asked_at, jobs = self._runtime.wall_time(), self._slurm.jobs(range(1, 1000))
        later = in_the_right_order(self, only)
        return Survey(later.cluster, later.ours, later.foreign, jobs, asked_at)

    monkeypatch.setattr(Reconciler, "survey", slurm_first)
    assert_search_breaks("live run deleted")


def test_taking_an_unlisted_step_for_dead_releases_a_live_step(monkeypatch):
    monkeypatch.setattr(steps, "live_steps", lambda job, parts: set())
    assert_search_breaks("live step released")


def test_a_lease_that_serves_any_user_gives_a_token_to_a_stranger(monkeypatch):
    monkeypatch.setattr(Leases, "claim", lambda self, job, *_: self.get(job))
    assert_search_breaks("token reached a stranger")


def test_ignoring_the_cluster_in_a_name_changes_a_foreign_record(monkeypatch):
    parse = RecordName.parse
    monkeypatch.setattr(RecordName, "parse", lambda text, _: parse(text, text.split("-")[0]))
    assert_search_breaks("foreign record changed")


def test_keeping_the_records_of_forgotten_jobs_is_a_leak(monkeypatch):
    judge, keep = policy.judge, policy.Verdict(policy.Fate.KEEP, policy.Why.UNKNOWN, "")
    monkeypatch.setattr(
        policy, "judge", lambda name, job, **k: judge(name, job, **k) if job else keep
    )
    assert_search_breaks("record leaked")


def test_a_reclaim_with_no_second_post_refuses_unjustly(monkeypatch):
    reclaim = Pool.reclaim

    def reclaim_and_give_up(*arguments):
        reclaim(*arguments)
        raise Refused(Code.POOL_FULL, "no multicast addresses are free")

    monkeypatch.setattr(Pool, "reclaim", reclaim_and_give_up)
    assert_search_breaks("unjust refusal")


def test_giving_up_after_one_failure_refuses_unjustly(monkeypatch):
    monkeypatch.setattr(Deadline, "pause", lambda *_: False)
    assert_search_breaks("unjust refusal")


def test_waiting_out_a_dead_connection_refuses_unjustly(monkeypatch):
    monkeypatch.setattr(connections, "_MIN_PATIENCE_SECONDS", math.inf)
    assert_search_breaks("unjust refusal")


def test_one_slurm_query_at_a_time_refuses_unjustly(monkeypatch):
    monkeypatch.setattr(coalescing, "MAX_QUERIES", 1)
    assert_search_breaks("unjust refusal")


def test_blaming_the_fabric_manager_for_one_record_refuses_unjustly(monkeypatch):
    failed = CircuitBreaker.failed
    monkeypatch.setattr(CircuitBreaker, "failed", lambda self, _, error: failed(self, None, error))
    assert_search_breaks("unjust refusal")


def test_one_queue_for_all_jobs_lets_a_hung_record_refuse_others(monkeypatch):
    monkeypatch.setattr(Grants, "_submit", lambda self, _, work: self._workers.submit(work))
    assert_search_breaks("unjust refusal")


def test_a_lease_that_takes_a_repeated_step_id_for_disorder_outlives_a_requeue(monkeypatch):
    def any_order_for_a_while(self, slot):
        if self._clock() - min(self._recent[slot.job].values()) < leases.OUT_OF_ORDER_SECONDS:
            slot.highest_step = -1
        return {}

    monkeypatch.setattr(Leases, "_recent_steps", any_order_for_a_while)
    assert_search_breaks("token changed")


def test_a_lease_that_takes_steps_in_any_order_for_ever_outlives_a_requeue(monkeypatch):
    monkeypatch.setattr(leases, "OUT_OF_ORDER_SECONDS", math.inf)
    assert_search_breaks("token changed")


@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.parametrize("order", [*itertools.permutations([1, 2, 3])], ids=str)
def test_steps_in_any_order_keep_the_lease_and_a_requeue_still_ends_it(order, gap):
    """A lease that allows no disorder ends at any id that is not above the last. So must ours."""
    for first_to_ask in range(order[-1] + 1):
        with closing(World()) as world:
            (job := world.jobs[0]).start()
            world.launch(job, 0)
            steps = [job.new_step(0) for _ in order]
            for number in order:
                world.pass_time(gap)
                world.ask_for(steps[number - 1], 0)
            assert all(step.grant for step in steps)
            assert not any(asked.task.work_left for asked in world.daemons[0].asked[job.id][1:])

            requeue(world, job)
            world.pass_time(OUT_OF_ORDER)
            for _ in range(first_to_ask):
                world.launch(job, None)
            step = world.launch(job, 0, has_restart_count=False)
            assert world.tally["requeued steps without a restart count"] == 1
            assert step.grant.name == "c-10-r1"


def test_forgetting_who_got_a_token_passes_it_to_the_next_owner_of_the_id(monkeypatch):
    monkeypatch.setattr(Registrar, "_remember", lambda *_: None)
    with pytest.raises(Violation, match=r"^token passed on: "):
        search(3000, only="token passed on", mix_ups=True)


@pytest.mark.parametrize(
    "invariant", ["namesake's record touched", "token shared", "lost token given"]
)
def test_a_core_that_takes_a_name_for_proof_of_ownership_does_harm(invariant):
    with pytest.raises(Violation, match=f"^{invariant}: "):
        search(3000, only=invariant, mix_ups=True)


def test_ended_jobs_make_room_even_while_slurm_is_slow(make_world):
    world, job = make_world(records=1)
    world.launch(job, 0)
    world.stop(job, requeue=False)
    world.complete(job)
    (successor := world.submit("plain")).start()
    world.network.slurm_delay = 2
    step = world.launch(successor, 0)
    world.pass_time(DEADLINE)
    assert step.grant.name == "c-20"


def test_a_step_that_waits_behind_its_sibling_is_told_who_was_slow(make_world):
    world, other = make_world(licences=1)
    world.launch(other, 0)
    (job := world.submit("plain")).start()
    world.launch(job, 0, [("LIST", "pause after")])
    world.resume(world.paused[0], [("jobs", "pause before")])
    step = world.launch(job, 0)
    world.pass_time(DEADLINE)
    assert "Slurm did not answer" in str(step.refusal)


def test_one_slow_record_does_not_hide_a_dead_connection(make_world):
    world, job = make_world()
    (other := world.submit("plain")).start()
    world.launch(job, 0)
    world.hint(job, 0)
    world.launch(job, 0, [("GET", "pause after")])
    world.pass_time(5)
    world.resume(world.paused[0])
    world.network.silence_connections(0)
    step = world.launch(other, 0)
    world.pass_time(DEADLINE)
    assert step.grant.name == "c-20"


@pytest.mark.parametrize("duplicate_is_ok", [False, True])
def test_two_owners_of_an_id_who_both_post_get_different_tokens(make_world, duplicate_is_ok):
    world, job = make_world(duplicate_is_ok=duplicate_is_ok)
    world.launch(job, 0, [("POST", "pause before")])
    job = world.reassign(job)
    step = world.launch(job, 0, [("POST", "pause before")])
    world.resume(world.paused[0])
    first_token = world.fabric.records["c-10"]["sessionToken"]
    world.resume(world.paused[0])
    world.pass_time(DEADLINE)
    world.check()
    assert first_token != step.grant.token == world.fabric.records["c-10"]["sessionToken"]


@pytest.mark.parametrize("duplicate_is_ok", [False, True])
def test_a_record_that_an_ids_last_owner_makes_again_is_replaced_again(make_world, duplicate_is_ok):
    world, job = make_world(duplicate_is_ok=duplicate_is_ok)
    world.launch(job, 0)
    world.hint(job, 0)
    world.launch(job, 0, [("GET", "pause before")])
    (old_owner,) = world.paused
    job = world.reassign(job)
    step = world.launch(job, 0, [("POST", "pause before")])
    world.resume(old_owner)
    old_token = world.fabric.records["c-10"]["sessionToken"]
    world.resume(world.paused[0])
    world.pass_time(DEADLINE)
    world.check()
    assert old_token != step.grant.token == world.fabric.records["c-10"]["sessionToken"]


def test_a_delete_that_lands_after_a_requeue_misses_the_new_run(make_world):
    world, job = make_world()
    world.launch(job, 0)
    world.stop(job, requeue=True)
    world.complete(job)
    world.sweep(CRON, [("DELETE", "late")])
    job.start()
    step = world.launch(job, 0)
    world.land()
    world.check()
    assert step.grant.name == "c-10-r1"
    assert world.fabric.records.keys() & {"c-10", "c-10-r1"} == {"c-10-r1"}


@pytest.mark.parametrize("mishap", [("jobs", "lost"), ("POST", "late"), ("jobs", "pause after")])
def test_a_sign_of_a_requeue_is_not_forgotten_when_the_fresh_query_fails(make_world, mishap):
    world, job = make_world()
    world.launch(job, 0)
    requeue(world, job)
    world.launch(job, 0, [mishap], has_restart_count=False)
    world.pass_time(5)
    second = world.launch(job, 0, has_restart_count=False)
    world.settle()
    world.check()
    assert second.grant.name == "c-10-r1"


@pytest.mark.parametrize("is_requeued", [False, True])
def test_a_job_that_ends_after_a_long_suspension_still_has_its_grace(make_world, is_requeued):
    world, job = make_world()
    world.launch(job, 0)
    world.suspend_or_resume(job)
    world.pass_time(GRACE)
    world.stop(job, requeue=is_requeued)
    world.sweep(CRON)
    assert "c-10" in world.fabric.records
    world.complete(job)
    world.sweep(CRON)
    assert "c-10" not in world.fabric.records


def test_with_no_sign_of_a_requeue_the_old_token_is_given_until_the_lease_ends(make_world):
    """The limit that the model's first assumption excludes."""
    world, job = make_world()
    world.launch(job, 0)
    requeue(world, job)
    hooks = world.daemons[0].hooks
    assert hooks.setup_step(job.id, 1, uid=job.owner, nodes=2).name == "c-10"
    world.pass_time(LEASE)
    for _ in range(2):
        world.launch(job, None)
    assert world.launch(job, 0, has_restart_count=False).grant.name == "c-10-r1"
