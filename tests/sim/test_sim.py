"""The simulator as an outside client sees it, and the probe against it."""

import http.client
import json
import signal
import socket
import ssl
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from slingshot.cli.main import main
from slingshot.probe import ProbeError, create_multicast, delete_multicast
from slingshot.sim import Pki, Simulator, SimulatorError, SimulatorProcess

JOBS = "/fabric/collectives/jobs"


@pytest.fixture
def launch(tmp_path, pki):
    with ExitStack() as stack:
        yield lambda kind=Simulator, **options: stack.enter_context(
            kind(tmp_path, **{"pki": pki, "auth": "NONE", **options})
        )


@pytest.fixture
def sim(launch):
    return launch()


def connect(pki):
    session = requests.Session()
    session.trust_env = False
    session.verify = str(pki.ca)
    session.cert = tuple(map(str, pki.client))
    return session


def send(sim, method, path, url=None, **keywords):
    with connect(sim.pki) as session:
        return session.request(method, (url or sim.url) + path, allow_redirects=False, **keywords)


def post(sim, name="a-1", limit=4):
    return send(sim, "POST", JOBS, json={"jobID": name, "mcastLimit": limit})


def login(sim, secret):
    form = {"grant_type": "client_credentials", "client_id": "slingshot-sim", "scope": "openid"}
    return send(sim, "POST", "/token", data=form | {"client_secret": secret})


def list_with(sim, token):
    return send(sim, "GET", f"{JOBS}/", headers={"Authorization": f"Bearer {token}"})


def task_environment(sim, job, step="0"):
    return {
        "FI_CXI_COLL_JOB_ID": job["jobID"],
        "FI_CXI_COLL_JOB_STEP_ID": step,
        "FI_CXI_COLL_MCAST_TOKEN": job["sessionToken"],
        "FI_CXI_COLL_FABRIC_MGR_URL": f"{sim.task_url}/fabric/collectives/multicasts",
        "FI_CXI_COLL_FABRIC_MGR_CACERT": str(sim.pki.ca),
    }


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def strict_exchange(sim, identity):
    """One request, verified as Python 3.13 does by default. Returns the status line."""
    context = ssl.create_default_context(cafile=sim.pki.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if identity:
        context.load_cert_chain(*identity)
    address = urlsplit(sim.url)
    with (
        socket.create_connection((address.hostname, address.port)) as plain,
        context.wrap_socket(plain, server_hostname=address.hostname) as tls,
    ):
        tls.sendall(f"GET {JOBS}/ HTTP/1.1\r\nHost: fm\r\n\r\n".encode())
        return tls.recv(15)


@pytest.mark.parametrize("kind", [Simulator, SimulatorProcess])
def test_a_job_lives_through_an_outage_and_is_deleted(launch, kind):
    sim = launch(kind, base_path="/apis/fm/")
    assert sim.url.endswith("/apis/fm")
    assert send(sim, "GET", f"{JOBS}/a-1").status_code == 404
    job = post(sim).json()
    assert (job["jobID"], job["mcastLimit"], job["jobSteps"]) == ("a-1", 4, {})
    with connect(sim.pki) as session:
        assert session.get(f"{sim.url}{JOBS}/").json()["documentLinks"] == [f"{JOBS}/a-1"]
        sim.stop()
        with pytest.raises(requests.ConnectionError):
            session.get(f"{sim.url}{JOBS}/")
    assert sim.jobs() == {"a-1": job}
    sim.start()
    assert send(sim, "GET", f"{JOBS}/a-1").json() == job
    assert send(sim, "DELETE", f"{JOBS}/a-1").status_code == 200
    assert sim.jobs() == {}
    assert send(sim, "GET", f"{JOBS}/", url=sim.url.removesuffix("/apis/fm")).status_code == 404
    with pytest.raises(SimulatorError, match="unknown route 'jobs'"):
        sim.add_fault("drop", route="jobs")


def test_requests_are_logged_and_counted(launch):
    sim = launch(auth="BASIC", password="pw", log_size=2)
    sim.plant_many(["x-1", "x-2"])
    sim.forget()
    with connect(sim.pki) as session:
        session.auth = ("cxi", "pw")
        for _ in range(3):
            session.post(sim.url + JOBS, json={"jobID": "a-1", "mcastLimit": 4})
    first, second = sim.requests()
    assert first.pop("time") < second["time"] <= time.monotonic()
    assert first == {
        "method": "POST",
        "host": urlsplit(sim.url).netloc,
        "path": JOBS,
        "auth": "Basic",
        "body": {"jobID": "a-1", "mcastLimit": 4},
        "status": 409,
    }
    stats = sim.stats()
    assert stats["requests"] == {"POST": 3}
    assert (stats["connections"], stats["peak_connections"], stats["peak_records"]) == (1, 1, 2)
    sim.reset_stats()
    sim.clear_requests()
    assert (sim.stats()["requests"], sim.stats()["peak_records"], sim.requests()) == ({}, 1, [])


def test_the_pool_is_finite_and_refills(launch):
    sim = launch(pool=8)
    assert [post(sim, name).status_code for name in "abc"] == [200, 200, 507]
    assert "0 of 8 free" in post(sim, "c").json()["message"]
    send(sim, "DELETE", f"{JOBS}/a")
    assert post(sim, "c").status_code == 200


@pytest.mark.parametrize("body", [[], {}, {"jobID": 1}, {"jobID": "a", "mcastLimit": "4"}])
def test_a_malformed_job_is_refused(sim, body):
    assert send(sim, "POST", JOBS, json=body).status_code == 400
    assert sim.jobs() == {}


@pytest.mark.parametrize(("mtls", "status"), [(True, 404), (False, 200)])
def test_the_tasks_port_serves_jobs_only_without_mtls(launch, mtls, status):
    sim = launch(mtls=mtls)
    assert send(sim, "GET", f"{JOBS}/", url=sim.task_url).status_code == status
    assert ("fm_mtls_cert" in sim.settings()) == mtls


def test_a_password_is_private_kept_and_rotatable(launch):
    sim = launch(auth="BASIC")
    file = sim.authdir / "passwd"
    old = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    sim = launch(auth="BASIC")
    assert send(sim, "GET", JOBS, auth=("cxi", old)).status_code == 200
    sim.rotate_secret("new")
    assert file.read_text() == "new\n"
    assert send(sim, "GET", JOBS, auth=("cxi", old)).status_code == 401
    assert send(sim, "GET", JOBS, auth=("cxi", "new")).status_code == 200


def test_oauth_decodes_the_form_and_tokens_end(launch):
    sim = launch(auth="OAUTH", client_secret="a&b+c é", token_lifetime=300)
    assert (sim.authdir / "endpoint").read_text() == f"{sim.url}/token\n"
    assert login(sim, "a").status_code == 401
    grant = login(sim, "a&b+c é").json()
    assert grant["expires_in"] == 300
    assert list_with(sim, grant["access_token"]).status_code == 200
    sim.expire_tokens()
    assert list_with(sim, grant["access_token"]).status_code == 401
    assert sim.stats()["logins"] == 2


def test_a_token_past_its_lifetime_is_refused_as_the_quirks_say(launch):
    quirks = ["expired-403", "expired-html"]
    sim = launch(auth="OAUTH", client_secret="s", token_lifetime=0, quirks=quirks)
    reply = list_with(sim, login(sim, "s").json()["access_token"])
    assert (reply.status_code, reply.text[:6]) == (403, "<html>")


def test_a_refused_client_certificate_gets_its_tls_alert(sim, pki, tmp_path):
    assert strict_exchange(sim, pki.client) == b"HTTP/1.1 200 OK"
    for identity, alert in [
        (None, "CERTIFICATE_REQUIRED"),
        (pki.issue_client("old", days=-1), "CERTIFICATE_EXPIRED"),
        (Pki(tmp_path / "other").client, "UNKNOWN_CA"),
    ]:
        with pytest.raises(ssl.SSLError, match=alert):
            strict_exchange(sim, identity)


def test_bad_server_certificates_can_be_served(launch, pki):
    sim = launch(server_cert=pki.issue_server("stale", days=-1))
    with pytest.raises(ssl.SSLError, match="expired"):
        strict_exchange(sim, pki.client)
    sim.server_cert = pki.issue_server("elsewhere", hosts=["fm.invalid"])
    sim.stop()
    sim.start()
    with pytest.raises(ssl.SSLError, match="mismatch"):
        strict_exchange(sim, pki.client)


@pytest.mark.parametrize(
    ("quirk", "method", "path", "body", "usual", "odd"),
    [
        ("duplicate-200", "POST", "", {"jobID": "a-1", "mcastLimit": 4}, 409, 200),
        ("deleted-name-409", "POST", "", {"jobID": "a-2", "mcastLimit": 4}, 200, 409),
        ("pool-full-400", "POST", "", {"jobID": "a-3", "mcastLimit": 5000}, 507, 400),
        ("delete-missing-200", "DELETE", "/a-2", None, 404, 200),
        ("patch-noop-304", "PATCH", "/a-1", {"jobSteps": {"0": None}}, 200, 304),
    ],
)
def test_a_quirk_changes_the_status(sim, quirk, method, path, body, usual, odd):
    for quirks, status in [([], usual), ([quirk], odd)]:
        sim.quirks = quirks
        sim.plant_many(["a-1", "a-2"])
        send(sim, "DELETE", f"{JOBS}/a-2")
        assert send(sim, method, JOBS + path, json=body).status_code == status


def test_error_text_can_move_to_detail(launch):
    reply = send(launch(quirks=["error-detail"]), "GET", f"{JOBS}/a-1").json()
    assert reply == {"detail": "there is no job a-1", "statusCode": 404}


def test_deleting_while_paging_skips_nothing(launch):
    sim = launch(quirks=["paged-list"], page_size=2)
    sim.plant_many(["a-1", "a b", "a/b", "é", "z&z"])
    link, sizes = f"{JOBS}/", []
    while link:
        page = send(sim, "GET", link).json()
        sizes.append(len(page["documentLinks"]))
        for document in page["documentLinks"]:
            send(sim, "DELETE", document)
        link = page.get("nextPageLink")
    assert (sizes, sim.jobs()) == ([2, 2, 1], {})


@pytest.mark.parametrize(
    ("kind", "settings", "status", "start", "acted"),
    [
        ("status", {"status": 429}, 429, b'{"message"', False),
        ("status", {"style": "detail"}, 503, b'{"detail"', False),
        ("status", {"style": "html"}, 503, b"<html>", False),
        ("status", {"style": "empty"}, 503, b"", False),
        ("raw", {"body": b"\xff{"}, 200, b"\xff{", False),
        ("redirect", {}, 307, b"", False),
        ("lost", {"status": 408}, 408, b'{"message"', True),
        ("slow", {"delay_ms": 1}, 200, b'{"jobID"', True),
    ],
)
def test_a_fault_hits_as_often_as_asked(sim, kind, settings, status, start, acted):
    sim.add_fault(kind, times=1, **settings)
    reply = post(sim)
    assert (reply.status_code, reply.content[: len(start) or None]) == (status, start)
    assert post(sim).status_code == (409 if acted else 200)


@pytest.mark.parametrize(("kind", "names"), [("drop", []), ("lost", ["a-1"])])
def test_a_connection_drops_before_or_after_the_act(sim, kind, names, caplog):
    sim.add_fault(kind)
    with pytest.raises(requests.ConnectionError):
        post(sim)
    assert (list(sim.jobs()), sim.requests()[0]["status"], caplog.text) == (names, None, "")


def test_faults_keep_to_their_route_and_method(sim):
    sim.add_fault("status", route="list", retry_after=7)
    sim.add_fault("no_token", method="POST")
    sim.add_fault("oversized", route="job", method="GET", size=100_000)
    assert send(sim, "GET", f"{JOBS}/").headers["Retry-After"] == "7"
    assert set(post(sim).json()) == {"jobID", "mcastLimit", "jobSteps"}
    reply = send(sim, "GET", f"{JOBS}/a-1")
    assert (len(reply.content), reply.json()) == (100_000, sim.jobs()["a-1"])


def test_random_faults_repeat_with_their_seed(launch):
    def statuses(seed):
        sim = launch(seed=seed)
        sim.add_fault("status", probability=0.5)
        with connect(sim.pki) as session:
            return [session.get(sim.url + JOBS).status_code for _ in range(20)]

    assert statuses(1) == statuses(1) != statuses(2)


def test_a_hung_request_goes_on_when_cleared_unless_its_client_left(sim):
    sim.add_fault("hang")
    context = ssl.create_default_context(cafile=sim.pki.ca)
    context.load_cert_chain(*sim.pki.client)
    with closing(http.client.HTTPSConnection(urlsplit(sim.url).netloc, context=context)) as client:
        body = json.dumps({"jobID": "left", "mcastLimit": 4})
        client.request("POST", JOBS, body, {"Content-Type": "application/json"})
        wait_until(sim.requests)
        client.sock.settimeout(0.05)
        with pytest.raises(TimeoutError):
            client.getresponse()
    wait_until(lambda: sim.stats()["in_flight"] == 0)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(post, sim)
        wait_until(lambda: len(sim.requests()) == 2)
        held = sim.jobs()
        sim.clear_faults()
    assert (held, reply.result().status_code, list(sim.jobs())) == ({}, 200, ["a-1"])


def test_delays_overlap_and_stop_cuts_them_short(sim):
    sim.delay_ms = 60_000
    with ThreadPoolExecutor(5) as threads:
        replies = [threads.submit(post, sim, name) for name in "abcde"]
        wait_until(lambda: sim.stats()["in_flight"] == 5)
        sim.stop()
    assert all(isinstance(reply.exception(), requests.ConnectionError) for reply in replies)
    assert sim.stats()["in_flight"] == sim.stats()["open_connections"] == 0


def test_the_quota_comes_back_by_delete_and_by_patch(sim):
    job = sim.plant("a-1", limit=2, steps={"9": [0]})
    environ = task_environment(sim, job)
    tree = create_multicast(environ, macs=["1:0a:0b", "2:00:00"])
    assert tree == (1, "00:00:00:01:0A:0B")
    with pytest.raises(ProbeError, match="job quota reached"):
        create_multicast(environ)
    send(sim, "PATCH", f"{JOBS}/a-1", json={"jobSteps": {"9": None}})
    with pytest.raises(ProbeError, match="no root available"):
        create_multicast(environ, macs=["1:0A:0B"])
    assert create_multicast(environ).id == 0
    delete_multicast(environ, tree.id)
    assert sim.jobs()["a-1"]["jobSteps"] == {"0": [0]}


def test_a_session_token_serves_only_its_own_live_job(launch):
    sim = launch(pool=1)
    mine = task_environment(sim, sim.plant("a-1"))
    other = task_environment(sim, sim.plant("a-2"))
    tree = create_multicast(other)
    with pytest.raises(ProbeError, match="no address left"):
        create_multicast(mine)
    with pytest.raises(ProbeError, match="HTTP 404"):
        delete_multicast(mine, tree.id)
    with pytest.raises(ProbeError, match="HTTP 403"):
        create_multicast(mine | {"FI_CXI_COLL_JOB_ID": "a-2"})
    send(sim, "DELETE", f"{JOBS}/a-2")
    with pytest.raises(ProbeError, match="HTTP 401"):
        create_multicast(other)
    assert create_multicast(mine).id == tree.id


@pytest.mark.parametrize(
    ("kind", "settings", "reading"),
    [
        ("status", {"status": 400}, "root in use"),
        ("status", {"status": 409}, "still busy"),
        ("status", {"status": 204, "style": "empty"}, "server error"),
        ("redirect", {}, "HTTP 307"),
        ("raw", {"body": '{"mcastID": 8192}'}, "no mcastID"),
        ("raw", {"body": '{"mcastID": 1, "hwRoot": "x"}'}, "no hwRoot"),
        ("oversized", {"size": 2 << 20}, "the reply is over"),
    ],
)
def test_the_probe_reads_a_failure_as_libfabric_does(sim, kind, settings, reading, monkeypatch):
    monkeypatch.setattr("slingshot.probe._BUSY_PAUSE_S", 0)
    sim.add_fault(kind, route="multicast", **settings)
    with pytest.raises(ProbeError, match=reading):
        create_multicast(task_environment(sim, sim.plant("a-1")))


def test_the_probe_resends_when_busy(sim):
    sim.add_fault("status", status=409, times=2)
    create_multicast(task_environment(sim, sim.plant("a-1")))
    assert [entry["status"] for entry in sim.requests()] == [409, 409, 200]


def test_the_probe_verifies_only_when_told_to(sim, tmp_path):
    environ = task_environment(sim, sim.plant("a-1"))
    with pytest.raises(ProbeError, match="certificate"):
        create_multicast(environ | {"FI_CXI_COLL_FABRIC_MGR_CACERT": "yes"})
    with pytest.raises(ProbeError, match="not visible"):
        create_multicast(environ, tmp_path / "missing")
    with pytest.raises(ProbeError, match="FI_CXI_COLL_JOB_ID is not set"):
        create_multicast({})
    del environ["FI_CXI_COLL_FABRIC_MGR_CACERT"]
    assert create_multicast(environ).id == 0


def test_a_port_in_use_is_named(sim, tmp_path):
    port = urlsplit(sim.url).port
    with pytest.raises(SimulatorError, match=f"cannot listen on 127.0.0.1:{port}"):
        SimulatorProcess(tmp_path / "second", port=port)


def test_a_child_simulator_ends_with_its_parent(tmp_path):
    script = "import os, sys, slingshot.sim as s; x = s.SimulatorProcess(sys.argv[1]); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    wait_until(lambda: not (tmp_path / "control.sock").exists())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_the_command_serves_until_signalled(tmp_path, ending, capsys):
    command = [sys.executable, "-m", "slingshot", "sim", tmp_path, "--fault", "status,times=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            url = child.stdout.readline().split()[-1].decode()
            lines = (tmp_path / "slingshot.conf").read_text().splitlines()[1:]
            config = dict(line.split("=") for line in lines)
            assert (config["fm_mtls_url"], config["hwcoll_num_nodes"]) == (url, "2")
            curl = ["curl", "-sf", "--noproxy", "*", "--unix-socket", "control.sock"]
            plant = ["http://sim/plant", "-d", json.dumps({"names": ["a-1"]})]
            subprocess.run(curl + plant, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
            with connect(Pki(tmp_path / "pki")) as session:
                session.auth = ("cxi", Path(config["fm_authdir"], "passwd").read_text().strip())
                assert [session.get(f"{url}{JOBS}/a-1").status_code for _ in "12"] == [503, 200]
            assert main(["sim", str(tmp_path)]) == 1
            assert "another simulator is running" in capsys.readouterr().err
        finally:
            child.send_signal(ending)
        assert (child.communicate()[1], child.returncode) == (b"", 0)
    assert not (tmp_path / "control.sock").exists()


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--fault", "boom", "choose from status"),
        ("--fault", "status,503", "not KEY=VALUE"),
        ("--fault", "slow,delay_ms=soon", "must be a number"),
        ("--fault", "drop,status=500", "unknown drop setting"),
        ("--quirk", "odd", "paged-list"),
        ("--port", "70000", "from 0 to 65535"),
        ("--delay-ms", "nan", "delay_ms must be"),
    ],
)
def test_a_bad_option_is_a_usage_error(tmp_path, capsys, option, value, words):
    assert main(["sim", str(tmp_path), option, value]) == 2
    assert words in capsys.readouterr().err


def test_a_configuration_of_the_users_own_is_not_overwritten(tmp_path):
    (tmp_path / "slingshot.conf").write_text("listen=here:1\n")
    assert main(["sim", str(tmp_path)]) == 2
    assert (tmp_path / "slingshot.conf").read_text() == "listen=here:1\n"


@pytest.mark.parametrize(
    ("module", "command", "remedy"),
    [("aiohttp", "sim", b'pip install ".[sim]"'), ("_sqlite3", "report", b"part of Python")],
)
def test_a_missing_module_names_the_remedy(tmp_path, module, command, remedy):
    script = f"import sys, runpy; sys.modules[{module!r}] = None; runpy.run_module('slingshot', "
    script += "run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", script, command, tmp_path], capture_output=True)
    assert (result.returncode, remedy in result.stderr) == (1, True)
