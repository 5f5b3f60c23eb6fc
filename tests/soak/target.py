"""What a soak runs against: one daemon, the simulator, and generated Slurm answers."""

import os
import signal
import subprocess
import sys

from slingshot.protocol.auth import Request
from slingshot.protocol.client import Client
from slingshot.sandbox.processes import as_user
from slingshot.slurm.plugstack import PluginSettings
from tests.support.daemon import ADMIN, Daemon
from tests.support.released import build_release
from tests.support.rig import Rig
from tests.support.users import OTHER_USER, uid_of

CLUSTER = "soak"
PERIOD = 0.5
# As with the default, a time-out comes too late to save a step. Yet a hung record outlasts it.
FM_TIMEOUT = 3
PARTITIONS = "main", "gpu", "large"
# Lower ids count as given out from the start. Mishaps take theirs from here up, as Slurm would.
FIRST_SPARE_JOB = 10_000_000


class _OtherUsersClient(Client):
    """MUNGE names the process that asks it, so its own commands do that as the other user."""

    def __init__(self, settings):
        super().__init__(settings)
        self._auth, self._socket = self, f"--socket={settings.munge_socket}"

    def sign(self, message, _deadline):
        return Request(self._run(message, "munge").strip(), self._open)

    def _open(self, reply):
        return os.geteuid(), self._run(reply, "unmunge", "--metadata=/dev/null")

    def _run(self, data, *command):
        return subprocess.check_output(as_user(OTHER_USER, [*command, self._socket]), input=data)


class _QuietRig(Rig):
    command = ADMIN

    def make_daemon(self, config, port, env):
        daemon = Daemon(config, port, env, self.munged, self.command, debug=False)
        user = str(os.geteuid())
        line = PluginSettings(
            (daemon.address,), munge_socket=self.munged.socket, daemon_user=user, timeout_ms=30_000
        )
        daemon.client = Client(line)
        self.clients = {os.geteuid(): daemon.client, uid_of(OTHER_USER): _OtherUsersClient(line)}
        return daemon


class Target:
    """Use it in a `with` block."""

    def __init__(self, *, pki=None, defect=None, released=False, **simulator_options):
        """`defect` is Python code that the daemon and `cleanup` run before they start.

        With `released`, they are those of the last release.
        """
        self._rig = _QuietRig(pki=pki)
        self._released = released
        if defect:
            start = "import runpy; runpy.run_module('slingshot', run_name='__main__')"
            self._rig.command = sys.executable, "-c", f"{defect}\n{start}"
        self._simulator_options = {"auth": "OAUTH", "token_lifetime": 20} | simulator_options

    def __enter__(self):
        settings = {"hwcoll_addrs_per_job": 8, "fm_timeout": FM_TIMEOUT}
        try:
            if self._released:
                self._rig.command = build_release(self._rig.folder())
            self._policy = settings["Include"] = self._rig.folder() / "policy.conf"
            self.quotas = {"gpu": 2, "large": 20}
            self._write_policy()
            self.sim = self._rig.simulator(**self._simulator_options)
            self.slurm = self._rig.fake_slurm(
                cluster=CLUSTER, next_job_id=FIRST_SPARE_JOB, boot_time=1
            )
            self.daemon = self._rig.daemon(self.sim, self.slurm.env, ready=False, **settings)
            self.clients = self._rig.clients  # by uid
            self.ledger = self.daemon.state_dir / f"ledger-{CLUSTER}.json"
        except BaseException:
            self._rig.close()
            raise
        return self

    def __exit__(self, *_):
        self._rig.close()

    def reload(self, quotas, share=None, period=PERIOD):
        """`quotas` is by partition. Returns once the daemon has taken them up."""
        self.quotas = quotas
        self._write_policy(share, period)
        before = self.daemon.log().count("reloaded")
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.wait_for_log("reloaded", before + 1)

    def _write_policy(self, share=None, period=PERIOD):
        rules = (f"RuleName={name} Partition={name} Addrs={n}\n" for name, n in self.quotas.items())
        draft = self._policy.with_suffix(".new")  # cron's cleanup may be reading the file
        draft.write_text(f"cleanup_period={period}\npool_share={share or ''}\n{''.join(rules)}")
        draft.replace(self._policy)

    def cleanup(self):
        """Runs `slingshot-admin cleanup`, as cron would on the daemon's host."""
        command = *self._rig.command, "--config", self.daemon.config, "cleanup"
        env = self.daemon.env  # which names its state folder
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
