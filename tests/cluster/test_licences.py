"""Two hwcoll licences on real Slurm, with the shipped job_submit.lua as the whole script."""

import shutil
from pathlib import Path

import pytest

from tests.support.site import PluggedCluster, reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

REQUIRE = "-N2", "--hwcoll=require"
NEVER = 86400


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    home = make_public_dir()
    shutil.copy(Path(__file__).parents[2] / "slurm-conf/job_submit.lua", home)
    settings = "hwcoll_num_nodes=2 hwcoll_addrs_per_job=4 hwcoll_max_addrs_per_job=8"
    (home / "slingshot.conf").write_text(settings)
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll:2"]
    with PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster:
        yield cluster


def start(site, *, pool, fm_pool=None, hint=True, **settings):
    site.cluster.plug(hint=hint)
    site.start_sim(pool=fm_pool or pool)
    return site.start_daemon(pool_size=pool, **settings)


def submit_held_open(site, *options):
    """A job that runs one step, then stays until `let_end`."""
    wait = f"until [ -e {site.directory}/end-$SLURM_JOB_ID ]; do sleep 0.1; done"
    return site.submit(f"srun {site.join} {site.show_env} || exit\n{wait}", *options)


def let_end(site, job):
    (site.directory / f"end-{job}").touch()
    site.finish(job)


def records_given(site, job, tasks=2):
    """Waits until so many of the job's tasks have run."""

    def ran():
        assert site.state(job) != "FAILED", site.output(job)
        return len(tasks_in(site.output(job))) >= tasks

    wait_for(ran, f"job {job} to run its step", 90)
    return [task.get("FI_CXI_COLL_JOB_ID") for task in tasks_in(site.output(job))]


def pending(site):
    rows = site.run("squeue", "-h", "-t", "PD", "-o", "%A %r").stdout.splitlines()
    return {int(job): reason for job, reason in (row.split(None, 1) for row in rows)}


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param({"cleanup_period": 1}, id="as-installed"),
        # No sweep or hint deletes records here, and the FM has room for more than two. So only
        # the daemon's own count of licences keeps a third record out.
        pytest.param({"cleanup_period": NEVER, "hint": False, "fm_pool": 400}, id="no-cleanup"),
    ],
)
def test_six_jobs_take_turns_while_auto_jobs_run_beside_them(site, setup):
    start(site, pool=8, **setup)
    jobs = [submit_held_open(site, *REQUIRE) for _ in range(6)]
    for turn, job in enumerate(jobs):
        for running in jobs[turn : turn + 2]:
            assert records_given(site, running) == [f"prod-{running}"] * 2
        assert sorted(pending(site)) == jobs[turn + 2 :]
        if turn in (0, 2):
            wait_for(lambda: set(pending(site).values()) == {"Licenses"}, "Slurm to say why")
            output = site.finish(site.submit(f"srun {site.show_env}", "-N4"))
            assert tasks_in(output) == [{}] * 4
            assert output.count("without hardware collectives: the pool is kept for licensed") == 1
        let_end(site, job)

    posted = [name for method, name, _ in site.writes() if method == "POST"]
    assert posted[2:] == [f"prod-{job}" for job in jobs[2:]]  # the first two start together
    assert site.sim.stats()["peak_records"] == 2


def test_auto_jobs_asking_at_once_fill_the_open_share_and_no_more(site):
    start(site, pool=8 + 8 + 5, fm_pool=400, hint=False, cleanup_period=NEVER)
    site.sim.plant("other-1", limit=5)
    jobs = [site.allocate() for _ in range(5)]
    site.sim.delay_ms = 100
    sruns = [site.cluster.popen("srun", f"--jobid={job}", "-N2", site.show_env) for job in jobs]
    results = {job: srun.communicate() for job, srun in zip(jobs, sruns, strict=True)}
    site.sim.delay_ms = 0
    granted = [job for job, (stdout, _) in results.items() if all(tasks_in(stdout))]
    refused = [job for job in jobs if job not in granted]
    assert len(granted) == 2
    for job in refused:
        assert tasks_in(results[job][0]) == [{}, {}]
        figures = "no room for 4 more: 8 are reserved, and other clusters hold 5"
        assert f"the 13 addresses open to unlicensed jobs have {figures}" in results[job][1]

    for job in [submit_held_open(site, *REQUIRE) for _ in range(2)]:
        assert records_given(site, job) == [f"prod-{job}"] * 2
    site.run("scancel", granted[0])
    site.wait_for_state(granted[0], "CANCELLED")
    assert not reasons_in(site.step(refused[0]))
    assert site.sim.stats()["reserved"] == 21


def test_a_licensed_job_waits_if_the_pool_has_no_room_for_it_after_all(site):
    """As when `scontrol reconfigure` makes Slurm pass on a completing job's licence."""
    start(site, pool=8, fm_pool=4)
    first = submit_held_open(site, *REQUIRE)
    records_given(site, first)
    second = submit_held_open(site, *REQUIRE)
    wait_for(lambda: "waiting up to" in site.output(second), "the second job to wait")
    let_end(site, first)
    assert records_given(site, second) == [f"prod-{second}"] * 2
    let_end(site, second)


def test_a_quota_larger_than_the_pool_is_refused_without_asking_the_fabric(site):
    start(site, pool=3)
    result = site.run("srun", *REQUIRE, site.show_env, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "larger than the whole pool (pool_size=3)" in reasons_in(result)[0]
    assert site.writes() == []


def test_a_heterogeneous_job_is_licensed_as_a_whole(site):
    start(site, pool=8)
    script = f"srun {site.show_env} : {site.show_env}"
    job = site.submit(script, "--hwcoll=require", "-N1", ":", "-N1")
    assert records_given(site, job) == [f"prod-{job}"] * 2


def fill_the_licences(site):
    jobs = [submit_held_open(site, *REQUIRE) for _ in range(2)]
    for job in jobs:
        records_given(site, job)
    return jobs


def test_a_requeued_job_gives_up_its_turn_and_is_licensed_again(site):
    start(site, pool=8, hint=False, cleanup_period=NEVER)
    requeued, other = fill_the_licences(site)
    waiting = submit_held_open(site, *REQUIRE)
    site.run("scontrol", "requeuehold", requeued)
    assert records_given(site, waiting) == [f"prod-{waiting}"] * 2
    site.run("scontrol", "release", requeued)
    site.run("scontrol", "update", f"JobId={requeued}", "StartTime=now+1")
    let_end(site, other)
    assert records_given(site, requeued, 4)[2:] == [f"prod-{requeued}-r1"] * 2
    assert site.sim.stats()["peak_records"] == 2


def test_a_requeued_job_that_restarts_before_any_cleanup_finds_room(site):
    start(site, pool=8, hint=False, cleanup_period=NEVER)
    requeued, _ = fill_the_licences(site)
    site.cluster.requeue(requeued)
    assert records_given(site, requeued, 4)[2:] == [f"prod-{requeued}-r1"] * 2
    assert site.sim.stats()["peak_records"] == 2


def test_a_job_waits_for_enough_licences_and_gets_the_addresses_that_it_asked_for(site):
    start(site, pool=8, hwcoll_max_addrs_per_job=8)
    small = submit_held_open(site, *REQUIRE)
    records_given(site, small)
    large = submit_held_open(site, *REQUIRE, "--hwcoll-addrs=7")
    wait_for(lambda: pending(site) == {large: "Licenses"}, "Slurm to hold the job back")
    let_end(site, small)
    assert records_given(site, large) == [f"prod-{large}"] * 2
    assert [record["mcastLimit"] for record in site.sim.jobs().values()] == [7]
