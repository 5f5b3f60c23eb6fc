"""`doctor`, `plan` and the manual give the same advice on quotas."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from slingshot.admin.doctor.pool import sizing_findings
from slingshot.admin.plan.outlook import make_plan
from slingshot.config import Config
from slingshot.slurm.past_jobs import PastJob, PastJobs


@pytest.mark.parametrize(
    ("nodes", "threshold", "pool", "advised"),
    [(3000, 64, 4086, 15), (3000, 8, 4086, 7), (3000, 64, 400, 6), (127, 64, 10, 8)],
)
def test_doctor_and_plan_agree_on_a_full_machine(nodes, threshold, pool, advised):
    config = Config(hwcoll_num_nodes=threshold, hwcoll_addrs_per_job=87, pool_size=pool)
    jobs = [PastJob(1, str(n), 9, threshold, ("",) * 5) for n in range(nodes // threshold)]
    rows = make_plan(config, PastJobs(jobs), None, None, lambda *_: None)["candidates"]
    assert (rows[-1]["hwcoll_num_nodes"], rows[-1]["advised_quota"]) == (threshold, advised)

    warnings = list(sizing_findings(config, nodes, 1))
    assert {f" to {advised}, or " in finding.remedy for finding in warnings} == {True}
    (followed,) = sizing_findings(replace(config, hwcoll_addrs_per_job=advised), nodes, 1)
    assert followed.status == "ok"
    assert followed.detail.endswith(f"the advised quota is {advised}")


def test_the_manuals_example_gets_that_advice():
    manual = " ".join((Path(__file__).parents[2] / "docs/policy.md").read_text().split())
    example = re.search(r"For 3,000 nodes and a threshold of 64, .*? the quota is (\d+)\.", manual)
    (finding,) = sizing_findings(Config(hwcoll_num_nodes=64, hwcoll_addrs_per_job=1), 3000, 1)
    assert int(example[1]) == finding.data["advised_quota"]
