"""`slingshot-admin explain`, run by ordinary users who have no slingshot.conf."""

import json
import re

import pytest

from slingshot.sandbox.network import free_port
from tests.support.accounting import AccountingCluster
from tests.support.metrics import scrape
from tests.support.site import HOLD
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

PATIENT_LOOKUP = {"daemon.operators.PATIENCE_SECONDS": 60}  # of who is an operator


@pytest.fixture
def explain(site, public_admin):
    def run(job, *options, user=USER, exit_code=0):
        result = site.run(public_admin, "explain", job, *options, user=user, check=False)
        assert result.returncode == exit_code, result.stderr
        return json.loads(result.stdout) if "--json" in options else result.stdout + result.stderr

    return run


def codes(account):
    return [note["code"] for note in account["notes"]]


def lead(account):
    return account["cause"]["code"], account["cause"]["text"]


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
    cause = account["cause"]
    assert (cause["code"], cause["failed"]) == ("partly_granted", False)
    assert "ran without collectives, because the fabric's pool" in cause["text"]
    assert " ".join(text.split()).startswith(
        f"Job {job} of {USER}: CANCELLED, 2 nodes {cause['text']} {cause['advice']} "
        f"Record: prod-{job} 1 of its 2 recent steps got hardware collectives."
    )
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
    assert lead(account)[0] == "waiting"
    assert "  A new step waits for room in the pool: " in explain(job)
    (daemon,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
    assert (daemon["waiting_by_cause"], daemon["waiting"][0]["job"]) == ({"pool_full": 1}, job)
    row = rf"^{job} +next +{USER} +\d+ s +\d min +room in the pool$"
    assert re.search(row, site.admin("status").stdout, re.MULTILINE)

    site.sim.forget("alps-1")
    site.finish(job)
    account = explain(job, "--json")
    assert (outcomes(account), account["waiting"]) == ([["granted"]], [])
    assert lead(account)[0] == "waited"
    assert account["steps"][0]["attempts"][0]["waited_seconds"] > seen["seconds"]
    assert f"granted prod-{job} after waiting " in explain(job)
    assert {
        gauge: 0,
        'slingshot_grants_total{outcome="granted"}': 1,
        'slingshot_grants_total{outcome="pool_full"}': 0,
        "slingshot_grant_duration_seconds_count": 0,
    }.items() <= scrape(port).items()


@pytest.mark.slurm
def test_a_stranger_learns_nothing(site, explain, stop_controller):
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    assert explain(job, user=OTHER_USER, exit_code=1) == (
        f"slingshot-admin: job {job} is another user's; you may ask only about your own jobs\n"
    )

    # Without Slurm to say whose job it is, the daemon still tells only the owner.
    stop_controller()
    assert explain(job, "--json", user=OTHER_USER, exit_code=75)["steps"] == []
    account = explain(job, "--json")
    assert (outcomes(account), codes(account)) == ([["granted"]], ["slurm_down"])


@pytest.mark.slurm
def test_two_daemons_tell_one_story(site, explain, make_sim):
    site.cluster.plug(daemons=2)
    # A Retry-After beyond timeout_ms makes the first daemon give up at once.
    (failing := make_sim()).add_fault("status", status=503, retry_after=60)
    site.start_daemon(**failing.settings(), ready=False)
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    site.daemons[0].wait_for_log(f"refused step {job}.0")
    account = explain(job, "--json")
    assert [sorted(step) for step in outcomes(account)] == [["fm_error", "granted"]]
    assert lead(account)[0] == "granted"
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
    site.run("scancel", held)
    assert lead(explain(held, "--json"))[0] == "never_started"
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
    assert codes(explain(job, "--json")) == ["disabled", "daemon_started_later", "history_gaps"]


@pytest.mark.slurm
def test_a_sluid_is_taken_from_slurm_26_05_on_and_never_by_release(site, explain):
    site.start_daemon()
    job = site.allocate(user=USER)
    site.step(job, user=USER)
    sluid = "s0000000000001"
    if site.run("sinfo", "--version").stdout.split()[1] < "26.05":
        assert explain(sluid, exit_code=2) == (
            f"slingshot-admin: {sluid} is a SLUID, which this Slurm does not take; "
            "give the job's id, or use Slurm 26.05\n"
        )
    else:
        assert f"squeue shows no job {sluid}" in explain(sluid, exit_code=1)
        sluid = site.run("squeue", "-h", "-j", job, "-O", "SLUID:").stdout.strip()
        account = explain(sluid.lower(), "--json")
        assert (account["job"], lead(account)[0]) == (job, "granted")
        assert "another user's" in explain(sluid, user=OTHER_USER, exit_code=1)
    refused = site.admin("release", sluid, "--force")
    assert (refused.returncode, "names one run" in refused.stderr) == (2, True)
    assert f"prod-{job}" in site.sim.jobs()


@pytest.mark.slurm
class TestUnderPrivateData:
    @pytest.fixture
    def site(self, make_site):
        return make_site(extra_conf=["PrivateData=jobs", "Licenses=hwcoll:2"])

    def test_an_operator_hears_the_causes_that_the_owner_does(self, site, explain):
        daemon = site.start_daemon(operators=OTHER_USER, constants=PATIENT_LOOKUP)
        secret = "#SBATCH --hwcoll=off --comment=hush"
        opted_out = site.submit(f"{secret}\n{HOLD}", "-N2", "-Lhwcoll:2", user=USER)
        site.wait_until_holding(opted_out)
        licensed = site.submit("true", "-N2", "-Lhwcoll", user=USER)
        held = site.submit("true", "-N2", "--hold", "--array=1-5", user=USER)

        def told(job):
            account = explain(job, "--json", user=OTHER_USER)
            assert (account["user"], lead(account)) == (USER, lead(explain(job, "--json")))
            return lead(account)

        assert site.run("squeue", "-h", user=OTHER_USER).stdout == ""
        assert told(opted_out)[0] == "opted_out"
        assert told(f"{held}_2") == (
            "pending",
            "It is pending, and Slurm's reason is not about collectives: JobHeldUser.",
        )
        reply = daemon.client.ask_server(daemon.address, "look_up", job=opted_out)
        assert '"mode": "off"' in reply["json"]
        assert "hush" not in reply["json"]

        reason = "squeue", "-h", "-j", licensed, "-o", "%r"
        wait_for(lambda: site.run(*reason).stdout == "Licenses\n", "Slurm to give its reason")
        needs = "It is pending for licences: it needs 1 hwcoll licence."
        assert told(licensed) == ("pending_licence", needs)
        site.admin("pause", "--reason", "new switches", check=True)
        assert "reserved for an administrator's pause (slingshot-pause)" in told(licensed)[1]
        assert explain(opted_out, "--json", user="nobody", exit_code=1)["user"] is None


@pytest.mark.slurm
def test_an_operator_may_ask_about_a_job_that_slurm_shows_to_all(site, explain):
    site.start_daemon(operators=OTHER_USER, hwcoll_num_nodes=3, constants=PATIENT_LOOKUP)
    job = site.allocate("-N3", user=USER)
    assert lead(explain(job, "--json", user=OTHER_USER))[0] == "unknown"
    site.step(job, user=USER)
    account = explain(job, "--json", user=OTHER_USER)
    assert (outcomes(account), lead(account)[0]) == ([["skipped"]], "steps_too_small")


class TestWithAccounting:
    @pytest.fixture
    def site(self, make_site):
        return make_site(kind=AccountingCluster, extra_conf=["MinJobAge=2"])

    def test_jobs_that_never_asked_are_told_apart_after_slurm_has_forgotten_them(
        self, site, explain
    ):
        site.cluster.plug(min_nodes=2)
        site.start_daemon()
        # It imitates the row of a large step, in the text of a small one.
        forged = "'x\n1|1|1|1.5|1.5||64|n1|srun\n'"
        scripts = {
            "no_step": ["true", "-N2"],
            "too_small": ["srun true", "-N1"],
            "steps_too_small": [f"srun -N1 -n1 true {forged}", "-N2"],
            "opted_out": ["srun true", "-N2", "--hwcoll=off"],
        }
        jobs = {site.submit(*words, user=USER): code for code, words in scripts.items()}
        jobs[site.submit("srun -N1 -n1 true; srun --hwcoll off true", "-N2", user=USER)] = (
            "opted_out"
        )
        mixed = site.submit("srun --hwcoll=off --het-group=0,1 true", "-N1", ":", "-N1", user=USER)
        array = site.submit("srun true", "-N2", "--array=3-4", user=USER)
        jobs |= {mixed: "opted_out", mixed + 1: "opted_out", f"{array}_3": "granted"}

        site.run("scancel", held := site.submit("srun true", "-N2", "--hold", user=USER))
        jobs[held] = "never_started"

        running = site.allocate(user=USER)
        stored = {"Partition": "main"}
        wait_for(lambda: site.cluster.sacct(running, "Partition") == stored, "slurmdbd", 60)
        assert lead(explain(running, "--json")) == (
            "no_step",
            "Slurm shows no step of srun's in it yet.",
        )
        site.run("scancel", running)
        wait_for(lambda: not site.run("squeue", "-h").stdout, "the jobs to end", 60)
        for job in jobs:
            site.cluster.wait_for_accounting(job, "State")

        def is_forgotten():
            site.run("scontrol", "reconfigure")
            return not site.run("squeue", "-h", "-t", "all").stdout

        wait_for(is_forgotten, "slurmctld to forget them", 120)
        accounts = {job: explain(job, "--json") for job in jobs}
        assert {job: lead(account)[0] for job, account in accounts.items()} == jobs
        assert {(one["user"], one["state"]) for one in accounts.values()} == {(USER, None)}
        assert explain(mixed, "--json", user=OTHER_USER, exit_code=1)["user"] is None
