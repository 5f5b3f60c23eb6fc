"""A site upgrades piece by piece, so the released pieces must work with today's."""

import subprocess
import time

import pytest

from slingshot.slurm.plugstack import INHERITED_WAIT
from tests.released.daemons import json_of, run_admin, start_daemon
from tests.released.facts import DATA
from tests.support.daemon import ADMIN
from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

NO_WAIT = {INHERITED_WAIT: "0"}  # the released plugin would reject --hwcoll-wait


@pytest.fixture(params=["released plugin", "released daemon"])
def mixed_site(request, site, plugin_dir, released_plugin_dir, released_admin):
    """The commands, `site.commands`, are of the plugin's release, as on a login node."""
    old_plugin = request.param == "released plugin"
    start_daemon(site, ADMIN if old_plugin else released_admin)
    site.commands = released_admin if old_plugin else ADMIN
    site.cluster.plugin_dir = released_plugin_dir if old_plugin else plugin_dir
    # With server, min_nodes and munge_socket, these are all the released arguments. The epilog
    # gives them to slingshot-notify too.
    site.cluster.plug(timeout_ms=20000, default="auto", daemon_user="root", auth="munge")
    yield site
    site.cluster.plugin_dir = plugin_dir


def test_grant_release_and_job_end(mixed_site):
    site = mixed_site
    job = site.allocate()
    name = f"{site.cluster.name}-{job}"
    result = site.step(job, "--hwcoll=require", site.join, site.show_env)
    first, second = tasks_in(result.stdout)
    assert (first, reasons_in(result)) == (second, [])
    expected = {
        "FI_CXI_COLL_JOB_ID": name,
        "FI_CXI_COLL_JOB_STEP_ID": "0",
        "FI_CXI_COLL_MCAST_TOKEN": site.sim.jobs()[name]["sessionToken"],
        "FI_CXI_COLL_FABRIC_MGR_URL": f"{site.sim.task_url}/fabric/collectives/multicasts",
        "FI_CXI_HWCOLL_ADDRS_PER_JOB": "4",
        "FI_CXI_HWCOLL_MIN_NODES": "2",
    }
    assert first.items() >= expected.items()
    wait_for(lambda: not site.held_steps(job), "the step's address to be released")
    assert tasks_in(site.step(job, "--hwcoll=off", site.show_env).stdout) == [{}, {}]
    site.run("scancel", job)
    site.wait_until_tidy()


@pytest.mark.since("26.05")
@pytest.mark.needs_stepmgr
def test_an_asynchronous_step_is_served(mixed_site):
    site = mixed_site
    job = site.allocate()
    site.step(job, "--async", "--hwcoll=require", "-o", f"old-{job}", site.join, site.show_env)
    output = site.cluster.workdir / f"old-{job}"
    wait_for(lambda: output.exists() and len(tasks_in(output.read_text())) == 2, "both tasks")
    tasks = tasks_in(output.read_text()) + tasks_in(site.step(job).stdout)
    token = site.sim.jobs()[f"{site.cluster.name}-{job}"]["sessionToken"]
    assert [task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks] == [token] * 4
    site.run("scancel", job)
    site.wait_until_tidy()


def test_a_step_that_asks_for_too_many_addresses_is_told(mixed_site):
    site = mixed_site
    job, options = site.allocate(), ("--hwcoll-addrs=9", site.show_env)
    assert "with 4 multicast addresses, not 9" in reasons_in(site.step(job, *options))[0]
    required = site.step(job, "--hwcoll=require", *options, check=False)
    assert (required.returncode, tasks_in(required.stdout)) == (1, [])
    assert "is too many" in reasons_in(required)[0]


def test_a_refusal_gives_its_reason_and_fails_only_require(mixed_site):
    site = mixed_site
    site.sim.plant("elsewhere-1", limit=site.sim.pool)
    job = site.allocate()
    auto = site.step(job)
    required = site.step(job, "--hwcoll=require", site.show_env, env=NO_WAIT, check=False)
    assert tasks_in(auto.stdout) == [{}, {}]
    assert (required.returncode, tasks_in(required.stdout)) == (1, [])
    for result in auto, required:
        assert "multicast addresses" in reasons_in(result)[0]


@pytest.mark.parametrize("mixed_site", ["released plugin"], indirect=True)
def test_verify_names_the_nodes_that_still_have_the_released_plugin(mixed_site):
    result = mixed_site.admin("verify", "--all-nodes")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "stale: n[1-4]")


def test_the_plugins_arguments_keep_their_meaning(site):
    site.start_daemon()
    job = site.allocate()
    site.cluster.plug(default="off", daemons=2)
    assert tasks_in(site.step(job).stdout) == [{}, {}]
    assert all(tasks_in(site.step(job, "--hwcoll=auto", site.show_env).stdout))
    site.cluster.plug(min_nodes=3)
    result = site.step(job)
    assert (tasks_in(result.stdout), reasons_in(result)) == ([{}, {}], [])


def test_notify_always_exits_0(plugin_dir):
    for argument, stream in ("--help", "stdout"), ("-h", "stdout"), ("nonsense", "stderr"):
        command = plugin_dir / "slingshot-notify", argument
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "slingshot-notify" in getattr(result, stream)


def test_notify_checks_the_plugins_arguments(plugin_dir):
    check = plugin_dir / "slingshot-notify", "--check", "server=a:1,[::1]:2"
    assert subprocess.call([*check, "auth=slurm", "default=off", "daemon_user=7"]) == 0
    assert subprocess.call([*check, "min_nodes=many"]) == 78


def test_commands_work_with_the_other_releases_daemon(mixed_site):
    site, commands = mixed_site, mixed_site.commands
    job = site.allocate()
    name, env = f"{site.cluster.name}-{job}", site.cluster.env | {"SLURM_JOB_ID": str(job)}
    result = run_admin(site, commands, "run", "--hwcoll=require", site.show_env, env=env)
    (task,) = tasks_in(result.stdout)
    assert task["FI_CXI_COLL_MCAST_TOKEN"] == site.sim.jobs()[name]["sessionToken"]

    (health,) = json_of(site, commands, "status")["daemons"]
    assert (health["state"], health["version"] == "0.2.0") == ("ok", commands == ADMIN)
    explained = json_of(site, commands, "explain", job)
    assert (explained["record"], [step["granted"] for step in explained["steps"]]) == (name, [True])
    assert json_of(site, commands, "report")["jobs"]["granted"] == 1
    checks = {check["id"]: check["status"] for check in json_of(site, commands, "doctor")["checks"]}
    assert [checks[f"daemon.{check}"] for check in ("answers", "sweeps", "history")] == ["ok"] * 3
    if commands == ADMIN:
        assert "were not compared" in run_admin(site, commands, "doctor").stdout


def test_a_program_built_against_the_released_header_works_with_todays_library(
    site, plugin_dir, released_plugin_dir, tmp_path
):
    program = tmp_path / "client"
    link = f"-L{plugin_dir}", "-lslingshot_client", "-ldl", "-pthread", "-Wl,-z,nodelete"
    build = "cc", f"-I{released_plugin_dir}", DATA / "client.c", "-o", program, *link
    subprocess.run(build, check=True)
    daemon = start_daemon(site, ADMIN)
    job = site.allocate()
    name = f"{site.cluster.name}-{job}"
    site.sim.plant(name, steps={"7": [1]})

    output = site.run(program, daemon.address, site.cluster.munged.socket, job).stdout.split()
    assert f"FI_CXI_COLL_MCAST_TOKEN={site.sim.jobs()[name]['sessionToken']}" in output
    assert "FI_CXI_COLL_JOB_STEP_ID=7" in output
    wait_for(lambda: not site.held_steps(job), "the step's address to be released")


def test_a_pause_and_its_end_reach_every_step(mixed_site):
    site = mixed_site
    result = run_admin(site, site.commands, "pause", "--reason", "new firmware")
    assert "jobs with --hwcoll=require will start, and their steps will fail" in result.stderr
    assert "scontrol hold" in result.stderr
    auto = site.run("srun", "-N2", site.show_env)
    required = site.run("srun", "-N2", "--hwcoll=require", site.show_env, env=NO_WAIT, check=False)
    assert (tasks_in(auto.stdout), required.returncode, site.writes()) == ([{}, {}], 1, [])
    for step in auto, required:
        assert reasons_in(step)[0].endswith("an administrator has paused them: new firmware")
    run_admin(site, site.commands, "resume")
    assert list(map(bool, tasks_in(site.run("srun", "-N2", site.show_env).stdout))) == [True, True]


def test_either_daemon_takes_the_switch_plugins_report(mixed_site):
    site = mixed_site
    site.cluster.plug(hint=False)
    (daemon,) = site.daemons
    job = site.allocate()
    _, step = site.start_holding_step(job)
    site.run("scancel", job)
    site.wait_for_state(job, "CANCELLED")
    report = f"{job}.{step}@{int(time.time())},{job}"
    assert daemon.client.ask_server(daemon.address, "ended", list=report)["status"] == "ok"
    site.wait_until_tidy()
