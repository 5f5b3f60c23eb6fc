"""`slingshot-admin explain`, run by ordinary users who have no slingshot.conf."""

import json
import re

import pytest

from slingshot.sandbox.network import free_port
from tests.support.metrics import scrape
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for


@pytest.fixture
def explain(site, public_admin):
    def run(job, *options, user=USER, exit_code=0):
        result = site.run(public_admin, "explain", job, *options, user=user, check=False)
        assert result.returncode == exit_code, result.stderr
        return json.loads(result.stdout) if "--json" in options else result.stdout + result.stderr

    return run


def codes(account):
    return [note["code"] for note in account["notes"]]


def outcomes(account):
    return [[attempt["outcome"] for attempt in step["attempts"]] for step in account["steps"]]


@pytest.mark.slurm
def test_tells_what_each_step_got_even_after_the_job(site, explain):
    site.start_sim(pool=4).plant("alps-1")
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    site.sim.forget("alps-1")
    site.step(job, "--hwcoll=require", "true", user=USER)
    token = site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    wait_for(lambda: ", released" in explain(job), "the release to show")
    site.run("scancel", job)
    site.wait_for_state(job, "CANCELLED")

    account = explain(job, "--json")
    assert (account["record"], account["state"]) == (f"prod-{job}", "CANCELLED")
    assert outcomes(account) == [["pool_full"], ["granted"]]
    assert [step["mode"] for step in account["steps"]] == ["auto", "require"]
    assert codes(account) == []
    text = explain(job, user=None)
    assert text.splitlines()[:3] == [
        f"Job {job} of {USER}: CANCELLED, 2 nodes",
        f"Record: prod-{job}",
        "1 of its 2 recent steps got hardware collectives.",
    ]
    assert "refused: no multicast addresses are free" in text
    assert "--hwcoll=off get none, and are not counted" in text
    assert token not in text + json.dumps(account)


@pytest.mark.slurm
def test_a_wait_shows_everywhere_while_it_lasts_and_then_counts_as_one_step(site, explain):
    site.start_sim(pool=4).plant("alps-1")
    port, gauge = free_port(), 'slingshot_waiting_steps{cause="pool_full"}'
    site.start_daemon(metrics_listen=f"127.0.0.1:{port}")
    job = site.submit("srun --hwcoll=require true", "-N2", user=USER)
    wait_for(lambda: scrape(port)[gauge], "the step to wait", 60)

    account = explain(job, "--json")
    (seen,) = account["waiting"]
    assert (seen["job"], seen["step"], seen["code"]) == (job, "next", "pool_full")
    assert seen["seconds"] + seen["seconds_left"] == pytest.approx(300, abs=1)
    assert (account["steps"], codes(account)) == ([], [])
    assert "  A new step waits for room in the pool: " in explain(job)
    (daemon,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert (daemon["waiting_by_cause"], daemon["waiting"][0]["job"]) == ({"pool_full": 1}, job)
    row = rf"^{job} +next +{USER} +\d+ s +\d min +room in the pool$"
    assert re.search(row, site.admin("status").stdout, re.MULTILINE)

    site.sim.forget("alps-1")
    site.finish(job)
    account = explain(job, "--json")
    assert (outcomes(account), account["waiting"]) == ([["granted"]], [])
    assert account["steps"][0]["attempts"][0]["waited_seconds"] > seen["seconds"]
    assert f"granted prod-{job} after waiting " in explain(job)
    assert {
        gauge: 0,
        'slingshot_grants_total{outcome="granted"}': 1,
        'slingshot_grants_total{outcome="pool_full"}': 0,
        "slingshot_grant_duration_seconds_count": 0,
    }.items() <= scrape(port).items()


@pytest.mark.slurm
def test_a_stranger_learns_nothing(site, explain):
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    assert explain(job, user=OTHER_USER, exit_code=1) == (
        f"slingshot-admin: job {job} is another user's; you may ask only about your own jobs\n"
    )

    # Without Slurm to say whose job it is, the daemon still tells only the owner.
    site.cluster.stop_controller()
    assert explain(job, "--json", user=OTHER_USER, exit_code=75)["steps"] == []
    account = explain(job, "--json")
    assert (outcomes(account), codes(account)) == ([["granted"]], ["slurm_down"])


@pytest.mark.slurm
def test_two_daemons_tell_one_story(site, explain):
    site.cluster.plug(daemons=2)
    site.start_daemon(fm_mtls_url=site.start_sim().url + "/wrong", ready=False)
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    # srun has taken the second daemon's grant while the first is still trying.
    site.daemons[0].wait_for_log(f"refused step {job}.0")
    account = explain(job, "--json")
    assert [sorted(step) for step in outcomes(account)] == [["fm_error", "granted"]]
    assert account["summary"] == "Its one recent step got hardware collectives."
    assert all(f"[{daemon.address}]" in explain(job) for daemon in site.daemons)


@pytest.mark.slurm
def test_array_elements_and_heterogeneous_parts_lead_to_their_record(site, explain):
    site.start_daemon()
    array = site.submit("srun true", "-N2", "--array=3-4", user=USER)
    mixed = site.submit("srun --het-group=0,1 true", "-N1", ":", "-N1", user=USER)
    wait_for(lambda: not site.run("squeue", "-h").stdout, "the jobs to end", 60)
    raw = int(site.run("squeue", "-h", "-t", "all", "-j", f"{array}_3", "-O", "JobID").stdout)
    forms = {f"{array}_3": raw, f"{array}_4": array, f"{mixed}+1": mixed, mixed + 1: mixed}
    for written, job in forms.items():
        account = explain(written, "--json")
        assert (account["record"], account["nodes"]) == (f"prod-{job}", 2)
        assert outcomes(account) == [["granted"]]
    assert explain(array).startswith(f"Job {array} ({array}_4) of")
    assert "sacct" in explain(f"{array}_9", exit_code=1)


@pytest.mark.slurm
def test_without_history_size_and_state_explain(site, explain):
    site.start_daemon(hwcoll_num_nodes=3)
    small = site.allocate(user=USER)
    assert "at least 3 nodes (hwcoll_num_nodes in slingshot.conf)" in explain(small)
    site.cluster.plug(min_nodes=4)
    assert "at least 4 nodes (min_nodes in plugstack.conf), and the job has 2" in explain(small)

    held = site.submit("true", "-N4", "--hold", user=USER)
    account = explain(held, "--json")
    assert (codes(account), account["record"]) == (["pending"], None)
    waiting = site.submit("true", "-N4", "--hold", "--array=1-5", user=USER)
    assert codes(explain(f"{waiting}_2", "--json")) == ["pending"]

    large = site.allocate("-N4", user=USER)
    assert codes(explain(large, "--json")) == ["large_enough"]
    site.cluster.plug(default="off")
    assert codes(explain(large, "--json")) == ["default_off", "large_enough"]
    assert codes(explain(900001, "--json", exit_code=1)) == ["not_in_slurm"]
    site.cluster.set_plugstack("")
    assert "does not list the plugin" in explain(large)


@pytest.mark.slurm
def test_a_daemon_that_is_down_late_or_disabled_is_named(site, explain):
    job = site.allocate(user=USER)
    account = explain(job, "--json")
    assert account["summary"] == "No daemon could be asked about its steps."
    assert "daemon_down" in codes(account)
    explain(900001, exit_code=75)

    def two_seconds_into_the_job():
        return site.run("squeue", "-h", "-j", job, "-o", "%M").stdout.strip() > "0:01"

    wait_for(two_seconds_into_the_job, "Slurm's clock to move on")
    site.start_daemon(hwcoll_num_nodes=0)
    assert codes(explain(job, "--json")) == ["disabled", "daemon_started_later"]
