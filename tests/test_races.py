"""The invariants hold under any interleaving, and the search would notice if they did not."""

import pytest

from slingshot import policy
from slingshot.core.leases import Leases
from slingshot.core.reconcile import Reconciler, Survey
from slingshot.model import RecordName
from slingshot.slurm import steps
from tests.races.judge import Violation
from tests.races.machine import search
from tests.races.world import CRON, GRACE, LEASE, World

# A search only computes, so a busy machine stretches it more than any other test.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def make_world():
    worlds = []

    def make(kind="plain"):
        worlds.append(world := World([kind]))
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


@pytest.mark.parametrize("seed", range(4))
def test_no_schedule_breaks_an_invariant(seed):
    tally = search(75, seed_number=seed)
    for event in (
        "DELETE",
        "PATCH",
        "late writes",
        "tasks killed midway",
        "writes that outlived their process",
        "grants to requeued runs",
        "requeued steps without a restart count",
    ):
        assert tally[event], f"the search never tried {event}"


@pytest.mark.parametrize("invariant", ["live run deleted", "live step released"])
def test_with_one_name_for_all_runs_a_late_request_hits_the_new_run(monkeypatch, invariant):
    monkeypatch.setattr(RecordName, "__str__", lambda name: f"{name.cluster}-{name.job}")
    assert_search_breaks(invariant)


def test_asking_slurm_before_the_fabric_manager_deletes_a_live_run(monkeypatch):
    in_the_right_order = Reconciler.survey

    def slurm_first(self, only=None):
        asked_at, jobs = self._wall_clock(), self._slurm.jobs(range(1, 1000))
        later = in_the_right_order(self, only)
        return Survey(later.cluster, later.ours, later.foreign, jobs, asked_at)

    monkeypatch.setattr(Reconciler, "survey", slurm_first)
    assert_search_breaks("live run deleted")


def test_taking_an_unlisted_step_for_dead_releases_a_live_step(monkeypatch):
    monkeypatch.setattr(steps, "_live_steps", lambda job, parts: set())
    assert_search_breaks("live step released")


def test_a_lease_that_serves_any_user_gives_a_token_to_a_stranger(monkeypatch):
    monkeypatch.setattr(Leases, "claim", lambda self, job, *_: self.get(job))
    assert_search_breaks("token reached a stranger")


def test_ignoring_the_cluster_in_a_name_changes_a_foreign_record(monkeypatch):
    parse = RecordName.parse
    monkeypatch.setattr(RecordName, "parse", lambda text, _: parse(text, text.split("-")[0]))
    assert_search_breaks("foreign record changed")


def test_keeping_the_records_of_forgotten_jobs_is_a_leak(monkeypatch):
    judge, keep = policy.judge, policy.Verdict(policy.Fate.KEEP, "unknown", "")
    monkeypatch.setattr(
        policy, "judge", lambda name, job, **k: judge(name, job, **k) if job else keep
    )
    assert_search_breaks("record leaked")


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
def test_a_sign_of_a_requeue_is_not_forgotten_when_the_fresh_look_fails(make_world, mishap):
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
