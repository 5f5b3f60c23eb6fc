"""What the daemon does on the switch plugin's word."""

import pytest

from slingshot.concurrency.runtime import SYSTEM
from slingshot.core import queue
from slingshot.core.service import Service
from slingshot.daemon.handler import Handler
from slingshot.errors import ProtocolError, Refused
from slingshot.model import StepRequest
from tests.support.core import OWNER, MemorySlurm, config_for, refuse_thread
from tests.support.waiting import wait_for

JOB = 7
START = 1_700_000_000


class SlurmWithSteps(MemorySlurm):
    running = frozenset()
    start = START

    def steps_seen_running(self, job):
        return self.running

    def start_time(self, job):
        return self.start


class Daemon:
    def __init__(self, sim):
        self.sim, self.slurm = sim, SlurmWithSteps()
        self.service = Service(config_for(sim), slurm=self.slurm)
        self.service.releases.queue.start()
        self.service.queue.names.start()
        self.handler = Handler(self.service, reloader=None, history=None)

    def run_job(self, run=0):
        """Steps 0 and 1 hold an address each."""
        self.name = f"prod-{JOB}-r{run}" if run else f"prod-{JOB}"
        self.slurm.set(JOB, restarts=run)
        self.sim.plant(self.name, steps={"0": [10 + run], "1": [20 + run]})
        assert self.service.grant(StepRequest(JOB, "2", OWNER, 2), 60).name == self.name
        assert self.held() == {"0", "1"}  # the look that a grant prompts is over
        self.slurm.queries = 0

    def hear(self, entries, uid=0):
        return self.handler(uid, {"v": "1", "op": "ended", "list": entries}, 0)

    def held(self):
        """Once the daemon has done all that it is going to."""
        queues = self.service.queue.names, self.service.releases
        wait_for(lambda: not any(queues), "the queues to empty")
        return {key for key, held in self.sim.jobs()[self.name]["jobSteps"].items() if held}


@pytest.fixture
def daemon(make_sim, monkeypatch):
    monkeypatch.setattr(queue, "SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(queue, "_MAX_GAP_SECONDS", 0.05)
    daemon = Daemon(make_sim())
    yield daemon
    daemon.service.stop(0)


@pytest.mark.parametrize("run", [0, 2])
def test_reported_step_is_freed_and_no_other(daemon, run):
    daemon.run_job(run)
    assert daemon.hear(f"{JOB}.0@{START},8.1@{START}") == {"status": "ok"}
    assert daemon.held() == {"1"}


def test_reports_are_acted_on_after_a_thread_could_not_start(daemon, monkeypatch):
    daemon.run_job()
    with monkeypatch.context() as patch:
        patch.setattr(SYSTEM, "spawn", refuse_thread)
        daemon.hear(f"{JOB}.0@{START}")
    daemon.hear(f"{JOB}.1@{START}")
    assert daemon.held() == set()


@pytest.mark.parametrize("start", [START, None])
def test_step_that_is_not_shown_to_be_of_this_run_is_ignored(daemon, start):
    daemon.run_job(1)
    daemon.slurm.start = start
    daemon.hear(f"{JOB}.0@{START - 1 if start else START}")
    assert daemon.held() == {"0", "1"}


@pytest.mark.parametrize("row", [{"restarts": 1}, {"state": "COMPLETING"}, {"state": "PENDING"}])
def test_record_of_a_run_that_is_over_is_left_to_the_sweep(daemon, row):
    daemon.run_job()
    daemon.slurm.set(JOB, **row)
    daemon.hear(f"{JOB}.0@{START}")
    assert daemon.held() == {"0", "1"}


def test_step_that_slurm_still_lists_is_kept(daemon):
    daemon.run_job()
    daemon.slurm.running = {0}
    daemon.hear(f"{JOB}.0@{START},{JOB}.1@{START}")
    assert daemon.held() == {"0"}


def test_report_outlasts_an_outage_of_slurm(daemon):
    daemon.run_job()
    daemon.slurm.down = True
    daemon.hear(f"{JOB}.0@{START}")
    wait_for(lambda: daemon.slurm.queries, "a query")
    daemon.slurm.down = False
    assert daemon.held() == {"1"}


def test_daemon_that_granted_nothing_knows_the_record_from_its_sweep(daemon):
    daemon.run_job()
    daemon.name = f"prod-{JOB}-r1"
    daemon.slurm.set(JOB, restarts=1)
    daemon.sim.plant(daemon.name, steps={"0": [30], "1": [31]})
    daemon.service.sweeper.sweep()
    daemon.hear(f"{JOB}.1@{START}")
    assert daemon.held() == {"0"}


def test_ordinary_steps_and_jobs_without_a_record_cost_no_request(daemon):
    daemon.run_job()
    daemon.service.release_step(daemon.name, "0", 0)
    assert daemon.held() == {"1"}
    daemon.sim.clear_requests()
    daemon.slurm.queries = 0
    daemon.hear(f"{JOB}.0@{START},8.0@{START},8")
    assert (daemon.held(), daemon.sim.requests(), daemon.slurm.queries) == ({"1"}, [], 0)


def test_ended_job_is_only_a_hint(daemon):
    daemon.run_job()
    daemon.slurm.set(JOB, "COMPLETING")
    daemon.hear(f"{JOB}")
    wait_for(lambda: daemon.slurm.queries > 1, "a second look")
    assert daemon.name in daemon.sim.jobs()
    daemon.slurm.set(JOB, "COMPLETED")
    wait_for(lambda: not daemon.sim.jobs(), "the record to go")


def test_only_an_administrator_is_believed(daemon):
    daemon.run_job()
    with pytest.raises(Refused) as caught:
        daemon.hear(f"{JOB}.0@{START}", uid=54321)
    assert caught.value.code == "not_admin"
    assert daemon.held() == {"0", "1"}


@pytest.mark.parametrize("tail", ["", "7.0", "7@1", "7.batch@1", "7.0@-1", "٣", "7" * 11])
def test_malformed_list_is_refused_whole(daemon, tail):
    daemon.run_job()
    with pytest.raises(ProtocolError):
        daemon.hear(f"{JOB}.0@{START},{tail}")
    assert daemon.held() == {"0", "1"}
