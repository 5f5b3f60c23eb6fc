"""The processes of a soak: munged, the simulator and the daemon, with generated Slurm answers."""

import os
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from slingshot.client import Client
from slingshot.demo.munged import Munged
from slingshot.demo.network import free_port
from slingshot.sim import SimulatorProcess
from tests.support.daemon import Daemon, admin, write_config
from tests.support.fake_slurm import FakeSlurm

CLUSTER = "soak"
PERIOD = 0.5
FM_TIMEOUT = 0.5


class Rig(NamedTuple):
    sim: SimulatorProcess
    slurm: FakeSlurm
    daemon: Daemon
    client: Client

    def cleanup(self):
        """Runs what cron would."""
        environment = os.environ | self.slurm.environment
        return admin("--config", self.daemon.config, "cleanup", env=environment, timeout=120)

    def resident_mib(self):
        status = Path(f"/proc/{self.daemon.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024


@contextmanager
def running_rig(folder, **simulator_options):
    with ExitStack() as stack:
        munged = stack.enter_context(Munged(folder / "munge"))
        sim = SimulatorProcess(folder / "fm", auth="OAUTH", token_lifetime=20, **simulator_options)
        stack.enter_context(sim)
        slurm, port = FakeSlurm(folder / "slurm", CLUSTER), free_port()
        settings = sim.settings() | {
            "hwcoll_addrs_per_job": 8,
            "hwcoll_num_nodes": 2,
            "listen": f"127.0.0.1:{port}",
            "munge_socket": munged.socket,
            "lock_file": folder / "lock",
            "cleanup_period": PERIOD,
            "fm_timeout": FM_TIMEOUT,
        }
        config = write_config(folder / "slingshot.conf", settings)
        daemon = Daemon(config, port, os.environ | slurm.environment, munged, debug=False)
        stack.callback(lambda: daemon.process and daemon.kill())
        daemon.start()
        user = str(os.geteuid())
        daemon.client = Client([daemon.address], munge_socket=munged.socket, daemon_user=user)
        yield Rig(sim, slurm, daemon, daemon.client)
