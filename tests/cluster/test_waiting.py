"""`require` steps that wait in srun, on real Slurm."""

import signal

import pytest

from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

REQUIRE = "--hwcoll=require"


@pytest.fixture(scope="module")
def shared_cluster(session_rig, munged, stepmgr):
    """With Slurm's own cred_expire, which limits a bare srun's wait."""
    return session_rig.cluster(stepmgr=stepmgr, extra_conf=[f"AuthInfo=socket={munged.socket}"])


def waiting_line(process):
    line = process.stderr.readline()
    assert "slingshot: waiting up to " in line
    return line


def in_line(daemon, count=1):
    wait_for(lambda: len(daemon.status()["waiting"]) == count, f"{count} step(s) to be in line")
    return daemon.status()["waiting"]


def pause(daemon):
    daemon.client.ask("pause", reason="new firmware")


def steps_of(site, job):
    return site.run("squeue", "-hs", "-j", job, "-o", "%i").stdout.split()


def story(daemon, job):
    return daemon.client.document(daemon.address, "explain", job=job)["events"]


def test_every_kind_of_launch_rides_out_an_outage_a_pause_and_a_restart(site):
    site.cluster.plug(timeout_ms=500)
    daemon, show = site.start_daemon(), site.show_env
    held = site.allocate("-N2", "-n2")
    site.sim.stop()
    inside = "salloc", "--quiet", REQUIRE, "--hwcoll-wait=200"
    launches = {
        300: [("srun", REQUIRE, f"--jobid={held}", "--overlap", show)],
        200: [
            (*inside, "-N2", "srun", show),
            (*inside, "-N2", "srun", "-N1", show, ":", "-N1", show),
        ],
        90: [("srun", REQUIRE, "-N2", show)],
    }
    sruns = [
        (limit, site.cluster.popen(*argv)) for limit, some in launches.items() for argv in some
    ]
    for limit, srun in sruns:
        assert f"up to {limit} s for hardware collectives: " in waiting_line(srun)
    in_line(daemon, len(sruns))
    assert not any(step.partition(".")[2].isdecimal() for step in steps_of(site, held))

    pause(daemon)
    for _, srun in sruns:
        while "new firmware" not in (line := waiting_line(srun)):
            pass
        assert " s more for " in line
    assert daemon.stop() == 0
    site.sim.start()
    daemon.start()
    in_line(daemon, len(sruns))
    assert site.admin("resume").returncode == 0
    for _, srun in sruns:
        stdout, stderr = srun.communicate(timeout=60)
        assert srun.returncode == 0, stderr
        assert [len(task) >= 6 for task in tasks_in(stdout)] == [True, True]
    (step,) = story(daemon, held)
    assert (step["step"], step["outcome"]) == ("0", "granted")
    assert step["waited"] > 0


def test_a_wait_that_runs_out_fails_one_step_with_the_cause(site, stretch):
    site.cluster.plug(require_wait=stretch)
    pause(daemon := site.start_daemon())
    job = site.allocate()
    result = site.step(job, REQUIRE, site.show_env, check=False)
    assert (result.returncode, tasks_in(result.stdout)) == (1, [])
    waiting, failed = reasons_in(result)
    assert f"waiting up to {stretch} s for" in waiting
    assert "required but not available: an administrator has paused them" in failed
    assert [step["outcome"] for step in story(daemon, job)] == ["paused"]

    small = site.step(job, "-N1", "-n1", REQUIRE, "--hwcoll-wait=600", site.show_env)
    assert (tasks_in(small.stdout), reasons_in(small)) == ([{}], [])
    bad = site.step(job, "--hwcoll-wait=5m", "true", check=False)
    assert "--hwcoll-wait: expected seconds, from 0 to 86400" in bad.stderr


def test_a_small_job_joined_from_outside_waits_for_no_daemon(site):
    site.cluster.plug(min_nodes=3, require_wait=1, timeout_ms=300)
    for nodes, waits in (2, False), (3, True):
        job = site.allocate(f"-N{nodes}")
        result = site.run("srun", f"--jobid={job}", REQUIRE, "true", check=False)
        assert (result.returncode, "waiting up to" in result.stderr) == (waits, waits)
        site.run("scancel", job)


@pytest.mark.parametrize("how", ["Ctrl-C", "scancel"])
def test_an_interrupted_wait_leaves_nothing_behind(site, how):
    pause(daemon := site.start_daemon())
    job = site.allocate()
    started = site.directory / "started"
    sruns = [
        site.cluster.popen("srun", REQUIRE, *where, "touch", started)
        for where in ([f"--jobid={job}", "--overlap"], ["-N2"])
    ]
    for srun in sruns:
        waiting_line(srun)
    (bare,) = {one["job"] for one in in_line(daemon, 2)} - {job}
    if how == "scancel":
        site.run("scancel", job, bare)
    for srun in sruns:
        if how == "Ctrl-C":
            srun.send_signal(signal.SIGINT)
        srun.communicate(timeout=60)
        assert srun.returncode != 0
    in_line(daemon, 0)
    site.wait_for_state(bare, "CANCELLED", "FAILED")
    assert not started.exists()
    assert [step["outcome"] for step in story(daemon, job)] == ["paused"]
    if how == "Ctrl-C":  # no step id has been used, and no CPU is held
        assert site.run("srun", f"--jobid={job}", "printenv", "SLURM_STEP_ID").stdout == "0\n0\n"


def test_with_two_daemons_a_slow_fm_causes_one_post_and_one_step(site):
    site.cluster.plug(daemons=2)
    daemons = site.start_daemon(), site.start_daemon()
    site.sim.delay_ms = 350

    def one_was_enough():
        # On a starved machine the first daemon can be silent for 250 ms, so this may take tries.
        job = site.allocate()
        site.step(job)
        posts = [name for method, name, _ in site.writes() if method == "POST"]
        site.run("scancel", job)
        return [posts.count(f"prod-{job}"), *(len(story(one, job)) for one in daemons)] == [1, 1, 0]

    wait_for(one_was_enough, "a grant that only one daemon worked on")


def test_two_paused_daemons_count_a_step_once(site):
    site.cluster.plug(daemons=2)
    daemons = site.start_daemon(), site.start_daemon()
    for daemon in daemons:
        pause(daemon)
    site.step(job := site.allocate())
    assert [step["outcome"] for one in daemons for step in story(one, job)] == ["paused"]


def test_a_daemon_that_is_paused_or_cut_off_fails_over(site, stretch):
    site.cluster.plug(daemons=2, timeout_ms=6000 * stretch)  # the first spends a third of it
    first = site.start_daemon(ready=False, fm_url="https://127.0.0.1:1", fm_mtls_url=None)
    site.start_daemon()
    for trouble in lambda: None, lambda: pause(first):
        trouble()
        result = site.run("srun", "-N2", site.show_env)
        assert (all(tasks_in(result.stdout)), reasons_in(result)) == (True, [])
