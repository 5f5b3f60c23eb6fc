"""What `report` advises, from its figures alone."""

import pytest

from slingshot.admin.report.advice import advise


def cause(code="pool_full", limit=None, jobs=50, hours=0):
    fates = {"failed": 0, "ran_without": jobs, "fate_unknown": 0}
    return {"code": code, "limit": limit, "node_hours": hours, **fates}


def quota(size=8, p95=2, at_quota=0, rules=("",)):
    return {"quota": size, "jobs": 900, "p95_peak": p95, "jobs_at_quota": at_quota, "rules": rules}


def advice(*causes, quotas=None, jobs=10_000, peak=100, recorded=1, waited=0, problems=()):
    refused = sum(one["ran_without"] for one in causes)
    return advise(
        {
            "jobs": {"asked": jobs, "granted": jobs - refused, "waited": waited},
            "causes": causes,
            "node_hours": {"eligible": 1000},
            "quotas": quotas or [quota()],
            "pool": {"size": 1000, "peak_reserved": peak},
            "coverage": {"share": recorded},
            "problems": problems,
        }
    )


def actions(found):
    return [change["action"] for change in found["changes"]]


def test_quota_that_looks_too_large_is_kept_while_nobody_lacks_room():
    found = advice(quotas=[quota(31, p95=0)], peak=990)
    assert (found["verdict"], found["changes"]) == ("keep", [])
    assert "under 20% of the pool was free" in found["notes"][-1]


@pytest.mark.parametrize("code", ["fm_error", "paused", "too_slow", "slurm_error", "no_quota"])
def test_other_trouble_is_no_reason_to_change_the_pool(code):
    found = advice(cause(code, jobs=5000), peak=990)
    assert found["verdict"] == "keep"
    assert "would not have prevented" in found["notes"][1]


@pytest.mark.parametrize(
    ("refusals", "peak", "action"),
    [
        (cause(limit="share"), 990, "raise pool_share"),
        (cause(limit="unlicensed"), 990, "lower Licenses=hwcoll"),
        (cause("licensed_only"), 100, "lower Licenses=hwcoll"),
        (cause(limit="pool"), 990, "lower hwcoll_addrs_per_job"),
        (cause(limit="pool"), 100, "check pool_size, and give each cluster a pool_share"),
        (cause(), 100, "review pool_share and Licenses=hwcoll"),
        (cause("impossible"), 100, "lower hwcoll_addrs_per_job or the rule's Addrs"),
        (cause("above_quota"), 100, "review hwcoll_max_addrs_per_job"),
    ],
)
def test_each_limit_leads_to_its_own_setting(refusals, peak, action):
    found = advice(refusals, peak=peak)
    (only,) = actions(found)
    assert only.startswith(action)
    assert (found["verdict"], "slingshot-admin plan" in found["notes"][-1]) == ("change", True)


def test_cut_is_of_the_quota_with_most_to_spare_and_has_its_caveat():
    found = advice(cause(limit="pool"), quotas=[quota(), quota(31, rules=["big"])], peak=990)
    assert actions(found) == ["lower Addrs of rule big"]
    assert "lower bounds" in found["changes"][0]["reason"]
    assert "libfabric 2.0" in found["changes"][0]["reason"]


def test_quota_that_jobs_reach_is_neither_cut_nor_raised_in_a_full_pool():
    found = advice(cause(limit="pool"), quotas=[quota(8, 8, 300)], peak=990)
    assert actions(found) == ["raise hwcoll_num_nodes", "raise hwcoll_max_addrs_per_job"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (quota(8, 8, 300), ["raise hwcoll_addrs_per_job"]),
        (quota(8, 8, 300, ["", "big"]), ["raise hwcoll_addrs_per_job or the rule's Addrs"]),
        (quota(15, 15, 300, ["big"]), ["raise MaxAddrs of rule big"]),
        (quota(8, 7, 30), []),
        (quota(8, 8, 2), []),
    ],
)
def test_quota_is_raised_if_many_reach_it_but_not_beyond_the_typical(row, expected):
    assert actions(advice(quotas=[row])) == expected


def test_rare_refusals_matter_only_if_their_jobs_were_large():
    assert advice(cause(limit="share", jobs=2))["verdict"] == "keep"
    assert advice(cause(limit="share", jobs=2, hours=50))["verdict"] == "change"


@pytest.mark.parametrize("thin", [{"jobs": 10}, {"recorded": 0.5}, {"problems": ["no answer"]}])
def test_thin_evidence_can_show_a_need_but_not_its_absence(thin):
    assert advice(**thin)["verdict"] == "unknown"
    assert advice(cause(limit="share", jobs=1, hours=50), **thin)["verdict"] == "unknown"
    found = advice(cause(limit="share", jobs=5, hours=50), **thin)
    assert (found["verdict"], "evidence is thin" in found["notes"][0]) == ("change", True)


def test_period_spent_in_an_outage_says_nothing_of_the_pool():
    assert advice(cause("fm_error", jobs=9995))["verdict"] == "unknown"
