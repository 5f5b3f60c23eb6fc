"""`slingshot-admin cleanup` on real Slurm: what it deletes, and above all what it does not."""

import fcntl
import json
import os
import shutil

import pytest

from slingshot.slurm.commands import SlurmCommands
from tests.support.patched import admin_with
from tests.support.site import HOLD, write_script
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

ORPHAN = "prod-999999"


def test_orphans_go_with_a_reason_and_then_there_is_silence(site):
    live, ended = site.allocate("-N2", "-p", "hidden", user=USER), site.allocate()
    site.run("scontrol", "requeuehold", pending := site.allocate())
    site.wait_for_state(pending, "PENDING")
    site.run("scancel", ended)
    site.wait_for_state(ended, "CANCELLED")
    names = [f"prod-{live}", f"prod-{ended}", f"prod-{pending}", ORPHAN]
    site.start_sim().plant_many(names)

    dry = site.admin("cleanup", "--dry-run", check=True)
    assert (site.writes(), len(site.sim.jobs())) == ([], 4)
    result = site.admin("cleanup", check=True)
    assert result.stdout.splitlines() == [
        f"deleted {ORPHAN}: Slurm no longer knows job 999999",
        f"deleted prod-{ended}: job {ended} has ended (CANCELLED)",
        f"deleted prod-{pending}: job {pending} is back in the queue (PENDING)",
    ]
    assert dry.stdout == result.stdout.replace("deleted", "would delete")
    again = site.admin("cleanup", check=True)
    assert (again.stdout, again.stderr, list(site.sim.jobs())) == ("", "", [f"prod-{live}"])
    assert site.admin("cleanup", "--dry-run", check=True).stdout == (
        "nothing to do: Slurm and the fabric manager answered, "
        "and cluster prod has 1 record to keep\n"
    )


def test_json(site):
    live = site.allocate()
    site.start_sim().plant_many([f"prod-{live}", ORPHAN])
    assert json.loads(site.admin("cleanup", "--json", check=True).stdout) == {
        "cluster": "prod",
        "dry_run": False,
        "actions": [
            {
                "action": "delete",
                "name": ORPHAN,
                "job": 999999,
                "step": None,
                "code": "absent",
                "reason": "Slurm no longer knows job 999999",
                "error": None,
            }
        ],
        "kept": [f"prod-{live}"],
        "strangers": [],
        "errors": [],
    }


def test_records_of_jobs_that_cannot_have_run_here_are_kept_and_named(site):
    names = [f"prod-{site.submit('true', '--hold')}", "prod-4294967295"]
    site.start_sim().plant_many([*names, ORPHAN])
    site.config(state_dir=site.directory / "state")
    result = site.admin("cleanup", "--json", check=True)
    assert (json.loads(result.stdout)["strangers"], site.writes()) == (names, [])
    assert "2 record(s) at the fabric manager are from another cluster" in result.stderr


def test_other_clusters_and_schedulers_are_left_alone(make_site):
    site = make_site(name="Alps", nodes=1)
    site.cluster.issue_ids()
    foreign = ["alps2-7", "alps-7x", "7.pbs", "alps-07", "prod-7", "alps-7-r0"]
    site.start_sim().plant_many(["alps-7", *foreign])
    result = site.admin("cleanup", check=True)
    assert (result.stderr, sorted(site.sim.jobs())) == ("", sorted(foreign))
    assert [r["method"] for r in site.sim.requests()] == ["GET", "DELETE"]


@pytest.mark.parametrize("others", [0, 3, 300], ids=["asked alone", "named", "whole list"])
def test_heterogeneous_job_lives_while_any_component_does(site, monkeypatch, others):
    job = site.submit("exec sleep 600", "-N1", ":", "-N1")
    site.wait_for_state(job, "RUNNING")
    site.start_sim().plant_many([f"prod-{job}", *(f"prod-{900000 + n}" for n in range(others))])
    site.admin("cleanup", check=True)
    assert list(site.sim.jobs()) == [f"prod-{job}"]
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    parts = SlurmCommands().jobs([job, *range(900000, 900000 + others)])[job].parts
    assert sorted((part.id, part.leader) for part in parts) == [(job, job), (job + 1, job)]


@pytest.mark.parametrize("suspended", [False, True])
def test_job_stuck_completing_goes_after_the_grace_if_its_end_is_known(site, suspended):
    # Only `cleanup` sees these limits. Slurm would drain a node that took longer to end a step.
    no_time = "s/^((KillWait|UnkillableStepTimeout) *= )[0-9]+/\\10/"
    scontrol = f"#!/bin/sh\n{shutil.which('scontrol')} \"$@\" | sed -E '{no_time}'\n"
    write_script(site.directory / "scontrol", scontrol)
    env = {"PATH": f"{site.directory}:{os.environ['PATH']}"}
    job, go = site.allocate(), site.directory / "go"
    site.start_sim().plant(f"prod-{job}")
    write_script(
        site.cluster.directory / "epilog", f"#!/bin/sh\nuntil [ -e {go} ]; do sleep 0.1; done\n"
    )
    try:
        if suspended:  # Slurm then gives the time of the suspension as the job's end
            site.run("scontrol", "suspend", job)
        site.run("scancel", job)
        assert site.admin("cleanup", env=env, check=True).stdout == ""
        site.config(completing_grace=0)
        said = site.admin("cleanup", env=env, check=True).stdout
        assert ("has been completing" in said) != suspended
        assert site.state(job) == "COMPLETING"
    finally:
        go.touch()


def test_tasks_that_use_killwait_keep_their_record_whatever_completing_grace_says(make_site):
    site = make_site(nodes=2, extra_conf=["KillWait=600"])
    go = site.cluster.workdir / "go"
    checkpoint = (
        f"trap 'until [ -e {go} ]; do sleep 0.1; done; exit' TERM; {HOLD.replace('exec', '')}"
    )
    site.wait_until_holding(job := site.submit(checkpoint, "-N2"))
    site.start_sim().plant(f"prod-{job}")
    site.config(completing_grace=0)
    try:
        site.run("scancel", job)
        assert (site.admin("cleanup", check=True).stdout, site.state(job)) == ("", "COMPLETING")
    finally:
        go.touch()
    wait_for(lambda: "deleted" in site.admin("cleanup", check=True).stdout, "the job's end")


def test_outdated_key_in_slurm_conf_is_no_obstacle(site):
    conf = site.directory / "slurm.conf"
    conf.write_text(site.cluster.conf.read_text() + "ControlMachine=localhost\n")
    noisy = {"SLURM_CONF": str(conf)}
    assert "error" in site.run("squeue", env=noisy).stderr
    site.start_sim().plant(ORPHAN)
    site.admin("cleanup", env=noisy, check=True)
    assert site.sim.jobs() == {}


def test_environment_cannot_hide_a_job(site):
    job = site.allocate()
    site.start_sim().plant(f"prod-{job}")
    filters = "USERS", "PARTITION", "STATES", "NAMES", "ACCOUNT", "FORMAT"
    environment = {f"SQUEUE_{name}": "bin" for name in filters} | {"SLURM_CLUSTERS": "other"}
    assert site.admin("cleanup", env=environment, check=True).stdout == ""


def test_only_root_or_slurmuser_may_conclude_that_a_job_is_gone(make_site, public_admin):
    site = make_site(extra_conf=["PrivateData=jobs"], nodes=2)
    site.cluster.issue_ids()
    job = site.allocate()
    sim = site.start_sim(mtls=False)
    sim.plant_many([f"prod-{job}", ORPHAN])
    site.run("cp", "-r", sim.authdir, sim.pki.ca, site.directory)
    site.run("chmod", "-R", "a+rX", site.directory)
    files = {"fm_authdir": sim.authdir.name, "fm_mtls_ca": sim.pki.ca.name}

    def cleanup(user):
        config = site.config(**files, lock_file=site.cluster.workdir / f"lock-{user}")
        return site.run(public_admin, "--config", config, "cleanup", user=user, check=False)

    result = cleanup(USER)
    assert (result.returncode, len(sim.jobs())) == (75, 2)
    assert "run this as root or as SlurmUser" in result.stderr
    assert (cleanup("slurm").returncode, list(sim.jobs())) == (0, [f"prod-{job}"])


@pytest.mark.parametrize(
    "squeue",
    [
        "echo 'squeue: error: Unable to contact slurm controller' >&2; exit 1",
        "echo 'squeue: error: something was left out' >&2",
        "echo 'JOBID PARTITION'",
        'echo "5|N/A|0|RUNNING|2|0|N/A|other|(null)${SQUEUE_FORMAT2##*:}"',
        "kill -9 $$",
    ],
    ids=["fails", "complains", "is wrapped", "is another cluster's", "is killed"],
)
def test_nothing_is_deleted_if_squeue(site, squeue):
    site.start_sim().plant(ORPHAN)
    write_script(site.directory / "squeue", f"#!/bin/sh\n{squeue}\n")
    result = site.admin("cleanup", env={"PATH": f"{site.directory}:{os.environ['PATH']}"})
    assert (result.returncode, list(site.sim.jobs())) == (75, [ORPHAN])
    assert len(result.stderr.splitlines()) == 1


def test_nothing_is_deleted_while_slurmctld_is_down(site, stop_controller):
    site.start_sim().plant(ORPHAN)
    stop_controller()
    result = site.admin("cleanup")
    assert (result.returncode, list(site.sim.jobs())) == (75, [ORPHAN])
    assert "Unable to contact slurm controller" in result.stderr


@pytest.mark.parametrize(
    ("body", "status"),
    [("{}", 200), ('{"documentLinks":null}', 200), ('{"documentLinks":[null]}', 200), ("{}", 404)],
)
def test_listing_that_crashes_slurmctld_is_only_an_error(site, body, status):
    site.start_sim().plant(ORPHAN)
    site.sim.add_fault("raw", route="list", body=body, status=status)
    result = site.admin("cleanup", "--json")
    assert (result.returncode, len(json.loads(result.stdout)["errors"])) == (75, 1)
    daemon = site.start_daemon(ready=False, cleanup_period=0.2)
    daemon.wait_for_log("the sweep failed")
    site.sim.clear_faults()
    site.wait_until_tidy()


def test_one_failed_delete_does_not_stop_the_others(site):
    site.start_sim().plant_many([f"prod-{900000 + n}" for n in range(50)])
    site.sim.add_fault("status", method="DELETE", status=500, times=1)
    result = site.admin("cleanup")
    assert (result.returncode, len(result.stdout.splitlines()), len(site.sim.jobs())) == (75, 49, 1)


def test_sweep_backs_away_from_an_overloaded_fm_and_bounds_its_connections(site):
    site.start_sim(delay_ms=10).plant_many([f"prod-{900000 + n}" for n in range(200)])
    # A late reply would have its request sent again, on a new connection.
    admin = admin_with({"fabric.connections._MIN_PATIENCE_SECONDS": 600})
    cleanup = *admin, "--config", site.config(fm_connections=4), "cleanup"
    site.sim.add_fault("status", method="DELETE", status=429, retry_after=60)
    assert site.run(*cleanup, check=False).returncode == 75
    assert len(site.writes()) <= 4 + 2  # until the third, one record could be at fault
    site.sim.clear_faults()
    site.sim.reset_stats()
    site.run(*cleanup)
    assert (site.sim.jobs(), site.sim.stats()["connections"]) == ({}, 4)


def test_held_lock_exits_75_and_names_its_holder(site):
    site.start_sim().plant(ORPHAN)
    with open(site.directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = site.admin("cleanup")
    assert (result.returncode, list(site.sim.jobs())) == (75, [ORPHAN])
    assert f"(pid {os.getpid()})" in result.stderr


def test_cleanup_imports_nothing_that_only_other_commands_need(site):
    site.start_sim().plant(ORPHAN)
    imports = site.admin("cleanup", env={"PYTHONPROFILEIMPORTTIME": "1"}, check=True).stderr
    names = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "slingshot._native" in names
    heavy = {
        "rich",
        "requests",
        "pycurl",
        "aiohttp",
        "cryptography",
        "prometheus_client",
        "asyncio",
    }
    assert names & heavy == set()
