"""The share of node-hours, for jobs that were served for only part of their time."""

import json

import pytest

from slingshot.model import Wait
from tests.support.cli import run_main
from tests.support.history import Run, swept, write_history

HOUR = 3600


@pytest.fixture
def report(tmp_path, capsys):
    def of(*events):
        for event in events:
            path = write_history(tmp_path / "history.db", event)
        text = " ".join(run_main(capsys, "report", "--history", path)[1].split())
        return json.loads(run_main(capsys, "report", "--history", path, "--json")[1]), text

    return of


def until(second, run):
    return swept(second - 1, {run: 0}), (second, run.deleted())


def test_a_job_whose_later_step_was_refused_ran_without(report):
    run = Run(1)
    found, text = report((0, run.granted()), (5, run.refused(1, "paused")), *until(HOUR, run))
    assert (found["jobs"]["granted"], found["jobs"]["ran_without"]) == (1, 1)
    assert [cause["code"] for cause in found["causes"]] == ["paused"]
    assert "It counts as served the later steps that were refused in 1 job." in text


def test_a_step_that_was_passed_on_or_came_before_the_grant_interrupts_nothing(report):
    run = Run(1)
    passed_on = run.refused(2, "fm_error")._replace(is_final=False)
    events = (0, run.refused(0, "too_slow")), (1, run.granted(1)), (2, passed_on)
    found, _ = report(*events, *until(HOUR, run))
    assert (found["jobs"]["ran_without"], found["node_hours"]["interrupted_runs"]) == (0, 0)


def test_the_time_of_steps_too_small_to_ask_is_not_missed(report):
    run = Run(1)
    events = (0, run.skipped()), (9 * HOUR, run.granted(1)), (10 * HOUR - 2, run.refused(2))
    found, _ = report(*events, *until(10 * HOUR, run))
    assert found["node_hours"]["eligible"] == found["node_hours"]["served"] == 2


def test_waiting_for_room_is_a_cause_and_a_reason_for_advice(report):
    events = []
    for run in map(Run, range(1, 31)):
        event = run.granted(waited=HOUR / 2)
        event = event._replace(request=event.request._replace(wait=Wait(cause="pool_full")))
        events += [(HOUR, event), (HOUR + 60, run.deleted())]
    found, _ = report(*events)
    assert [(cause["code"], cause["node_hours"]) for cause in found["causes"]] == [
        ("pool_full", 30)
    ]
    assert found["advice"]["verdict"] == "change"
