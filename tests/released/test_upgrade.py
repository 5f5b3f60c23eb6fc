"""A site upgrades piece by piece, so the released pieces must work with today's."""

import json
import subprocess

import pytest

from tests.released.facts import DATA, assert_json
from tests.support.daemon import ADMIN, Daemon, admin
from tests.support.site import reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def start_daemon(site, command):
    """It sweeps only at its start, so whatever is freed later was freed on request."""
    cluster = site.cluster
    config = site.config(cleanup_period=3600)
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, command)
    site.daemons.append(daemon)
    daemon.start().wait_for_first_sweep()
    return daemon


@pytest.fixture(params=["released plugin", "released daemon"])
def mixed_site(request, site, plugin_dir, released_plugin_dir, released_admin):
    old_plugin = request.param == "released plugin"
    start_daemon(site, ADMIN if old_plugin else released_admin)
    site.cluster.plugin_dir = released_plugin_dir if old_plugin else plugin_dir
    # With server, min_nodes and munge_socket, these are all the released arguments. The epilog
    # gives them to slingshot-notify too.
    site.cluster.plug(timeout_ms=20000, default="auto", daemon_user="root")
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
def test_an_asynchronous_step_is_served_by_the_released_daemon(site, released_admin):
    start_daemon(site, released_admin)
    job = site.allocate()
    site.step(job, "--async", "--hwcoll=require", "-o", f"old-{job}", site.join, site.show_env)
    output = site.cluster.workdir / f"old-{job}"
    wait_for(lambda: output.exists() and len(tasks_in(output.read_text())) == 2, "both tasks")
    assert site.held_steps(job) == {"0"}
    assert all(tasks_in(site.step(job).stdout))
    site.run("scancel", job)
    site.wait_until_tidy()


def test_a_refusal_gives_its_reason_and_fails_only_require(mixed_site):
    site = mixed_site
    site.sim.plant("elsewhere-1", limit=site.sim.pool)
    job = site.allocate()
    auto = site.step(job)
    required = site.step(job, "--hwcoll=require", site.show_env, check=False)
    assert tasks_in(auto.stdout) == [{}, {}]
    assert (required.returncode, tasks_in(required.stdout)) == (1, [])
    for result in auto, required:
        assert "multicast addresses" in reasons_in(result)[0]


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


def test_todays_commands_read_the_released_daemon_and_todays_daemon_adopts_its_record(
    site, released_admin
):
    released = start_daemon(site, released_admin)
    job = site.allocate()
    name = f"{site.cluster.name}-{job}"
    _, step = site.start_holding_step(job)
    record = site.sim.jobs()[name]
    (health,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert (health["state"], health["version"]) == ("ok", "0.1.0")
    assert assert_json("explain", site.admin("explain", job, "--json"))["record"] == name

    assert released.stop() == 0
    site.sim.clear_requests()
    start_daemon(site, ADMIN)
    tokens = [task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(site.step(job).stdout)]
    assert tokens == [record["sessionToken"]] * 2
    assert site.held_steps(job) == {step}
    assert "DELETE" not in [method for method, _, _ in site.writes()]
    site.run("scancel", job)
    site.wait_until_tidy()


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


def test_a_released_installation_is_upgraded_and_uninstalled(released_admin, public_dir):
    upgraded, removed = public_dir / "upgraded", public_dir / "removed"
    config = "--config", DATA / "slingshot.conf"
    for prefix in upgraded, removed:
        install = "install", "--prefix", prefix, "--server", "127.0.0.1:1"
        subprocess.run([*released_admin, *config, *install], check=True)
    released_files = {path for path in upgraded.rglob("[!.]*") if path.is_file()}

    # Another server changes the samples, which only the manifest then shows to be ours.
    result = admin(*config, "install", "--prefix", upgraded, "--server", "127.0.0.1:2", "--json")
    actions = {file["path"]: file["action"] for file in assert_json("install", result)["files"]}
    assert {actions[str(path)] for path in released_files} <= {"replaced", "unchanged"}

    for prefix in upgraded, removed:
        assert_json("uninstall", admin("uninstall", "--prefix", prefix, "--json"))
        assert not prefix.exists()


def test_a_pause_without_licences_reaches_released_plugins_but_not_released_daemons(mixed_site):
    site = mixed_site
    result = site.admin("pause", "--reason", "new firmware")
    assert "jobs with --hwcoll=require will start, and their steps will fail" in result.stderr
    assert "scontrol hold" in result.stderr
    (daemon,) = site.daemons
    if "pause" not in daemon.status():
        assert result.returncode == 75
        assert f"{daemon.address} did not confirm" in result.stderr
        return
    assert result.returncode == 0
    auto = site.run("srun", "-N2", site.show_env)
    required = site.run("srun", "-N2", "--hwcoll=require", site.show_env, check=False)
    assert (tasks_in(auto.stdout), required.returncode, site.writes()) == ([{}, {}], 1, [])
    for step in auto, required:
        assert reasons_in(step)[0].endswith("an administrator has paused them: new firmware")


def test_released_daemon_ignores_the_switch_plugins_reports(site, released_admin):
    daemon = start_daemon(site, released_admin)
    job = site.allocate()
    _, live = site.start_holding_step(job)
    reply = daemon.client.ask_server(daemon.address, "ended", list=f"{job}.{live}@1,{job}")
    assert (reply["status"], reply["code"]) == ("unavailable", "version")
    assert len(tasks_in(site.step(job, "--hwcoll=require", site.show_env).stdout)) == 2
    assert live in site.held_steps(job)
    assert "ERROR" not in daemon.log()
