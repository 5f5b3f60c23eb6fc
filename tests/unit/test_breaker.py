"""Who the circuit breaker blames, and whom it still lets through."""

from contextlib import suppress

import pytest

from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.errors import FabricError, FmFault
from tests.support.core import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def breaker(clock):
    return CircuitBreaker(clock, cap=2)


def is_sent(breaker, record, *, fails=True, insist=False, **error):
    sent = []

    def request():
        sent.append(record)
        if fails:
            raise FabricError("no", FmFault.HTTP, **error)

    with suppress(FabricError):
        breaker.call(record, request, insist=insist)
    return bool(sent)


def test_one_record_opens_only_its_own_circuit(breaker, clock):
    assert sum(is_sent(breaker, "bad") for _ in range(50)) == 4
    assert breaker.error is None
    assert is_sent(breaker, "good", fails=False)
    assert not is_sent(breaker, "bad")
    clock.time += 2
    assert is_sent(breaker, "bad", fails=False)
    assert all(is_sent(breaker, "bad", fails=False) for _ in range(5))


def test_several_records_in_a_row_open_the_whole_and_one_success_closes_it(breaker, clock):
    assert sum(is_sent(breaker, record) for record in range(50)) == 4
    clock.time += 2
    assert (str(breaker.error), breaker.seconds_down) == ("no", 2)
    assert is_sent(breaker, 50, fails=False)
    assert (breaker.error, breaker.seconds_down) == (None, 0)


def test_failures_between_successes_are_no_outage(breaker):
    assert all(is_sent(breaker, record, fails=record % 3) for record in range(50))


def test_records_that_keep_failing_do_not_use_up_the_trials_of_others(breaker, clock):
    for _ in range(20):
        clock.time += 1
        for record in "abc":
            is_sent(breaker, record)
    assert breaker.error
    assert is_sent(breaker, "good", fails=False)


def test_failures_to_connect_count_even_for_one_record(breaker):
    for _ in range(3):
        is_sent(breaker, "a", unsent=True)
    assert breaker.error


def test_an_answer_about_the_record_is_no_outage(breaker):
    assert all(is_sent(breaker, record, outage=False) for record in range(50))


def test_insisting_overrides_our_own_pause_but_not_retry_after(breaker, clock):
    assert all(is_sent(breaker, "a", insist=True) for _ in range(9))
    assert is_sent(breaker, "b", retry_after=20)
    assert not is_sent(breaker, "b", insist=True)
    assert is_sent(breaker, "c", retry_after=20)
    breaker.succeeded("a")  # a reply that was already on its way
    clock.time += 19
    with pytest.raises(FabricError) as turned_away:
        breaker.call("d", pytest.fail, insist=True)
    assert turned_away.value.retry_after == 1
    clock.time += 1
    assert is_sent(breaker, "d", fails=False)


def test_open_circuit_does_not_keep_the_failed_request_alive(breaker):
    for record in "abc":
        is_sent(breaker, record)
    assert (str(breaker.error), breaker.error.__traceback__) == ("no", None)
