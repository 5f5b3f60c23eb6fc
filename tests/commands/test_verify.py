"""verify passes on a sound site, fails on each broken one, and leaves no job behind."""

import json
import shutil
import signal
from datetime import datetime, timedelta

import pytest

from tests.support.daemon import ADMIN
from tests.support.patched import admin_with
from tests.support.site import PATIENT, write_script
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

STAGES = [
    *("setup", "nodes", "step", "plugins", "reach", "node_step", "record", "variables"),
    *("step_released", "job_released", "end_hint"),
]


def verify(site, *arguments, **options):
    return outcome_of(site.admin("verify", "--json", *arguments, **options))


def outcome_of(result):
    """Returns the exit status, the failures' texts by stage, and the whole document."""
    assert result.stderr == ""
    document = json.loads(result.stdout)
    assert document["ok"] == (result.returncode == 0)
    failed = [check for check in document["checks"] if check["status"] == "failure"]
    return result.returncode, {c["id"]: f"{c['detail']} {c['remedy']}" for c in failed}, document


def start_verify(site, *arguments):
    config = site.directory / "slingshot.conf"
    return site.cluster.popen(*ADMIN, "--config", config, "verify", *arguments)


def live_jobs(site):
    states = "--states=pending,running,configuring"
    return [int(job) for job in site.run("squeue", "-h", "-a", states, "-o", "%i").stdout.split()]


def multicast_calls(site, method=None):
    calls = (call for call in site.sim.requests() if "multicasts" in call["path"])
    return [call for call in calls if method in (None, call["method"])]


def test_sound_site_passes_whatever_the_callers_environment(site):
    site.cluster.plug(default="off")
    site.start_daemon(cleanup_period=3600, constants=PATIENT)
    outer = site.allocate("-N1")
    env = {
        "SLURM_JOB_ID": str(outer),
        "SLURM_NTASKS": "7",
        "SLURM_LABELIO": "1",
        "SLURM_CLUSTERS": "none",
        "SRUN_OUTPUT": "/dev/null",
        "SALLOC_PARTITION": "none",
        "SBATCH_PARTITION": "none",
        "SINFO_STATES": "down",
        "SCANCEL_PARTITION": "hidden",
    }
    status, failed, document = verify(site, env=env)
    assert (status, failed) == (0, {})
    assert [(c["id"], c["status"]) for c in document["checks"]] == [(id, "ok") for id in STAGES]
    assert "(HTTP 405 to a GET with no token)" in document["checks"][4]["detail"]
    name = f"prod-{document['job']}"
    assert (document["record"], len(document["nodes"])) == (name, 2)
    assert [write[:2] for write in site.writes()] == [
        (m, name) for m in ("POST", "PATCH", "PATCH", "DELETE")
    ]
    assert [(call["method"], call["auth"]) for call in multicast_calls(site)] == [("GET", None)] * 2
    assert live_jobs(site) == [outer]


def test_multicast_is_made_and_released_without_the_epilog_hint(site, pki):
    site.cluster.plug(hint=False)
    ca = shutil.copy(pki.ca, site.directory / "ca.pem")
    ca.chmod(0o644)
    site.start_daemon(cleanup_period=1, task_cacert=ca)
    options = "--members=0:01:a2,0:01:A3", "--vni=7", "--nodes=3", "--partition=hidden"
    result = site.admin("verify", "--multicast", *options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "all 3 task(s) have the right 7 variables" in result.stdout
    assert "11 passed, 0 failed, 0 warned" in result.stdout
    assert "no hint came" in result.stdout
    assert f"EpilogSlurmctld={site.cluster.plugin_dir}/slingshot-notify," in result.stdout
    (body,) = [call["body"] for call in multicast_calls(site, "POST")]
    assert (body["macs"], body["vni"], body["jobStepID"]) == (["0:01:A2", "0:01:A3"], 7, "2")
    assert site.sim.jobs() == {}


def test_an_epilog_that_slurm_has_not_taken_up_is_noticed(site):
    """As after a mere reconfigure on Slurm 22.05: it looks right, but nothing is sent."""
    site.start_daemon(cleanup_period=1)
    epilog = site.cluster.directory / "epilog"
    epilog.write_text(epilog.read_text().replace("\n", "\nexit 0\n", 1))
    status, _, document = verify(site)
    hint = document["checks"][-1]
    assert (status, hint["id"], hint["status"]) == (0, "end_hint", "warning")
    assert "restart slurmctld" in hint["remedy"]


def test_job_runs_in_the_reservation_under_the_account(site):
    site.start_daemon()
    terms = "StartTime=now", "Duration=60", "Users=root", "Nodes=n[2-4]"
    site.run("scontrol", "create", "reservation", "ReservationName=upkeep", *terms)
    try:
        status, failed, document = verify(
            site, "--reservation=upkeep", "--account=ops", "--nodes=3"
        )
    finally:
        site.run("scontrol", "delete", "ReservationName=upkeep")
    assert (status, failed, document["nodes"]) == (0, {}, ["n2", "n3", "n4"])
    assert "Account=ops" in site.run("scontrol", "show", "job", document["job"]).stdout


@pytest.mark.parametrize(("answer", "words"), [(500, "made-up members"), (404, "path in fm_url")])
def test_refused_multicast_names_the_likely_cause(site, answer, words):
    site.start_daemon()
    site.sim.add_fault("status", status=answer, route="multicast", method="POST")
    status, failed, _ = verify(site, "--multicast")
    assert (status, list(failed)) == (1, ["multicast"])
    assert words in failed["multicast"]


@pytest.mark.parametrize(
    ("fault", "options", "stage", "words"),
    [
        ({"kind": "status", "method": "PATCH"}, [], "step_released", "release accepted"),
        (
            {"kind": "raw", "body": "{}", "method": "PATCH"},
            ["--multicast"],
            "step_released",
            "release",
        ),
        ({"kind": "status", "method": "DELETE"}, [], "job_released", "is still there"),
        ({"kind": "status", "status": 507, "method": "POST"}, [], "step", "addresses are free"),
    ],
    ids=["release-refused", "release-ignored", "delete-refused", "pool-full"],
)
def test_fault_at_the_fabric_manager_fails_its_stage(site, fault, options, stage, words, stretch):
    site.start_daemon(cleanup_period=1)
    site.sim.add_fault(**fault)
    status, failed, _ = verify(site, f"--timeout={stretch}", *options)
    assert status == 1
    # On a busy machine, so short a time-out may fail the other release too.
    assert words in failed[stage]
    assert "waiting up to" not in failed[stage]
    assert live_jobs(site) == []


def test_step_manager_that_is_not_ready_yet_is_tried_again(site):
    site.start_daemon()
    tried = site.directory / "tried"
    early = "echo 'srun: error: Unable to create step: Invalid job id specified' >&2; exit 1"
    srun = f'[ -e {tried} ] && exec {shutil.which("srun")} "$@"; touch {tried}; {early}'
    write_script(site.directory / "srun", f"#!/bin/sh\n{srun}\n")
    result = site.admin("verify", env={"PATH": f"{site.directory}:{site.cluster.env['PATH']}"})
    assert (result.returncode, tried.exists()) == (0, True), result.stdout


def test_daemon_that_was_not_restarted_is_caught(site):
    site.start_daemon()
    site.config(hwcoll_addrs_per_job=5)
    status, failed, _ = verify(site)
    assert (status, list(failed)) == (1, ["record"])


def test_every_task_is_checked_and_the_constraint_is_kept(make_site, public_dir):
    prolog = write_script(
        public_dir / "prolog",
        '#!/bin/sh\n[ "$SLURMD_NODENAME" = n2 ] || exit 0\n'
        "echo export FI_CXI_COLL_MCAST_TOKEN=stale\necho unset FI_CXI_HWCOLL_MIN_NODES\n",
    )
    site = make_site(extra_conf=[f"TaskProlog={prolog}"])
    site.start_daemon(task_cacert=public_dir / "none")
    for features in "AvailableFeatures", "ActiveFeatures":
        site.run("scontrol", "update", "NodeName=n2,n4", f"{features}=cxi")
    status, failed, document = verify(site, "--constraint=cxi")
    assert (status, list(failed), document["nodes"]) == (1, ["reach", "variables"], ["n2", "n4"])
    assert "FI_CXI_COLL_MCAST_TOKEN is not the record's on n2;" in failed["variables"]
    assert "FI_CXI_HWCOLL_MIN_NODES is not set on n2" in failed["variables"]
    assert "(task_cacert) is unreadable on 2 nodes: n[2,4]" in failed["reach"]
    assert "stale" not in json.dumps(document)


def test_what_cannot_work_fails_before_a_job_is_made(site):
    def failure(*arguments):
        status, failed, document = verify(site, *arguments)
        assert (status, len(failed), document["job"]) == (1, 1, None)
        return next(iter(failed.values()))

    assert "no answer from the daemon" in failure()
    assert site.admin("verify").stdout.count("needs ") == 1
    site.start_daemon()
    assert "partition none does not exist" in failure("--partition=none")
    assert "Invalid feature" in failure("--constraint=none")
    assert "--nodes 2 or more" in failure("--nodes=1")
    assert site.admin("verify", "--vni=3").returncode == 2
    site.cluster.set_plugstack("")
    assert "does not list the plugin" in failure()
    named = f"--server={site.daemons[0].address}", f"--munge-socket={site.cluster.munged.socket}"
    assert "the plugin is not loaded" in failure(*named)
    site.config(hwcoll_num_nodes=0)
    assert site.admin("verify").returncode == 78


def test_busy_cluster_is_waited_for_but_not_for_ever(site):
    site.start_daemon()
    blocker = site.allocate("-N3")
    status, failed, _ = verify(site, "--wait=0")
    assert (status, list(failed), live_jobs(site)) == (75, ["nodes"], [blocker])
    assert "3 mixed, 1 idle" in failed["nodes"]
    site.sim.clear_requests()
    process = start_verify(site)
    wait_for(site.sim.requests, "verify to begin")
    site.run("scancel", blocker)
    assert process.wait(100) == 0, process.communicate()


def test_job_that_stays_pending_is_cancelled(site):
    # verify gives the scheduler no time, so sbatch returns only once that has seen the job.
    seen = "until squeue -h -a -o %r | grep -q PartitionDown; do sleep 0.1; done"
    write_script(site.directory / "sbatch", f'#!/bin/sh\n{shutil.which("sbatch")} "$@" && {seen}\n')
    path = f"PATH={site.directory}:{site.cluster.env['PATH']}"
    admin = "env", path, *admin_with({"admin.verify.stages.SCHEDULER_SECONDS": 0})
    command = *admin, "--config", site.start_daemon().config, "verify", "--json", "--wait=0"
    site.run("scontrol", "update", "PartitionName=hidden", "State=DOWN")
    try:
        status, failed, document = outcome_of(site.run(*command, "--partition=hidden", check=False))
    finally:
        site.run("scontrol", "update", "PartitionName=hidden", "State=UP")
    assert (status, site.state(document["job"])) == (75, "CANCELLED")
    assert "PartitionDown" in failed["nodes"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_cancels_the_job_and_the_token_is_nowhere(site, number):
    site.start_daemon()
    site.sim.add_fault("status", status=409, route="multicast")  # keeps verify in its step
    site.sim.add_fault("status", method="PATCH")  # and after it
    process = start_verify(site, "--multicast")
    wait_for(lambda: multicast_calls(site, "POST"), "the step", 60)
    (job,) = live_jobs(site)
    token = site.sim.jobs()[f"prod-{job}"]["sessionToken"]
    assert token not in site.run("ps", "-eww", "-o", "args").stdout
    times = site.run("squeue", "-h", "-j", job, "-O", "TimeLimit,SubmitTime,Deadline").stdout
    limit, submitted, deadline = times.split()
    lifetime = datetime.fromisoformat(deadline) - datetime.fromisoformat(submitted)
    assert (limit, lifetime < timedelta(minutes=10)) == ("5:00", True)
    process.send_signal(number)
    assert process.communicate(timeout=60) == ("", "interrupted; no job is left\n")
    assert (process.returncode, live_jobs(site)) == (128 + number, [])
    files = [path for path in site.cluster.directory.rglob("*") if path.is_file()]
    assert site.run("grep", "-lsFf-", *files, input=token, check=False).stdout == ""
    site.wait_until_tidy()
