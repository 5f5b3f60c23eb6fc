"""The core in this process, with a job list in memory."""

import threading
from pathlib import Path

import pytest

from slingshot.concurrency.runtime import SYSTEM, Runtime
from slingshot.config import parse_config
from slingshot.core.service import Service
from slingshot.errors import Refused, SlurmError, TryAgain
from slingshot.model import Cluster, Component, StepRequest
from slingshot.slurm import Slurm
from tests.support.waiting import wait_for

OWNER = 1000
# Long enough for the busiest machine. Where a fault lasts for ever, no deadline would be enough.
SECONDS = 60


def config_for(sim=None, **overrides):
    settings = {"hwcoll_addrs_per_job": 4, "hwcoll_num_nodes": 2, "fm_timeout": SECONDS}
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


class CoreSite:
    """A service that has not been started, so that a test says when it sweeps and saves."""

    def __init__(self, sim, runtime=SYSTEM, state_dir=None, **settings):
        self.sim, self.clock, self.state_dir = sim, runtime, state_dir
        self.slurm = MemorySlurm(runtime=runtime)
        self.config = config_for(sim, state_dir=state_dir, **settings)
        self._steps = []
        self.restart()

    def close(self):
        """Ends every retry, which could otherwise reach a later simulator on the same port."""
        for step in self._steps:
            step.deadline.seconds = 0
        self.sim.clear_faults()
        wait_for(lambda: all(step.outcome.done() for step in self._steps), "every step", SECONDS)
        self.service.stop(0)

    def restart(self):
        self.slurm.known_cluster = None
        self.service = Service(self.config, self.clock, slurm=self.slurm, state_dir=self.state_dir)
        self.sweep = self.service.sweeper.sweep

    def request(self, job, step=0, uid=OWNER, **details):
        """Starts the job too, unless Slurm has it."""
        if job not in self.slurm.rows:
            self.slurm.set(job, owner=uid)
        return StepRequest(job, str(step), uid, 2, **details)

    def grant(self, *request, **details):
        return self.service.grant(self.request(*request, **details), SECONDS)

    def begin(self, *request, seconds=SECONDS, **details):
        self._steps.append(self.service.set_up(self.request(*request, **details), seconds))
        return self._steps[-1]

    def release(self, job, step=0, uid=OWNER):
        self.service.release_step(f"prod-{job}", str(step), uid)
        run_due(self.service.releases.queue)

    def token(self, name):
        return self.sim.jobs()[name]["sessionToken"]

    def sent(self, method, name=""):
        requests = self.sim.requests()
        return sum(r["method"] == method and r["path"].endswith(name) for r in requests)

    def hold_slurm(self):
        """Queries hang from now until the returned event is set."""
        answer = threading.Event()
        self.slurm.after_query = answer.wait
        return answer


class MemorySlurm(Slurm):
    def __init__(self, licences=0, runtime=SYSTEM):
        super().__init__(runtime)
        self.licence_count = licences
        self.rows = {}
        self.queries = 0
        self.down = False
        self.stock_plugin_active = False
        self.stock_threshold = 0
        self.older_than_settings = set()
        self.resized = set()
        self.controllers = {"ctl:6817": "10.0.0.1:6817"}
        self.issued = range(1, 10_000)
        self.kill_seconds = 90
        self.cluster_reads = 0
        self.after_query = lambda: None

    def set(self, job, state="RUNNING", **fields):
        self.rows[job] = Component(job, job, OWNER, state, 2)._replace(**fields)

    def may_predate_settings(self, part):
        return part.id in self.older_than_settings

    def may_have_shrunk(self, part):
        return part.id in self.resized

    def _read_cluster(self):
        self.cluster_reads += 1
        return Cluster(
            "prod",
            frozenset({0}),
            self.stock_plugin_active,
            controllers=self.controllers,
            issued_ids=self.issued,
            kill_seconds=self.kill_seconds,
            stock_threshold=self.stock_threshold,
        )

    def _read_licences(self):
        return self.licence_count

    def _read_components(self, ids):
        # Before the count, since a test that has waited for that goes on to change them.
        rows, is_down, after_query = list(self.rows.values()), self.down, self.after_query
        self.queries += 1
        if is_down:
            raise SlurmError("slurmctld is down")
        after_query()
        return rows
