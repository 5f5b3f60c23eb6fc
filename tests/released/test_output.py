"""The JSON documents, exit codes and metrics that scripts and dashboards were promised."""

import os
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import slingshot
from tests.released.daemons import wait_for_deletion
from tests.released.facts import assert_json, assert_keeps
from tests.support.daemon import ADMIN
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def with_a_rule(site, **overrides):
    """Starts a daemon that sweeps only once, with the settings that add keys to the output."""
    rule = "main Partition=main Addrs=4 MaxAddrs=6"
    return site.start_daemon(cleanup_period=3600, pool_share=100, RuleName=rule, **overrides)


def test_reports_on_a_running_job(site):
    ended = site.submit("true")
    site.finish(ended)
    with_a_rule(site)
    job = site.allocate()
    site.start_holding_step(job)
    site.step(job, "--hwcoll=require", "--hwcoll-addrs=9", "true", check=False)
    site.sim.plant(f"{site.cluster.name}-{ended}")
    site.sim.plant("elsewhere-1")

    assert_json("status", site.admin("status", "--json"))
    assert_json("explain", site.admin("explain", job, "--json"))
    assert_json("explain-unknown", site.admin("explain", 999998, "--json"), status=1)
    assert_json("release", site.admin("release", "--all", "--dry-run", "--json"), status=1)
    assert_json("cleanup", site.admin("cleanup", "--json"))

    site.sim.stop()
    assert_json("status-outage", site.admin("status", "--json"), status=75)
    assert_json("cleanup-outage", site.admin("cleanup", "--json"), status=75)


def test_reports_on_ended_jobs(site):
    with_a_rule(site)
    granted, refused = site.allocate(), site.allocate()
    site.step(granted)
    site.sim.pool = 4
    site.step(refused)
    site.run("scancel", granted, refused)
    wait_for_deletion(site, granted)

    assert_json("explain-ended", site.admin("explain", granted, "--json"))
    assert_json("report", site.admin("report", "--by=rule", "--since=1d", "--json"))
    header = site.admin("report", "--by=user", "--csv").stdout.splitlines()[0]
    assert_keeps("report-csv", {f"{n} {name}" for n, name in enumerate(header.split(","), 1)})


def test_pause_and_resume(site):
    daemon = site.start_daemon()
    assert site.admin("pause", "--reason", "new firmware").returncode == 0
    assert_json("status-paused", site.admin("status", "--json"))
    assert site.admin("resume").returncode == 0
    daemon.stop()
    assert site.admin("pause", "--reason", "new firmware").returncode == 75
    assert site.admin("resume").returncode == 75


def test_doctor_and_verify(site):
    ca = site.directory / "ca.crt"
    ca.write_text(Path(site.start_sim().settings()["fm_mtls_ca"]).read_text())
    ca.chmod(0o644)
    with_a_rule(site, task_cacert=ca)
    assert_json("doctor", site.admin("doctor", "--json"))
    assert_json("verify", site.admin("verify", "--json", "--multicast"))
    assert_json("verify-fleet", site.admin("verify", "--json", "--all-nodes"))
    site.sim.stop()
    assert site.admin("doctor").returncode == 1
    site.config(pool_size="many")
    assert site.admin("doctor").returncode == 78


def test_a_python_programs_grant(site, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(site.cluster.conf))
    job, config = site.allocate(), slingshot.load_config(site.config(task_cacert="yes"))
    name = f"{site.cluster.name}-{job}"
    with slingshot.Collectives(config) as collectives:
        grant = collectives.setup_step(job, 0, uid=0, nodes=2, timeout=30, addrs=9)
        assert isinstance(grant, slingshot.Grant)
        assert (grant.name, grant.step, grant.addrs) == (name, "0", 4)
        assert "4" in grant.shortfall
        variables = {
            "FI_CXI_COLL_JOB_ID": name,
            "FI_CXI_COLL_JOB_STEP_ID": "0",
            "FI_CXI_COLL_MCAST_TOKEN": site.sim.jobs()[name]["sessionToken"],
            "FI_CXI_COLL_FABRIC_MGR_URL": f"{config.fm_url}/fabric/collectives/multicasts",
            "FI_CXI_HWCOLL_ADDRS_PER_JOB": "4",
            "FI_CXI_HWCOLL_MIN_NODES": "2",
        }
        assert set(slingshot.VARIABLES) >= set(variables)
        variables["FI_CXI_COLL_FABRIC_MGR_CACERT"] = "yes"
        assert collectives.step_environment(grant).items() >= variables.items()
        collectives.release_step(grant.name, grant.step, uid=0)
    assert site.writes()[-1] == ("PATCH", name, {"jobSteps": {"0": None}})


def test_exit_codes_of_run(site):
    site.start_daemon()
    job = {"SLURM_JOB_ID": str(site.allocate())}

    def run(*command):
        return site.admin("run", "--hwcoll=require", "--wait=0", "--", *command, env=job).returncode

    assert run("sh", "-c", "exit 7") == 7
    assert run("sh", "-c", "kill -TERM $$") == 128 + signal.SIGTERM
    assert (run("/dev/null"), run("no-such-program")) == (126, 127)
    site.daemons[0].kill()
    site.cluster.plug(timeout_ms=500)  # `require` spends all of it on an absent daemon
    assert run("true") == 75


def test_closed_output_is_exit_code_141(site):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = *ADMIN, "--config", site.config(), "cleanup", "--json"
        assert subprocess.call(command, env=site.cluster.env, stdout=closed) == 141


def test_an_interrupt_is_exit_code_130(site):
    config = site.config(fm_timeout=60)
    site.sim.add_fault("hang", route="list")
    with site.cluster.popen(*ADMIN, "--config", config, "cleanup") as cleanup:
        wait_for(site.sim.requests, "cleanup to ask the fabric manager")
        cleanup.send_signal(signal.SIGINT)
        site.sim.clear_faults()
        assert cleanup.wait(30) == 130


def test_metrics_and_health_checks(site):
    address = f"127.0.0.1:{site.cluster.ports[1]}"  # no second daemon needs it
    site.start_daemon(metrics_listen=address)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with direct.open(f"http://{address}/{path}", timeout=30) as reply:
            return reply.status, reply.read().decode()

    wait_for(lambda: "\nslingshot_ready 1.0\n" in get("metrics")[1], "the daemon to be ready")
    wait_for(lambda: "\nslingshot_fabric_records " in get("metrics")[1], "the fabric's figures")
    assert get("healthz")[0] == get("readyz")[0] == 200
    series = set()
    for family in text_string_to_metric_families(get("metrics")[1]):
        for sample in family.samples:
            # The manual gives no values for these two labels.
            labels = [
                k if k in ("version", "le") else f"{k}={v}"
                for k, v in sorted(sample.labels.items())
            ]
            series.add(" ".join([family.type, sample.name, *labels]))
    assert_keeps("metrics", series)
