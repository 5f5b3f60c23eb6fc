"""The core in this process, with a job list in memory."""

from pathlib import Path

import pytest

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import parse_config
from slingshot.errors import Refused, SlurmError, TryAgain
from slingshot.model import Cluster, Component
from slingshot.slurm import Slurm
from tests.support.waiting import wait_for

OWNER = 1000


def config_for(sim=None, **overrides):
    settings = {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2}
    settings |= (sim.settings() if sim else {}) | overrides
    text = "".join(f"{key}={value}\n" for key, value in settings.items() if value is not None)
    return parse_config(text, Path("/slingshot.conf"))


def refuse_thread(*_):
    """Stands in for whatever starts a thread, on a machine that has none left."""
    raise RuntimeError("can't start new thread")


def run_due(queue):
    """Does what a queue's timer would, and waits until nothing is under way or due."""
    while queue.run_due() or queue.active:
        wait_for(lambda: not queue.active, "the queue's work")


def why_late(service, step):
    """What the step would be told if its time were up."""
    with pytest.raises((Refused, TryAgain)) as caught:
        service.answer(step)
    return str(caught.value)


class Clock(Runtime):
    """Real threads, on a clock that moves only when the test, or a sleep, moves it."""

    time = 1000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


class MemorySlurm(Slurm):
    def __init__(self, licences=0, runtime=SYSTEM):
        super().__init__(runtime)
        self.licence_count = licences
        self.rows = {}
        self.queries = 0
        self.down = False
        self.stock_plugin_active = False
        self.older_than_settings = set()
        self.controllers = frozenset({"10.0.0.1:6817"})
        self.issued = range(1, 10_000)
        self.kill_seconds = 90
        self.cluster_reads = 0
        self.after_query = lambda: None

    def set(self, job, state="RUNNING", **fields):
        self.rows[job] = Component(job, job, OWNER, state, 2)._replace(**fields)

    def may_predate_settings(self, part):
        return part.id in self.older_than_settings

    def _read_cluster(self):
        self.cluster_reads += 1
        return Cluster(
            "prod",
            frozenset({0}),
            self.stock_plugin_active,
            controllers=self.controllers,
            issued_ids=self.issued,
            kill_seconds=self.kill_seconds,
        )

    def _read_licences(self):
        return self.licence_count

    def _read_components(self, ids):
        self.queries += 1
        if self.down:
            raise SlurmError("slurmctld is down")
        rows = list(self.rows.values())
        self.after_query()
        return rows
