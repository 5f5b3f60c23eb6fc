"""`pause` and `resume` on real Slurm, with two daemons and two hwcoll licences."""

import json
import shutil

import pytest

from slingshot.sandbox.network import free_port
from tests.support.doctor import Report
from tests.support.history import actions_of
from tests.support.metrics import scrape
from tests.support.samples import SAMPLES
from tests.support.site import PluggedCluster, reasons_in, tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

REASON = "FM upgrade: 100% $(done) %s by 14:00 in Zürich"
TOKEN = "FI_CXI_COLL_MCAST_TOKEN"


@pytest.fixture(scope="module")
def shared_cluster(make_public_dir, munged, plugin_dir, stepmgr):
    home = make_public_dir()
    shutil.copy(SAMPLES / "job_submit.lua", home)
    (home / "slingshot.conf").write_text("hwcoll_num_nodes=2 hwcoll_addrs_per_job=4")
    conf = ["JobSubmitPlugins=lua", "Licenses=hwcoll:2,cad:1"]
    with PluggedCluster(home, munged, plugin_dir, stepmgr=stepmgr, extra_conf=conf) as cluster:
        yield cluster


def reserved(site):
    """The licences of the pause's reservation."""
    listing = site.run("scontrol", "-o", "show", "reservations").stdout.splitlines()
    words = [word for row in listing if "=slingshot-pause " in row for word in row.split()]
    return [word.removeprefix("Licenses=") for word in words if word.startswith("Licenses=")]


def doctor(site):
    result = site.admin("doctor", "--json")
    return Report(result.returncode, result.stdout)


def succeeds(site, *command):
    result = site.admin(*command)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.slurm
def test_maintenance_of_the_fabric_manager_fails_no_job(site):
    site.cluster.plug(daemons=2)
    first = site.start_daemon(cleanup_period=4, metrics_listen=f"127.0.0.1:{(port := free_port())}")
    second = site.start_daemon(metrics_listen=f"127.0.0.1:{(last_port := free_port())}")
    running = site.allocate("-N2", "--hwcoll=require")
    token = tasks_in(site.step(running).stdout)[0][TOKEN]

    succeeds(site, "pause", "--reason", "a first try")
    output = succeeds(site, "pause", "--reason", REASON)
    assert all(f"{daemon.address} is paused" in output for daemon in site.daemons)
    assert reserved(site) == ["hwcoll:2"]
    paused_at = first.status()["now"]
    site.sim.stop()
    queued = site.submit(f"srun {site.show_env}", "-N2", "--hwcoll=require")
    auto = site.run("srun", "-N2", site.show_env)
    assert tasks_in(auto.stdout) == [{}, {}]
    assert [line.endswith(REASON) for line in reasons_in(auto)] == [True]
    counted = 'slingshot_grants_total{outcome="paused"}'
    assert (scrape(port)[counted], scrape(last_port)[counted]) == (0, 1)

    second.kill()
    second.start()
    wait_for(lambda: first.status()["now"] > paused_at + 6, "a lease's lifetime to pass")
    assert tasks_in(site.step(running).stdout)[0][TOKEN] == token
    daemons = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert [(one["state"], one["pause"]["reason"]) for one in daemons] == [("paused", REASON)] * 2
    assert REASON in site.admin("status").stdout
    assert REASON in site.admin("explain", queued).stdout
    metrics = scrape(port)
    assert metrics["slingshot_paused"] == 1
    assert metrics['slingshot_grants_total{outcome="fm_error"}'] == 0
    cleanup = site.admin("cleanup", env={"STATE_DIRECTORY": str(first.state_dir)})
    assert (cleanup.returncode, cleanup.stdout + cleanup.stderr) == (75, "")
    assert site.state(queued) == "PENDING"

    site.sim.start()
    report = doctor(site)
    assert (report.status, report.problems["daemon.pause"]) == (0, "warning")
    assert REASON in report.text("daemon.pause")
    assert "licensed jobs can start" in succeeds(site, "resume")
    assert "licensed" not in succeeds(site, "resume")
    assert [len(task) for task in tasks_in(site.finish(queued))] == [6, 6]
    second.kill()
    assert (second.start().status()["pause"], scrape(port)["slingshot_paused"]) == (None, 0)


def test_a_daemon_that_did_not_hear_is_named_and_licences_wait_for_it(site):
    site.cluster.plug(daemons=2)
    first, second = site.start_daemon(), site.start_daemon()
    second.kill()
    result = site.admin("pause", "--reason", REASON)
    assert (result.returncode, f"{second.address} may have missed" in result.stderr) == (
        75,
        True,
    )
    assert first.status()["pause"]
    second.start()
    assert f"{second.address} is not paused, unlike" in doctor(site).text("daemon.pause")

    second.kill()
    result = site.admin("resume")
    assert (result.returncode, str(second.address) in result.stderr) == (75, True)
    assert (first.status()["pause"], reserved(site)) == (None, ["hwcoll:2"])
    assert "slingshot-pause holds licensed jobs" in doctor(site).text("daemon.pause")
    succeeds(site, "resume", "--server", first.address)
    assert reserved(site) == []


def test_a_daemon_that_was_down_at_resume_learns_of_it(site):
    site.cluster.plug(daemons=2)
    first, second = site.start_daemon(), site.start_daemon()
    succeeds(site, "pause", "--reason", REASON)
    first.kill()
    second.kill()
    stored = (second.state_dir / "pause.json").read_text()
    assert site.admin("resume", "--server", first.start().address).returncode == 0
    second.start().wait_for_log(f"resumed, as the daemon at {first.address} is no longer paused")
    wait_for(lambda: not (second.state_dir / "pause.json").exists(), "the pause to be forgotten")

    first.kill()
    second.kill()
    (second.state_dir / "pause.json").write_text(stored)
    second.start().wait_for_log("resumed, as the reservation slingshot-pause is gone")
    wait_for(lambda: not second.status()["pause"], "the pause to end")
    late = "resume", None, "late, as the reservation slingshot-pause is gone"
    wait_for(lambda: late in actions_of(second), "the history to have it")


def test_one_daemon_that_reaches_the_fabric_manager_is_enough_to_resume(site, make_sim):
    site.cluster.plug(daemons=2)
    site.start_daemon()
    cut_off = site.start_daemon(**(other := make_sim()).settings())
    other.stop()
    succeeds(site, "pause", "--reason", REASON)
    result = site.admin("resume", check=True)
    assert f"{cut_off.address} cannot use the fabric manager" in result.stderr
    assert ([daemon.status()["pause"] for daemon in site.daemons], reserved(site)) == (
        [None] * 2,
        [],
    )


@pytest.mark.slurm
def test_licences_in_another_reservation_are_named_and_the_rest_are_held(site):
    site.start_daemon()
    theirs = "StartTime=now+1days", "Duration=60", "Users=root", "Flags=LICENSE_ONLY"
    site.run("scontrol", "create", "ReservationName=class", "Licenses=cad,hwcoll", *theirs)
    result = site.admin("pause", "--reason", REASON)
    assert (result.returncode, reserved(site)) == (0, ["hwcoll:1"])
    assert "the reservation class has 1 licence" in result.stderr
    site.run("scontrol", "delete", "ReservationName=class")
    assert "licensed jobs are not held" in doctor(site).text("daemon.pause")
    succeeds(site, "pause", "--reason", REASON)
    assert reserved(site) == ["hwcoll:2"]
    succeeds(site, "resume")


def test_a_user_cannot_pause_and_a_reason_is_needed(site, public_admin):
    daemon = site.start_daemon()
    for command in ["pause", "--reason", "mine"], ["resume"]:
        result = site.run(public_admin, *command, user=USER, check=False)
        assert (result.returncode, "only root and SlurmUser" in result.stderr) == (1, True)
    for words in [], ["--reason", " \n"], ["--reason", "ü" * 201]:
        assert site.admin("pause", *words).returncode == 2
    assert (daemon.status()["pause"], reserved(site)) == (None, [])
