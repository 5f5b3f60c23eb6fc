"""Quick requests overtake those that set much work going, but cannot starve them."""

import threading
from functools import partial

import pytest

from slingshot.concurrency.runtime import SYSTEM
from slingshot.concurrency.workers import Workers
from slingshot.daemon.triage import MAX_HOLD_SECONDS, Triage
from tests.support.core import Clock
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("seconds_each", "order"), [(0, "abcd12"), (0.6 * MAX_HOLD_SECONDS, "ab1c2d")]
)
def test_rests_wait_for_other_work_and_later_take_turns_with_it(seconds_each, order):
    clock, done, queued = Clock(), [], threading.Event()
    triage = Triage(Workers("test", 1, SYSTEM), clock)

    def costly(name):
        queued.wait()
        return partial(done.append, name)

    def quick(name):
        clock.sleep(seconds_each)
        done.append(name)

    for name in "12abcd":
        triage.submit(partial(costly if name.isdigit() else quick, name))
    queued.set()
    wait_for(lambda: len(done) == len(order), "all the work")
    assert "".join(done) == order


def test_a_rest_is_done_at_once_if_nothing_else_waits():
    done = threading.Event()
    Triage(Workers("test", 1, SYSTEM), Clock()).submit(lambda: done.set)
    wait_for(done.is_set, "the rest")
