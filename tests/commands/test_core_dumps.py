"""No command that holds a secret leaves a core, and what it starts is not affected."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from slingshot.sandbox.processes import as_user
from tests.support.daemon import Daemon
from tests.support.rig import Rig
from tests.support.users import USER, uid_of
from tests.support.waiting import wait_for

WITH_CORES = "prlimit", "--core=unlimited"


def may_dump(pid):
    """Of an ordinary user's process. The kernel gives these files to root if it must not dump."""
    return Path(f"/proc/{pid}/environ").stat().st_uid != 0


@pytest.mark.parametrize(
    "command", ["serve", "cleanup", "status", "doctor", "verify", "release --all", "config check"]
)
def test_a_crash_leaves_no_core(public_admin, public_dir, command):
    shutil.chown(public_dir, USER)
    os.mkfifo(config := public_dir / "slingshot.conf")
    config.chmod(0o644)
    # Without Slurm's commands on PATH, `doctor` has nobody to ask.
    admin = "env", "PATH=/nonexistent", str(public_admin), "--config", str(config)
    words = as_user(USER, [*WITH_CORES, *admin, *command.split()])
    with subprocess.Popen(words, cwd=public_dir) as process, config.open("w"):
        # It has opened its settings, which comes before it can know any secret.
        could_dump = may_dump(process.pid)
        process.send_signal(signal.SIGABRT)
        ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert (could_dump, ending.si_code, ending.si_status) == (False, os.CLD_KILLED, signal.SIGABRT)


def test_the_command_of_run_keeps_its_limit_and_its_locale(public_admin):
    script = 'ulimit -c; echo "${LC_CTYPE-unset}"; stat -c %U /proc/$$/environ /proc/$PPID/environ'
    run = str(public_admin), "run", "--hwcoll=off", "--", "sh", "-c", script
    words = as_user(USER, [*WITH_CORES, "env", "-i", "SLURM_JOB_ID=7", *run])
    output = subprocess.check_output(words, cwd="/", text=True)
    assert output.split() == ["unlimited", "unset", USER, "root"]


def test_a_daemon_that_is_not_root_still_keeps_copies_of_its_certificate(public_admin, munged):
    class UsersRig(Rig):
        def make_daemon(self, config, port, env):
            subprocess.run(["chown", "-R", USER, self.root], check=True)
            return Daemon(config, port, env, self.munged, [public_admin], USER)

    with UsersRig(munged=munged) as rig:
        sim = rig.simulator()
        slurm = rig.fake_slurm(slurm_uid=uid_of(USER))
        daemon = rig.daemon(sim, slurm.env, ready=False, cleanup_period=0.2)
        wait_for(sim.requests, "the first sweep")
        assert not may_dump(daemon.process.pid)
        Path(sim.settings()["fm_mtls_key"]).write_text("")
        daemon.wait_for_log("keeping the last good client certificate")
        sim.stop()
        sim.start()
        sim.clear_requests()
        wait_for(sim.requests, "a request on a new connection")
