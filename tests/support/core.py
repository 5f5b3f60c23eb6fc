"""The core in this process, with a job list in memory."""

from pathlib import Path

from slingshot.config import parse_config
from slingshot.errors import SlurmError
from slingshot.model import Cluster, Component
from slingshot.slurm import Slurm

OWNER = 1000


def config_for(sim=None, **overrides):
    settings = {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2}
    settings |= (sim.settings() if sim else {}) | overrides
    text = "".join(f"{key}={value}\n" for key, value in settings.items() if value is not None)
    return parse_config(text, Path("/slingshot.conf"))


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


class MemorySlurm(Slurm):
    def __init__(self):
        super().__init__()
        self.rows = {}
        self.queries = 0
        self.down = False
        self.after_query = lambda: None

    def set(self, job, state="RUNNING", **fields):
        self.rows[job] = Component(job, job, OWNER, state, 2)._replace(**fields)

    def _read_cluster(self):
        return Cluster("prod", frozenset({0}))

    def _read_licences(self):
        return 0

    def _read_components(self, ids):
        self.queries += 1
        if self.down:
            raise SlurmError("slurmctld is down")
        rows = list(self.rows.values())
        self.after_query()
        return rows
