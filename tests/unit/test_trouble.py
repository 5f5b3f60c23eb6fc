"""A failure that successes interrupt is still logged once."""

import logging

import pytest

from slingshot.errors import FabricError, FmFault
from slingshot.logs import Trouble
from tests.support.core import Clock

ERROR = FabricError("HTTP 500", FmFault.HTTP, status=500)
RECOVERED = ["it failed: HTTP 500", "it works again, after 1 failure(s)"]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def trouble(clock, caplog):
    """It has failed once, and worked since."""
    caplog.set_level(logging.INFO, "slingshot")
    trouble = Trouble("it", clock.now)
    trouble.report(ERROR)
    trouble.clear()
    assert caplog.messages == RECOVERED
    return trouble


def test_one_record_that_fails_while_others_work_is_logged_once(trouble, clock, caplog):
    for _ in range(400):
        clock.sleep(1)
        trouble.report(ERROR)
        trouble.clear()
    clock.sleep(300)
    trouble.clear()
    assert caplog.messages == [
        "it fails on and off: HTTP 500",
        "it failed: HTTP 500 (300 times since last logged)",
        "it works again, after 400 failure(s)",
    ]


def test_another_cause_is_logged_at_once_meanwhile(trouble, caplog):
    trouble.report(ERROR)
    trouble.report(FabricError("refused", FmFault.NETWORK))
    assert caplog.messages == ["it fails on and off: HTTP 500", "it failed: refused"]


def test_a_later_outage_is_logged_like_the_first(trouble, clock, caplog):
    clock.sleep(300)
    trouble.report(ERROR)
    trouble.clear()
    assert caplog.messages == RECOVERED
