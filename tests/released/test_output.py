"""The JSON documents, exit codes and metrics that scripts and dashboards were promised."""

import os
import signal
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.released.facts import assert_json, assert_keeps
from tests.support.daemon import ADMIN
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def test_reports_on_a_running_job(site):
    site.start_daemon(cleanup_period=3600)
    job = site.allocate()
    site.start_holding_step(job)
    site.sim.plant(f"{site.cluster.name}-999999")
    site.sim.plant("elsewhere-1")

    assert_json("status", site.admin("status", "--json"))
    assert_json("explain", site.admin("explain", job, "--json"))
    assert_json("explain-unknown", site.admin("explain", 999998, "--json"), status=1)
    assert_json("release", site.admin("release", "--all", "--dry-run", "--json"), status=1)
    assert_json("cleanup", site.admin("cleanup", "--json"))

    site.sim.stop()
    assert_json("status-outage", site.admin("status", "--json"), status=75)
    assert_json("cleanup-outage", site.admin("cleanup", "--json"), status=75)


def test_doctor_and_verify(site):
    site.start_daemon(cleanup_period=3600)
    assert_json("doctor", site.admin("doctor", "--json"))
    assert_json("verify", site.admin("verify", "--json", "--multicast"))
    site.sim.stop()
    assert site.admin("doctor").returncode == 1
    site.config(pool_size="many")
    assert site.admin("doctor").returncode == 78


def test_exit_codes_of_run(site):
    site.start_daemon()
    job = {"SLURM_JOB_ID": str(site.allocate())}

    def run(*command):
        return site.admin("run", "--hwcoll=require", "--", *command, env=job).returncode

    assert run("sh", "-c", "exit 7") == 7
    assert run("sh", "-c", "kill -TERM $$") == 128 + signal.SIGTERM
    assert (run("/dev/null"), run("no-such-program")) == (126, 127)
    site.daemons[0].kill()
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


def test_metrics(site):
    address = f"127.0.0.1:{site.cluster.ports[1]}"  # no second daemon needs it
    site.start_daemon(metrics_listen=address)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    series = set()
    for family in families:
        for sample in family.samples:
            # The version's value changes with each release.
            labels = [k if k == "version" else f"{k}={v}" for k, v in sorted(sample.labels.items())]
            series.add(" ".join([family.type, sample.name, *labels]))
    assert_keeps("metrics", series)
