"""What a job's later steps cost Slurm and the fabric manager. On real Slurm."""

import pytest

from tests.support.site import tasks_in

pytestmark = pytest.mark.slurm


def test_later_steps_ask_neither_slurm_nor_the_fm(site, session_rig):
    env, slurm_queries = session_rig.counting(site.cluster.env, "squeue", "scontrol")
    site.start_daemon(env=env, cleanup_period=3600)
    job = site.allocate()
    site.step(job)
    before = slurm_queries()
    site.sim.clear_requests()
    for step in "12345":
        tasks = tasks_in(site.step(job).stdout)
        assert [task["FI_CXI_COLL_JOB_STEP_ID"] for task in tasks] == [step] * 2
    assert "GET" not in {request["method"] for request in site.sim.requests()}
    assert slurm_queries() == before > 0
