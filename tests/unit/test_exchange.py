"""How much of a client's time the daemon takes."""

import pytest

from slingshot.daemon.exchange import time_to_answer


@pytest.mark.parametrize(
    ("asked", "seconds"), [({}, 2.9), ({"wait_ms": "3000"}, 2.9), ({"wait_ms": "100"}, 0.08)]
)
def test_the_daemon_leaves_time_for_its_reason_to_arrive(asked, seconds):
    assert time_to_answer(asked) == pytest.approx(seconds)
