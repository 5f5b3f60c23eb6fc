"""The history on real Slurm: what outlasts the daemon, Slurm's memory and trouble with the disk."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from slingshot.protocol.health import ask_all
from slingshot.sandbox.network import free_port
from tests.support.cli import run_main
from tests.support.daemon import Daemon
from tests.support.history import runs_in, write_history
from tests.support.site import tasks_in
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

NO_SWEEPS = 86400
FORGOTTEN = 900001  # an id that Slurm does not know


def explain(site, admin, job, *options, user=USER, exit_code=0):
    result = site.run(admin, "explain", job, *options, user=user, check=False)
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout) if "--json" in options else result.stdout + result.stderr


def stored(daemon):
    path = daemon.state_dir / "history.db"
    return {run.job: run for run in runs_in(path)} if path.exists() else {}


def end(site, job):
    site.run("scancel", job)
    site.wait_for_state(job, "CANCELLED")


def test_a_job_is_explained_after_a_kill_and_after_slurm_has_forgotten_it(
    accounting_site, public_admin
):
    site = accounting_site
    site.start_sim(pool=6).plant("alps-1")
    daemon = site.start_daemon(cleanup_period=0.3, RuleName="fast QOS=high Addrs=6")
    job = site.allocate("-N2", "-A", "physics", "--qos=high", "-p", "gpu")
    site.step(job)
    site.sim.forget("alps-1")
    site.start_holding_step(job)
    token = site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    daemon.wait_for_sweeps()
    site.run("scancel", job)
    wait_for(lambda: stored(daemon)[job].deleted_at, "the deletion to be written", 60)
    daemon.kill()
    with shorter_memory(site.cluster):
        query = "squeue", "-h", "-t", "all", "-o", "%i"
        wait_for(lambda: str(job) not in site.run(*query).stdout.split(), "Slurm to forget", 90)
    assert not any(token.encode() in file.read_bytes() for file in daemon.state_dir.iterdir())
    daemon.start()

    account = explain(site, public_admin, job, "--json", user=None)
    assert (account["user"], account["state"], account["nodes"]) == ("root", None, 2)
    assert [step["granted"] for step in account["steps"]] == [False, True]
    (run,) = account["runs"]
    assert [run[key] for key in ("account", "partition", "qos")] == ["physics", "gpu", "high"]
    assert (run["rule"], run["quota"], run["steps_refused"]) == ("fast", 6, {"pool_full": 1})
    assert (run["use"], run["peak_in_use"], run["held"]) == ("used", 1, False)
    text = explain(site, public_admin, job, user=None)
    assert re.search(rf"Deleted .* by the daemon: job {job} has ended", text)
    assert "Slurm no longer shows the job." in text

    told = explain(site, public_admin, job, "--json", user=OTHER_USER, exit_code=1)
    assert (told["user"], told["steps"], told["runs"]) == (None, [], [])
    assert f"refused step {job}.0 of root (uid 0): pool_full: " in daemon.log()
    assert f"deleted prod-{job}: job {job} has ended (CANCELLED); the job of root" in daemon.log()


@contextmanager
def shorter_memory(cluster):
    """Slurm purges ended jobs at once, instead of after five minutes."""
    before = cluster.conf.read_text()
    cluster.conf.write_text(f"{before}MinJobAge=2\n")
    cluster.run("scontrol", "reconfigure")
    try:
        yield
    finally:
        cluster.conf.write_text(before)
        cluster.run("scontrol", "reconfigure")


@pytest.fixture
def slurm_users_daemon(site, public_admin):
    """Not yet started. It hears no hint and makes one sweep, so it deletes nothing by itself."""
    site.cluster.plug(hint=False)
    copies = {}
    for key, value in site.start_sim().settings().items():
        if value.startswith("/"):
            copies[key] = site.directory / key
            (shutil.copytree if Path(value).is_dir() else shutil.copy)(value, copies[key])
            subprocess.run(["chown", "-R", "slurm", copies[key]], check=True)
    config = site.config(cleanup_period=NO_SWEEPS, **copies)
    port, env = site.cluster.ports[0], site.cluster.env
    site.daemons.append(Daemon(config, port, env, site.cluster.munged, [public_admin], "slurm"))
    return site.daemons[0]


def test_root_records_its_deletions_in_slurm_users_history(site, public_admin, slurm_users_daemon):
    daemon = slurm_users_daemon
    here = {"STATE_DIRECTORY": str(daemon.state_dir)}

    def deletion(job, user=USER):
        (run,) = explain(site, public_admin, job, "--json", user=user)["runs"]
        return run["deletion"]["by"], run["deletion"]["reason"]

    def admin(*arguments, env=None):
        result = site.admin(*arguments, env=env)
        assert (result.returncode, result.stderr) == (0, "")
        owners = {file.owner() for file in daemon.state_dir.iterdir()}
        assert owners == {"slurm"}

    site.sim.plant(f"prod-{FORGOTTEN}")
    admin("cleanup", env=here)  # before any daemon has made the file
    daemon.start().wait_for_first_sweep()
    assert deletion(FORGOTTEN, None) == ("cleanup", f"Slurm no longer knows job {FORGOTTEN}")
    explain(site, public_admin, FORGOTTEN, exit_code=1)

    forced, remote, while_down = jobs = [site.allocate(user=USER) for _ in range(3)]
    for job in jobs:
        site.step(job, user=USER)
    admin("release", forced, "--force", "--dry-run", env=here)
    assert explain(site, public_admin, forced, "--json")["runs"][0]["deletion"] is None
    admin("release", forced, "--force", env=here)
    assert deletion(forced) == ("release", f"forced, though job {forced} holds nodes")

    end(site, remote)
    admin("cleanup")  # without the folder, as on another host
    assert deletion(remote) == ("cleanup", f"job {remote} has ended (CANCELLED)")

    daemon.kill()
    end(site, while_down)
    admin("cleanup", env=here)
    daemon.start()
    assert deletion(while_down) == ("cleanup", f"job {while_down} has ended (CANCELLED)")
    assert "ERROR" not in daemon.log()
    listing = site.run("cat", daemon.state_dir / "history.db", user=USER, check=False)
    assert "Permission denied" in listing.stderr


def test_a_wait_that_both_daemons_turn_away_is_one_refused_step(site, public_admin):
    site.cluster.plug(daemons=2)
    for _ in range(2):
        site.start_daemon()
    job = site.allocate(user=USER)
    site.sim.add_fault("status", status=503, retry_after=60)  # or it is tried for all of timeout_ms
    in_job = {"SLURM_JOB_ID": str(job), "SLURM_JOB_NUM_NODES": "2"}
    site.run(public_admin, "run", "--wait", "2", "--", "true", env=in_job, user=USER)
    account = explain(site, public_admin, job, "--json")
    assert (len(account["steps"]), sum(account["runs"][0]["steps_refused"].values())) == (1, 1)


def test_cleanup_does_its_work_and_says_so_when_the_history_is_damaged(site):
    (path := site.directory / "history.db").write_text("not a database" * 100)
    site.start_sim().plant(f"prod-{FORGOTTEN}")
    site.config(state_dir=site.directory)
    result = site.admin("cleanup")
    assert (result.returncode, site.sim.jobs()) == (0, {})
    assert f"the history lacks these deletions: {path} is damaged" in result.stderr
    assert path.read_text() == "not a database" * 100


def test_only_an_administrator_may_report_a_deletion(site, public_admin):
    daemon = site.start_daemon()
    fields = {"name": "prod-7", "by": "cleanup", "code": "finished", "reason": "made up"}
    lines = [
        f"import sys; sys.path.insert(0, '{public_admin.parent}/lib')",
        "from slingshot.protocol import client, discovery",
        "daemon = client.Client(discovery.find(discovery.Overrides()))",
        f"print(daemon.ask('deleted', **{fields})['code'])",
        "print(daemon.ask('released', user='root', detail='made up')['code'])",
    ]
    python = public_admin.read_text().split()[0].removeprefix("#!")
    assert site.run(python, "-ISc", "\n".join(lines), user=USER).stdout == "not_admin\n" * 2
    for wrong in {"name": "7"}, {"by": "me"}, {"owner": "x"}:
        assert daemon.client.ask("deleted", **fields | wrong)["code"] == "bad_request"
    assert daemon.client.document(daemon.address, "explain", job=7)["runs"] == []


def test_a_full_disk_costs_no_grant_is_reported_and_is_caught_up_on(site, public_admin, small_disk):
    port = free_port()
    daemon = site.start_daemon(state_dir=small_disk, metrics_listen=f"127.0.0.1:{port}")
    job = site.allocate(user=USER)
    explain(site, public_admin, job)  # the file has been made by the time that this is answered
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(2**20))

    assert len(tasks_in(site.step(job, "--hwcoll=require", site.show_env, user=USER).stdout)) == 2
    assert explain(site, public_admin, job, "--json")["steps"][0]["granted"]
    daemon.wait_for_log("keeping the history failed: cannot write")
    (health,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert "check that its disk has room" in health["problems"][0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as metrics:
        assert b"\nslingshot_history_failing 1.0\n" in metrics.read()

    (small_disk / "filler").unlink()
    daemon.wait_for_log("keeping the history works again")
    assert [(run.job, run.granted) for run in runs_in(small_disk / "history.db")] == [(job, 1)]


def test_a_history_that_hangs_holds_up_no_grant(site, monkeypatch, capsys):
    daemon = site.start_daemon()
    job = site.allocate(user=USER)
    daemon.stop()
    # SQLite reads the header of a journal that it finds, and a pipe never gives one.
    (daemon.state_dir / "history.db").unlink()
    write_history(daemon.state_dir / "history.db")
    os.mkfifo(daemon.state_dir / "history.db-journal")
    daemon.start()

    # The daemon is told of a short limit, but its answer has all of timeout_ms to arrive.
    monkeypatch.setattr("slingshot.admin.explain.evidence.ask_all", partial(ask_all, wait_ms=300))
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    status, output, _ = run_main(capsys, "explain", job)
    assert (status, "its history did not answer in time" in " ".join(output.split())) == (0, True)
    site.step(job, "--hwcoll=require", "true", user=USER)
    assert daemon.stop() == 0
