"""`slingshot-admin release`: what it deletes, and above all what it does not."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import tasks_in
from tests.support.waiting import wait_for

FOREIGN = {"alps-900001", "prod2-900001", "prod-900001x", "900001.pbs"}


def release(site, *arguments, exit_code=0, **options):
    result = site.admin("release", *arguments, **options)
    assert result.returncode == exit_code, result.stderr
    return result


@pytest.mark.slurm
def test_deletes_every_run_of_an_ended_job_and_nothing_else(site):
    ours = {"prod-900001", "prod-900001-r1", "prod-900001-r2", "prod-900002"}
    site.start_sim().plant_many(ours | FOREIGN)
    assert release(site, 900001, "--dry-run").stdout.count("would delete") == 3
    assert site.writes() == []

    by_name = release(site, "prod-900001-r1")
    assert by_name.stdout == "deleted prod-900001-r1: Slurm no longer knows job 900001\n"
    document = json.loads(release(site, 900001, "--json").stdout)
    assert [record["name"] for record in document["records"]] == ["prod-900001", "prod-900001-r2"]
    assert set(site.sim.jobs()) == FOREIGN | {"prod-900002"}
    assert "has no record for 900001" in release(site, 900001).stderr


@pytest.mark.slurm
def test_another_clusters_record_is_refused_even_by_force(site):
    site.start_sim().plant_many(FOREIGN)
    for name in "alps-900001", "prod2-900001":
        assert "not a record of this cluster" in release(site, name, "--force", exit_code=1).stderr
    release(site, "--all", "--force")
    assert site.writes() == []


@pytest.mark.slurm
def test_a_running_job_needs_force_and_its_next_step_registers_afresh(site):
    site.cluster.plug(daemons=2)
    site.start_daemon(cleanup_period=3600)
    job = site.allocate()
    site.step(job)
    wait_for(lambda: "PATCH" in [method for method, *_ in site.writes()], "the step's release")
    old = site.sim.jobs()
    for target in job, f"prod-{job}":
        refused = release(site, target, exit_code=1)
        assert refused.stdout == f"kept prod-{job}: job {job} holds nodes\n"
        assert "--force" in refused.stderr
    release(site, job, "--force", "--server", "nonsense", exit_code=2)
    release(site, job, "--force", "--dry-run")
    assert site.sim.jobs() == old

    forced = release(site, job, "--force")
    assert forced.stdout == f"deleted prod-{job} by force: job {job} holds nodes\n"
    assert f"no answer from the daemon at 127.0.0.1:{site.cluster.ports[1]}" in forced.stderr
    (token,) = {task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(site.step(job).stdout)}
    assert token == site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    assert token != old[f"prod-{job}"]["sessionToken"]


@pytest.mark.slurm
def test_a_release_that_a_slow_daemon_has_heard_is_recorded_once(site):
    daemon = site.start_daemon(cleanup_period=3600)
    here = {"STATE_DIRECTORY": str(daemon.state_dir)}
    site.sim.plant("prod-900001")
    daemon.freeze()
    with ThreadPoolExecutor() as pool:
        released = pool.submit(release, site, 900001, "--force", env=here)
        site.wait_until_tidy()
        time.sleep(1.5)  # slow, but well within timeout_ms
        daemon.thaw()
        released.result()
    daemon.wait_for_log("release by")
    daemon.stop()
    report = site.admin("report", "--json", "--history", daemon.state_dir / "history.db")
    assert [one["action"] for one in json.loads(report.stdout)["actions"]] == ["release"]


@pytest.mark.slurm
def test_all_keeps_what_is_in_use_unless_forced(site):
    job = site.allocate()
    site.run("scontrol", "suspend", job)
    site.start_sim().plant_many({f"prod-{job}", "prod-900001"} | FOREIGN)
    records = json.loads(release(site, "--all", "--json", exit_code=1).stdout)["records"]
    actions = [(record["job"], record["action"], record["code"]) for record in records]
    assert actions == [(900001, "delete", "absent"), (job, "refuse", "live")]
    assert set(site.sim.jobs()) == FOREIGN | {f"prod-{job}"}
    release(site, "--all", "--force")
    assert set(site.sim.jobs()) == FOREIGN


@pytest.mark.slurm
def test_array_elements_and_heterogeneous_parts_name_their_record(site):
    array = site.allocate("-N1", "--array=3-4")
    mixed = site.allocate("-N1", ":", "-N1")
    raw = int(site.run("squeue", "-h", "-j", f"{array}_3", "-O", "JobID").stdout)
    site.start_sim().plant_many(f"prod-{job}" for job in (raw, array, mixed))
    for written, job in {f"{array}_3": raw, f"{mixed}+1": mixed, mixed + 1: mixed}.items():
        assert release(site, written, exit_code=1).stdout.startswith(f"kept prod-{job}:")
    assert "sacct" in release(site, f"{array}_9", "--force", exit_code=1).stderr
    assert site.writes() == []


@pytest.mark.slurm
def test_without_slurm_only_force_and_a_known_cluster_will_do(site):
    daemon = site.start_daemon(cleanup_period=3600)
    site.sim.plant_many({"prod-900001", "prod-900002"} | FOREIGN)
    no_slurm = {"env": {"PATH": "/nonexistent"}}
    release(site, 900001, exit_code=75, **no_slurm)
    release(site, "900001_1", "--force", exit_code=75, **no_slurm)
    release(site, "alps-900001", "--force", exit_code=1, **no_slurm)
    assert site.writes() == []

    release(site, 900001, "--force", **no_slurm)
    daemon.kill()
    assert "cluster's name" in release(site, 900002, "--force", exit_code=75, **no_slurm).stderr
    assert set(site.sim.jobs()) == FOREIGN | {"prod-900002"}


@pytest.mark.slurm
def test_a_failed_delete_is_reported_and_can_be_repeated(site):
    site.start_sim().plant("prod-900001")
    site.sim.add_fault("status", method="DELETE", times=1)
    assert release(site, 900001, exit_code=75).stdout.startswith("could not delete prod-900001:")
    release(site, 900001)
    assert site.sim.jobs() == {}


def test_a_name_that_shows_no_cluster_goes_only_by_force(site):
    job = site.allocate()
    odd = {str(job), "900001", "900001.pbs", "a b?c"}
    others = {"alps-900001", "alps-900001-r2", f"prod-{job}"}
    site.start_sim().plant_many(odd | others | {"prod-900001"})
    assert f"job {job} is RUNNING" in release(site, "--record", job, exit_code=1).stdout
    assert "no such job" in release(site, "--record", 900001, exit_code=1).stdout
    release(site, "--record", f"prod-{job}", exit_code=1)
    release(site, "--record", 900001, "--force", "--dry-run")
    assert "no record named 9000" in release(site, "--record", 9000, "--force").stderr
    for name in "alps-900001", "alps-900001-r2":
        refused = release(site, "--record", name, "--force", exit_code=1)
        assert "not a record of this cluster" in refused.stderr
    assert site.writes() == []

    release(site, "--record", "prod-900001")
    for name in odd:
        document = json.loads(release(site, "--record", name, "--force", "--json").stdout)
        (record,) = document["records"]
        assert (record["name"], record["job"], record["forced"]) == (name, None, True)
        # No daemon runs, so trying to end a job's lease would have brought a warning.
        assert document["warnings"] == []
    assert set(site.sim.jobs()) == others
