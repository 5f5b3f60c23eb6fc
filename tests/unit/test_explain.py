"""The parts of `explain` that need no cluster."""

import pytest

from slingshot.admin.explain.evidence import merge_steps
from slingshot.config import Address
from slingshot.protocol.health import Answer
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
