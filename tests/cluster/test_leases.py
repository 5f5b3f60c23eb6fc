"""What a job's later steps cost Slurm and the fabric manager. On real Slurm."""

import time

import pytest

from slingshot.core.run import FRESH_SECONDS
from tests.support.site import PATIENT, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def test_later_steps_ask_neither_slurm_nor_the_fm(site, session_rig):
    env, slurm_queries = session_rig.counting(site.cluster.env, "squeue", "scontrol")
    # However slowly the steps follow each other, the lease stays fresh.
    fresh = {f"core.{module}.FRESH_SECONDS": 3600 for module in ("grant", "releases")}
    site.start_daemon(env=env, cleanup_period=3600, constants=PATIENT | fresh)
    job = site.allocate()
    site.use_an_address(job)  # until then, the record is read before each release
    first = int(tasks_in(site.step(job).stdout)[0]["FI_CXI_COLL_JOB_STEP_ID"]) + 1
    before = slurm_queries()
    site.sim.clear_requests()
    for step in range(first, first + 5):
        tasks = tasks_in(site.step(job).stdout)
        assert [task["FI_CXI_COLL_JOB_STEP_ID"] for task in tasks] == [str(step)] * 2
    assert "GET" not in {request["method"] for request in site.sim.requests()}
    assert slurm_queries() == before > 0


def wait_until_lease_is_stale():
    began = time.monotonic()
    wait_for(lambda: time.monotonic() - began > FRESH_SECONDS, "a quiet spell")


def test_steps_after_the_fm_has_forgotten_their_record_get_a_token_that_works(site):
    site.start_daemon(cleanup_period=3600, constants=PATIENT)
    site.step(job := site.allocate())
    wait_for(lambda: ("PATCH", f"prod-{job}") in [w[:2] for w in site.writes()], "the release")
    site.sim.forget()
    wait_until_lease_is_stale()
    srun = "srun", f"--jobid={job}", "--overlap", "-N2", "--hwcoll=require", site.join
    assert [step.wait(60) for step in [site.cluster.popen(*srun) for _ in range(4)]] == [0] * 4


def test_a_large_step_after_a_quick_requeue_and_a_small_step_gets_the_new_runs_record(site):
    site.cluster.plug(hint=False)
    site.start_daemon(cleanup_period=3600, constants=PATIENT)
    site.step(job := site.allocate())
    site.cluster.requeue(job)
    site.wait_until_holding(job, run=1)
    wait_until_lease_is_stale()
    site.run("srun", f"--jobid={job}", "--overlap", "-N1", "true")
    tasks = tasks_in(site.step(job).stdout)
    assert [task["FI_CXI_COLL_JOB_ID"] for task in tasks] == [f"prod-{job}-r1"] * 2
