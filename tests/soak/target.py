"""What a soak runs against: one daemon, the simulator, and generated Slurm answers."""

import os
import re
import signal
import sys
from pathlib import Path

from slingshot.protocol.client import Client
from slingshot.slurm.plugstack import PluginSettings
from tests.support.daemon import ADMIN, Daemon, admin
from tests.support.rig import Rig

CLUSTER = "soak"
PERIOD = 0.5
# More leaves a step no time to try again. With less, a burst of TLS handshakes times out, and so do
# its retries: the simulator does nothing but greet clients that have given up.
FM_TIMEOUT = 1
PARTITIONS = "main", "gpu", "large"


class _QuietRig(Rig):
    command = ADMIN

    def make_daemon(self, config, port, env):
        daemon = Daemon(config, port, env, self.munged, self.command, debug=False)
        user = str(os.geteuid())
        line = PluginSettings((daemon.address,), munge_socket=self.munged.socket, daemon_user=user)
        daemon.client = Client(line)
        return daemon


class Target:
    """Use it in a `with` block."""

    def __init__(self, *, pki=None, defect=None, **simulator_options):
        """`defect` is Python code that the daemon runs before it starts."""
        self._rig = _QuietRig(pki=pki)
        if defect:
            start = "import runpy; runpy.run_module('slingshot', run_name='__main__')"
            self._rig.command = sys.executable, "-c", f"{defect}\n{start}"
        self._simulator_options = {"auth": "OAUTH", "token_lifetime": 20} | simulator_options

    def __enter__(self):
        settings = {"hwcoll_addrs_per_job": 8, "cleanup_period": PERIOD, "fm_timeout": FM_TIMEOUT}
        try:
            self._policy = settings["Include"] = self._rig.folder() / "policy.conf"
            self._write_policy({"gpu": 2, "large": 20})
            self.sim = self._rig.simulator(**self._simulator_options)
            self.slurm = self._rig.fake_slurm(cluster=CLUSTER)
            self.daemon = self._rig.daemon(self.sim, self.slurm.env, ready=False, **settings)
        except BaseException:
            self._rig.close()
            raise
        return self

    def __exit__(self, *_):
        self._rig.close()

    def reload(self, quotas, share=None):
        """`quotas` is by partition. Returns once the daemon has taken them up."""
        self._write_policy(quotas, share)
        before = self.daemon.log().count("reloaded")
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.wait_for_log("reloaded", before + 1)

    def _write_policy(self, quotas, share=None):
        rules = (f"RuleName={name} Partition={name} Addrs={n}\n" for name, n in quotas.items())
        draft = self._policy.with_suffix(".new")  # cron's cleanup may be reading the file
        draft.write_text(f"pool_share={share or ''}\n{''.join(rules)}")
        draft.replace(self._policy)

    def cleanup(self):
        """Runs `slingshot-admin cleanup`, as cron would."""
        return admin("--config", self.daemon.config, "cleanup", env=self.slurm.env, timeout=120)

    def resident_mib(self):
        status = Path(f"/proc/{self.daemon.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024
