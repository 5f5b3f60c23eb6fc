"""The daemon goes on while its log, its munged or one of Slurm's commands is stuck."""

import fcntl
import re
import shutil
import subprocess
import urllib.request

import pytest

from slingshot.errors import TryAgain
from slingshot.protocol.client import Client
from slingshot.sandbox.munged import Munged
from slingshot.sandbox.network import free_port
from slingshot.sandbox.processes import find_program
from slingshot.slurm.plugstack import PluginSettings
from tests.support.daemon import Daemon
from tests.support.freezing import stopped
from tests.support.patched import admin_with
from tests.support.site import EARLY, reasons_in, tasks_in, write_script
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm


def test_work_goes_on_while_the_log_is_a_full_pipe(site):
    metrics = f"127.0.0.1:{free_port()}"
    config = site.config(cleanup_period=0.2, metrics_listen=metrics)
    daemon = Daemon(config, site.cluster.ports[0], site.cluster.env, site.cluster.munged)
    site.daemons.append(daemon)
    short_queue = admin_with({"logs._MAX_WAITING_LINES": 200})
    command = *short_queue, "--config", config, "serve", "--debug"
    daemon.process = subprocess.Popen(command, env=daemon.env, stderr=subprocess.PIPE)

    def dropped():
        text = urllib.request.urlopen(f"http://{metrics}/metrics").read().decode()
        return float(re.search(r"(?m)^slingshot_log_lines_dropped_total (\S+)", text)[1])

    def flood():
        before = dropped()
        while dropped() == before:
            for _ in range(50):
                daemon.client.ask("grant", job=1, step=0, nodes=1)

    with daemon.process.stderr as log:
        fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)
        assert any(b"is listening" in line for line in log)
        flood()
        result = site.run("srun", "-N2", site.show_env)
        assert [len(task) for task in tasks_in(result.stdout)] == [6, 6]
        site.sim.plant("prod-999999")
        site.wait_until_tidy()
        assert any(re.search(rb"WARNING dropped [1-9][0-9]* line", line) for line in log)
        flood()
        assert daemon.stop() == 0


def test_frozen_munged_is_named_and_stops_neither_sweeps_nor_sigterm(site, make_public_dir):
    # The daemon's host has a munged of its own, with the cluster's key.
    folder = make_public_dir()
    shutil.copy(site.cluster.munged.directory / "munge.key", folder)
    with Munged(folder) as munged:
        daemon = site.start_daemon(munge_socket=munged.socket, cleanup_period=0.2)
        client = Client(
            PluginSettings(
                (daemon.address,), munge_socket=site.cluster.munged.socket, timeout_ms=60_000
            )
        )
        with stopped(munged.pid):
            with pytest.raises(TryAgain, match="munged on the daemon's host does not answer"):
                client.ask("status")
            site.sim.plant("prod-999999")
            site.wait_until_tidy()
            assert daemon.stop() == 0


def test_squeue_that_hangs_is_named_and_holds_up_no_other_job(site):
    folder = site.directory / "bin"
    folder.mkdir()
    (folder / "stuck").touch()
    stuck, others = site.allocate(), [site.allocate() for _ in range(4)]
    write_script(
        folder / "squeue",
        f"""#!/bin/sh
case "$*" in *--jobs={stuck}*) while [ -e {folder}/stuck ]; do sleep 0.1; done;; esac
exec {find_program("squeue")} "$@"
""",
    )
    env = site.cluster.env | {"PATH": f"{folder}:{site.cluster.env['PATH']}"}
    site.start_daemon(env=env, constants=EARLY)
    site.cluster.plug(timeout_ms=None)
    (reason,) = reasons_in(site.step(stuck))
    site.cluster.plug()
    assert "Slurm did not answer within 2.4 s" in reason  # of srun's default 3 s
    for job in others:
        assert [len(task) for task in tasks_in(site.step(job).stdout)] == [6, 6]
    (folder / "stuck").unlink()
    wait_for(lambda: f"prod-{stuck}" in site.sim.jobs(), "the registration to go on")
