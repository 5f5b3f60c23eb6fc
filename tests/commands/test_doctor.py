"""doctor on one healthy site, with one thing broken at a time."""

import os
import shutil
import subprocess
from contextlib import closing
from unittest.mock import Mock

import pytest

from slingshot.cli.main import main
from slingshot.concurrency.runtime import Runtime
from slingshot.protocol.client import Client
from slingshot.sandbox.munged import Munged
from slingshot.sim import Pki
from slingshot.slurm.run import run_slurm
from slingshot.slurm.versions import installed_slurm_release
from tests.support.doctor import IDS, Report
from tests.support.plugin_files import as_built_for_21_08
from tests.support.site import Site
from tests.support.users import USER

pytestmark = pytest.mark.slurm

UNLIKE = {"daemon.settings": "warning"}  # the daemon keeps the healthy settings


@pytest.fixture(scope="module")
def healthy(shared_cluster, make_public_dir, pki):
    with closing(Site(shared_cluster, make_public_dir(), pki)) as site:
        # No second sweep, so that the faults made here are met by doctor alone.
        site.start_daemon(cleanup_period=3600)
        yield site


@pytest.fixture
def doctor(healthy, monkeypatch, capsys):
    """Runs doctor in this process, with these settings changed."""
    monkeypatch.setenv("SLURM_CONF", str(healthy.cluster.conf))

    def run(*arguments, written=0, **settings):
        config = healthy.config("doctor.conf", cleanup_period=3600, **settings)
        os.utime(config, (written, written))
        capsys.readouterr()
        status = main(["--config", str(config), "doctor", "--json", *arguments])
        return Report(status, capsys.readouterr().out)

    yield run
    healthy.cluster.plug()
    healthy.sim.clear_faults()


@pytest.fixture
def replug(healthy):
    def edit(old, new):
        healthy.cluster.set_plugstack(healthy.cluster.plugstack.read_text().replace(old, new))

    return edit


@pytest.fixture
def plugin_copy(healthy, public_dir, replug):
    replug(str(healthy.cluster.plugin_dir), str(public_dir))
    name = "spank_slingshot.so"
    return shutil.copy(healthy.cluster.plugin_dir / name, public_dir / name)


def test_healthy_site_passes_every_check_and_is_left_alone(healthy, doctor):
    healthy.sim.plant("prod-999999")
    healthy.sim.clear_requests()
    jobs = healthy.run("squeue", "-h", "-t", "all", "-o", "%i").stdout.split()
    report = doctor()
    assert (report.status, report.ids("ok")) == (0, set(IDS))
    assert list(report.data("fm.timing")) == ["dns_ms", "connect_ms", "tls_ms", "reply_ms"]
    assert report.data("pool.sizing") == {"nodes": 4, "max_addrs_per_job": 2043, "advised_quota": 1}
    assert "slingshot simulator CA" in report.text("cert.server")
    assert {request["method"] for request in healthy.sim.requests()} == {"GET"}
    assert set(healthy.run("squeue", "-h", "-t", "all", "-o", "%i").stdout.split()) <= set(jobs)
    assert healthy.daemons[0].status()["leases"] == 0


@pytest.mark.parametrize(
    ("clock_lead", "later", "found"),
    [
        (0, 0.001, {"daemon.settings"}),
        (0, -0.001, set()),
        (240, 120, {"daemon.settings"}),
        (-240, -120, set()),
    ],
)
def test_file_written_after_the_daemon_read_it_is_pointed_out_whatever_the_daemons_clock(
    healthy, doctor, monkeypatch, clock_lead, later, found
):
    written = healthy.daemons[0].status()["reload"]["loaded"] + later
    ask = Client.document

    def by_another_clock(*arguments):
        status = ask(*arguments)
        status["now"] += clock_lead
        status["started"] += clock_lead
        status["reload"]["loaded"] += clock_lead
        status["sweep"]["last_good"] += clock_lead
        return status

    monkeypatch.setattr(Client, "document", by_another_clock)
    report = doctor(written=written)
    assert (report.problems, report.ids("info")) == ({}, found)


@pytest.mark.parametrize(
    ("owner", "held", "problems", "words"),
    [
        ("alps", 3000, {}, "3,000 by alps"),
        ("alps", 4080, {"fm.pool": "warning"}, "4,080 by alps"),
        ("alps", 4083, {"fm.pool": "failure"}, "a new job's 4 do not fit"),
        ("prod", 4083, {"fm.pool": "warning"}, "a new job's 4 do not fit"),
    ],
)
def test_the_whole_fabric_is_counted(healthy, doctor, owner, held, problems, words):
    healthy.sim.forget()
    healthy.sim.plant(f"{owner}-999999", held)
    healthy.sim.plant("closed-to-us")
    healthy.sim.add_fault("status", name="closed-to-us", status=403)
    try:
        report = doctor()
    finally:
        healthy.sim.forget()
    assert report.problems == problems
    assert words in report.text("fm.pool")
    expected = {"size": 4086, "reserved": held, "records": 2, "unread_records": 1}
    assert report.data("fm.pool") == expected


def test_table_is_plain_and_shows_the_remedy(healthy, doctor):
    healthy.cluster.plug(min_nodes=3)
    result = healthy.admin("doctor")
    assert (result.returncode, result.stderr) == (0, "")
    assert "remedy: set min_nodes=2" in result.stdout
    assert result.stdout.endswith(f"{len(IDS) - 1} passed, 0 failed, 1 warned, 0 not checked\n")
    assert "\x1b" not in result.stdout
    assert (healthy.sim.authdir / "passwd").read_text().strip() not in result.stdout


def test_bad_configuration_does_not_hide_the_other_checks(doctor):
    report = doctor(fm_ulr="x")
    assert (report.status, report.problems) == (78, {"config": "failure"})
    assert "did you mean fm_url" in report.text("config")
    assert {"plugin.release", "daemon.answers", "daemon.sweeps"} <= report.ids("ok")
    assert {"fm.api", "pool.sizing"} <= report.ids("skipped")


def test_missing_secret_is_one_failure(doctor, tmp_path):
    report = doctor(fm_authdir=tmp_path)
    assert (report.status, report.problems) == (78, {"config": "failure"})
    assert "slurm.jobs" in report.ids("ok")


@pytest.mark.parametrize(
    ("settings", "problems", "words"),
    [
        ({"fm_verify": "no"}, {"config.tls": "warning"}, "fm_verify=no"),
        ({"fm_url": None}, {"config.enabled": "warning", "daemon.settings": "warning"}, "fm_url"),
        (
            {"hwcoll_num_nodes": 0},
            {"config.enabled": "warning", "daemon.settings": "warning"},
            "set hwcoll_num_nodes",
        ),
        ({"hwcoll_addrs_per_job": 5}, {"daemon.settings": "warning"}, "=4 (the file has 5)"),
        ({"pool_size": 3}, {"pool.quota": "failure"} | UNLIKE, "above pool_size=3"),
        (
            {"pool_size": 7},
            {"pool.sizing": "warning"} | UNLIKE,
            "1, or raise hwcoll_num_nodes to 3",
        ),
        (
            {"hwcoll_num_nodes": 5},
            {"pool.sizing": "warning", "plugin.agrees": "warning", "daemon.settings": "warning"},
            "a cluster of 4 nodes",
        ),
        ({"listen": "127.0.0.1:1"}, {"plugin.agrees": "warning"}, "listen=127.0.0.1:1"),
        ({"fm_mtls_ca": None}, {"fm.api": "failure"}, "untrusted certificate"),
        ({"task_cacert": "yes"}, {"fm.task_url": "warning"} | UNLIKE, "untrusted certificate"),
    ],
)
def test_setting_is_found(doctor, settings, problems, words):
    report = doctor(**settings)
    assert (report.status, report.problems) == ("failure" in problems.values(), problems)
    assert words in report.text(next(iter(problems)))


def test_sizing_counts_jobs_that_share_a_node(doctor):
    assert doctor(pool_size=8).problems == UNLIKE
    assert doctor("--jobs-per-node=2", pool_size=8).problems == {"pool.sizing": "warning"} | UNLIKE


def test_http_url_is_a_warning(healthy, doctor):
    report = doctor(fm_url=f"http://127.0.0.1:{healthy.cluster.ports[1]}")
    assert report.problems == {"config.tls": "warning", "fm.task_url": "warning"} | UNLIKE


def test_tasks_cannot_use_a_url_that_wants_a_client_certificate(healthy, doctor):
    for url in healthy.sim.url, f"{healthy.sim.task_url}/typo":
        assert doctor(fm_url=url).problems == {"fm.task_url": "warning"} | UNLIKE


@pytest.mark.parametrize("mode", [0o644, 0o660])
def test_open_secrets_are_named(healthy, doctor, pki, tmp_path, mode):
    key = shutil.copy(pki.client_key, tmp_path)
    password = shutil.copy(healthy.sim.authdir / "passwd", tmp_path)
    for path in key, password:
        os.chmod(path, mode)
    report = doctor(fm_mtls_key=key, fm_authdir=tmp_path)
    assert (report.status, report.problems) == (0, {"secrets": "warning"})
    assert all(f"chmod 600 {path}" in report.text("secrets") for path in (key, password))


@pytest.mark.parametrize(
    ("days", "status", "words"), [(9.5, "warning", "9 days left"), (-1, "failure", "expired on")]
)
def test_client_certificate_runs_out(doctor, pki, days, status, words):
    cert, key = pki.issue_client("doctor", days=days)
    report = doctor(fm_mtls_cert=cert, fm_mtls_key=key)
    assert report.problems == {"cert.client": status}
    assert words in report.text("cert.client")


def test_file_that_is_no_certificate(doctor, pki):
    assert doctor(fm_mtls_ca=pki.ca_key).problems == {"cert.ca": "failure"}


def test_certificate_that_only_libcurl_can_read_is_no_failure(doctor, pki, tmp_path):
    ca = tmp_path / "ca.pem"
    ca.write_text(pki.ca.read_text().replace(" CERTIFICATE", " TRUSTED CERTIFICATE"))
    assert doctor(fm_mtls_ca=ca).problems == {"cert.ca": "warning"}


def test_client_certificate_of_another_ca(doctor, tmp_path):
    cert, key = Pki(tmp_path).client
    report = doctor(fm_mtls_cert=cert, fm_mtls_key=key)
    assert report.problems == {"fm.api": "failure"}
    assert "fm_mtls_cert" in report.text("fm.api")


@pytest.mark.parametrize(("days", "more"), [(9.5, {}), (-1, {"fm.api": "failure"})])
def test_server_certificate_runs_out(doctor, make_sim, pki, days, more):
    report = doctor(**make_sim(server_cert=pki.issue_server("doctor", days=days)).settings())
    assert report.problems == {"cert.server": "warning", **more} | UNLIKE
    assert report.data("cert.server") == {"days_left": days}


@pytest.mark.parametrize("auth", ["BASIC", "OAUTH"])
def test_wrong_secret_fails_the_login(doctor, make_sim, auth):
    sim = make_sim(auth=auth)
    assert doctor(**sim.settings()).problems == UNLIKE
    sim.rotate_secret("another", write=False)
    report = doctor(**sim.settings())
    assert (report.status, report.problems) == (1, {"fm.login": "failure"} | UNLIKE)
    assert str(sim.authdir) in report.text("fm.login")


def test_stopped_fabric_manager_is_one_failure(doctor, make_sim):
    sim = make_sim()
    settings = sim.settings()
    sim.stop()
    report = doctor(**settings)
    assert (report.status, report.problems) == (1, {"fm.api": "failure"} | UNLIKE)
    assert "did not complete" in report.text("fm.timing")
    assert report.ids("skipped") == {"fm.login", "fm.pool", "fm.namesake", "cert.server"}


def test_hung_fabric_manager_shows_the_phase(healthy, doctor, stretch):
    healthy.sim.add_fault("hang")
    report = doctor(f"--timeout={3 * stretch}", fm_timeout=600)
    assert f"no answer within {3 * stretch} s" in report.text("fm.api")
    assert "reply did not complete" in report.text("fm.timing")


def test_fabric_manager_that_is_slower_than_timeout_ms_is_a_warning(healthy, doctor):
    healthy.sim.add_fault("slow", delay_ms=110, route="job")
    assert doctor().problems == {}
    healthy.cluster.plug(timeout_ms=100)
    assert doctor().problems == {"fm.timing": "warning"}


def test_auth_slurm_on_a_munge_cluster_is_one_failure(healthy, doctor, fake_sackd, monkeypatch):
    healthy.cluster.plug(auth="slurm")
    report = doctor()
    assert report.problems == {"auth": "failure"}
    assert "set auth=munge in slingshot.conf, on the plugin's line" in report.text("auth")
    monkeypatch.setenv("SLURM_SACK_SOCKET", f"{fake_sackd.path}.absent")
    report = doctor(auth="slurm")
    assert report.problems == {"auth": "failure"}
    assert "as Slurm has AuthType=auth/munge, set auth=munge" in report.text("auth")


def test_munge_down_is_one_failure(healthy, doctor, public_dir):
    socket = public_dir / "none"
    healthy.cluster.plug(munge_socket=socket)
    assert doctor(munge_socket=socket).problems == {"munge": "failure"}
    report = doctor()
    assert report.problems == {"daemon.answers": "failure", "munge": "warning"}
    assert f"{socket} by the plugin's line" in report.text("munge")
    assert "munge_socket= in plugstack.conf" in report.text("daemon.answers")


def test_missing_epilog_hint_is_only_information(healthy, doctor):
    healthy.cluster.plug(hint=False)
    report = doctor()
    assert (report.problems, report.ids("info")) == ({}, {"slurm.epilog"})
    notify = healthy.cluster.plugin_dir / "slingshot-notify"
    assert f"set EpilogSlurmctld={notify} in slurm.conf" in report.text("slurm.epilog")


def test_munge_socket_is_compared_with_slurms(healthy, doctor, public_dir):
    socket = healthy.cluster.munged.settings["munge_socket"]
    (link := public_dir / "link").symlink_to(socket)
    assert doctor(munge_socket=link).problems == {}
    with Munged(public_dir) as other:
        healthy.cluster.plug(**other.settings)
        assert f"{socket} by Slurm's AuthInfo" in doctor(**other.settings).text("munge")


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("server=127.0.0.1", "server=DAEMON-HOST", "set server=127.0.0.1:"),
        (" munge_socket=", " auth=slurm munge_socket=", "set auth=munge"),
        (" munge_socket=", " # munge_socket=", "set munge_socket=/"),
        (" munge_socket=", " munge_socket=/other", "set munge_socket=/"),
        ("server=127.0.0.1", "server=$host", None),
        (" munge_socket=", " \\\n munge_socket=", None),
    ],
)
def test_epilog_is_compared_with_the_plugins_line(healthy, doctor, old, new, remedy):
    epilog = healthy.cluster.directory / "epilog"
    epilog.write_text(epilog.read_text().replace(old, new))
    report = doctor()
    assert report.problems == ({"slurm.epilog": "warning"} if remedy else {})
    assert (remedy or "tells the daemon") in report.text("slurm.epilog")


@pytest.mark.parametrize(
    ("old", "new", "problems", "words"),
    [
        ("optional", "#", {"plugin.listed": "failure"}, "does not list"),
        ("optional", "required", {"plugin.optional": "warning"}, "`optional`"),
        ("/spank_", "/none/spank_", {"plugin.file": "failure"}, "does not exist"),
        ("min_nodes=2", "min_nodes=3", {"plugin.agrees": "warning"}, "get no collectives"),
        ("min_nodes=2", "", {"plugin.agrees": "warning"}, "set min_nodes=2"),
        ("min_nodes=2", "minnodes=2", {"plugin.arguments": "failure"}, '"minnodes=2"'),
        ("min_nodes=2", "min_nodes=2 default=off", {"plugin.arguments": "warning"}, "--hwcoll"),
    ],
)
def test_plugstack_line_is_judged(doctor, replug, old, new, problems, words):
    replug(old, new)
    report = doctor()
    assert (report.status, report.problems) == ("failure" in problems.values(), problems)
    assert words in report.text(next(iter(problems)))


def test_notify_without_arguments_must_find_the_line(healthy, doctor, tmp_path):
    cluster = healthy.cluster
    for conf, problems in (
        (cluster.conf, {}),
        (tmp_path / "slurm.conf", {"slurm.epilog": "warning"}),
    ):
        call = f"SLURM_CONF={conf} {cluster.plugin_dir}/slingshot-notify"
        (cluster.directory / "epilog").write_text(f"#!/bin/sh\n{call}\n")
        report = doctor()
        assert report.problems == problems
    assert "does not find the plugin's line" in report.text("slurm.epilog")


def test_want_of_threads_is_one_line(healthy, monkeypatch, capsys):
    def spawn(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(Runtime, "spawn", spawn)
    assert main(["--config", str(healthy.daemons[0].config), "doctor"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "ulimit -u" in line


def test_the_checks_share_one_query_for_slurms_settings(doctor, monkeypatch):
    monkeypatch.setattr("slingshot.slurm.conf.run_slurm", asked := Mock(wraps=run_slurm))
    # With a fabric manager, the next job id would have to be read again after its listing.
    assert "slurm.jobs" in doctor(fm_url="").ids("ok")
    asked.assert_called_once_with("scontrol", "show", "config")


def test_a_bare_path_in_authinfo_is_munges_socket(doctor, monkeypatch):
    def shown(*argv):
        return "AuthInfo = /elsewhere\n" + run_slurm(*argv)

    monkeypatch.setattr("slingshot.slurm.conf.run_slurm", shown)
    assert "/elsewhere by Slurm's AuthInfo" in doctor().text("munge")


def test_plugin_listed_twice(healthy, doctor):
    healthy.cluster.set_plugstack(healthy.cluster.plugstack.read_text() * 2)
    assert doctor().problems == {"plugin.listed": "failure"}


def test_what_ordinary_users_cannot_read_is_named(healthy, doctor, plugin_copy):
    for path, check, chmod in [
        (plugin_copy, "plugin.file", "o+r"),
        (plugin_copy.parent, "plugin.file", "o+x"),
        (healthy.cluster.plugstack, "plugin.listed", "o+r"),
    ]:
        path.chmod(0o700)
        report = doctor()
        path.chmod(0o755)
        assert report.problems == {check: "failure"}
        assert report.text(check).endswith(f"chmod {chmod} {path}")


def test_plugin_of_another_release_lets_jobs_run_and_is_named(healthy, doctor, plugin_copy):
    release = installed_slurm_release()
    plugin_copy.write_bytes(as_built_for_21_08(plugin_copy))
    result = healthy.run("srun", "-N2", healthy.show_env)
    assert result.stdout == "TASK -\n" * 2
    assert "Incompatible Slurm plugin" in result.stderr
    report = doctor()
    assert (report.status, report.problems) == (1, {"plugin.release": "failure"})
    for words in "21.08", release, f"build-plugin {plugin_copy.parent}":
        assert words in report.text("plugin.release")


def test_plugin_of_another_version_is_a_warning(doctor, plugin_copy):
    plugin_copy.write_bytes(plugin_copy.read_bytes().replace(b"-version=", b"-unknown="))
    assert doctor().problems == {"plugin.release": "warning"}


def test_packaged_plugin_is_mended_by_its_package(doctor, plugin_copy, replug, monkeypatch):
    packaged = plugin_copy.parent / "lib/slurm-slingshot"
    monkeypatch.setattr("slingshot.admin.remedies.PACKAGED", packaged)
    replug(str(plugin_copy), str(packaged / plugin_copy.name))
    assert "install the package slurm-slingshot-plugin" in doctor().text("plugin.file")


def test_task_cacert_must_be_open_to_users_as_a_file_or_a_hashed_folder(doctor, pki, public_dir):
    ca = public_dir / "ca.pem"
    shutil.copy(pki.ca, ca)
    ca.chmod(0o600)
    report = doctor(task_cacert=ca)
    assert report.problems == {"config.task_cacert": "failure"} | UNLIKE
    assert f"chmod o+r {ca}" in report.text("config.task_cacert")
    assert "openssl rehash" in doctor(task_cacert=public_dir).text("config.task_cacert")
    subprocess.run(["openssl", "rehash", public_dir], check=True)
    assert f"chmod o+r {ca}" in doctor(task_cacert=public_dir).text("config.task_cacert")
    ca.chmod(0o644)
    assert {"config.task_cacert", "fm.task_url"} <= doctor(task_cacert=public_dir).ids("ok")
    ca.write_bytes(Pki(public_dir / "other").ca.read_bytes())
    assert doctor(task_cacert=public_dir).problems == {"fm.task_url": "warning"} | UNLIKE


def test_quota_that_no_job_of_its_size_can_use_is_a_warning(healthy, doctor, tmp_path):
    report = doctor(hwcoll_addrs_per_job=2043)
    assert (report.problems["pool.sizing"], report.status) == ("warning", 0)
    assert "needs a root of its own" in report.text("pool.sizing")
    assert "pool.sizing" not in doctor(hwcoll_addrs_per_job=15).problems
    report = doctor(RuleName="wide MinNodes=3 Addrs=16\nRuleName=huge MinNodes=99 Addrs=98")
    assert "rule wide's Addrs=16 is more than a job of 3 nodes" in report.text("pool.sizing")
    assert "huge" not in report.text("pool.sizing")


def test_other_file_in_the_plugins_place(doctor, plugin_copy):
    plugin_copy.write_bytes(b"")
    assert doctor().problems == {"plugin.release": "failure"}


def test_ordinary_user_cannot_see_all_jobs(healthy, public_admin):
    config = healthy.config("user.conf", fm_url=None)
    result = healthy.run(
        public_admin, "--config", config, "doctor", "--json", user=USER, check=False
    )
    report = Report(result.returncode, result.stdout)
    assert report.ids("failure") == {"slurm.jobs"}
    assert "as root or as SlurmUser" in report.text("slurm.jobs")
    assert "daemon.sweeps" in report.ids("skipped")
    assert "were not compared" in report.text("daemon.settings")


def test_slurmrestd_on_a_host_without_slurms_commands(healthy, doctor, monkeypatch, tmp_path):
    token = tmp_path / "token"
    token.touch(0o600)
    token.write_text(healthy.cluster.token("root"))
    settings = {"slurmrestd_url": healthy.cluster.start_restd(), "slurmrestd_token_file": token}
    healthy.finish(healthy.submit("true"))  # Slurm 22.05 names its cluster only in a job
    try:
        with monkeypatch.context() as host:
            host.setenv("PATH", str(tmp_path))
            host.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
            report = doctor(**settings)
            token.write_text("no token")
            assert doctor(**settings).problems == {"slurm.jobs": "failure"}
    finally:
        healthy.cluster.stop_restd()
    unchecked = {id for id in IDS if id.startswith(("plugin.", "slurm."))} - {"slurm.jobs"}
    assert (report.status, report.ids("skipped")) == (0, unchecked)
    assert report.ids("ok") == set(IDS) - unchecked
    assert report.data("pool.sizing")["nodes"] == 4
