"""The parts of `explain` that need no cluster."""

import pytest

from slingshot.admin.explain.account import account_for
from slingshot.admin.explain.evidence import merge_steps
from slingshot.config import Address
from slingshot.model import Component, Job, Waiting
from slingshot.protocol.health import Answer
from slingshot.slurm.job_view import SlurmView
from slingshot.slurm.plugstack import PluginSettings
from tests.support.daemon import admin


@pytest.mark.parametrize("text", ["", "0", "abc", "4711,4712", "44_[1-3]", "4294967296", "٤٧"])
def test_what_is_not_a_job_is_a_usage_error(text):
    result = admin("explain", text)
    assert (result.returncode, result.stdout) == (2, "")
    assert "write 4711, 44_3 or 51+1" in result.stderr


def test_a_step_id_that_comes_again_after_a_requeue_is_another_step():
    def answer(port, *times):
        event = {"uid": 1, "step": "0", "nodes": 2, "mode": "auto", "outcome": "granted"}
        events = [{**event, "time": time, "detail": "prod-1"} for time in times]
        return Answer(Address("host", port), {"events": events})

    steps = merge_steps([answer(1, 101, 110), answer(2, 100, 500)])
    times = [[attempt.time for attempt in step.attempts] for step in steps]
    assert times == [[100, 101], [110], [500]]
    assert steps[0].attempts[0].waited_seconds is None  # as from release 0.2.0


def test_waiting_steps_are_the_owners_from_every_daemon_oldest_first():
    def answer(port, **more):
        settings = {"stock_plugin_active": False, "disabled": None, "hwcoll_num_nodes": 2}
        return Answer(Address("host", port), settings | more)

    def step(uid, seconds):
        return Waiting(7, "next", uid, seconds, 9, "paused")._asdict() | {"of a later release": 1}

    view = SlurmView(7, "prod", Job([Component(7, 7, 1000, "RUNNING", 100)]), owner=1000)
    answers = [answer(1, waiting=[step(5, 90), step(1000, 3)]), answer(2, waiting=[step(1000, 8)])]
    account = account_for(view, [*answers, answer(3)], PluginSettings(), None)
    assert [(one.daemon, one.seconds) for one in account.waiting] == [("host:2", 8), ("host:1", 3)]
    assert (account.summary, account.notes) == (
        "It has 2 steps waiting for hardware collectives.",
        [],
    )
