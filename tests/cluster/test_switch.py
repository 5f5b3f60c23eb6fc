"""The switch plugin inside real Slurm, under the sanitizers.

There is no epilog and no sweep after the first, so whatever is freed was freed on its word.
"""

import os
import re
import signal
import time
from contextlib import closing

import pytest

from slingshot.admin.install.build import build_plugin
from tests.support.doctor import Report
from tests.support.site import HOLD, Site, tasks_in
from tests.support.switch import SANITIZE, SanitizedSwitchCluster
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.since("24.11")]

NO_SWEEP = {"cleanup_period": 3600}


@pytest.fixture(scope="module")
def cluster(make_public_dir, munged, stepmgr):
    plugins = make_public_dir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFLAGS", SANITIZE)
        build_plugin(plugins, switch=True)
    with SanitizedSwitchCluster(make_public_dir(), munged, plugins, stepmgr=stepmgr) as cluster:
        yield cluster


@pytest.fixture
def site(cluster, public_dir, pki):
    with closing(Site(cluster, public_dir, pki)) as site:
        yield site
    assert cluster.sanitizer_reports() == ""


def wait_until_held(site, job, *steps):
    wait_for(lambda: site.held_steps(job) == set(steps), f"only {steps} to hold addresses", 30)


def kill_a_step(site, job):
    """Slurm reports in order, so once this step is freed, every earlier report has been heard."""
    before = site.held_steps(job)
    site.start_holding_step(job)[0].kill()
    wait_until_held(site, job, *before)


def failures_logged(cluster, cause="Connection refused"):
    paths = [cluster.directory / "state/slurmctld.log", *cluster.directory.glob("n?.log")]
    logs = "".join(path.read_text() for path in paths)
    return len(re.findall(f"cannot report.*{cause}", logs))


def test_killed_step_is_freed_and_then_the_job(site):
    daemon = site.start_daemon(**NO_SWEEP)
    job = site.allocate()
    kill_a_step(site, job)  # its only one, of which a query proves nothing under stepmgr
    _, live = site.start_holding_step(job)
    kill_a_step(site, job)
    assert site.held_steps(job) == {live}
    daemon.wait_for_log(f"released step 0 of prod-{job}: Slurm reports that it has ended")
    site.run("scancel", job)
    site.wait_until_tidy()


def test_array_element_is_named_by_its_own_id(site):
    site.start_daemon(**NO_SWEEP)
    last = site.submit(HOLD, "-N2", "--array=0-1")
    first = last + 1
    site.wait_until_holding(first)
    site.wait_until_holding(last)
    site.start_holding_step(last)
    kill_a_step(site, first)
    assert site.held_steps(last) == {"0"}
    site.run("scancel", f"{last}_0")
    wait_for(lambda: set(site.sim.jobs()) == {f"prod-{last}"}, "one record to go")


@pytest.mark.parametrize("allocation", [["-N2"], ["-N1", ":", "-N1"]], ids=["step", "job"])
def test_heterogeneous_step_is_freed_only_when_all_of_it_has_ended(site, allocation):
    daemon = site.start_daemon(**NO_SWEEP)
    pid = site.cluster.workdir / "srun-pid"
    parts = f"-N1 {site.join} true : --overlap -N1 sleep 600"
    script = f"srun --overlap --wait=0 {parts} & echo $! > {pid}; exec sleep 600"
    job = site.submit(script, *allocation)
    wait_until_held(site, job, "0")

    def components():
        shown = (site.run("scontrol", "show", "step", n, check=False) for n in {job, job + 1})
        return sum(result.stdout.count("Name=join") for result in shown)

    wait_for(lambda: not components(), "the first component to end")
    kill_a_step(site, site.allocate())
    assert "0" in site.held_steps(job)
    assert "end of step 0" not in daemon.log()
    os.kill(int(pid.read_text()), signal.SIGKILL)
    wait_until_held(site, job)


@pytest.mark.since("26.05")
@pytest.mark.needs_stepmgr
def test_asynchronous_step_is_freed_although_it_is_the_jobs_only_one(site):
    site.start_daemon(**NO_SWEEP)
    job = site.allocate()
    go = site.cluster.workdir / f"go-{job}"
    task = site.join, "sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done"
    site.run("srun", "--async", f"--jobid={job}", "-N2", "-o", "/dev/null", *task)
    wait_until_held(site, job, "0")
    go.touch()
    wait_until_held(site, job)


@pytest.mark.parametrize("source", ["squeue", "slurmrestd"])
def test_late_report_leaves_the_new_run_alone(site, source):
    settings = {}
    if source == "slurmrestd":
        token = site.directory / "token"
        token.touch(0o600)
        token.write_text(site.cluster.token("root"))
        settings = {"slurmrestd_url": site.cluster.start_restd(), "slurmrestd_token_file": token}
        settings["slurm_user"] = site.cluster.slurm_user
    daemon = site.start_daemon(**NO_SWEEP, **settings)
    job = site.allocate()
    site.start_holding_step(job)
    late = f"{job}.0@{int(time.time())}"
    site.cluster.requeue(job)
    site.wait_until_holding(job, run=1)
    srun = site.cluster.popen("srun", f"--jobid={job}", "-N2", site.join, "sleep", "600")

    def held():
        return site.sim.jobs().get(f"prod-{job}-r1", {}).get("jobSteps", {}).get("0")

    wait_for(held, "the new run's step 0")
    daemon.client.ask("ended", list=late)
    daemon.wait_for_log(f"ignored the end of step 0: it is not one of prod-{job}-r1")
    assert held()
    srun.kill()
    wait_for(lambda: not held(), "the new run's own report")


def test_jobs_run_while_the_daemon_is_absent_or_frozen(site):
    daemon = site.start_daemon(**NO_SWEEP)
    job = site.allocate()
    kill_a_step(site, job)
    daemon.kill()
    logged, time_outs = failures_logged(site.cluster), failures_logged(site.cluster, "timed out")
    for _ in range(3):
        assert tasks_in(site.step(job, "--hwcoll=off", site.show_env).stdout) == [{}, {}]
    wait_for(lambda: failures_logged(site.cluster) > logged, "the log's line")

    daemon.start()
    srun, _ = site.start_holding_step(job)
    daemon.freeze()
    srun.kill()
    site.finish(site.submit("for i in 1 2 3; do srun --hwcoll=off true; done", "-N2"))
    daemon.thaw()
    wait_until_held(site, job)
    assert failures_logged(site.cluster) == logged + 1
    # A time-out is another cause, and gets one line if the daemon stayed frozen for a second.
    assert failures_logged(site.cluster, "timed out") <= time_outs + 1


def test_steps_outlive_a_reconfiguration_and_later_ones_are_reported(site):
    site.start_daemon(**NO_SWEEP)
    job = site.allocate()
    _, live = site.start_holding_step(job)
    site.run("scontrol", "reconfigure")
    # In another job, because Slurm 26.05 no longer lets a new step overlap a recovered one.
    kill_a_step(site, site.allocate())
    assert site.held_steps(job) == {live}


def test_doctor_finds_the_plugin_and_asks_for_no_epilog(site):
    site.start_daemon(**NO_SWEEP)
    result = site.admin("doctor", "--json")
    report = Report(result.returncode, result.stdout)
    assert report.ids("ok") >= {"plugin.switch", "slurm.epilog"}
    assert "there is no switch/hpe_slingshot to wrap" in report.text("plugin.switch")
