"""The sweep frees what a killed srun left behind, but only on evidence. On real Slurm."""

import os
import signal
import time

import pytest

from slingshot.core.run import SUSPECT_AFTER_SECONDS
from tests.support.freezing import stopped
from tests.support.site import HOLD, PATIENT
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def listed_steps(site, job):
    return site.run("scontrol", "-o", "show", "step", job, check=False).stdout


def kill_srun(site, srun, job, key):
    srun.kill()
    srun.wait()
    wait_for(lambda: f".{key} " not in listed_steps(site, job).replace("+", " "), "the step's end")


def sweep(site):
    return site.admin("cleanup", check=True).stdout


def test_daemon_frees_a_dead_step_and_not_its_live_neighbour(site):
    daemon = site.start_daemon(cleanup_period=0.5)
    job = site.allocate()
    _, live = site.start_holding_step(job)
    srun, dead = site.start_holding_step(job)
    daemon.wait_for_sweeps(2)
    assert site.held_steps(job) == {live, dead}
    kill_srun(site, srun, job, dead)
    daemon.wait_for_sweeps(2)
    assert site.held_steps(job) == {live}
    daemon.wait_for_log(f"released step {dead} of prod-{job}: step {job}.{dead} has ended")


def test_jobs_only_step_is_freed_once_there_is_evidence(site, stepmgr):
    with site.daemon_only_for_grants():
        job = site.allocate()
        srun, key = site.start_holding_step(job)
    kill_srun(site, srun, job, key)
    if stepmgr:
        # Under stepmgr, an empty list of steps may also mean that the step manager did not answer.
        assert sweep(site) == ""
        site.cluster.popen("srun", f"--jobid={job}", "--overlap", "-N2", "sleep", "600")
        wait_for(lambda: ".1 " in listed_steps(site, job), "the next step")
    assert sweep(site) == f"released step {key} of prod-{job}: step {job}.{key} has ended\n"
    assert key not in site.held_steps(job)


def test_jobs_next_grant_frees_a_dead_step_without_a_sweep(site):
    site.start_daemon(cleanup_period=3600)
    job = site.allocate()
    srun, dead = site.start_holding_step(job)
    kill_srun(site, srun, job, dead)
    _, live = site.start_holding_step(job)
    wait_for(lambda: site.held_steps(job) == {live}, "the dead step to be freed")


def test_a_step_finds_the_quota_free_that_a_killed_step_held(site):
    site.start_daemon(cleanup_period=3600, hwcoll_addrs_per_job=1, constants=PATIENT)
    job = site.allocate()
    srun, dead = site.start_holding_step(job)
    killed = time.monotonic()
    kill_srun(site, srun, job, dead)
    wait_for(lambda: time.monotonic() - killed > SUSPECT_AFTER_SECONDS, "the step to be old")
    site.sim.add_fault("slow", method="PATCH", delay_ms=500, times=1)
    assert site.step(job, "--hwcoll=require", site.join, check=False).returncode == 0


def test_suspended_job_keeps_its_live_step(site, stepmgr):
    with site.daemon_only_for_grants():
        job = site.allocate()
        _, live = site.start_holding_step(job)
        srun, dead = site.start_holding_step(job)
    kill_srun(site, srun, job, dead)
    site.run("scontrol", "suspend", job)
    sweep(site)
    assert site.held_steps(job) == ({live, dead} if stepmgr else {live})
    site.run("scontrol", "resume", job)
    wait_for(lambda: sweep(site) is not None and site.held_steps(job) == {live}, "the dead step")


def test_steps_of_a_heterogeneous_job_are_found_under_any_component(site):
    pids = site.cluster.workdir / "srun-pids"
    hold = f"{site.join} sleep 600"
    start = f"srun --overlap --het-group=1 {hold} & echo $! >> {pids}.$SLURM_JOB_ID"
    with site.daemon_only_for_grants():
        job = site.submit(f"{start}\n{start}\nexec sleep 600", "-N1", ":", "-N2")
        wait_for(lambda: len(site.held_steps(job)) == 2, "both steps", 60)
    assert sweep(site) == ""
    os.kill(int(pids.with_suffix(f".{job}").read_text().split()[0]), signal.SIGKILL)
    wait_for(lambda: "released step" in sweep(site), "the dead step to be freed")
    (left,) = site.held_steps(job)
    assert f".{left}" in listed_steps(site, job + 1)


def test_array_elements_do_not_vouch_for_each_others_steps(site):
    last = site.submit(HOLD, "-N2", "--array=0-1")
    first = last + 1
    site.wait_until_holding(first)
    site.wait_until_holding(last)
    with site.daemon_only_for_grants():
        site.start_holding_step(first)
        site.start_holding_step(last)
        srun, dead = site.start_holding_step(last)
        site.start_holding_step(first)
    srun.kill()
    wait_for(lambda: f"released step {dead} of prod-{last}" in sweep(site), "the dead step")
    assert (site.held_steps(first), site.held_steps(last)) == ({"0", "1"}, {"0"})


def test_keys_that_are_not_step_numbers_are_left(site):
    job = site.allocate()
    odd = {
        key: [n] for n, key in enumerate(["run-0123456789abcdef", "07", "-5", "4294967291", "٣"])
    }
    site.start_sim().plant(f"prod-{job}", limit=8, steps={**odd, "7": [99]})
    site.cluster.popen("srun", f"--jobid={job}", "--overlap", "sleep", "600")
    wait_for(lambda: sweep(site), "step 7 to be freed")
    assert site.held_steps(job) == set(odd)


def test_step_is_kept_while_the_jobs_first_node_does_not_answer(site):
    """Under stepmgr that node has the steps, and scontrol then lists none, and exits 0."""
    site.start_daemon(cleanup_period=3600)
    job = site.allocate()
    _, live = site.start_holding_step(job)
    node = site.run("squeue", "-h", "-j", job, "-o", "%B").stdout.strip()
    slurmd = int((site.cluster.directory / f"{node}.pid").read_text())
    with stopped(slurmd):
        assert sweep(site) == ""
    assert site.held_steps(job) == {live}
