"""Two real clusters with one name, and job ids that a real controller gives out again."""

import json
import shutil

import pytest

from slingshot.sandbox.network import free_port
from tests.support.doctor import Report
from tests.support.metrics import get, scrape
from tests.support.site import HOLD, reasons_in, tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

LEDGER = "ledger-prod.json"
pytestmark = pytest.mark.slurm


def token(site, job, *arguments, **options):
    result = site.step(job, *arguments, "--hwcoll=require", site.show_env, **options)
    (found,) = {task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(result.stdout)}
    return found


def wait_until_stored(daemon, *jobs):
    def stored():
        file = daemon.state_dir / LEDGER
        return file.exists() and list(json.loads(file.read_text())["records"])

    wait_for(lambda: stored() == [f"prod-{job}" for job in jobs], "the ledger to be written")


def clear_workdir(site):
    """Its files are named by job id."""
    for file in site.cluster.workdir.iterdir():
        file.unlink()


def wipe(site):
    """Slurm loses its state, so its ids start again."""
    site.cluster.cancel_all()
    site.cluster.stop_controller()
    for file in (site.cluster.directory / "state").glob("job_state*"):
        file.unlink()
    clear_workdir(site)
    site.cluster.start_controller()


@pytest.fixture
def original_and_copy(make_site):
    """The original runs jobs 1 and 3, each with a step that holds an address."""
    original, copy = make_site(nodes=2), make_site(nodes=2)
    daemon = original.start_daemon(cleanup_period=3600)
    for job in [original.allocate() for _ in range(3)][::2]:
        original.start_holding_step(job)
    wait_until_stored(daemon, 1, 3)
    copy.sim = original.sim
    copy.sim.clear_requests()
    return original, copy


@pytest.mark.parametrize("disk", ["new", "copied"])
def test_a_clone_with_our_name_harms_nothing_and_is_told_why(original_and_copy, disk):
    original, copy = original_and_copy
    if disk == "copied":
        shutil.copytree(original.daemons[0].state_dir, copy.directory / "slingshot.state")
    port = free_port()
    daemon = copy.start_daemon(cleanup_period=0.2, metrics_listen=f"127.0.0.1:{port}")
    strangers = scrape(port)["slingshot_stranger_records"]
    assert (strangers, get(port, "/readyz")[0]) == (2, 503)
    daemon.wait_for_log("change ClusterName on the copy")
    result = copy.admin("doctor", "--json")
    assert Report(result.returncode, result.stdout).problems["fm.namesake"] == "failure"
    assert "a namesake's" in copy.admin("status", check=True).stdout
    assert copy.admin("release", "--all").returncode == 1

    for job in [copy.allocate(user=USER) for _ in range(3)]:
        (reason,) = reasons_in(copy.step(job, user=USER))
        assert "another cluster that is also called prod" in reason
    reply = daemon.client.ask_server(daemon.address, "grant", job=copy.allocate(), step=0, nodes=2)
    assert (reply["status"], reply["code"]) == ("unavailable", "namesake")
    copy.cluster.cancel_all()
    daemon.wait_for_sweeps(2)
    # Every id has been issued here by now, so only the daemon can still tell.
    result = copy.admin("doctor", "--json")
    assert Report(result.returncode, result.stdout).problems["daemon.namesake"] == "failure"
    assert copy.writes() == []
    assert token(original, 1) == original.sim.jobs()["prod-1"]["sessionToken"]


def test_cron_on_a_clone_harms_nothing_however_far_its_ids_advance(original_and_copy):
    _, copy = original_and_copy
    copy.config(state_dir=copy.directory / "state")
    for _ in range(2):
        result = copy.admin("cleanup", "--json", check=True)
        assert json.loads(result.stdout)["strangers"] == ["prod-1", "prod-3"]
        assert "change ClusterName on the copy" in result.stderr
        for _ in range(3):
            copy.run("srun", "true")
    assert copy.writes() == []


@pytest.mark.parametrize("user", [None, USER], ids=["the same user", "another user"])
def test_after_a_crash_and_a_wipe_an_id_gets_a_record_of_its_own(make_site, user):
    site = make_site(nodes=2)
    site.cluster.plug(hint=False)
    daemon = site.start_daemon(cleanup_period=3600)
    jobs = [site.allocate(), site.allocate()]
    old = [token(site, job) for job in jobs]
    wait_until_stored(daemon, *jobs)
    submitted = site.run("squeue", "-h", "-j", 1, "-o", "%V").stdout
    daemon.kill()
    wait_for(lambda: site.run("date", "+%FT%T").stdout > submitted, "the next second")
    wipe(site)
    assert site.allocate(user=user) == 1
    daemon.start()
    assert old[0] != token(site, 1, user=user) == site.sim.jobs()["prod-1"]["sessionToken"]
    wait_for(lambda: list(site.sim.jobs()) == ["prod-1"], "the other job's record to go")


def test_after_a_wipe_only_force_deletes_what_the_ledger_lacks(make_site):
    site = make_site(nodes=2)
    site.cluster.plug(hint=False)
    with site.daemon_only_for_grants() as daemon:
        token(site, site.allocate())
    site.sim.plant(f"prod-{site.allocate()}")
    wipe(site)
    state = {"STATE_DIRECTORY": str(daemon.state_dir)}
    result = site.admin("release", "--all", env=state)
    assert (result.returncode, list(site.sim.jobs())) == (1, ["prod-2"])
    assert "add --force only if no other cluster has this name" in result.stderr
    site.admin("release", "--all", "--force", env=state, check=True)
    daemon.start()
    assert token(site, site.allocate())


def test_ids_that_wrap_at_maxjobid_keep_working(make_site):
    site = make_site(nodes=2, extra_conf=["FirstJobId=100", "MaxJobId=106", "MinJobAge=2"])
    daemon = site.start_daemon(cleanup_period=0.5)
    jobs = [site.allocate() for _ in range(6)]
    assert jobs == [*range(100, 106)]
    last = token(site, 105)
    site.run("scancel", *jobs[:-1])
    listed = "squeue", "-h", "-t", "all", "-o", "%A"
    wait_for(lambda: site.run(*listed).stdout == "105\n", "Slurm to forget the others", 120)
    clear_workdir(site)
    assert site.allocate() == 100
    assert token(site, 100) != last
    daemon.wait_for_sweeps(2)
    assert token(site, 105) == last
    site.cluster.cancel_all()
    site.wait_until_tidy()
    assert daemon.status()["strangers"] == 0


def test_a_run_keeps_its_record_through_all_that_slurm_does_to_a_job(site):
    """Were SubmitTime to change, the record would look like an earlier job's."""
    daemon = site.start_daemon(cleanup_period=0.2)
    array = site.submit(HOLD, "-N2", "--array=0-1")
    jobs = [array, array + 1, site.submit(HOLD, "-N2", ":", "-N1"), site.allocate("-N3")]
    for job in jobs:
        site.wait_until_holding(job)
    tokens = [token(site, job, *["--het-group=0"] * (job == jobs[2])) for job in jobs]
    site.run("scontrol", "update", f"JobId={jobs[-1]}", "NumNodes=2")
    site.run("scontrol", "suspend", jobs[1])
    site.run("scontrol", "resume", jobs[1])
    site.cluster.stop_controller()
    site.cluster.start_controller()
    daemon.stop()
    daemon.start().wait_for_sweeps(2)
    assert [site.sim.jobs()[f"prod-{job}"]["sessionToken"] for job in jobs] == tokens
    assert "DELETE" not in {method for method, _, _ in site.writes()}


def test_a_full_disk_costs_no_grant_and_the_ledger_catches_up(site, small_disk):
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    daemon = site.start_daemon(state_dir=small_disk, history_days=0)
    daemon.state_dir = small_disk
    job = site.allocate()
    assert token(site, job)
    daemon.wait_for_log("writing the ledger failed: cannot write")
    (small_disk / "filler").unlink()
    wait_until_stored(daemon, job)
