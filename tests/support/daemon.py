"""`slingshot-admin` as a child process: one command, or the daemon."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from slingshot.config import Address
from slingshot.protocol.client import Client
from slingshot.sandbox.processes import as_user
from slingshot.slurm.plugstack import PluginSettings
from tests.support.waiting import wait_for

ADMIN = (sys.executable, "-m", "slingshot")
# Cannot be made, so whatever has no state folder of its own leaves the machine's alone.
NO_STATE = "/dev/null/state"


def write_config(path, settings):
    """Settings whose value is None are left out."""
    lines = [f"{key}={value}\n" for key, value in settings.items() if value is not None]
    path.write_text("".join(lines))
    return path


def admin(*arguments, env=None, **options):
    command = [*ADMIN, *map(str, arguments)]
    if env is not None:
        env = {"STATE_DIRECTORY": NO_STATE, **env}
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


class Daemon:
    """`serve --debug`. It can be started again after it was stopped or killed."""

    def __init__(self, config, port, env, munged, command=ADMIN, user=None, debug=True):
        self.config = config
        self.address = Address("127.0.0.1", port)
        self.client = Client(PluginSettings((self.address,), timeout_ms=30_000, **munged.settings))
        self._log = config.with_suffix(".log")
        # As systemd gives it.
        self.state_dir = config.with_suffix(".state")
        self.state_dir.mkdir(exist_ok=True)
        if user:
            shutil.chown(self.state_dir, user)
        self.env = {**(env or os.environ), "STATE_DIRECTORY": str(self.state_dir)}
        serve = ["--config", str(config), "serve", *(["--debug"] if debug else [])]
        self._command = as_user(user, [*map(str, command), *serve])
        self.process = None

    def start(self):
        started_before = self.log().count("is listening")
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self.env, stderr=log, cwd="/")

        def listening():
            assert self.process.poll() is None, self.log()
            return self.log().count("is listening") > started_before

        wait_for(listening, "the daemon to listen")
        return self

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def wait_for_log(self, text, times=1):
        wait_for(lambda: self.log().count(text) >= times, f"the daemon to log {text!r}")

    def wait_for_sweeps(self, count=1):
        """Returns once `count` sweeps that began after this call have ended without error."""
        for _ in range(count + 1):
            last = self.status()["sweep"]["last_good"]
            wait_for(lambda last=last: self.status()["sweep"]["last_good"] != last, "a sweep")

    def wait_for_first_sweep(self):
        wait_for(lambda: self.status()["sweep"]["last_good"], "the first sweep")

    def status(self):
        return self.client.document(self.address, "status")

    def resident_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
