"""What the daemon tells Prometheus and systemd, and the alert rules that build on it."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from slingshot.daemon.monitor.web import MAX_SCRAPES
from slingshot.sandbox.network import free_port
from slingshot.sim import Pki
from tests.support.daemon import Daemon, admin, write_config
from tests.support.metrics import exposition, get, scrape
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
RULES = ROOT / "slurm-conf/slingshot-alerts.yml"
CASES = ROOT / "tests/data/alert-cases.yml"
CLIENT_EXPIRY = 'slingshot_certificate_expiry_timestamp_seconds{certificate="client"}'


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start_daemon(tmp_path, munged, make_sim):
    """Starts daemons that cannot reach Slurm, for what does not depend on it."""
    with ExitStack() as stack:

        def start(env=None, **overrides):
            port = free_port()
            settings = {"listen": f"127.0.0.1:{port}", "munge_socket": munged.socket}
            settings |= make_sim().settings() | overrides
            config = write_config(tmp_path / "slingshot.conf", settings)
            environment = {**os.environ, "PATH": "/nonexistent", **(env or {})}
            daemon = Daemon(config, port, environment, munged)
            stack.callback(daemon.kill)
            return daemon.start()

        yield start


@pytest.mark.slurm
def test_a_jobs_life_shows_in_a_fixed_set_of_series(site, port):
    daemon = site.start_daemon(metrics_listen=f"127.0.0.1:{port}", cleanup_period=0.5)
    before = scrape(port)
    assert before['slingshot_grants_total{outcome="granted"}'] == 0
    job = site.allocate()
    site.sim.add_fault("status", method="POST", status=507, times=2)
    site.step(job)
    site.start_holding_step(job)
    daemon.wait_for_sweeps()
    during = scrape(port)
    assert {
        'slingshot_grants_total{outcome="granted"}': 1,
        'slingshot_grants_total{outcome="pool_full"}': 1,
        'slingshot_fm_errors_total{kind="pool_full"}': 2,
        "slingshot_grant_duration_seconds_count": 2,
        "slingshot_enabled": 1,
        "slingshot_records": 1,
        "slingshot_addresses_reserved": 4,
        "slingshot_addresses_in_use": 1,
        "slingshot_pool_addresses": 4086,
    }.items() <= during.items()
    last_good = "slingshot_last_good_sweep_timestamp_seconds"
    assert during[last_good] > before[last_good] > 0

    site.sim.add_fault("status", method="PATCH")
    site.step(job)
    wait_for(lambda: scrape(port)["slingshot_queued_releases"] == 1, "the release to queue")
    wait_for(lambda: scrape(port)['slingshot_fm_errors_total{kind="http"}'], "it to fail")
    site.sim.clear_faults()
    site.run("scancel", job)
    wait_for(lambda: scrape(port)['slingshot_deletions_total{reason="finished"}'], "the delete")
    assert scrape(port).keys() == before.keys()


def test_the_exposition_is_sound_and_has_all_that_rules_and_manual_name(start_daemon, port):
    start_daemon(metrics_listen=f"127.0.0.1:{port}")
    text = exposition(port)
    promtool("check", "metrics", input=text)
    samples = [sample for one in text_string_to_metric_families(text) for sample in one.samples]
    rules = RULES.read_text()
    # Slurm has not told this daemon its cluster's name.
    names = {sample.name for sample in samples} | {"slingshot_cluster_info"}
    assert set() < set(re.findall(r"slingshot_\w+", rules)) <= names
    selected = {
        (label, value)
        for label, values in re.findall(r'\b(outcome|kind|check|cause)[=!~]+"([^"]+)"', rules)
        for value in values.split("|")
    }
    assert set() < selected <= {pair for sample in samples for pair in sample.labels.items()}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(slingshot_\w+)", manual)) == set(
        re.findall(r"# TYPE (slingshot_\w+)", text)
    )


def test_every_alert_fires_when_it_should_and_only_then():
    promtool("check", "rules", RULES)
    promtool("test", "rules", CASES)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', CASES.read_text()))
    assert alerts == set(re.findall(r"`(Slingshot\w+)`", (ROOT / "docs/monitoring.md").read_text()))


def test_a_rotated_or_lost_certificate_shows_without_a_restart(start_daemon, port, tmp_path):
    pki = Pki(tmp_path / "pki")
    pki.issue_client("client", days=3)
    files = {"fm_mtls_cert": pki.client_cert, "fm_mtls_key": pki.client_key}
    start_daemon(metrics_listen=f"127.0.0.1:{port}", **files)
    first = scrape(port)
    assert first[CLIENT_EXPIRY.replace("client", "ca")] > first[CLIENT_EXPIRY]
    pki.issue_client("client", days=33)
    assert round((scrape(port)[CLIENT_EXPIRY] - first[CLIENT_EXPIRY]) / 86400) == 30
    pki.client_cert.unlink()
    assert scrape(port)[CLIENT_EXPIRY] == 0


def test_a_daemon_without_fm_url_serves_metrics_too(start_daemon, port):
    start_daemon(metrics_listen=f"127.0.0.1:{port}", fm_url=None)
    assert scrape(port)["slingshot_enabled"] == 0
    status, reasons = get(port, "/readyz")
    assert status == 503
    assert "settings: nothing is granted: fm_url is not set" in reasons


def test_idle_scrapers_are_dropped(start_daemon, port):
    daemon = start_daemon(metrics_listen=f"127.0.0.1:{port}")
    idle = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(MAX_SCRAPES + 8)]
    assert daemon.status()["version"]
    for connection in idle:
        with connection:
            assert connection.recv(1) == b""
    assert "slingshot_enabled" in scrape(port)
    assert "Traceback" not in daemon.log()


def test_a_metrics_port_in_use_is_a_clear_error(tmp_path, port):
    settings = {"listen": f"127.0.0.1:{free_port()}", "metrics_listen": f"127.0.0.1:{port}"}
    settings["state_dir"] = tmp_path
    with socket.create_server(("127.0.0.1", port)):
        result = admin("--config", write_config(tmp_path / "conf", settings), "serve", timeout=60)
    assert (result.returncode, result.stderr) == (
        1,
        f"slingshot-admin: cannot listen on 127.0.0.1:{port}: Address already in use; "
        "set metrics_listen to a free address\n",
    )


def test_prometheus_is_imported_only_when_asked_for(start_daemon, port):
    trace = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert "prometheus_client" not in start_daemon(trace).log()
    assert "prometheus_client" in start_daemon(trace, metrics_listen=f"127.0.0.1:{port}").log()


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_readiness_and_of_stopping(start_daemon, public_dir, abstract):
    path = str(public_dir / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + path if abstract else path)
        systemd.settimeout(60)
        daemon = start_daemon({"NOTIFY_SOCKET": "@" + path if abstract else path})
        assert systemd.recv(100) == b"READY=1"
        assert daemon.status()["version"]
        assert daemon.stop() == 0
        assert systemd.recv(100) == b"STOPPING=1"
