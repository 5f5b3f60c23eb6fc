"""What `plan` recommends, and what it says that would have changed."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slingshot.admin.plan.outlook import make_plan
from slingshot.cli import plan_view
from slingshot.cli.sections import Lines, print_page
from slingshot.config import parse_config
from slingshot.slurm.past_jobs import PastJob, PastJobs
from tests.support.examples import REPEATABLE

T = 1772359200
LARGE = [128] * 4 + [256, 1024]
RULES = "RuleName=a Partition=a Addrs=3\nRuleName=b Partition=b Addrs=0\n"


def together(sizes, partition="", hours=200):
    names = partition, "", "", "", ""
    return [PastJob(T, str(n), T + hours * 3600, size, names) for n, size in enumerate(sizes)]


def plan(jobs, threshold, quota, rest=""):
    text = f"hwcoll_num_nodes={threshold}\nhwcoll_addrs_per_job={quota}\n{rest}"
    config = parse_config(text, Path("slingshot.conf"))
    return make_plan(config, PastJobs(sorted(jobs)), None, None, lambda *_: None)


@pytest.fixture
def words(capsys):
    def words(*arguments):
        print_page(plan_view.page(plan(*arguments)))
        return " ".join(capsys.readouterr().out.split())

    return words


@pytest.mark.parametrize(
    ("sizes", "present", "advised"),
    [
        pytest.param(LARGE, (2, 4), (2, 4), id="all served, from a low threshold"),
        pytest.param(LARGE, (100, 4), (100, 4), id="all served, with a small quota"),
        pytest.param(LARGE, (128, 40), (128, 40), id="all served, with a large quota"),
        pytest.param([*LARGE, *[1] * 500], (128, 15), (128, 15), id="all but single nodes"),
        pytest.param([*LARGE, 16], (128, 15), (128, 15), id="next to nothing to gain"),
        pytest.param([*LARGE, *[4] * 50], (128, 15), (128, 15), id="gain would cost the quota"),
        pytest.param([*LARGE, 8, 4], (8, 4), (8, 4), id="a higher threshold only serves less"),
        pytest.param(LARGE, (0, 0), (128, 15), id="not set"),
        pytest.param(LARGE, (512, 15), (128, 15), id="lowered no further than it helps"),
        pytest.param([*[8] * 116, 800], (16, 15), (16, 15), id="gain only just pays for the quota"),
        pytest.param([8, 8], (64, 15), (8, 7), id="nothing served"),
        pytest.param(LARGE, (100, 1000), (100, 15), id="refusals, which the quota alone mends"),
    ],
)
def test_settings_change_only_for_a_gain(sizes, present, advised):
    result = plan(together(sizes), *present)
    assert tuple(result["recommendation"].values()) == advised
    assert bool(result["changes"]) == (advised != present)


def test_doubts_about_the_jobs_come_before_the_advice():
    doubtful = plan(together(LARGE), 128, 15) | {"doubts": ["some jobs are hidden"]}
    assert plan_view.page(doubtful).notices == ["The advice may be off: some jobs are hidden."]


def test_few_refusals_are_not_traded_for_many_jobs_below_the_threshold():
    jobs = together([4096] * 2 + [128] * 6)
    assert plan(jobs, 128, 15, "pool_size=110")["changes"] == {"hwcoll_addrs_per_job": 11}


def test_few_refusals_are_not_traded_for_much_of_the_work():
    jobs = together([4096] + [128] * 26)
    assert plan(jobs, 128, 4, "pool_size=100")["changes"] == {"hwcoll_addrs_per_job": 2}
    assert plan(jobs, 128, 1, "pool_size=26")["recommendation"] is None


def test_time_zone_is_among_the_assumptions():
    local = plan(together(LARGE), 128, 15) | {"time_zone": "CET/CEST"}
    assert "in the time zone CET/CEST" in plan_view.page(local).sections[-1].parts[0]


def test_threshold_is_advised_where_every_quota_comes_from_a_rule():
    assert plan(together(LARGE, "a"), 512, 0, RULES)["changes"] == {"hwcoll_num_nodes": 128}


def test_answer_leads_with_the_lines_to_paste_and_their_effect(words):
    assert re.match(
        r"6 jobs from [-\d :to]+ Recommendation: lower the threshold to 128 nodes, and raise the "
        r"quota to 15 # slingshot.conf.* hwcoll_num_nodes=128 hwcoll_addrs_per_job=15 # .*"
        r"plugstack.* min_nodes=128 .* Node-hours served 204,800 \(57.1%\) 358,400 \(100.0%\) "
        r"Jobs served 1 \(16.7%\) 6 \(100.0%\) Jobs refused 0 0 Peak, of 4,086 addresses 4 90 "
        r".* leaves 97.8% .* licences, keep them to 272 or fewer",
        words(together(LARGE), 512, 4),
    )


@pytest.mark.parametrize(
    ("case", "said", "unsaid"),
    [
        ((together(LARGE), 128, 1000), "lower the quota to 15", "min_nodes|licences"),
        ((together(LARGE), 512, 15), "min_nodes=128", "quota to|licences"),
        ((together(LARGE), 128, 15), "change nothing", "# |Serving|watch|Warning"),
        ((together(LARGE), 128, 600), "watch for refusals", "# |is advised at"),
        ((together([*LARGE, 16]), 128, 15), "would add under 1%", "# "),
        ((together(LARGE), 128, 0, RULES), "match no rule would then get", "licences"),
        ((together([1], hours=3), 2, 1), "span only 3 h.*more than one node", "# "),
        ((together([1]), 1, 1), "change nothing", "# "),
        ((together([1]), 1, 9, "pool_size=8"), "more than one node", "# "),
        (
            (together([2] * 9), 2, 1, "pool_size=8"),
            "leave 20% of the pool free without serving less than the present 88.9%",
            "rules' quotas",
        ),
    ],
)
def test_advice_says_only_what_applies(words, case, said, unsaid):
    answer = words(*case)
    assert re.search(said, answer)
    assert not re.search(unsaid, answer)


@settings(REPEATABLE, max_examples=200)
@given(
    st.lists(
        st.tuples(*[st.integers(1, 9)] * 2, st.integers(1, 40), st.sampled_from("abcc")),
        min_size=1,
        max_size=12,
    ),
    st.integers(0, 20),
    st.integers(0, 20),
    st.sampled_from([8, 40, 400]),
    st.booleans(),
)
def test_pasted_lines_have_the_promised_effect(drawn, threshold, quota, pool, is_capped):
    jobs = [
        PastJob(T + start, str(n), T + start + length, nodes, (partition, "", "", "", ""))
        for n, (start, length, nodes, partition) in enumerate(drawn)
    ]
    keys = {"hwcoll_num_nodes": threshold, "hwcoll_addrs_per_job": quota, "pool_size": pool}
    keys |= {"hwcoll_max_addrs_per_job": quota} if is_capped and quota else {}

    def plan_with(keys):
        threshold, quota, *_ = keys.values()
        rest = "".join(f"{key}={value}\n" for key, value in list(keys.items())[2:])
        return plan(jobs, int(threshold), int(quota), rest + RULES)

    before = plan_with(keys)
    first = plan_view.page(before).sections[0].parts[0]
    lines = first.lines if isinstance(first, Lines) else []
    after = plan_with(keys | dict(line.split("=") for line in lines if line.startswith("hwcoll")))
    if promise := before["with_recommendation"]:
        assert after["outcomes"]["refused"]["jobs"] == 0
        assert after["outcomes"]["served"] == promise["served"]
        served = before["outcomes"]["served"]["share_of_node_hours"]
        assert promise["served"]["share_of_node_hours"] >= 0.99 * served
        assert after["peak_addresses"] == promise["peak_addresses"]
    assert after["changes"] == {}
    if after["settings"]["hwcoll_num_nodes"] < threshold:
        assert after["outcomes"]["too_small"]["jobs"] < before["outcomes"]["too_small"]["jobs"]
