"""`verify --fabric` against the simulator, with no Slurm, MUNGE or daemon."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from slingshot.admin.fabric_check import scratch
from slingshot.admin.fabric_check.assumptions import ASSUMPTIONS, NEVER_TESTED
from slingshot.admin.fabric_check.wire import soon
from slingshot.config.reader import config_text
from slingshot.fabric import Fabric
from slingshot.model import cluster_of
from slingshot.sandbox.network import free_port
from slingshot.sim import QUIRKS, Pki, SimulatorError
from tests.support.cli import run_main
from tests.support.waiting import wait_for

# For each quirk, the exit status and the assumption that fails.
CASES = {
    "duplicate-200": (0, None),
    "deleted-name-409": (0, "name.reuse"),
    "pool-full-400": (0, None),
    "delete-missing-200": (0, None),
    "patch-noop-304": (0, None),
    "paged-list": (0, None),
    "error-detail": (0, None),
    "expired-403": (0, None),
    "expired-html": (0, None),
    "high-id-400": (0, None),
    "no-room": (75, None),
    "list-malformed": (1, "listing"),
    "list-lags": (1, "listing.new"),
    "list-keeps-deleted": (1, "listing.deleted"),
    "missing-200": (1, "missing"),
    "high-id-500": (1, "outage_probe"),
    "create-403": (1, "create"),
    "create-no-token": (0, "create.token"),
    "read-no-token": (1, "read"),
    "limit-hidden": (0, "limit.shown"),
    "limit-changed": (1, "limit.kept"),
    "duplicate-replaces": (1, "duplicate"),
    "requeue-name-400": (1, "name.requeue"),
    "token-reused": (1, "token.new"),
    "patch-new-token": (1, "release"),
    "patch-noop-400": (1, "release"),
    "patch-noop-404": (0, "release.reply"),
    "patch-creates": (0, "release.missing"),
    "numeric-steps": (0, "release.run"),
    "delete-ignored": (1, "delete"),
    "delete-missing-400": (0, "delete.twice"),
}
NEVER_SEEN = {"pool-full-400", "expired-403", "expired-html"}
OTHERS = ["prod-1", "prod-2-r1", "4711", "slingshot-check-123", "slingshot-check-notes"]


@pytest.fixture(autouse=True)
def bare_host(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    monkeypatch.setattr("slingshot.admin.fabric_check.wire.PAUSE_SECONDS", 0.005)


@pytest.fixture
def command(tmp_path):
    def arguments(sim, **overrides):
        settings = {key: value for key, value in (sim.settings() | overrides).items() if value}
        (config := tmp_path / "slingshot.conf").write_text(config_text(settings))
        return "--config", config, "verify", "--fabric"

    return arguments


@pytest.fixture
def check(capsys, command):
    def run(sim, **overrides):
        status, out, err = run_main(capsys, *command(sim, **overrides), "--json")
        return status, json.loads(out), err

    return run


@pytest.fixture
def start(command):
    """Starts a check whose record exists, and whose next PATCH hangs until faults are cleared."""
    with ExitStack() as stack:

        def run(sim):
            sim.add_fault("hang", method="PATCH")
            line = [sys.executable, "-m", "slingshot", *command(sim)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            child = stack.enter_context(subprocess.Popen(line, text=True, **pipes))
            stack.callback(child.kill)
            wait_for(lambda: sim.stats()["faults"], "its PATCH")
            return child

        yield run


def verdicts(report):
    return {check["id"]: check["status"] for check in report["checks"]}


def having(status, report):
    return [check for check, verdict in verdicts(report).items() if verdict == status]


def before(monkeypatch, method, action):
    """Calls `action` with the name, ahead of each such request of the client's."""
    real = getattr(Fabric, method)

    def request(self, name, *rest):
        action(name)
        return real(self, name, *rest)

    monkeypatch.setattr(Fabric, method, request)


@pytest.mark.parametrize("auth", ["BASIC", "OAUTH", "NONE"])
def test_everything_that_can_be_tested_holds(make_sim, check, auth):
    sim = make_sim(auth=auth, base_path="/apis/fm", pool=1)
    status, report, err = check(sim)
    assert (status, report["ok"], report["quirks"], report["left"], err) == (0, True, [], [], "")
    assert having("untested", report) == list(NEVER_TESTED)
    assert having("held", report) == [one for one in ASSUMPTIONS if one not in NEVER_TESTED]
    assert not sim.jobs()


def test_every_quirk_has_a_case_and_every_tested_assumption_can_fail():
    assert set(CASES) == set(QUIRKS)
    failing = {check for _, check in CASES.values() if check}
    assert failing == ASSUMPTIONS.keys() - NEVER_TESTED.keys() - {"login", "tasks.url"}


@pytest.mark.parametrize("quirk", CASES)
def test_quirk_is_judged_and_its_report_makes_a_simulator_like_it(
    make_sim, check, tmp_path, monkeypatch, quirk
):
    sim = make_sim(auth="OAUTH", quirks=[quirk], page_size=2)
    others = {job["jobID"]: job for job in sim.plant_many(OTHERS, steps={"0": [7]})}
    before(monkeypatch, "create", lambda _: sim.expire_tokens())
    status, report, _ = check(sim)
    expected, failed = CASES[quirk]
    assert (status, having("failed", report)) == (expected, [failed] if failed else [])
    assert report["quirks"] == ([] if quirk in NEVER_SEEN else [quirk])

    assert sim.jobs() == others | {name: sim.jobs()[name] for name in report["left"]}
    assert len(report["left"]) == (quirk == "delete-ignored")
    assert sim.stats()["peak_records"] <= len(OTHERS) + 1
    for request in sim.requests():
        if request["method"] != "GET" and request["path"] != "/token":
            is_post = request["method"] == "POST"
            name = request["body"]["jobID"] if is_post else request["path"].rpartition("/")[2]
            assert re.fullmatch("slingshot-check-[0-9a-f]+[a-f](-r1)?", name)
            assert not cluster_of(name)
            assert not is_post or request["body"]["mcastLimit"] == 1

    (file := tmp_path / "report.json").write_text(json.dumps(report))
    status_again, again, _ = check(make_sim(like=file))
    assert (status_again, verdicts(again)) == (status, verdicts(report))


def test_manual_has_every_quirk():
    manual = (Path(__file__).parents[2] / "docs/simulator.md").read_text()
    for quirk, (status, failed) in CASES.items():
        row = re.search(rf"(?m)^\| `{quirk}` .*", manual)[0]
        if failed and quirk != "deleted-name-409":
            assert row.endswith(f"| `{failed}` | {'yes' if status else 'no'} |")


def test_table_says_what_a_failure_means(make_sim, capsys, command):
    sim = make_sim(quirks=["requeue-name-400", "create-no-token"])
    status, out, _ = run_main(capsys, *command(sim))
    assert status == 1
    row = r"(?m)^failed +name.requeue .*\n.*HTTP 400: .* not a valid jobID\n +for jobs: a requeued"
    assert re.search(row, out)
    assert re.search(r"(?m)^failed, but we cope +create.token", out)
    assert re.search(r"(?m)^could not be tested +pool.full", out)


@pytest.mark.parametrize("quirks", [[], ["pool-full-400"]])
@pytest.mark.parametrize("when", ["", "-r1"])
def test_full_pool_is_no_failure(make_sim, check, monkeypatch, quirks, when):
    sim = make_sim(quirks=quirks, pool=4)
    before(monkeypatch, "create", lambda name: name.endswith(when) and sim.plant("prod-1"))
    status, report, _ = check(sim)
    assert (status, having("failed", report), list(sim.jobs())) == (75, [], ["prod-1"])
    assert ("name.requeue" if when else "create") in having("untested", report)


def test_refused_post_is_a_full_pool_only_if_there_are_records(make_sim, check, capsys, command):
    sim = make_sim()
    sim.add_fault("status", status=400, method="POST", text="jobID must be numeric")
    status, report, _ = check(sim)
    assert (status, having("failed", report), report["quirks"]) == (1, ["create"], [])
    sim.plant("prod-1")
    status, out, _ = run_main(capsys, *command(sim))
    assert status == 75
    assert re.search("numeric; its pool is full, or it does not take", out.splitlines()[-1])


def test_fm_url_is_called_as_by_a_task(make_sim, check, capsys, command):
    sim = make_sim()
    closed = f"https://127.0.0.1:{free_port()}"
    for url, words in (closed, "refused"), (f"{sim.task_url}/typo", "path is probably wrong"):
        status, out, _ = run_main(capsys, *command(sim, fm_url=url))
        assert status == 0
        assert re.match(f"But fm_url, .* is untested: .*{words}", out.splitlines()[-1])
    sim.add_fault("status", status=500, route="multicast")
    status, report, _ = check(sim)
    assert (status, having("failed", report)) == (1, ["tasks.url"])


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "redirect"},
        {"kind": "raw", "body": "<html>"},
        {"kind": "status", "status": 404, "style": "detail"},
        {"kind": "status", "status": 405, "method": "PATCH"},
        {"kind": "status", "status": 405, "method": "POST"},
        {"kind": "status", "status": 403, "method": "DELETE"},
    ],
)
def test_failure_unlike_any_quirk_is_given_none(make_sim, check, fault):
    sim = make_sim()
    sim.add_fault(**fault)
    status, report, _ = check(sim)
    assert (status, report["quirks"]) == (1, [])


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH", "DELETE"])
@pytest.mark.parametrize("fault", [{"kind": "lost"}, {"kind": "status", "status": 500}])
def test_passing_trouble_is_no_failure(make_sim, check, method, fault):
    sim = make_sim()
    sim.add_fault(**fault, method=method, times=1)
    status, report, _ = check(sim)
    assert (status, having("failed", report), sim.jobs()) == (0, [], {})


@pytest.mark.parametrize("method", ["GET", "PATCH", "DELETE"])
def test_one_409_is_no_failure(make_sim, check, method):
    sim = make_sim()
    sim.add_fault("status", status=409, method=method, times=1)
    assert check(sim)[0] == 0


@pytest.mark.parametrize(
    ("fault", "expected", "failed"),
    [
        ({"kind": "status", "status": 500}, 75, []),
        ({"kind": "status", "status": 429, "retry_after": 300}, 75, []),
        ({"kind": "status", "status": 503, "method": "PATCH"}, 75, []),
        ({"kind": "status", "status": 500, "method": "PATCH"}, 1, ["release", "release.missing"]),
        ({"kind": "lost", "method": "POST"}, 75, []),
        ({"kind": "lost", "method": "POST", "status": 504}, 75, []),
        ({"kind": "raw", "method": "POST", "body": "<html>"}, 1, ["create"]),
        ({"kind": "no_token"}, 1, ["create.token", "read"]),
    ],
)
def test_lasting_trouble_leaves_no_record(make_sim, check, fault, expected, failed):
    sim = make_sim()
    sim.add_fault(**fault)
    status, report, _ = check(sim)
    assert (status, having("failed", report)) == (expected, failed)
    assert (sim.jobs(), report["left"]) == ({}, [])


def test_post_that_is_carried_out_late_is_waited_for(make_sim, check, monkeypatch):
    sim, reads = make_sim(), []
    sim.add_fault("drop", method="POST")

    def arrive_late(name):
        reads.extend([name] * ("POST" in sim.stats()["requests"]))
        if len(reads) == 3:
            sim.plant(name)

    before(monkeypatch, "get", arrive_late)
    status, report, _ = check(sim)
    assert (status, report["left"], sim.jobs()) == (75, [], {})
    assert len(reads) > 3


def test_post_that_never_shows_is_named(make_sim, check, monkeypatch):
    # It would look for the record for the whole of fm_timeout.
    monkeypatch.setattr(scratch, "soon", lambda condition, *_: soon(condition))
    sim = make_sim()
    sim.add_fault("drop", method="POST")
    status, report, err = check(sim)
    assert status == 75
    assert f"{report['left'][0]} may be left" in err


def test_record_that_cannot_be_deleted_is_named_and_the_next_run_removes_it(
    make_sim, check, monkeypatch
):
    sim = make_sim()
    with monkeypatch.context() as patch:
        before(patch, "release_step", lambda _: sim.stop())
        status, report, err = check(sim)
    (name,) = sim.jobs()
    assert (status, report["left"]) == (75, [name])
    assert f"`slingshot-admin release --record {name} --force`" in err
    sim.start()
    sim.quirks = ["delete-ignored"]
    assert (check(sim)[0], list(sim.jobs())) == (1, [name])
    sim.quirks = []
    assert (check(sim)[0], sim.jobs()) == (0, {})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_no_record(make_sim, start, number):
    child = start(sim := make_sim())
    child.send_signal(number)
    sim.clear_faults()
    assert child.communicate() == ("", "stopped; no record of this run is left\n")
    assert (child.returncode, sim.jobs()) == (128 + number, {})


def test_running_check_keeps_its_record_until_it_is_killed(make_sim, start, check):
    child = start(sim := make_sim())
    child.send_signal(signal.SIGSTOP)
    sim.clear_faults()
    (name,) = sim.jobs()
    assert (check(sim)[0], list(sim.jobs())) == (0, [name])
    child.kill()
    child.wait()
    status, _, err = check(sim)
    assert (status, sim.jobs(), err) == (0, {}, f"removed {name}, which an earlier run left\n")


def test_other_hosts_record_is_removed_only_when_it_is_old(make_sim, check, monkeypatch):
    sim, now = make_sim(), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(scratch, "_host", lambda: "abcdef")
        young = scratch.new_name()
    old = re.sub("(?<=check-).{8}", f"{int(now) - scratch.ABANDONED_SECONDS - 1:08x}", young)
    sim.plant_many([young, old, f"{old}-r1"])
    status, _, err = check(sim)
    assert (status, list(sim.jobs())) == (0, [young])
    assert f"kept {young}" in err


def test_what_an_error_echoes_is_not_passed_on(make_sim, capsys, command, monkeypatch):
    sim, tokens = make_sim(password="pa55word"), []
    theirs = sim.plant("secret-project-7")

    def echo(name):
        if job := sim.jobs().get(name):
            tokens.append(job["sessionToken"])
            text = f"no {tokens[-1]} pa55word; see secret-project-7 token={theirs['sessionToken']}"
            sim.add_fault("status", status=400, method="PATCH", text=text, times=1)

    before(monkeypatch, "release_step", echo)
    table, document = (str(run_main(capsys, *command(sim), *more)) for more in ([], ["--json"]))
    assert "HTTP 400: no *** ***; see" in table
    assert "PATCH with HTTP 400" in document
    assert "secret-project" not in document
    for secret in *tokens, theirs["sessionToken"], "pa55word":
        assert secret not in table + document


def test_each_mistake_gets_one_line_with_its_remedy(
    make_sim, capsys, command, tmp_path, httpserver
):
    sim, oauth, other = make_sim(), make_sim(auth="OAUTH"), Pki(tmp_path / "other")

    def expect(status, pattern, sim=sim, **overrides):
        result = run_main(capsys, *command(sim, **overrides))
        assert result[:2] == (status, "")
        assert re.fullmatch(f"slingshot-admin: .*{pattern}.*\n", result[2])

    bare = dict.fromkeys(["fm_mtls_url", "fm_mtls_cert", "fm_mtls_key"])
    httpserver.expect_request(re.compile(".*")).respond_with_data("<html>Welcome</html>")
    expect(78, "fm_url is not set.*; set it", fm_url=None)
    expect(1, "HTTP 404.*; check the scheme, port and path in fm_url", fm_mtls_url=f"{sim.url}/x")
    expect(1, "listing.*; check that fm_url .* its API", **bare, fm_url=httpserver.url_for("/"))
    expect(75, "; .* write https:// in fm_url", **bare, fm_url=sim.url.replace("https", "http"))
    expect(75, "https port. Check fm_url", fm_mtls_url=f"https://127.0.0.1:{httpserver.port}")
    expect(1, "HTTP 401.*; .* check fm_auth", oauth, fm_auth="BASIC", fm_authdir=sim.authdir)
    expect(1, "untrusted certificate; set fm_mtls_ca", fm_mtls_ca=other.ca)
    stranger = {"fm_mtls_cert": other.client_cert, "fm_mtls_key": other.client_key}
    expect(1, "rejected our client certificate.*; check fm_mtls_cert", **stranger)
    expect(1, "cannot use our client certificate.*; check", fm_mtls_key=other.client_key)
    for one in sim, oauth:
        one.rotate_secret("another", write=False)
    expect(1, f"HTTP 401.*; .* the password in {sim.authdir}/passwd")
    expect(1, f"HTTP 401.*; check client-id and client-secret in {oauth.authdir}", oauth)
    (oauth.authdir / "endpoint").write_text(f"{oauth.url}/wrong")
    expect(1, f"HTTP 404.*; check endpoint in {oauth.authdir}", oauth)
    sim.stop()
    expect(75, "refused the connection; check the port in fm_url")
    (oauth.authdir / "endpoint").write_text(f"{sim.url}/token")
    expect(75, f"refused the connection; check the port in {oauth.authdir}/endpoint", oauth)


@pytest.mark.parametrize(
    "option", ["--wait=120", "--wait=0", "--all-nodes", "--multicast", "--qos=", "--server=h:1"]
)
def test_options_about_a_job_are_refused(capsys, option):
    status, _, err = run_main(capsys, "verify", "--fabric", option)
    assert status == 2
    assert f"takes no {option.partition('=')[0]};" in err


LOGIN = '"checks": [{"id": "login", "status": "held"}]'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "is not JSON"),
        (f'{{"quirks": [], {LOGIN}', "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="deep"),
        ('{"ok": true, "checks": []}', "is not a report"),
        (f'{{"quirks": "no-room", {LOGIN}}}', "is not a report"),
        (f'{{"quirks": [["a\\nb"]], {LOGIN}}}', "unknown quirk"),
        (f'{{"quirks": ["no-room"], {LOGIN.replace("held", "untested")}}}', "could not log in"),
    ],
)
def test_wrong_report_gets_one_line(capsys, tmp_path, make_sim, content, cause):
    file = tmp_path / "report.json"
    if content is not None:
        file.write_text(content)
    status, _, err = run_main(capsys, "sim", tmp_path / "fm", "--like", file)
    assert status == 2
    assert re.fullmatch(f"slingshot-admin: .*{cause}.*; .*\n", err)
    with pytest.raises(SimulatorError, match=cause):
        make_sim(like=file)


def test_sim_command_adds_the_quirks_of_a_report_saved_on_windows(capsys, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr("slingshot.sim.process.serve", lambda _, it, __: served.append(it.quirks))
    (file := tmp_path / "report.json").write_text(f'{{"quirks": ["no-room"], {LOGIN}}}', "utf-16")
    assert run_main(capsys, "sim", tmp_path, "--quirk=paged-list", "--like", file)[0] == 0
    assert served == [["paged-list", "no-room"]]
