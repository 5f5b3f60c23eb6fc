"""The same search with mixed quotas and reloads, and proof that it notices what they can break."""

import pytest

from slingshot.core import grant, pool
from slingshot.core.inventory import Inventory
from slingshot.core.pool import Pool
from tests.races.judge import Violation
from tests.races.search import search

pytestmark = pytest.mark.timeout(900)


def assert_search_breaks(invariant, *moves):
    with pytest.raises(Violation, match=f"^{invariant}: "):
        search(3000, only=invariant, moves=moves, mixed=True)


def test_no_schedule_breaks_an_invariant():
    tally = search(40, mixed=True)
    for event in (
        "reloads with requests open",
        "grants of a quota that the rules no longer give",
        "refusals: the pool had no room",
        "refusals: a rule gave it none",
    ):
        assert tally[event], f"the search never tried {event}"


def test_counting_every_record_as_the_usual_quota_overdraws_the_pool(monkeypatch):
    reservation = Pool._reservation
    monkeypatch.setattr(Pool, "_reservation", lambda *it: reservation(*it)._replace(addrs=4))
    assert_search_breaks("pool overdrawn", "start_new_jobs", "reload_between_steps")


def test_forgetting_the_posts_under_way_overdraws_the_pool(monkeypatch):
    monkeypatch.setattr(Pool, "_admit_locked", lambda _, need, n: pool.Room(n, need.licences))
    assert_search_breaks("pool overdrawn", "start_new_jobs", "reload_between_steps")


def test_telling_tasks_the_setting_gives_them_the_wrong_quota(monkeypatch):
    make = grant.make_grant
    monkeypatch.setattr(grant, "make_grant", lambda *given: make(*given[:4], 4))
    assert_search_breaks("wrong quota")


def test_applying_new_rules_to_a_running_job_refuses_unjustly(monkeypatch):
    monkeypatch.setattr(Inventory, "may_exist", lambda *_: False)
    assert_search_breaks("unjust refusal", "reload_between_steps", "restart")
