"""Job state from a scripted slurmrestd, for replies that the real one cannot be made to give."""

import base64
import json

import pytest

from slingshot.errors import SlurmError, SlurmSetupError
from slingshot.model import UNREADABLE
from slingshot.slurm import connect
from tests.support.core import config_for

META = {"meta": {"slurm": {"cluster": "prod"}}, "errors": []}


@pytest.fixture
def restd(httpserver, tmp_path):
    claims = base64.urlsafe_b64encode(json.dumps({"sun": "root"}).encode()).decode().rstrip("=")
    (tmp_path / "jwt").write_text(f"e30.{claims}.c2ln")
    settings = {
        "slurmrestd_url": httpserver.url_for("/"),
        "slurmrestd_token_file": tmp_path / "jwt",
    }
    return connect(config_for(**settings))


def offer(httpserver, *versions):
    paths = {f"/slurm/v0.0.{version}/jobs/": {} for version in versions}
    httpserver.expect_request("/openapi/v3").respond_with_json({"paths": paths})
    for version in versions:
        pings = META | {"pings": [{"hostname": "127.0.0.1"}]}
        httpserver.expect_request(f"/slurm/v0.0.{version}/ping").respond_with_json(pings)


@pytest.fixture
def scripted(httpserver, restd):
    offer(httpserver, 9, 42, 41)
    httpserver.expect_request("/slurm/v0.0.42/diag").respond_with_json(META)
    return restd


def listed(job, **fields):
    numbers = dict.fromkeys(["het_job_id", "end_time", "restart_cnt"], 0)
    usual = {"user_id": 5, "node_count": 2, "cluster": "prod", "job_state": "RUNNING"}
    return {"job_id": job} | numbers | usual | fields


def states(jobs):
    return {number: [part.state for part in job.parts] for number, job in jobs.items()}


@pytest.mark.parametrize(("route", "ids"), [("jobs", [1, 2]), ("job/1", [1])])
@pytest.mark.parametrize(
    ("document", "status"),
    [
        ("Unable find requested URL", 404),
        (META | {"jobs": []}, 404),
        (META | {"jobs": [], "errors": [{"error": "Unable to query jobs"}]}, 200),
        (META | {"jobs": {}}, 200),
        (META | {"jobs": [{"job_id": 7}, None]}, 200),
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
    assert [(part.state, part.end_time) for part in scripted.job(1).parts] == [(state, None)]


@pytest.mark.parametrize(
    ("odd", "absent"),
    [
        (listed(1, job_state=[]), []),
        (listed(1, user_id=None), []),
        (listed(1, licenses=5), []),
        (listed(1, restart_cnt=float("inf")), []),
        (listed(1, cluster="other"), []),
        (listed(1, cluster=None), []),
        (listed(1, het_job_id="?"), [UNREADABLE]),
        ({"job_id": 1}, [UNREADABLE]),
        (listed(None), [UNREADABLE]),
        ("job", [UNREADABLE]),
    ],
)
def test_odd_job_is_unknown_and_the_others_are_read(httpserver, scripted, odd, absent):
    document = META | {"jobs": [odd, listed(2)]}
    httpserver.expect_request("/slurm/v0.0.42/jobs").respond_with_json(document)
    assert states(scripted.jobs([1, 2, 3])) == {1: [UNREADABLE], 2: ["RUNNING"], 3: absent}


@pytest.mark.parametrize(("route", "ids"), [("jobs", [1, 2]), ("job/1", [1])])
def test_absence_proves_nothing_if_no_job_is_readable(httpserver, scripted, route, ids):
    document = META | {"jobs": [{"job_id": 1}]}
    httpserver.expect_request(f"/slurm/v0.0.42/{route}").respond_with_json(document)
    assert states(scripted.jobs(ids)) == {job: [UNREADABLE] for job in ids}


def test_a_requeued_job_has_the_licences_that_slurm_gave_it(httpserver, scripted):
    given = {}, {"licenses_allocated": ""}, {"licenses_allocated": "hwcoll:2"}
    jobs = [listed(n, licenses="hwcoll:2", restart_cnt=1, **one) for n, one in enumerate(given, 1)]
    httpserver.expect_request("/slurm/v0.0.42/jobs").respond_with_json(META | {"jobs": jobs})
    assert [job.licences for job in scripted.jobs([1, 2, 3]).values()] == [2, 0, 2]


def test_negative_ids_are_read_as_unsigned(httpserver, scripted):
    job = 2**32 - 5
    document = META | {"jobs": [listed(-4, het_job_id=-5, user_id=-2)]}
    httpserver.expect_request("/slurm/v0.0.42/jobs").respond_with_json(document)
    assert scripted.job(job).leader[:3] == (job + 1, job, 2**32 - 2)


def test_slurm_23_02_is_read_while_slurmdbd_is_down(httpserver, restd):
    offer(httpserver, 37, 38, 39)
    meta = {"meta": {"Slurm": {"release": "23.02.8"}}, "errors": []}
    jobs = [listed(1, cluster=None), listed(2)]
    httpserver.expect_request("/slurm/v0.0.38/diag").respond_with_json(meta)
    httpserver.expect_request("/slurm/v0.0.38/jobs").respond_with_json(meta | {"jobs": jobs})
    no_slurmdbd = meta | {"errors": [{"error_number": 7000}]}
    httpserver.expect_request("/slurm/v0.0.39/diag").respond_with_json(no_slurmdbd, 500)
    assert restd.cluster().name == "prod"
    assert states(restd.jobs([1, 2, 3])) == {1: [UNREADABLE], 2: ["RUNNING"], 3: []}


def test_cluster_is_not_guessed_from_jobs_of_several(httpserver, restd):
    offer(httpserver, 38)
    document = {"errors": [], "jobs": [listed(1, cluster="other"), listed(2)]}
    for route in "diag", "jobs":
        httpserver.expect_request(f"/slurm/v0.0.38/{route}").respond_with_json(document)
    with pytest.raises(SlurmError, match="lists jobs of other, prod"):
        restd.cluster()


@pytest.mark.parametrize(
    ("status", "errors", "kind"),
    [
        (401, [], SlurmSetupError),
        (511, [], SlurmSetupError),
        (500, [{"error_number": 1007}], SlurmSetupError),
        (500, [{"error_number": 1800}], SlurmError),
        (502, None, SlurmError),
    ],
)
def test_rejected_token_is_told_from_an_outage(httpserver, scripted, status, errors, kind):
    httpserver.expect_request("/slurm/v0.0.42/job/1").respond_with_json({"errors": errors}, status)
    with pytest.raises(SlurmError) as caught:
        scripted.job(1)
    assert caught.type is kind


@pytest.mark.parametrize(
    ("status", "kind"), [(200, SlurmSetupError), (404, SlurmSetupError), (503, SlurmError)]
)
def test_missing_api_is_told_from_an_outage(httpserver, restd, status, kind):
    httpserver.expect_request("/openapi/v3").respond_with_json({}, status)
    with pytest.raises(SlurmError, match="offers no job API") as caught:
        restd.cluster()
    assert caught.type is kind


@pytest.mark.parametrize("token", [None, "nonsense", "e30.eyJzdW4iOiAiYW5uIn0.c2ln"])
def test_unusable_token_file_is_a_setup_error(restd, tmp_path, token):
    (tmp_path / "jwt").unlink()
    if token:
        (tmp_path / "jwt").write_text(token)
    with pytest.raises(SlurmSetupError, match="jwt"):
        restd.cluster()
