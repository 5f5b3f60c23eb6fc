"""A backup slurmctld takes over from a primary that froze and then died, and hands back."""

import itertools
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.support.failover import FailoverCluster
from tests.support.site import Site, reasons_in, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

CONF = ["SlurmctldTimeout=4", "MessageTimeout=3"]


@pytest.fixture
def site(make_public_dir, munged, plugin_dir, pki, stepmgr):
    options = {"nodes": 2, "stepmgr": stepmgr, "extra_conf": CONF}
    with (
        FailoverCluster(make_public_dir(), munged, plugin_dir, **options) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        yield site


def token_of_a_step(site, job):
    result = site.step(job)
    assert not reasons_in(result)
    (token,) = {task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks_in(result.stdout)}
    return token


def wait_until_saved(site, job):
    """A controller that dies forgets what it has not saved, and the other never learns of it."""
    note = f"saved-{job}-{secrets.token_hex(4)}"
    site.run("scontrol", "update", f"JobId={job}", f"Comment={note}")
    state = site.cluster.directory / "state/job_state"

    def saved():
        with suppress(FileNotFoundError):  # it is replaced in two steps
            return note.encode() in state.read_bytes()

    wait_for(saved, "slurmctld to save its jobs")


def test_jobs_keep_their_records_through_a_takeover_and_back(site):
    cluster = site.cluster
    # A lease lasts one and a half periods, so one daemon holds leases and another sweeps often.
    granting = site.start_daemon(cleanup_period=3600)
    sweeping = site.start_daemon(cleanup_period=0.2)
    cluster.plug(hint=False)
    leased, ending = site.allocate(), site.allocate()
    token = token_of_a_step(site, leased)
    _, live_step = site.start_holding_step(ending)
    steps = itertools.count(1)

    def serve_the_lease_until(condition, what):
        def served_and_done():
            reply = granting.client.ask("grant", job=leased, step=next(steps), nodes=2)
            assert reply["token"] == token
            return condition()

        wait_for(served_and_done, what, 60)

    def check_the_new_controller(old_job):
        """Starts a job and ends an older one. Returns the new job."""
        before = site.writes()
        new_job = site.allocate()
        assert token_of_a_step(site, new_job) == site.sim.jobs()[f"prod-{new_job}"]["sessionToken"]
        site.run("scancel", old_job)
        serve_the_lease_until(lambda: f"prod-{old_job}" not in site.sim.jobs(), "the sweep")
        assert set(site.sim.jobs()) == {f"prod-{leased}", f"prod-{new_job}"}
        assert not [write for write in before if write[:2] == ("DELETE", f"prod-{old_job}")]
        return new_job

    def wait_for_good_sweeps():
        for _ in range(2):  # the first may have begun under the other controller
            last = sweeping.status()["sweep"]["last_good"]
            serve_the_lease_until(
                lambda last=last: sweeping.status()["sweep"]["last_good"] != last, "a good sweep"
            )

    wait_until_saved(site, ending)
    cluster.signal_primary(signal.SIGSTOP)
    # Its port still accepts connections, so Slurm's commands turn to the backup only once it dies.
    serve_the_lease_until(lambda: "timed out" in sweeping.log(), "a sweep to time out")
    cluster.kill_primary()
    serve_the_lease_until(lambda: "Running as primary" in cluster.log_of("backup"), "the takeover")
    wait_for_good_sweeps()
    assert site.held_steps(ending) == {live_step}
    assert sweeping.status()["strangers"] == 0
    started_under_backup = check_the_new_controller(ending)

    wait_until_saved(site, started_under_backup)
    # On Slurm 24.11 the backup takes 30 s to hand back, and nobody answers meanwhile.
    with ThreadPoolExecutor(1) as pool:
        restart = pool.submit(cluster.start_controller)
        serve_the_lease_until(restart.done, "the primary to come back")
        restart.result()
    wait_for_good_sweeps()
    assert cluster.log_of("primary").count("Running as primary") == 2
    check_the_new_controller(started_under_backup)
    deleted = {name for method, name, _ in site.writes() if method == "DELETE"}
    assert deleted == {f"prod-{ending}", f"prod-{started_under_backup}"}
