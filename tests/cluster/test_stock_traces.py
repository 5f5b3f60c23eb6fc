"""We send the fabric manager, and give the tasks, what Slurm's own plugin was recorded doing."""

import json
from pathlib import Path

import pytest

from tests.support.site import PATIENT, tasks_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def load(name):
    return json.loads(Path(__file__).parents[1].joinpath("data/stock-traces", name).read_text())


def translated(trace, site, jobs):
    """The trace with this run's ports, job ids and tokens. `jobs` maps its ids to ours."""
    text = json.dumps(trace)
    for theirs, ours in jobs.items():
        text = text.replace(f'prod-{theirs}"', f'prod-\\u0000{ours}"')
    text = text.replace("\\u0000", "").replace("https://127.0.0.1:8444", site.sim.task_url)
    text = text.replace("https://127.0.0.1:8443", site.sim.task_url)
    return json.loads(text.replace("127.0.0.1:8443", site.sim.url.removeprefix("https://")))


def writes(requests, name):
    """A DELETE that got 404 was for a job that never registered, and we send none of those."""
    keys = "method", "host", "path", "auth", "body", "status"
    return [
        {key: request[key] for key in keys}
        for request in requests
        if request["method"] != "GET" and request["status"] != 404 and name in str(request)
    ]


def check(site, trace, jobs, output, tokens):
    site.wait_until_tidy()
    trace = translated(trace, site, jobs)
    for job in jobs.values():
        name = f"prod-{job}'"
        assert writes(site.sim.requests(), name) == writes(trace["requests"], name) != []
    assert {name for _, name, _ in site.writes()} == {f"prod-{job}" for job in jobs.values()}
    for label in {task["label"] for task in trace["tasks"]}:
        expected = [task["env"] for task in trace["tasks"] if task["label"] == label]
        for env in filter(None, expected):
            env["FI_CXI_COLL_MCAST_TOKEN"] = tokens[env["FI_CXI_COLL_JOB_ID"]]
        assert tasks_in(output, label) == expected


def run_script(site, script, *options, records=1):
    """Holds the job at its end until the FM's tokens have been read."""
    go = site.directory / "go"
    script = script.replace("show-env", str(site.show_env))
    job = site.submit(f"{script}\nuntil [ -e {go} ]; do sleep 0.05; done", *options)
    wait_for(lambda: len(site.sim.jobs()) == records, "the records")
    tokens = {name: record["sessionToken"] for name, record in site.sim.jobs().items()}
    go.touch()
    wait_for(lambda: not site.run("squeue", "-h").stdout, "the job to end")
    return job, tokens


def test_two_steps(site):
    trace = load("two-steps.json")
    site.start_daemon(constants=PATIENT)
    job, tokens = run_script(site, trace["script"], "-N2")
    check(site, trace, {1: job}, site.output(job), tokens)


def test_array(site):
    trace = load("array.json")
    site.start_daemon(constants=PATIENT)
    job, tokens = run_script(site, trace["script"], "-N2", "--array=0-1", records=2)
    # The last element to start takes the array's own id.
    check(site, trace, {7: job, 8: job + 1}, site.output(job) + site.output(job + 1), tokens)


def test_separate_mtls_url(site):
    site.start_daemon(constants=PATIENT)
    assert site.sim.url != site.sim.task_url
    job, tokens = run_script(site, "srun -N2 show-env step0", "-N2")
    check(site, load("separate-mtls-url.json"), {1: job}, site.output(job), tokens)


def test_oauth_refresh(site):
    trace = load("oauth-refresh.json")
    sim = site.start_sim(auth="OAUTH")
    site.start_daemon(constants=PATIENT)
    job = site.allocate()
    output = site.step(job, site.show_env, "step0").stdout
    tokens = {name: record["sessionToken"] for name, record in sim.jobs().items()}

    def releases():
        return sum((one["method"], one["status"]) == ("PATCH", 200) for one in sim.requests())

    wait_for(lambda: releases() == 1, "the first release")
    sim.expire_tokens()
    output += site.step(job, site.show_env, "step1-after-expiry").stdout
    wait_for(lambda: releases() == 2, "the second release")
    site.finish(site.submit("true", "-N1"))
    site.run("scancel", job)
    site.wait_until_tidy()

    def form_of(login):
        fields = dict(field.split("=") for field in login["body"].split("&"))
        return {**fields, "client_id": None, "client_secret": None}

    logins = [form_of(request) for request in sim.requests() if request["path"] == "/token"]
    assert logins == [form_of(trace["requests"][0])] * 2
    # Like Slurm's plugin we get the 401 on a GET, and on the PATCH too if that GET is slow.
    refused = [request["method"] for request in sim.requests() if request["status"] == 401]
    assert refused
    if "PATCH" in refused:
        trace["requests"].insert(8, {**trace["requests"][8], "status": 401})
    check(site, trace, {1: job}, output, tokens)
