"""A cluster with a primary and a backup slurmctld, both on this machine."""

import os
import re
import signal
import sys

from slingshot.sandbox.processes import as_user, find_program
from tests.support.cluster import PluggedCluster

# Both controllers use one port, and each finds its role and its address by its host name. So each
# runs under a host name of its own, which is its address.
ADDRESSES = {"primary": "127.0.0.1", "backup": "127.0.0.2"}
_RUN_AS_HOST = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)


class FailoverCluster(PluggedCluster):
    def __init__(self, *arguments, extra_conf=(), **options):
        hosts = "\n".join(f"SlurmctldHost={address}" for address in ADDRESSES.values())
        conf = [hosts, "CommunicationParameters=NoCtldInAddrAny", *extra_conf]
        super().__init__(*arguments, extra_conf=conf, **options)

    def start_controller(self):
        """Starts whichever of the two is not running."""
        for role in ADDRESSES:
            if role not in self._daemons:
                self._start_as(role)

    def signal_primary(self, number):
        os.kill(self._daemons["primary"].pids[0], number)

    def kill_primary(self):
        """`start_controller` then starts a new one."""
        self.signal_primary(signal.SIGKILL)
        self._stop("primary")

    def log_of(self, role):
        return (self.directory / f"{role}.out").read_text(errors="replace")

    def _start_as(self, role):
        # A slurmctld kills whichever process its pid file names.
        conf = self.directory / f"{role}.conf"
        conf.write_text(re.sub(r"slurmctld\.pid", f"{role}.pid", self.conf.read_text()))
        conf.chmod(0o644)
        slurmctld = as_user(self.slurm_user, [find_program("slurmctld"), "-D"])
        in_own_host = find_program("unshare"), "--uts", sys.executable, "-c", _RUN_AS_HOST
        command = [*in_own_host, ADDRESSES[role], *slurmctld]
        env = self.env | {"SLURM_CONF": str(conf)}
        self._start(role, [command], env=env, grace=0).wait_until(
            lambda: re.search(rf"{role}\) at \S+ is UP", self._ping())
        )

    def _ping(self):
        return self.run("scontrol", "ping", check=False).stdout
