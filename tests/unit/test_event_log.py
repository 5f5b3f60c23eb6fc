"""The daemon's lines on registrations, refusals and deletions."""

import logging

import pytest

from slingshot import event_log
from tests.support.core import Clock
from tests.support.history import BOB, Run, swept


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def lines(caplog, clock):
    caplog.set_level(logging.INFO, "slingshot")
    hear = event_log.EventLog(clock.now)

    def of(*events):
        caplog.clear()
        for event in events:
            hear(event)
        return caplog.messages

    return of


def test_each_line_names_the_job_the_user_and_the_cause(lines):
    run, other = Run(5, rule="large"), Run(6, uid=BOB)
    assert lines(run.registered(), run.granted(), run.skipped(), run.deleted("absent")) == [
        "registered prod-5 with 4 addresses, by rule large, for job 5 of alice (uid 1000)",
        "deleted prod-5: job 5 is absent; the job of alice (uid 1000)",
    ]
    unconfirmed = other.refused("1\x1b", "slurm_error", "Slurm is down", confirmed=False)
    assert lines(other.refused(), unconfirmed, other.deleted(), Run(7).deleted("absent")) == [
        "refused step 6.0 of bob (uid 1001): pool_full: no addresses are free",
        "refused step 6.1 of uid 1001: slurm_error: Slurm is down",
        "deleted prod-6: job 6 is finished; the job of uid 1001",
        "deleted prod-7: job 7 is absent",
    ]


def test_a_flood_is_cut_short_counted_and_silences_nobody_else(lines, clock):
    assert len(lines(*(Run(1).refused(n) for n in range(100)))) == event_log.MAX_REFUSALS_ALIKE
    rest = event_log.MAX_REFUSALS - event_log.MAX_REFUSALS_ALIKE
    assert len(lines(*(Run(job).refused() for job in range(2, 1002)))) == rest
    assert len(lines(Run(2000, uid=BOB).refused())) == 1
    assert len(lines(*(Run(n).registered() for n in range(1, 701)))) == event_log.MAX_RECORD_LINES

    clock.sleep(event_log.WINDOW_SECONDS)
    assert lines(swept(0, {})[1]) == [
        "left out 1070 refusal line(s) of uid 1000; see `explain`",
        "left out 100 record line(s) of uid 1000; see `explain`",
    ]
    assert len(lines(Run(1).refused())) == 1
