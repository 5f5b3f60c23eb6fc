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
    return CircuitBreaker(clock)


def is_sent(breaker, record, *, fails=True, **error):
    sent = []

    def request():
        sent.append(record)
        if fails:
            raise FabricError("no", FmFault.HTTP, **error)

    with suppress(FabricError):
        breaker.call(record, request)
    return bool(sent)


def test_one_record_does_not_open_it(breaker):
    assert all(is_sent(breaker, "bad") for _ in range(50))
    assert breaker.error is None


def test_several_records_in_a_row_open_it_and_one_success_closes_it(breaker, clock):
    assert all(is_sent(breaker, record) for record in range(3))
    clock.time += 2
    assert (str(breaker.error), breaker.seconds_down) == ("no", 2)
    assert is_sent(breaker, 50, fails=False)
    assert (breaker.error, breaker.seconds_down) == (None, 0)


def test_failures_between_successes_are_no_outage(breaker):
    for record in range(50):
        is_sent(breaker, record, fails=record % 3)
        assert not breaker.error


def test_failures_to_connect_count_even_for_one_record(breaker):
    for _ in range(3):
        is_sent(breaker, "a", unsent=True)
    assert breaker.error


def test_an_answer_about_the_record_is_no_outage(breaker):
    assert all(is_sent(breaker, record, outage=False) for record in range(50))
    assert not breaker.error


def test_retry_after_holds_for_its_record_and_in_an_outage_for_all(breaker, clock):
    assert all(is_sent(breaker, "a") for _ in range(9))
    assert is_sent(breaker, "b", retry_after=20)
    assert not is_sent(breaker, "b")
    assert is_sent(breaker, "c", retry_after=20)
    breaker.succeeded()  # a reply that was already on its way
    clock.time += 19
    with pytest.raises(FabricError) as turned_away:
        breaker.call("d", pytest.fail)
    assert turned_away.value.retry_after == 1
    clock.time += 1
    assert is_sent(breaker, "d", fails=False)


def test_open_circuit_does_not_keep_the_failed_request_alive(breaker):
    for record in "abc":
        is_sent(breaker, record)
    assert (str(breaker.error), breaker.error.__traceback__) == ("no", None)
