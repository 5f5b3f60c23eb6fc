"""The fabric manager's client: exact requests, odd replies, logins and TLS."""

import json
import logging
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug import Response

from slingshot.errors import FabricError
from slingshot.events import Events
from slingshot.fabric import Fabric
from slingshot.sim import Pki
from tests.support.core import Clock, config_for
from tests.support.waiting import wait_for

JOBS = "/apis/fm/fabric/collectives/jobs"
RECORD = {"jobID": "prod-1", "mcastLimit": 4, "sessionToken": "s3cret", "jobSteps": {"0": [5]}}


@pytest.fixture
def plain(httpserver, tmp_path):
    (tmp_path / "passwd").write_bytes(b"pass word\r\n")
    url = httpserver.url_for("/apis/fm/")
    yield Fabric(config_for(fm_url=url, fm_auth="BASIC", fm_authdir=tmp_path))
    httpserver.check_assertions()


def failure(request):
    with pytest.raises(FabricError) as caught:
        request()
    return caught.value


def test_requests_are_exactly_those_of_the_api(httpserver, plain):
    headers = {"Authorization": "Basic Y3hpOnBhc3Mgd29yZA==", "Content-Type": "application/json"}

    def expect(method, path, **body):
        return httpserver.expect_ordered_request(JOBS + path, method, headers=headers, **body)

    expect("GET", "/prod-1", data="").respond_with_data("<html>", 404)
    expect("POST", "", json={"jobID": "prod-1", "mcastLimit": 4}).respond_with_json(RECORD)
    expect("PATCH", "/prod-1", json={"jobSteps": {"0": None}}).respond_with_json(RECORD)
    expect("DELETE", "/prod-1", data="").respond_with_data("", 204)
    expect("GET", "/", data="").respond_with_json({"documentLinks": []})
    assert plain.get("prod-1") is None
    record = plain.create("prod-1", 4)
    assert (record.token, record.limit, record.addresses_in_use) == ("s3cret", 4, 1)
    assert "s3cret" not in repr(record)
    assert plain.release_step("prod-1", "0")
    plain.delete("prod-1")
    assert plain.names() == []


@pytest.mark.parametrize(
    ("status", "body", "token"),
    [(200, '{"sessionToken": "t"}', "t"), (200, "<html>", ""), (304, "", ""), (404, "", None)],
)
def test_release_counts_as_done(httpserver, plain, status, body, token):
    httpserver.expect_request(f"{JOBS}/prod-1").respond_with_data(body, status)
    assert plain.release_step("prod-1", "0") == token


@pytest.mark.parametrize("quirks", [[], ["delete-missing-200"]])
def test_deleting_a_missing_record_succeeds(make_sim, quirks):
    sim = make_sim()
    sim.quirks = quirks
    Fabric(config_for(sim)).delete("prod-1")
    assert [request["status"] for request in sim.requests()] == [200 if quirks else 404]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("{}", 200),
        ('{"documentLinks": null}', 200),
        ('{"documentLinks": [null]}', 200),
        ('{"documentLinks": "prod-1"}', 200),
        ('{"documentLinks": []}', 404),
        ('{"documentLinks": [', 200),
        ("[]", 200),
        ("", 200),
        pytest.param("[" * 100_000, 200, id="deep"),
    ],
)
def test_malformed_listing_is_an_error_not_an_empty_list(httpserver, plain, body, status):
    httpserver.expect_request(f"{JOBS}/").respond_with_data(body, status)
    failure(plain.names)


@pytest.mark.parametrize(
    "link",
    [
        "http://127.0.0.1:9/page",
        "//127.0.0.1:9/page",
        "/../page",
        "/%2e%2e/page",
        "@x/",
        "/a\nb",
        7,
    ],
)
def test_next_page_outside_the_base_is_not_followed(httpserver, plain, link):
    page = {"documentLinks": [], "nextPageLink": link}
    httpserver.expect_request(f"{JOBS}/").respond_with_json(page)
    assert "leaves the configured URL" in str(failure(plain.names))
    assert len(httpserver.log) == 1


def test_pages_that_loop_are_an_error(httpserver, plain):
    page = {"documentLinks": [], "nextPageLink": httpserver.url_for(f"{JOBS}/")}
    httpserver.expect_request(f"{JOBS}/").respond_with_json(page)
    assert "loops" in str(failure(plain.names))


def test_endless_listing_is_an_error(httpserver, plain, monkeypatch):
    def next_page(request):
        page = {"documentLinks": [], "nextPageLink": f"/page?n={len(httpserver.log)}"}
        return Response(json.dumps(page))

    monkeypatch.setattr("slingshot.fabric.client.MAX_PAGES", 5)
    httpserver.expect_request(re.compile(".*")).respond_with_handler(next_page)
    assert "more than 5 pages" in str(failure(plain.names))


def test_paged_listing_is_followed_under_a_base_path(make_sim):
    sim = make_sim(base_path="/apis/fabric-manager")
    sim.quirks = ["paged-list"]
    names = [f"prod-{job}" for job in range(1, 251)]
    sim.plant_many(names)
    assert sorted(Fabric(config_for(sim)).names()) == sorted(names)
    assert len(sim.requests()) == 3


@pytest.mark.parametrize("name", ["a+b-1", "a b", "50%", "a%2Bb", "prod%2D1", "a/b", "é"])
def test_listed_name_is_the_one_that_reads_and_deletes_the_record(make_sim, name):
    sim = make_sim()
    sim.plant(name, limit=16)
    fabric = Fabric(config_for(sim))
    assert (fabric.names(), fabric.get(name).limit) == ([name], 16)
    fabric.delete(name)
    assert not sim.jobs()


def test_link_that_escaping_cannot_have_made_is_not_unescaped(httpserver, plain):
    names = ["prod%2D1", "prod-%31", "%70rod-1", "pr%6fd-1", "a+b-1", "50%", "a%2B%", "%ff"]
    links = [f"/fabric/collectives/jobs/{name}" for name in names]
    httpserver.expect_request(f"{JOBS}/").respond_with_json({"documentLinks": links})
    assert plain.names() == names


def test_escaped_path_that_leads_to_another_record_is_not_deleted(httpserver, plain):
    httpserver.expect_request(re.compile(".*")).respond_with_json(RECORD | {"jobID": "a%2Bb-1"})
    assert "about another job" in str(failure(lambda: plain.delete("a+b-1")))
    assert [request.method for request, _ in httpserver.log] == ["GET"]


@pytest.mark.parametrize("name", ["a/../b?c#d", ".."])
def test_foreign_name_cannot_alter_the_url(make_sim, name):
    sim = make_sim()
    assert Fabric(config_for(sim)).get(name) is None
    (request,) = sim.requests()
    assert request["path"].startswith("/fabric/collectives/jobs/")


@pytest.mark.parametrize(
    "change",
    [{"jobID": "prod-2"}, {"jobSteps": ["0"]}, {"jobSteps": {"0": 5}}],
)
def test_wrong_record_is_an_error_that_does_not_quote_it(httpserver, plain, change):
    httpserver.expect_request(f"{JOBS}/prod-1").respond_with_json(RECORD | change)
    assert "s3cret" not in str(failure(lambda: plain.get("prod-1")))


@pytest.mark.parametrize(
    "token", [None, 7, "", "a\nFOO=1", "a\0", pytest.param("x" * 4097, id="long")]
)
def test_token_that_cannot_be_carried_counts_as_none(httpserver, plain, token):
    httpserver.expect_request(f"{JOBS}/prod-1").respond_with_json(RECORD | {"sessionToken": token})
    assert plain.get("prod-1").token == ""


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ('{"message": "no room"}', "no room"),
        ('{"message": null, "detail": "no room"}', "no room"),
        ("<html><h1>Bad</h1>\n<p>Gateway</p></html>", "Bad Gateway"),
        ('{"message": "a\\nERROR forged \\u001b[2J\\u009b"}', "a ERROR forged [2J"),
        ("bad password pass word in Y3hpOnBhc3Mgd29yZA==", "bad password *** in ***"),
        ('{"sessionToken": "s3cret"}', '{"sessionToken": "***"}'),
        pytest.param("x" * 5000, "x" * 197 + "...", id="long"),
    ],
)
def test_error_is_reported_in_the_fms_own_words_made_safe(httpserver, plain, body, shown):
    httpserver.expect_request(JOBS).respond_with_data(body, 507)
    error = failure(lambda: plain.create("prod-1", 4))
    assert str(error) == f"the fabric manager answered POST with HTTP 507: {shown}"


def test_every_kind_of_failure_is_counted(make_sim):
    sim, causes = make_sim(), []
    fabric = Fabric(config_for(sim), Events(causes.append))
    sim.add_fault("status", times=1)
    sim.add_fault("raw", body="[]")
    for request in fabric.names, fabric.names, lambda: fabric.get("prod-1"):
        failure(request)
    assert [event.fault for event in causes] == ["http", "bad_reply", "bad_reply"]


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("86400", 300), ("soon", 0)])
def test_retry_after_is_read_and_bounded(httpserver, plain, header, seconds):
    httpserver.expect_request(f"{JOBS}/").respond_with_data("", 503, {"Retry-After": header})
    assert failure(plain.names).retry_after == seconds


def test_proxy_in_the_environment_is_ignored(make_sim, monkeypatch):
    for name in "https_proxy", "HTTPS_PROXY", "all_proxy":
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    assert Fabric(config_for(make_sim())).names() == []


@pytest.mark.parametrize(
    ("auth", "scheme"), [("OAUTH", "Bearer"), ("BASIC", "Basic"), ("NONE", None)]
)
def test_each_mode_works_over_one_connection_and_logs_no_secret(make_sim, caplog, auth, scheme):
    caplog.set_level(logging.DEBUG, "slingshot")
    secret = "a&b+c=d é%41"
    sim = make_sim(auth=auth, client_secret=secret, password=secret)
    fabric = Fabric(config_for(sim))
    token = fabric.create("prod-1", 4).token
    assert fabric.get("prod-1").token == token == sim.jobs()["prod-1"]["sessionToken"]
    assert sim.requests()[-1]["auth"] == scheme
    assert sim.stats()["connections"] == 1
    mask = f" ({scheme} ***)" if scheme else ""
    assert f"FM GET /fabric/collectives/jobs/prod-1{mask}: HTTP 200" in caplog.text
    assert token not in caplog.text
    assert "a&b" not in caplog.text


@pytest.mark.parametrize("quirks", [[], ["expired-403"], ["expired-html"]])
def test_fifty_requests_share_one_login_when_the_token_expires(make_sim, quirks, caplog):
    caplog.set_level("DEBUG", "slingshot")
    sim = make_sim(auth="OAUTH", delay_ms=20)
    sim.quirks = quirks
    fabric = Fabric(config_for(sim))
    fabric.names()
    sim.expire_tokens()
    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(lambda _: fabric.names(), range(50))) == [[]] * 50
    assert caplog.text.count("login at") == 2


def test_401_with_no_body_gets_one_new_login(make_sim):
    sim = make_sim(auth="OAUTH")
    sim.add_fault("status", status=401, style="empty", route="list", times=1)
    assert Fabric(config_for(sim)).names() == []
    assert sim.stats()["logins"] == 2


def test_lasting_403_is_explained(make_sim):
    sim = make_sim(auth="OAUTH")
    sim.add_fault("status", status=403, route="list")
    assert "does not accept our credentials" in str(failure(Fabric(config_for(sim)).names))
    assert sim.stats()["logins"] == 2


def test_token_is_renewed_early_and_kept_if_that_fails(make_sim):
    sim, clock = make_sim(auth="OAUTH", token_lifetime=300), Clock()
    fabric = Fabric(config_for(sim), runtime=clock)

    def logins_after(seconds):
        clock.time += seconds
        fabric.names()
        wait_for(lambda: "login" not in {thread.name for thread in threading.enumerate()}, "it")
        return sum(request["path"] == "/token" for request in sim.requests())

    assert [logins_after(0), logins_after(200), logins_after(50)] == [1, 1, 2]
    sim.add_fault("status", route="token")
    assert [logins_after(250), logins_after(1)] == [3, 3]
    assert "cannot log in" in str(failure(lambda: logins_after(60)))


def test_hung_renewal_holds_up_no_request(make_sim):
    sim, clock = make_sim(auth="OAUTH", token_lifetime=300), Clock()
    fabric = Fabric(config_for(sim, fm_timeout=600), runtime=clock)
    fabric.names()
    sim.add_fault("hang", route="token")
    clock.time += 250
    assert fabric.names() == []
    sim.clear_faults()
    wait_for(lambda: sim.stats()["logins"] == 2, "the renewal")


@pytest.mark.parametrize("auth", ["OAUTH", "BASIC"])
def test_rotated_secret_needs_no_restart(make_sim, auth):
    sim = make_sim(auth=auth)
    fabric = Fabric(config_for(sim))
    fabric.names()
    sim.rotate_secret("not yet on disk", write=False)
    sim.expire_tokens()
    assert str(sim.authdir) in str(failure(fabric.names))
    sim.rotate_secret("on disk")
    assert fabric.names() == []


def test_rotated_certificates_need_no_restart(make_sim, pki, tmp_path):
    sim = make_sim()
    files = {name: tmp_path / name for name in ("fm_mtls_ca", "fm_mtls_cert", "fm_mtls_key")}
    fabric = Fabric(config_for(sim, **files))

    def install(ca, identity):
        for target, source in zip(files.values(), (ca, *identity), strict=True):
            target.write_bytes(source.read_bytes())

    install(pki.ca, pki.issue_client("first"))
    assert fabric.names() == []
    install(pki.ca, pki.issue_client("lapsed", days=-1))
    assert "rejected our client certificate" in failure(fabric.names).problem
    install(Pki(tmp_path / "other").ca, pki.issue_client("second"))
    assert "untrusted certificate" in failure(fabric.names).problem
    install(pki.ca, pki.issue_client("third"))
    assert fabric.names() == []


def test_each_network_failure_has_its_own_message(make_sim, pki, tmp_path, httpserver):
    sim, other = make_sim(), Pki(tmp_path / "other")
    (junk := tmp_path / "junk").write_text("junk")

    def met(**overrides):
        return str(failure(Fabric(config_for(sim, **overrides)).names))

    def serving(identity):
        sim.stop()
        sim.server_cert = identity
        sim.start()
        return met()

    assert "untrusted certificate" in met(fm_mtls_ca=other.ca)
    assert "untrusted certificate" in met(fm_mtls_ca=None)
    assert "cannot load the CA" in met(fm_mtls_ca=junk)
    assert "cannot use our client certificate" in met(fm_mtls_cert=junk)
    assert "cannot use our client certificate" in met(fm_mtls_key=other.client_key)
    stranger = {"fm_mtls_cert": other.client_cert, "fm_mtls_key": other.client_key}
    assert "rejected our client certificate" in met(**stranger)
    assert "is that an https port?" in met(fm_mtls_url=f"https://127.0.0.1:{httpserver.port}")
    assert "an expired certificate" in serving(pki.issue_server("lapsed", days=-1))
    assert "for another host name" in serving(pki.issue_server("alias", hosts=["fm.example"]))
    assert sim.requests() == []  # no password went to a server that we could not trust

    assert Fabric(config_for(sim, fm_verify="no")).names() == []
    sim.add_fault("hang")
    assert "timed out after 0.5 s" in met(fm_verify="no", fm_timeout=0.5)
    sim.stop()
    assert "refused the connection" in met()


def test_trickling_reply_meets_the_deadline(tmp_path):
    (tmp_path / "passwd").write_text("x")
    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:

        def trickle():
            with server.accept()[0] as connection:
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
                while not done.wait(0.05):
                    connection.send(b" ")

        pool.submit(trickle)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        config = config_for(fm_url=url, fm_auth="BASIC", fm_authdir=tmp_path, fm_timeout=0.3)
        assert failure(Fabric(config).names).timed_out
        done.set()


def test_other_threads_run_during_a_request(make_sim):
    # The simulator is a thread of this process: it could not answer if libcurl held the GIL.
    sim = make_sim()
    sim.add_fault("hang")
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(Fabric(config_for(sim)).names)
        wait_for(sim.requests, "the request to arrive")
        assert not listing.done()
        sim.clear_faults()
        assert listing.result() == []
