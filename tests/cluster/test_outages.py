"""A step runs, with one line of reason, whatever is down. On real Slurm."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.site import EARLY, PATIENT, reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

STRICT = "--hwcoll=require --hwcoll-wait=0"
HEALTHY = {"idle", "mixed", "allocated", "completing"}


def assert_ran_without(result, reason):
    assert tasks_in(result.stdout) == [{}, {}]
    (line,) = reasons_in(result)
    assert "running without hardware collectives" in line
    assert reason in line


def token_of(result):
    assert not reasons_in(result)
    (token,) = {task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(result.stdout)}
    return token


def wait_for_collectives(site, job):
    wait_for(lambda: all(tasks_in(site.step(job).stdout)), "a step to get collectives")


FAULTS = {
    **{
        f"{method} {status}": (
            {"kind": "status", "status": status, "method": method},
            f"HTTP {status}",
        )
        for method, status in [
            ("POST", 409),
            ("GET", 429),
            ("POST", 500),
            ("GET", 503),
            ("GET", 403),
        ]
    },
    "html": ({"kind": "raw", "body": "<html>Welcome</html>"}, "not a JSON object"),
    "empty": ({"kind": "raw", "body": ""}, "not a JSON object"),
    "no token": ({"kind": "no_token"}, "no usable sessionToken"),
    "refused": (
        {"kind": "status", "status": 507, "method": "POST", "text": "All gone"},
        "All gone",
    ),
    "dropped": ({"kind": "drop"}, "the fabric manager at"),
    "redirect": ({"kind": "redirect", "location": "/elsewhere"}, "redirects are not followed"),
    "oversized": ({"kind": "oversized", "size": 17 * 2**20}, "more than 16 MiB"),
    "hang": ({"kind": "hang"}, "the fabric manager did not answer"),
    "6 s per reply": ({"kind": "slow", "delay_ms": 6000}, "the fabric manager did not answer"),
}
# The daemon gives up on these. It tries the others again until srun's time is spent.
FINAL = {"HTTP 409", "HTTP 403", "All gone", "redirects are not followed", "more than 16 MiB"}


@pytest.mark.parametrize(("fault", "reason"), FAULTS.values(), ids=FAULTS)
def test_step_runs_under_an_fm_fault_and_all_is_tidy_after_it(site, fault, reason, stretch):
    fm_timeout = 4 * stretch if fault["kind"] in ("hang", "slow") else 60
    daemon = site.start_daemon(cleanup_period=0.5, fm_timeout=fm_timeout, constants=EARLY)
    neighbour = site.allocate()
    token = token_of(site.step(neighbour))
    job = site.allocate()
    if fault["kind"] == "slow":
        fault = fault | {"delay_ms": fault["delay_ms"] * stretch}
    site.sim.add_fault(route="job", **fault)
    if reason not in FINAL:
        site.cluster.plug(timeout_ms=3000 * stretch)
    assert_ran_without(site.step(job), reason)
    site.cluster.plug()
    small = site.step(job, "-N1", "-n1", site.show_env)
    assert (tasks_in(small.stdout), reasons_in(small)) == ([{}], [])

    site.sim.clear_faults()
    wait_for_collectives(site, job)
    site.run("scancel", job)
    site.wait_for_state(job, "CANCELLED")
    daemon.wait_for_sweeps(2)
    assert {n: r["sessionToken"] for n, r in site.sim.jobs().items()} == {
        f"prod-{neighbour}": token
    }


@pytest.mark.parametrize("down", ["fm", "daemon", "frozen daemon"])
def test_auto_runs_require_fails_and_the_allocation_goes_on(site, down, stretch):
    daemon = site.start_daemon(constants=EARLY)
    site.cluster.plug(timeout_ms=(300 if down == "frozen daemon" else 3000) * stretch)
    {"fm": site.sim.stop, "daemon": daemon.kill, "frozen daemon": daemon.freeze}[down]()
    reason = {"fm": "refused the connection", "daemon": "refused", "frozen daemon": "timed out"}[
        down
    ]

    assert_ran_without(site.run("srun", "-N2", site.show_env), reason)
    assert tasks_in(site.finish(site.submit(f"srun {site.show_env}", "-N2"))) == [{}, {}]
    script = f"srun {STRICT} {site.show_env} first; echo exit $?; srun {site.show_env} next"
    result = site.run("salloc", "-N2", "sh", "-c", script)
    assert "exit 1" in result.stdout
    assert (tasks_in(result.stdout, "first"), tasks_in(result.stdout, "next")) == ([], [{}, {}])
    required, _ = reasons_in(result)
    assert "required" in required
    assert reason in required
    assert set(site.cluster.node_states().values()) <= HEALTHY


def test_registration_that_outlasts_srun_serves_the_next_step(site, stretch):
    daemon = site.start_daemon(fm_timeout=60, constants=EARLY)
    job = site.allocate()
    site.sim.add_fault("hang", method="POST")
    site.cluster.plug(timeout_ms=3000 * stretch)
    assert_ran_without(site.step(job), "did not answer")
    site.cluster.plug()
    site.sim.clear_faults()
    daemon.wait_for_log(f"registered prod-{job}")
    posts = [method for method, _, _ in site.writes()].count("POST")
    assert posts <= 2  # the second in case the connection was at fault
    assert token_of(site.step(job)) == site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    assert [method for method, _, _ in site.writes()].count("POST") == posts


def test_past_time_out_does_not_shorten_the_wait_for_a_slow_but_healthy_fm(site, stretch):
    site.cluster.plug(timeout_ms=3000 * stretch)
    daemon = site.start_daemon(fm_timeout=1, cleanup_period=3600, constants=EARLY)
    site.sim.add_fault("hang")
    assert_ran_without(site.run("srun", "-N2", site.show_env), "the fabric manager")
    site.sim.clear_faults()
    site.sim.delay_ms = 250
    job = site.allocate()
    site.sim.clear_requests()
    ask = {"job": job, "step": 0, "nodes": 2}

    def first_answer_that_asked_the_fm():
        reply = daemon.client.ask_server(daemon.address, "grant", **ask)
        return any(f"prod-{job}" in r["path"] for r in site.sim.requests()) and reply

    assert wait_for(first_answer_that_asked_the_fm, "the pause to end")["status"] == "granted"


@pytest.mark.parametrize("fault", ["hang", "status"])
def test_failed_release_delays_no_srun_and_is_sent_again(site, fault):
    site.start_daemon(fm_timeout=60)
    job = site.allocate()
    site.sim.add_fault(fault, method="PATCH")
    first = token_of(site.step(job, site.join, site.show_env))
    assert token_of(site.step(job, site.join, site.show_env)) == first
    assert site.held_steps(job) == {"0", "1"}
    site.sim.clear_faults()
    wait_for(lambda: not site.held_steps(job), "both releases")


def test_sigterm_sends_the_queued_releases(site):
    daemon = site.start_daemon(constants=PATIENT)
    job = site.allocate()
    site.sim.add_fault("slow", method="PATCH", delay_ms=1000)
    site.step(job, site.join)
    assert daemon.stop() == 0
    assert not site.held_steps(job)


def test_sigterm_ends_the_daemon_although_the_fm_hangs(site):
    daemon = site.start_daemon(fm_timeout=600)
    job = site.allocate()
    site.sim.add_fault("hang", method="PATCH")
    site.step(job)
    assert daemon.stop() == 0
    assert "1 release(s) not sent" in daemon.log()


def test_full_pool_is_explained_and_ended_jobs_make_room(site):
    site.start_sim(pool=4)
    site.cluster.plug(hint=False)
    site.start_daemon(cleanup_period=3600)
    first, second = site.allocate(), site.allocate()
    token_of(site.step(first))
    assert_ran_without(site.step(second), "no multicast addresses are free")
    site.run("scancel", first)
    site.wait_for_state(first, "CANCELLED")
    token_of(site.step(second))


def test_token_survives_a_killed_daemon(site):
    daemon = site.start_daemon()
    job = site.allocate()
    token = token_of(site.step(job))
    daemon.kill()
    daemon.start()
    assert token_of(site.step(job)) == token


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_no_required_step_fails_across_a_restart_of_the_only_daemon(site, end):
    site.cluster.plug(timeout_ms=60000)
    daemon, job = site.start_daemon(), site.allocate()
    require, done, tokens = ("--hwcoll=require", site.show_env), threading.Event(), []

    def srun():
        return site.step(job, *require)

    def run():
        return site.admin("run", require[0], "--", require[1], env={"SLURM_JOB_ID": str(job)})

    def launch_until_done(launch):
        while not done.is_set():
            result = launch()
            assert (result.returncode, result.stderr) == (0, "")
            tokens.append(token_of(result))

    with ThreadPoolExecutor() as pool:
        launchers = [pool.submit(launch_until_done, launch) for launch in (srun, srun, run)]
        try:
            wait_for(lambda: len(tokens) >= 3, "steps before the restart")
            getattr(daemon, end)()
            # Steps that arrive now meet a closed port. Only one under `auto` goes ahead.
            late = [pool.submit(launch) for launch in (srun, run)]
            for _ in range(3):
                assert_ran_without(site.step(job), "Connection refused")
            assert not any(step.done() for step in late)
        finally:
            done.set()
            daemon.start()
        for launcher in launchers:
            launcher.result()
        tokens += [token_of(step.result()) for step in late]
    assert len(set(tokens)) == 1


def test_job_is_registered_again_after_the_fm_forgot_it(site):
    daemon = site.start_daemon(constants=PATIENT)
    job = site.allocate()
    site.step(job)
    site.sim.forget()
    site.step(job)
    wait_for(lambda: daemon.status()["leases"] == 0 or site.sim.jobs(), "the 404 to end the lease")
    assert token_of(site.step(job)) == site.sim.jobs()[f"prod-{job}"]["sessionToken"]


def test_jobs_that_ended_while_the_daemon_was_down_are_swept_at_its_start(site):
    daemon = site.start_daemon(cleanup_period=3600)
    ended, suspended = site.allocate(), site.allocate()
    site.step(ended)
    site.step(suspended)
    daemon.kill()
    site.run("scancel", ended)
    site.run("scontrol", "suspend", suspended)
    site.wait_for_state(ended, "CANCELLED")
    daemon.start().wait_for_first_sweep()
    assert list(site.sim.jobs()) == [f"prod-{suspended}"]


@pytest.mark.parametrize("down", ["fm", "token endpoint", "slurmctld"])
def test_daemon_starts_while_another_part_is_down(site, down, stretch):
    sim = site.start_sim(auth="OAUTH")
    job = site.allocate()
    sim.plant("prod-999999")
    with ExitStack() as outage:
        if down == "fm":
            sim.stop()
            outage.callback(sim.start)
        elif down == "token endpoint":
            sim.add_fault("status", route="token")
            outage.callback(sim.clear_faults)
        else:
            outage.enter_context(site.cluster.controller_down())
        daemon = site.start_daemon(ready=False, cleanup_period=0.5, constants=EARLY)
        daemon.wait_for_log("the sweep failed")
        assert list(sim.jobs()) == ["prod-999999"]
        if down == "token endpoint":
            site.cluster.plug(timeout_ms=3000 * stretch)
            assert_ran_without(site.step(job), "cannot log in at the token endpoint")
    daemon.wait_for_log("the sweep works again")
    # Ask the daemon directly: a restarted slurmctld starts no step until the nodes report in.
    assert daemon.client.ask("grant", job=job, step=0, nodes=2)["status"] == "granted"
    assert list(sim.jobs()) == [f"prod-{job}"]


def test_missing_credentials_are_explained_and_picked_up_again(site):
    site.start_daemon()
    job = site.allocate()
    password = site.sim.authdir / "passwd"
    hidden = password.rename(password.with_suffix(".away"))
    assert_ran_without(site.step(job), f"cannot read {password}")
    hidden.rename(password)
    token_of(site.step(job))


@pytest.mark.parametrize("unset", ["fm_url", "hwcoll_num_nodes"])
def test_switched_off_daemon_grants_nothing_and_says_so(site, unset):
    site.start_sim().plant("prod-999999")
    daemon = site.start_daemon(ready=unset != "fm_url", **{unset: None})
    daemon.wait_for_log(f"granting nothing: {unset}")
    assert_ran_without(site.run("srun", "-N2", site.show_env), unset)
    assert list(site.sim.jobs()) == (["prod-999999"] if unset == "fm_url" else [])


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("harm", ["kill", "freeze"])
def test_losing_one_of_two_daemons_costs_no_step_its_collectives(site, harm, victim):
    site.cluster.plug(daemons=2)
    daemons = site.start_daemon(cleanup_period=3600), site.start_daemon(cleanup_period=3600)
    job = site.allocate()
    token = token_of(site.step(job, site.join, site.show_env))
    srun, key = site.start_holding_step(job)
    getattr(daemons[victim], harm)()

    site.run("scancel", "--signal=KILL", f"{job}.{key}")
    srun.wait()
    assert token_of(site.step(job, site.join, site.show_env)) == token
    token_of(site.run("srun", "-N2", site.show_env))
    wait_for(lambda: not site.held_steps(job), "the survivor to release the steps")
    if harm == "freeze":
        daemons[victim].thaw()
        assert token_of(site.step(job)) == token
    site.run("scancel", job)
    site.wait_until_tidy()
