"""Job state from the real slurmrestd."""

import shutil
from pathlib import Path

import pytest
import requests

from slingshot.slurm import connect
from slingshot.slurm.commands import SlurmCommands
from tests.support.core import config_for
from tests.support.site import PluggedCluster, tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

ORPHAN = "prod-999999"
NO_COMMANDS = {"PATH": "/nonexistent"}


def restd_settings(site, token):
    (site.directory / "jwt").write_text(f"SLURM_JWT={token}\n")
    return {
        "slurmrestd_url": site.cluster.start_restd(),
        "slurmrestd_token_file": site.directory / "jwt",
    }


def test_life_cycle_without_slurms_commands(site, monkeypatch):
    job = site.allocate("-N2", "-p", "hidden", user=USER)
    site.start_sim().plant(ORPHAN)
    settings = restd_settings(site, site.cluster.token("slurm"))
    with monkeypatch.context() as patch:
        patch.setattr(site.cluster, "env", site.cluster.env | NO_COMMANDS)
        site.start_daemon(**settings, slurm_user="slurm")
    tasks = tasks_in(site.step(job, user=USER).stdout)
    assert [task["FI_CXI_COLL_JOB_ID"] for task in tasks] == [f"prod-{job}"] * 2
    assert list(site.sim.jobs()) == [f"prod-{job}"]
    site.run("scancel", job)
    site.wait_until_tidy()


def test_a_scripts_header_is_obeyed(make_site):
    def with_script(directory, *arguments, **options):
        shutil.copy(Path(__file__).parents[2] / "slurm-conf/job_submit.lua", directory)
        (directory / "slingshot.conf").write_text("hwcoll_addrs_per_job=4")
        return PluggedCluster(directory, *arguments, **options)

    site = make_site(with_script, extra_conf=["JobSubmitPlugins=lua", "Licenses=hwcoll:2,cad:1"])
    cluster = site.cluster
    cluster.plug(default="off", timeout_ms=300)
    old = cluster.release < (23, 11)
    version = "v0.0.38" if old else "v0.0.42"
    url = f"{cluster.start_restd()}/slurm/{version}/job/submit"
    headers = {"X-SLURM-USER-NAME": USER, "X-SLURM-USER-TOKEN": cluster.token(USER)}

    def submit(options, hold=False, **environment):
        environment["PATH"] = "/usr/bin"
        job = {
            "nodes": 2 if old else "2",
            "environment": environment if old else list(map("=".join, environment.items())),
            "current_working_directory": str(cluster.workdir),
            "standard_output": "out-%j",
            "hold": hold,
        }
        script = f"#!/bin/sh\n#SBATCH {options}\nsrun {site.show_env}"
        reply = requests.post(url, json={"script": script, "job": job}, headers=headers)
        assert reply.ok, reply.text
        return reply.json()["job_id"]

    def licences(job):
        return site.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%W").stdout.strip()

    # No daemon runs yet, so only a step that requires collectives fails.
    site.wait_for_state(refused := submit("--hwcoll=require --hwcoll-wait=0"), "FAILED")
    assert "required but not available" in site.output(refused)
    assert "waiting" not in site.output(refused)
    overruled = submit("--hwcoll=require", SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll="off")
    assert (tasks_in(site.finish(overruled)), licences(overruled)) == ([{}, {}], "(null)")

    cluster.plug(default="off")
    site.start_daemon(pool_size=8, hwcoll_max_addrs_per_job=8)  # all kept for the licences
    job = submit("--hwcoll require --hwcoll-addrs=7", hold=True)
    site.run("scontrol", "update", f"JobId={job}", "Licenses=cad", user=USER)
    assert licences(job) == "cad,hwcoll:2"
    site.run("scontrol", "release", job)
    assert [task["FI_CXI_HWCOLL_ADDRS_PER_JOB"] for task in tasks_in(site.finish(job))] == ["7"] * 2


def test_it_says_what_squeue_says(make_site, monkeypatch):
    site = make_site(extra_conf=["Licenses=hwcoll:3,other:2"])
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    het = site.submit("exec sleep 600", "-N1", ":", "-N2", user=USER)
    licensed, suspended = site.allocate("-N2", "-L", "other,hwcoll"), site.allocate()
    requeued, cancelled = site.allocate("-N3", "--requeue"), site.allocate()
    array = site.submit("exec sleep 600", "--array=0-1")
    for job in het, het + 1, f"{array}_0", f"{array}_1":
        site.wait_for_state(job, "RUNNING")
    site.run("scontrol", "suspend", suspended)
    site.run("scontrol", "requeuehold", requeued)
    site.run("scancel", cancelled)
    wait_for(lambda: not site.run("squeue", "-h", "-t", "CG").stdout, "the jobs to settle")
    restd = connect(config_for(**restd_settings(site, site.cluster.token("root"))))

    def view(source, ids):
        def essence(part):
            held = part.state in ("PENDING", "REQUEUE_HOLD")
            return part._replace(end_time=None, user="", state="held" if held else part.state)

        return {n: sorted(map(essence, job.parts)) for n, job in source.jobs(ids).items()}

    ids = [het, licensed, suspended, requeued, cancelled, array, array + 1, 999999]
    expected = view(SlurmCommands(), ids)
    assert view(restd, ids) == expected
    assert {job: view(restd, [job])[job] for job in ids} == expected
    assert [len(expected[job]) for job in ids] == [2, 1, 1, 1, 1, 1, 1, 0]
    assert (expected[licensed][0].licensed, expected[requeued][0].restarts) == (True, 1)
    assert restd.licences() == SlurmCommands().licences() == 3


def test_steps_are_left_because_slurmrestd_lists_none(site):
    job = site.allocate()
    site.start_sim().plant(f"prod-{job}", steps={"7": [1]})
    site.config(**restd_settings(site, site.cluster.token("root")))
    site.admin("cleanup", env=NO_COMMANDS, check=True)
    assert site.held_steps(job) == {"7"}


@pytest.mark.parametrize("orphans", [1, 2])
def test_no_trouble_is_taken_for_an_empty_queue(make_site, orphans):
    site = make_site(extra_conf=["PrivateData=jobs"], nodes=2)
    job = site.allocate()
    site.start_sim().plant_many([f"prod-{job}", ORPHAN][:orphans])
    good = site.cluster.token("root")

    def complaint(token, **overrides):
        site.config(**restd_settings(site, token) | overrides)
        result = site.admin("cleanup", env=NO_COMMANDS)
        assert (result.returncode, len(site.sim.jobs())) == (75, orphans), result.stderr
        assert token not in result.stderr
        return result.stderr

    assert "may not see all jobs" in complaint(site.cluster.token(USER))
    assert "holds no JWT" in complaint("nonsense")
    assert "slurmrestd at" in complaint(good[:-8] + "AAAAAAAA")
    assert "offers no job API" in complaint(good, slurmrestd_url=site.cluster.start_restd() + "/v9")
    assert "Connection refused" in complaint(good, slurmrestd_url="http://127.0.0.1:9")
    site.cluster.stop_restd()  # the next one reads slurm.conf anew
    with site.cluster.controller_down():
        assert "slurmrestd at" in complaint(good)
