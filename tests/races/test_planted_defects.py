"""Each test puts one defect into the core, and the search must find it."""

import math

import pytest

from slingshot.concurrency import coalescing
from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.workers import Workers
from slingshot.core import deletion, grant, ledger
from slingshot.core.ledger import Entry, Ledger
from slingshot.core.pool import Pool
from slingshot.core.reconcile import Reconciler
from slingshot.core.run import Runs
from slingshot.errors import Code, Refused
from slingshot.fabric import connections
from slingshot.model import RecordName
from slingshot.slurm import steps
from tests.races.judge import Violation
from tests.races.search import search

# A search only computes, so a busy machine stretches it more than any other test.
pytestmark = pytest.mark.timeout(900)


def assert_search_breaks(invariant, *moves):
    with pytest.raises(Violation, match=f"^{invariant}: "):
        search(3000, only=invariant, moves=moves)


@pytest.mark.parametrize("invariant", ["live run deleted", "live step released"])
def test_with_one_name_for_all_runs_a_late_request_hits_the_new_run(monkeypatch, invariant):
    monkeypatch.setattr(RecordName, "__str__", lambda name: f"{name.cluster}-{name.job}")
    assert_search_breaks(invariant, "requeue_across_a_sweep", "requeue_across_a_release")


def test_asking_slurm_before_the_fabric_manager_deletes_a_live_run(monkeypatch):
    in_the_right_order = Reconciler.survey

    def slurm_first(self, only=None):
        earlier, survey = self._slurm.jobs(range(1, 1000)), in_the_right_order(self, only)
        survey.jobs |= earlier
        return survey

    monkeypatch.setattr(Reconciler, "survey", slurm_first)
    assert_search_breaks("live run deleted")


def test_taking_an_unlisted_step_for_dead_releases_a_live_step(monkeypatch):
    monkeypatch.setattr(steps, "live_steps", lambda job, parts: set())
    assert_search_breaks("live step released", "kill_srun_and_sweep", "tell_of_a_step")


def test_a_lease_that_serves_any_user_gives_a_token_to_a_stranger(monkeypatch):
    monkeypatch.setattr(Runs, "claim", lambda self, request: self.slot(request.job))
    assert_search_breaks("token reached a stranger")


def test_ignoring_the_cluster_in_a_name_changes_a_foreign_record(monkeypatch):
    parse = RecordName.parse
    monkeypatch.setattr(RecordName, "parse", lambda text, _: parse(text, text.split("-")[0]))
    assert_search_breaks("foreign record changed")


def test_keeping_the_records_of_forgotten_jobs_is_a_leak(monkeypatch):
    judge, keep = deletion.judge, deletion.Verdict(deletion.Fate.KEEP, deletion.Why.UNKNOWN, "")
    monkeypatch.setattr(
        deletion, "judge", lambda name, job, **k: judge(name, job, **k) if job else keep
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
    assert_search_breaks("unjust refusal", "loop_on_an_ailing_record")


def test_one_queue_for_all_jobs_lets_a_hung_record_refuse_others(monkeypatch):
    class OneLane(Workers):
        def submit(self, work, *_):
            super().submit(work)

    monkeypatch.setattr(grant, "Workers", OneLane)
    assert_search_breaks("unjust refusal")


def test_a_lease_that_overlooks_a_repeated_step_id_outlives_a_requeue(monkeypatch):
    class Forgetful(dict):
        def __contains__(self, _):
            return False

    claim = Runs.claim

    def claim_any_step(self, request):
        if run := self.get(request.job):
            run.used = Forgetful(run.used)
        return claim(self, request)

    monkeypatch.setattr(Runs, "claim", claim_any_step)
    assert_search_breaks("token shared", "requeue_without_a_hint")


def test_a_lease_that_is_never_confirmed_again_gives_a_lost_token(monkeypatch):
    monkeypatch.setattr(grant, "FRESH_SECONDS", math.inf)
    assert_search_breaks("lost token given")


def test_ignoring_whose_an_entry_is_passes_a_token_to_the_next_owner_of_the_id(monkeypatch):
    monkeypatch.setattr(Entry, "is_for", lambda *_: True)
    assert_search_breaks("token passed on")


def test_ignoring_the_submit_time_shares_a_token_between_one_users_jobs(monkeypatch):
    monkeypatch.setattr(Entry, "is_for", lambda self, _, job: job.leader.owner == self.owner)
    assert_search_breaks("token shared", "give_the_id_out_again")


def test_ignoring_the_saved_ledger_shares_a_token_after_a_restart(monkeypatch):
    monkeypatch.setattr(Ledger, "_load", lambda *_: None)
    assert_search_breaks("token shared", "give_the_id_out_again")


def test_ignoring_strangers_touches_a_namesakes_record(monkeypatch):
    monkeypatch.setattr(deletion, "cannot_have_run", lambda *_: False)
    assert_search_breaks("namesake's record touched", "namesake_acts")


def test_believing_a_copied_ledger_touches_a_namesakes_record(monkeypatch):
    place = ledger._place
    monkeypatch.setattr(ledger, "_place", lambda cluster: place(cluster) | {"controllers": []})
    assert_search_breaks("namesake's record touched", "namesake_acts")
