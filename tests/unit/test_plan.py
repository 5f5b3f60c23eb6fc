"""`plan`, from a file: no Slurm and no fabric manager."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slingshot.admin.plan.outlook import make_plan
from slingshot.admin.timeline import POINTS, peaks_over_time
from slingshot.config import parse_config
from slingshot.slurm.past_jobs import PastJob, PastJobs
from tests.support.cli import run_main
from tests.support.examples import REPEATABLE

T = 1772359200
SETTINGS = "hwcoll_num_nodes=4\nhwcoll_addrs_per_job=3\npool_size=10\n"
RULES = "RuleName=debug Partition=debug Addrs=0\nRuleName=big MinNodes=16 User=ada Addrs=5\n"
# id, start and end in hours, nodes, partition, user
JOBS = [
    (1, 0, 2, 4, "main", "bob"),
    (2, 0, 4, 16, "main", "ada"),
    (3, 1, 3, 8, "main", "ada"),
    (4, 2, 3, 4, "main", "bob"),
    (5, 0, 4, 8, "debug", "bob"),
    (6, 0, 4, 1, "main", "bob"),
]


@pytest.fixture
def plan(tmp_path, capsys):
    def plan(*flags, conf=SETTINGS, jobs=JOBS):
        rows = [f"{n}|{T + s * 3600}|{T + e * 3600}|{size}|{p}|{u}" for n, s, e, size, p, u in jobs]
        text = "\n".join(["JobID|Start|End|NNodes|Partition|User", *rows])
        (tmp_path / "jobs").write_text(text, encoding="utf-8-sig")
        (tmp_path / "conf").write_text(conf)
        files = "--config", tmp_path / "conf", "--sacct", tmp_path / "jobs"
        return run_main(capsys, "plan", *files, *flags)

    return plan


def document(result):
    status, output, messages = result
    assert (status, messages) == (0, "")
    return json.loads(output)


def test_rules_choose_the_quotas_and_a_job_can_take_the_room_of_one_that_ends_that_second(plan):
    result = document(plan("--json", conf=SETTINGS + RULES))
    assert result["peak_addresses"] == 8
    outcomes = {name: (v["jobs"], v["node_hours"]) for name, v in result["outcomes"].items()}
    assert outcomes == {
        "all": (6, 128),
        "served": (3, 76),
        "refused": (1, 16),
        "too_small": (1, 4),
        "no_quota": (1, 32),
    }
    assert result["refused_jobs"] == [
        {"job": "3", "start": T + 3600, "nodes": 8, "rule": None, "addresses": 3, "free": 2}
    ]
    assert [tuple(row.values()) for row in result["by_rule"]] == [("big", 5, 1, 0), (None, 3, 2, 1)]
    largest = {row["hwcoll_num_nodes"]: row["largest_quota"] for row in result["candidates"]}
    assert largest == {2: 2, 4: 2, 8: 5, 16: None}
    assert result["recommendation"] == {"hwcoll_num_nodes": 8, "hwcoll_addrs_per_job": 3}


def test_pool_share_is_the_limit_where_it_is_set(plan):
    result = document(plan("--json", conf=SETTINGS + "pool_share=7\n"))
    assert (result["peak_addresses"], result["outcomes"]["refused"]["jobs"]) == (6, 2)


def test_period_cuts_jobs_off_at_its_ends(plan):
    period = "--since", "2026-03-01T12:00Z", "--until", "2026-03-01T13:00Z"
    assert document(plan("--json", *period))["outcomes"]["all"]["node_hours"] == 37


def test_recommendation_keeps_to_hpes_advice_however_much_would_fit(plan):
    jobs = [(1, 0, 1, 4096, "", ""), (2, 0, 1, 2, "", "")]
    best = document(plan("--json", conf="", jobs=jobs))["recommendation"]
    assert best == {"hwcoll_num_nodes": 4096, "hwcoll_addrs_per_job": 15}


def test_table_gives_the_figures(plan):
    output = plan(conf=SETTINGS + RULES)[1]
    assert re.search(r"Served +3 +50.0% +76 +59.4%", output)
    assert "At most 8 of 10 addresses" in output


def test_page_is_self_contained_and_a_jobs_text_stays_text(plan, tmp_path):
    jobs = [*JOBS, ("<script>alert(1)</script>", 1, 2, 4, "main", "bob")]
    assert plan("--html", tmp_path / "plan.html", jobs=jobs)[0] == 0
    page = (tmp_path / "plan.html").read_text()
    assert page.count("<svg") == 1
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;</td>" in page
    assert not re.search(r"<script|<link|<img|href=|src=|url\(http", page)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--since", "last tuesday"], 2, "write a date such as"),
        (["--since", "2026-03-02", "--until", "2026-03-02"], 2, "is empty"),
        (["--since", "2031-01-01"], 1, "no job ran in that period"),
        (["--sacct", "/no/such/file"], 1, "cannot read /no/such/file"),
        (["--html", "/no/such/page.html"], 2, "a folder that exists"),
    ],
)
def test_mistake_gets_a_message(plan, flags, status, message):
    result = plan(*flags)
    assert result[0] == status
    assert message in result[2]


def test_ids_that_a_spreadsheet_made_decimal_are_named_as_the_cause(plan):
    assert "JobID has a dot" in plan(jobs=[("1.0", 0, 1, 4, "", "")])[2]


@settings(REPEATABLE, max_examples=60)
@given(
    st.lists(st.tuples(*[st.integers(1, 9)] * 3, st.sampled_from("abc")), min_size=1, max_size=12)
)
def test_largest_quota_is_the_last_with_which_the_replay_refuses_nobody(tmp_path_factory, drawn):
    jobs = sorted(
        PastJob(start, str(n), start + length, nodes, (partition, "", "", "", ""))
        for n, (start, length, nodes, partition) in enumerate(drawn)
    )

    def plan(threshold, quota):
        text = f"hwcoll_num_nodes={threshold}\nhwcoll_addrs_per_job={quota}\npool_size=40\n"
        text += "RuleName=a Partition=a Addrs=3\nRuleName=b Partition=b Addrs=0\n"
        config = parse_config(text, tmp_path_factory.getbasetemp() / "conf")
        return make_plan(config, PastJobs(jobs), None, None, lambda *_: None)

    for row in plan(3, 1)["candidates"]:
        threshold, quota = row["hwcoll_num_nodes"], row["largest_quota"]
        fitting = plan(threshold, quota or 1)
        assert fitting["outcomes"]["refused"]["jobs"] == 0
        sizes = {"a": 3, "b": 0, "c": quota}
        assert fitting["peak_addresses"] == max(
            sum(sizes[j.names[0]] for j in jobs if j.start <= t < j.end and j.nodes >= threshold)
            for t in range(20)
        )
        if quota and quota < 40:
            assert plan(threshold, quota + 1)["outcomes"]["refused"]["jobs"] > 0


def test_timeline_keeps_a_short_peak_and_carries_a_level_through_quiet_slices():
    levels = [(-5, 2), (10.2, 9), (10.4, 3), (20, 1), (POINTS + 5, 50)]
    peaks = [peak for _, peak in peaks_over_time(levels, 0, POINTS)]
    assert peaks == [2] * 10 + [9] + [3] * 9 + [1] * (POINTS - 20)
