"""What a real daemon's history knows of use, of refused jobs and of its own gaps."""

import json
import signal

import pytest

from slingshot.history.reader import read_history
from tests.support.history import runs_in
from tests.support.waiting import wait_for


def stored(folder):
    return {run.job: run for run in runs_in(folder / "history.db")}


def kinds(folder):
    with read_history(folder / "history.db") as reader:
        return {mark.kind for mark in reader.marks()}


def test_use_between_sweeps_is_seen_on_a_disk_that_was_full_at_the_start(site, small_disk):
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    daemon = site.start_daemon(state_dir=small_disk, cleanup_period=3600, hwcoll_addrs_per_job=1)
    site.use_an_address(job := site.allocate())
    (health,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert health["state"] == "impaired"

    (small_disk / "filler").unlink()
    daemon.wait_for_log("keeping the history works again")
    run = stored(small_disk)[job]
    assert (run.samples, run.use, run.reached_quota) == (0, "used", True)


def test_an_outage_and_the_end_of_a_job_that_it_cost_are_kept(site):
    daemon = site.start_daemon(cleanup_period=1)
    site.sim.add_fault("status", status=503, retry_after=60)  # or it is tried for all of timeout_ms
    job = site.allocate()
    assert site.step(job, "--hwcoll=require", "--hwcoll-wait=0", "true", check=False).returncode
    wait_for(lambda: "outage" in kinds(daemon.state_dir), "the outage to be recorded")
    wait_for(lambda: job in stored(daemon.state_dir), "the refusal to be recorded")
    site.run("scancel", job)
    wait_for(lambda: not stored(daemon.state_dir)[job].followed, "the job's end to be recorded")
    run = stored(daemon.state_dir)[job]
    assert (run.has_failed, run.nodes) == (True, 2)
    assert run.first_seen <= run.ran_until == run.last_seen

    daemon.config.write_text(f"{daemon.config.read_text()}history_days=0\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log("changed history_days")
    (problem,) = json.loads(site.admin("report", "--json").stdout)["problems"]
    assert problem.endswith("is not recording: history_days is 0")
