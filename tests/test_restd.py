"""Job state from the real slurmrestd, and from a scripted one for what that will not do."""

import base64
import json

import pytest

from slingshot.errors import SlurmError
from slingshot.slurm import connect
from slingshot.slurm.commands import SlurmCommands
from tests.support.core import config_for
from tests.support.site import tasks_in
from tests.support.users import USER
from tests.support.waiting import wait_for

ORPHAN = "prod-999999"
NO_COMMANDS = {"PATH": "/nonexistent"}


def restd_settings(site, token):
    (site.directory / "jwt").write_text(f"SLURM_JWT={token}\n")
    return {
        "slurmrestd_url": site.cluster.start_restd(),
        "slurmrestd_token_file": site.directory / "jwt",
    }


@pytest.mark.slurm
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


@pytest.mark.slurm
def test_it_says_what_squeue_says(make_site, monkeypatch):
    site = make_site(extra_conf=["Licenses=hwcoll:3,other:2"])
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    het = site.submit("exec sleep 600", "-N1", ":", "-N2", user=USER)
    licensed, suspended = site.allocate("-N2", "-L", "other,hwcoll"), site.allocate()
    requeued, cancelled = site.allocate("-N3", "--requeue"), site.allocate()
    array = site.submit("exec sleep 600", "--array=0-1")
    site.wait_for_state(het, "RUNNING")
    site.run("scontrol", "suspend", suspended)
    site.run("scontrol", "requeuehold", requeued)
    site.run("scancel", cancelled)
    wait_for(lambda: not site.run("squeue", "-h", "-t", "CG").stdout, "the jobs to settle")
    restd = connect(config_for(**restd_settings(site, site.cluster.token("root"))))

    def view(source, ids):
        def essence(part):
            held = part.state in ("PENDING", "REQUEUE_HOLD")
            return part._replace(end_time=None, state="held" if held else part.state)

        return {job: sorted(map(essence, parts)) for job, parts in source.jobs(ids).items()}

    ids = [het, licensed, suspended, requeued, cancelled, array, array + 1, 999999]
    expected = view(SlurmCommands(), ids)
    assert view(restd, ids) == expected
    assert {job: view(restd, [job])[job] for job in ids} == expected
    assert [len(expected[job]) for job in ids] == [2, 1, 1, 1, 1, 1, 1, 0]
    assert (expected[licensed][0].licensed, expected[requeued][0].restarts) == (True, 1)
    assert restd.licences() == SlurmCommands().licences() == 3


@pytest.mark.slurm
def test_steps_are_left_because_slurmrestd_lists_none(site):
    job = site.allocate()
    site.start_sim().plant(f"prod-{job}", steps={"7": [1]})
    site.config(**restd_settings(site, site.cluster.token("root")))
    site.admin("cleanup", env=NO_COMMANDS, check=True)
    assert site.held_steps(job) == {"7"}


@pytest.mark.slurm
@pytest.mark.parametrize("orphans", [1, 2])
def test_no_trouble_is_taken_for_an_empty_queue(make_site, orphans):
    site = make_site(extra_conf=["PrivateData=jobs", "MessageTimeout=2"], nodes=2)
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
    site.cluster.stop_controller()
    assert "slurmrestd at" in complaint(good)


META = {"meta": {"slurm": {"cluster": "prod"}}, "errors": []}


@pytest.fixture
def scripted(httpserver, tmp_path):
    claims = base64.urlsafe_b64encode(json.dumps({"sun": "root"}).encode()).decode().rstrip("=")
    (tmp_path / "jwt").write_text(f"e30.{claims}.c2ln")
    paths = {f"/slurm/v0.0.{version}/jobs/": {} for version in (9, 42, 41)}
    httpserver.expect_request("/openapi/v3").respond_with_json({"paths": paths})
    httpserver.expect_request("/slurm/v0.0.42/diag").respond_with_json(META)
    settings = {
        "slurmrestd_url": httpserver.url_for("/"),
        "slurmrestd_token_file": tmp_path / "jwt",
    }
    return connect(config_for(**settings))


@pytest.mark.parametrize(("route", "ids"), [("jobs", [1, 2]), ("job/1", [1])])
@pytest.mark.parametrize(
    ("document", "status"),
    [
        ("Unable find requested URL", 404),
        (META | {"jobs": []}, 404),
        (META | {"jobs": [], "errors": [{"error": "Unable to query jobs"}]}, 200),
        (META | {"jobs": {}}, 200),
        (META | {"jobs": [{"job_id": 1}]}, 200),
        (META, 200),
        ({"meta": {"slurm": {"cluster": "other"}}, "errors": [], "jobs": []}, 200),
    ],
)
def test_odd_reply_means_unknown(httpserver, scripted, route, ids, document, status):
    httpserver.expect_request(f"/slurm/v0.0.42/{route}").respond_with_json(document, status)
    with pytest.raises(SlurmError):
        scripted.jobs(ids)


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        (["CANCELLED", "COMPLETING"], "COMPLETING"),
        (["PENDING", "COMPLETING", "REQUEUED"], "COMPLETING"),
        (["RUNNING", "POWER_UP_NODE"], "RUNNING"),
        (["COMPLETED", "NEW_FLAG"], "NEW_FLAG"),
    ],
)
def test_flags_are_read_on_the_safe_side(httpserver, scripted, flags, state):
    unset = {"set": False, "infinite": False, "number": 0}
    job = {"job_id": 1, "user_id": 5, "restart_cnt": 0, "cluster": "prod", "job_state": flags}
    job |= dict.fromkeys(["het_job_id", "node_count", "end_time"], unset)
    httpserver.expect_request("/slurm/v0.0.42/job/1").respond_with_json(META | {"jobs": [job]})
    assert [(part.state, part.end_time) for part in scripted.job(1)] == [(state, None)]
