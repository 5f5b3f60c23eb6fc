"""A cluster on auth/slurm: a real sackd, no munged, and no libmunge that could be loaded."""

import base64
import json
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from slingshot.admin.install.build import build_plugin
from slingshot.errors import AuthError, SlingshotError, TryAgain
from slingshot.model import Auth
from slingshot.protocol import wire
from slingshot.protocol.auth import SlurmAuth
from slingshot.protocol.client import Client
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import find_program
from slingshot.slurm.plugstack import PluginSettings
from slingshot.slurm.sack import Sack
from tests.support.daemon import Daemon
from tests.support.doctor import Report
from tests.support.freezing import stopped
from tests.support.metrics import get
from tests.support.sackd import Sackd, private_mount
from tests.support.site import PluggedCluster, Site, reasons_in, tasks_in
from tests.support.switch import SwitchCluster
from tests.support.users import OTHER_USER, USER, uid_of
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.since("24.11")]

CONTROLLERS_SOCKET = {"SLURM_SACK_SOCKET": "/run/slurmctld/sack.socket"}


def without_library(name):
    listing = subprocess.check_output([find_program("ldconfig"), "-p"], text=True)
    path = re.search(rf"=> (\S+/{name}\.so\.\d+)", listing)[1]
    return private_mount(Path("/dev/null"), Path(path).resolve())


@pytest.fixture(scope="module")
def cluster(make_public_dir, plugin_dir, stepmgr):
    # use_client_ids adds a nested object to each token.
    with (
        Sackd(make_public_dir(), auth_info="use_client_ids") as sackd,
        sackd.on_this_host(),
        without_library("libmunge"),
        PluggedCluster(make_public_dir(), sackd, plugin_dir, nodes=2, stepmgr=stepmgr) as cluster,
    ):
        yield cluster


@pytest.fixture
def site(cluster, public_dir, pki):
    with closing(Site(cluster, public_dir, pki)) as site:
        yield site


@pytest.fixture
def daemon(site):
    return site.start_daemon(cleanup_period=3600)


@pytest.fixture
def second_host(cluster, make_public_dir):
    with Sackd(make_public_dir(), cluster.munged.key) as sackd:
        yield sackd


def soon():
    return time.monotonic() + 60


def exchange(address, credential):
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(wire.frame(credential))
        with connection.makefile("rb") as stream:
            return stream.read()[wire.HEADER_BYTES :]


@contextmanager
def tap(port, daemon):
    """Relays `port` to the daemon, and gives the list of each request and its reply."""
    heard = []

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            request = self.rfile.read(wire.frame_length(self.rfile.read(wire.HEADER_BYTES)))
            heard.append((request, reply := exchange(daemon.address, request)))
            if reply:
                self.wfile.write(wire.frame(reply))

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Relay) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield heard
        finally:
            server.shutdown()


def readable_parts(token):
    """All that somebody without a key can get out of a token."""
    claims = base64.urlsafe_b64decode(token.split(b".")[1] + b"==")
    return b"\n".join([token, claims, base64.b64decode(json.loads(claims)["payload"])])


def test_a_users_job_is_granted_released_and_ended_without_munge(site, daemon, public_admin):
    assert "libmunge" in site.run("munge", "-n", check=False).stderr
    job = site.allocate(user=USER)
    name = f"prod-{job}"
    tasks = tasks_in(site.step(job, site.join, site.show_env, user=USER).stdout)
    token = site.sim.jobs()[name]["sessionToken"]
    assert [task["FI_CXI_COLL_MCAST_TOKEN"] for task in tasks] == [token, token]
    wait_for(lambda: ("PATCH", name) in [w[:2] for w in site.writes()], "the step's release")

    assert "granted" in site.run(public_admin, "explain", job, user=USER).stdout
    run = public_admin, "run", "--hwcoll=require", "--", site.show_env
    (task,) = tasks_in(site.run(*run, user=USER, env={"SLURM_JOB_ID": str(job)}).stdout)
    assert task["FI_CXI_COLL_MCAST_TOKEN"] == token
    assert name in site.admin("status", check=True).stdout

    site.run("scancel", job)
    site.wait_until_tidy()  # by the epilog's hint, as the next sweep is an hour away
    assert "libmunge" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


@pytest.mark.since("26.05")
@pytest.mark.needs_stepmgr
def test_an_asynchronous_step_is_granted_and_its_node_reports_the_end(site, daemon):
    job = site.allocate("-N2", "-n2", user=USER)
    site.step(job, "--async", "--hwcoll=off", "sleep", "600", user=USER)  # so Slurm gives evidence
    wait = f"until [ -e go-{job} ]; do sleep 0.1; done"
    site.step(job, "--async", "--hwcoll=require", site.join, "sh", "-c", wait, user=USER)
    wait_for(lambda: site.held_steps(job) == {"1"}, "the step to take an address")
    (site.cluster.workdir / f"go-{job}").touch()
    wait_for(lambda: not site.held_steps(job), "the step's release")
    assert site.sim.jobs()[f"prod-{job}"]["sessionToken"] not in site.cluster.logs() + daemon.log()


def test_the_wire_shows_no_token_and_what_it_shows_cannot_be_replayed(site, daemon):
    job = site.allocate(user=USER)
    port = free_port()
    site.cluster.plug(server=f"127.0.0.1:{port}")
    with tap(port, daemon) as heard:
        task, _ = tasks_in(site.step(job, user=USER).stdout)
    request, reply = heard[0]
    assert f"op=grant\njob={job}\n".encode() in readable_parts(request)
    assert b"slingshot-reply" in readable_parts(reply)
    for secret in task["FI_CXI_COLL_MCAST_TOKEN"], "token=", "status=granted":
        assert secret.encode() not in readable_parts(request) + readable_parts(reply)

    assert exchange(daemon.address, request).endswith(b"the token was replayed")
    with pytest.raises(AuthError, match="Slurm rejects the token"):
        Sack().verify(reply, soon())  # as root
    assert exchange(daemon.address, reply).startswith(b"!")


def test_another_users_job_gives_no_token(site, daemon, public_admin):
    job = site.allocate(user=USER)
    run = public_admin, "run", "--hwcoll=require", "--", site.show_env
    for stranger in OTHER_USER, None:
        result = site.run(*run, user=stranger, env={"SLURM_JOB_ID": str(job)}, check=False)
        assert (result.returncode != 0, result.stdout) == (True, "")
    daemon.wait_for_log("not_owner", times=2)
    assert site.writes() == []


def test_forged_and_foreign_tokens_are_refused(daemon, make_public_dir, monkeypatch):
    header, claims, signature = SlurmAuth().sign(b"v=1\n", soon()).credential.split(b".")
    changed = json.loads(base64.urlsafe_b64decode(claims + b"==")) | {"uid": uid_of(USER)}
    claims = base64.urlsafe_b64encode(json.dumps(changed).encode()).rstrip(b"=")
    assert b"Slurm rejects" in exchange(daemon.address, b".".join([header, claims, signature]))
    unlabelled = Sack().create(wire.encode({"v": "1", "op": "status", "nonce": "0" * 32}), soon())
    assert b"not a slingshot-request" in exchange(daemon.address, unlabelled)
    assert b"it uses auth=munge" in exchange(daemon.address, b"MUNGE:AwQF:")
    with Sackd(make_public_dir()) as foreign:
        monkeypatch.setenv("SLURM_SACK_SOCKET", str(foreign.socket))
        token = SlurmAuth().sign(b"v=1\n", soon()).credential
    assert b"another slurm.key" in exchange(daemon.address, token)


def test_reply_from_a_daemon_of_the_wrong_user_is_not_believed(site, cluster, public_admin):
    config = site.config(fm_url=None)
    daemon = Daemon(config, cluster.ports[0], cluster.env, cluster.munged, [public_admin], USER)
    site.daemons.append(daemon.start())
    (line,) = reasons_in(site.run("srun", "-N2", "true", user=OTHER_USER))
    assert f"the reply is from uid {uid_of(USER)}" in line
    with pytest.raises(TryAgain, match="not root or daemon_user"):
        daemon.status()
    cluster.plug(daemon_user=USER)
    (line,) = reasons_in(site.run("srun", "-N2", "true", user=OTHER_USER))
    assert "fm_url is not set" in line


def test_frozen_sackd_on_the_daemons_host_is_named(site, cluster, second_host):
    env = cluster.env | {"SLURM_SACK_SOCKET": str(second_host.socket)}
    daemon = Daemon(site.config(), cluster.ports[0], env, cluster.munged)
    site.daemons.append(daemon.start())
    job = site.allocate(user=USER)
    with stopped(second_host.pid):
        result = site.step(job, user=USER)
    assert "sack socket on the daemon's host does not answer" in reasons_in(result)[0]
    assert tasks_in(result.stdout) == [{}, {}]
    assert [len(task) for task in tasks_in(site.step(job, user=USER).stdout)] == [6, 6]


def test_frozen_sackd_on_the_callers_host_costs_only_the_timeout(
    site, daemon, second_host, monkeypatch
):
    env = {"SLURM_SACK_SOCKET": str(second_host.socket), "SLURM_JOB_ID": "7"}
    notify = site.cluster.plugin_dir / "slingshot-notify", f"server={daemon.address}", "auth=slurm"
    monkeypatch.setenv("SLURM_SACK_SOCKET", str(second_host.socket))
    client = Client(PluginSettings((daemon.address,), timeout_ms=300, auth=Auth.SLURM))
    with stopped(second_host.pid):
        assert "timed out waiting for this host's sack socket" in site.run(*notify, env=env).stderr
        with pytest.raises(AuthError, match="sack socket does not answer"):
            client.ask("status")


def test_a_missing_library_is_named_and_the_step_runs(site, cluster, daemon):
    job = site.allocate()
    step = ["srun", f"--jobid={job}", "--overlap", "-N2", "true"]
    with without_library("libsodium"):
        # Not the cluster's own launcher, whose thread does not see this mount.
        result = subprocess.run(step, env=cluster.env, cwd="/", capture_output=True, text=True)
        serve = site.admin("--config", site.config("b.conf", listen="127.0.0.1:1"), "serve")
    assert (result.returncode, "install libsodium" in result.stderr) == (0, True)
    assert (serve.returncode, "install libsodium" in serve.stderr) == (1, True)
    cluster.plug(auth="munge")
    assert "libmunge.so.2; install it, or set auth=slurm" in site.run(*step).stderr


def test_doctor_goes_by_the_clusters_authtype(site, cluster, daemon):
    def doctor():
        result = site.admin("doctor", "--json")
        return Report(result.returncode, result.stdout)

    report = doctor()
    assert report.problems == {}
    assert {"auth", "daemon.answers", "slurm.epilog"} <= report.ids("ok")
    assert "munge" in report.ids("skipped")

    site.config(auth=None)
    cluster.plug(auth="munge")
    report = doctor()
    assert report.problems == {"munge": "failure"}
    assert "auth=slurm in slingshot.conf" in report.text("munge")


def test_verify_passes(site, daemon):
    result = site.admin("verify")
    assert result.returncode == 0, result.stdout + result.stderr


class OwnSockets(SwitchCluster):
    """slurmctld uses its own sack socket, as on a host with no slurmd or sackd."""

    def _start(self, name, commands, **options):
        env = self.env | (CONTROLLERS_SOCKET if name == "slurmctld" else {})
        return super()._start(name, commands, env=env, **options)


def test_switch_plugin_and_daemon_need_no_sackd(make_public_dir, pki, stepmgr):
    build_plugin(plugins := make_public_dir(), switch=True)
    sackd = Sackd(make_public_dir())  # never started: it lends only its key and its /run
    controllers = sackd.directory / "run/slurmctld"
    controllers.mkdir(parents=True)
    os.chown(controllers, uid_of("slurm"), -1)
    options = {"nodes": 2, "stepmgr": stepmgr, "extra_conf": ["AuthInfo=cred_expire=40"]}
    with (
        sackd.on_this_host(),
        OwnSockets(make_public_dir(), sackd, plugins, **options) as cluster,
        closing(Site(cluster, make_public_dir(), pki)) as site,
    ):
        config, env = site.config(cleanup_period=3600), cluster.env | CONTROLLERS_SOCKET
        site.daemons.append(daemon := Daemon(config, cluster.ports[0], env, sackd).start())
        daemon.wait_for_first_sweep()
        job = site.allocate()
        site.start_holding_step(job)[0].kill()
        daemon.wait_for_log("Slurm reports that it has ended")
        site.run("scancel", job)
        site.wait_until_tidy()


def test_the_sandbox_keeps_out_of_a_run_that_is_not_its_own(cluster, second_host, public_dir):
    other = PluggedCluster(public_dir, second_host, cluster.plugin_dir)
    with pytest.raises(SlingshotError, match="own /run/slurm"), other:
        pass


def test_the_daemon_is_ready_only_while_sackd_runs(site):
    port = free_port()
    often = {"daemon.monitor.readiness._SIGNER_SECONDS": 0.2}
    daemon = site.start_daemon(
        metrics_listen=f"127.0.0.1:{port}", cleanup_period=3600, constants=often
    )
    wait_for(lambda: get(port, "/readyz") == (200, "ok\n"), "the daemon to be ready")
    site.cluster.munged.stop()
    try:
        daemon.wait_for_log("authentication failed")
        status, reasons = get(port, "/readyz")
    finally:
        site.cluster.munged.start()
    assert (status, reasons.partition(":")[0]) == (503, "auth")
    assert "sack" in reasons
    wait_for(lambda: get(port, "/readyz")[0] == 200, "the daemon to be ready again")
