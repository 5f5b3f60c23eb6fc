"""`systemctl reload`, as the shipped unit does it, on a real daemon."""

import json
import os
import re
import shlex
import signal
import subprocess

from slingshot.sandbox.network import free_port
from tests.support.doctor import Report
from tests.support.metrics import scrape
from tests.support.samples import adapted, write_admin
from tests.support.site import tasks_in
from tests.support.waiting import wait_for


def systemctl_reload(site, daemon):
    """Runs the unit's ExecReload lines. Returns the first failure's status, or 0."""
    admin = write_admin(site.directory)
    changes = {"/usr/bin/slingshot-admin": admin, "/etc/slurm/slingshot.conf": daemon.config}
    before = len(outcomes(daemon))
    for line in re.findall(r"(?m)^ExecReload=(.*)", adapted("slurm-slingshot.service", changes)):
        result = subprocess.run(shlex.split(line), env={"MAINPID": str(daemon.process.pid)})
        if result.returncode:
            break
    wait_for(lambda: len(outcomes(daemon)) > before, "the reload")
    return result.returncode


def outcomes(daemon):
    return re.findall(r"(?m) (reload(?:ed| refused).*)", daemon.log())


def test_a_reload_is_taken_or_refused_and_everybody_is_told(site):
    port = free_port()
    daemon = site.start_daemon(metrics_listen=f"127.0.0.1:{port}")
    text, more = daemon.config.read_text(), site.directory / "more.conf"
    daemon.config.write_text(text + "Include more.conf\n")
    job = site.allocate()
    before = tasks_in(site.step(job).stdout)[0]

    def problems():
        (health,) = json.loads(site.admin("status", "--json").stdout)["daemons"]
        return " ".join(health["problems"])

    more.write_text("hwcoll_addrs_per_job=9\npool_size=many\n")
    assert systemctl_reload(site, daemon) == 78
    for report in outcomes(daemon)[-1], problems():
        assert f"{more}:2: pool_size: bad value" in report
    assert scrape(port)["slingshot_config_last_reload_successful"] == 0
    assert daemon.status()["hwcoll_addrs_per_job"] == 4

    more.write_text("hwcoll_addrs_per_job=9\nfm_connections=3\n")
    assert systemctl_reload(site, daemon) == 0
    doctor = site.admin("doctor", "--json")
    settings = Report(doctor.returncode, doctor.stdout).text("daemon.settings")
    for report in outcomes(daemon)[-1], problems(), settings:
        assert re.search("restart.* to change fm_connections", report)
    assert {
        "slingshot_config_last_reload_successful": 1,
        "slingshot_config_keys_needing_restart": 1,
    }.items() <= scrape(port).items()
    token = "FI_CXI_COLL_MCAST_TOKEN"
    assert tasks_in(site.step(job).stdout)[0][token] == before[token]
    fresh = tasks_in(site.run("srun", "-N2", site.show_env).stdout)
    assert [task["FI_CXI_HWCOLL_ADDRS_PER_JOB"] for task in fresh] == ["9", "9"]


def test_a_file_that_hangs_holds_up_neither_steps_nor_the_stop(site):
    daemon = site.start_daemon()
    daemon.config.unlink()
    os.mkfifo(daemon.config)
    daemon.process.send_signal(signal.SIGHUP)
    with daemon.config.open("w"):  # returns once the daemon is reading
        site.run("srun", "-N2", "--hwcoll=require", "true")
        daemon.process.terminate()
        wait_for(
            lambda: daemon.process.send_signal(signal.SIGHUP) or daemon.process.poll() is not None,
            "the daemon to stop",
        )
    assert daemon.process.returncode == 0
