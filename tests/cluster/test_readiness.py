"""/healthz, /readyz, and the metrics for outages that no failing request would show."""

import socket
import time

import pytest

from slingshot.protocol import wire
from slingshot.sandbox.network import free_port
from slingshot.slurm import large_steps
from slingshot.slurm.versions import installed_slurm_release
from tests.support.freezing import stopped
from tests.support.metrics import get, scrape
from tests.support.rig import Rig
from tests.support.users import OTHER_USER, USER
from tests.support.waiting import wait_for

SILENT = "slingshot_plugin_silent_users"


@pytest.fixture
def port():
    return free_port()


def wait_until_failing(port, *checks):
    """Returns the body of /readyz, once it and the metrics name just these checks."""

    def answer():
        (status, body), values = get(port, "/readyz"), scrape(port)
        named = [line.split(":")[0] for line in body.splitlines()] if status == 503 else []
        gauges = [k.split('"')[1] for k, v in values.items() if "check_failing" in k and v]
        return (
            named == gauges == [*checks] and values["slingshot_ready"] == (status == 200) and body
        )

    body = wait_for(answer, f"/readyz to name {checks}", 60)
    assert get(port, "/healthz") == (200, "ok\n")
    return body


def test_munged_that_is_missing_or_frozen_is_logged_and_not_ready(pki, port):
    with Rig(pki=pki) as rig:
        rig.munged.stop()
        address = f"127.0.0.1:{port}"
        daemon = rig.daemon(
            rig.simulator(), rig.fake_slurm().env, ready=False, metrics_listen=address
        )
        daemon.wait_for_log("authentication failed")
        assert "munged" in wait_until_failing(port, "auth")
        assert get(port, "/readyz?verbose", "HEAD") == (503, "")
        rig.munged.start()
        assert wait_until_failing(port) == "ok\n"
        daemon.wait_for_log("authentication works again")

        assert scrape(port)["slingshot_credentials_rejected_total"] == 0
        with socket.create_connection(daemon.address, 30) as client:
            client.sendall(wire.frame(b"MUNGE:damaged:"))
            assert b"cannot accept" in client.recv(1000)
        assert scrape(port)["slingshot_credentials_rejected_total"] == 1

        with stopped(rig.munged.pid):
            assert "munged does not answer" in wait_until_failing(port, "auth")


def test_a_missing_sack_socket_is_logged_without_metrics_too(pki, munged, tmp_path):
    with Rig(pki=pki, munged=munged) as rig:
        env = rig.fake_slurm().env | {"SLURM_SACK_SOCKET": str(tmp_path / "none")}
        daemon = rig.daemon(rig.simulator(), env, ready=False, auth="munge,slurm")
        daemon.wait_for_log("authentication failed: cannot reach SLURM_SACK_SOCKET")


def test_outages_are_named_and_a_pause_excuses_only_the_fabric_managers(site, port):
    daemon = site.start_daemon(metrics_listen=f"127.0.0.1:{port}", cleanup_period=0.5)
    wait_until_failing(port)
    job = site.allocate()
    site.step(job)
    site.sim.add_fault("status", name=f"{site.cluster.name}-{job}", status=500)
    wait_for(lambda: daemon.status()["sweep"]["error"], "a sweep to meet the bad record")
    assert get(port, "/readyz") == (200, "ok\n")

    site.sim.add_fault("status", status=503, text="job 4711 of alice")
    assert "alice" not in wait_until_failing(port, "fabric_manager")
    assert site.admin("pause", "--reason", "upgrade").returncode == 0
    assert wait_until_failing(port).startswith("paused")
    since = scrape(port)["slingshot_paused_since_timestamp_seconds"]
    assert since == daemon.status()["pause"]["since"]
    with site.cluster.controller_down():
        wait_until_failing(port, "slurm")
    site.sim.clear_faults()
    assert site.admin("resume").returncode == 0
    assert wait_until_failing(port) == "ok\n"


@pytest.mark.slurm
def test_a_plugin_for_another_slurm_is_logged_and_not_ready(site, port, public_dir):
    daemon = site.start_daemon(metrics_listen=f"127.0.0.1:{port}", cleanup_period=0.5)
    wait_until_failing(port)
    cluster, name = site.cluster, "spank_slingshot.so"
    marker = f"built-for-slurm={installed_slurm_release()}".encode()
    stale = (cluster.plugin_dir / name).read_bytes().replace(marker, b"built-for-slurm=21.08")
    (public_dir / name).write_bytes(stale)
    line = cluster.plugstack.read_text()
    cluster.set_plugstack(line.replace(str(cluster.plugin_dir), str(public_dir)))
    assert "built for Slurm 21.08" in wait_until_failing(port, "plugin")
    daemon.wait_for_log("built for Slurm 21.08")
    (public_dir / name).unlink()  # as on a controller that has only the daemon's package
    wait_until_failing(port)


@pytest.mark.slurm
def test_large_steps_that_ask_no_daemon_are_counted_by_user(site, port, monkeypatch):
    daemon = site.start_daemon(metrics_listen=f"127.0.0.1:{port}", cleanup_period=0.1)
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    site.cluster.set_plugstack("")
    small, large = site.allocate(user=USER), site.allocate(user=OTHER_USER)
    daemon.wait_for_sweeps(10)
    quiet_by = time.time()
    wait_for(lambda: int(time.time()) > quiet_by, "the next second, as Slurm rounds starts down")

    def start_step(job, user, nodes):
        name = "x Nodes=9 \nStepId=1.0 StartTime=9999999999 State=RUNNING Nodes=9 "
        site.cluster.popen(
            "srun",
            f"--jobid={job}",
            "--overlap",
            f"-N{nodes}",
            "-J",
            name,
            "sleep",
            "600",
            user=user,
        )
        wait_for(lambda: large_steps.latest_start(job, nodes), "the step to start")

    start_step(small, USER, 1)
    assert large_steps.latest_start(small, 2) == 0
    assert large_steps.running_jobs(2).keys() == {small, large}
    assert large_steps.running_jobs(3) == {}
    start_step(large, OTHER_USER, 2)
    wait_for(lambda: scrape(port)[SILENT] == 1, "the large step to be counted")
    start_step(small, USER, 2)
    wait_for(lambda: scrape(port)[SILENT] == 2, "the second user to be counted")
    site.cluster.plug()
    site.step(large, user=OTHER_USER)
    assert scrape(port)[SILENT] == 0
