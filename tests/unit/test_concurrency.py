"""The workers, queues and coalescing, on the race model's threads and clock."""

import gc
import weakref
from concurrent.futures import Future
from itertools import pairwise

import pytest

from slingshot.concurrency.coalescing import MAX_QUERIES, OVERLAP_SECONDS, Batcher, SingleFlight
from slingshot.concurrency.coroutines import done, start
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.fan_out import fan_out
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.concurrency.workers import Workers
from tests.races.scheduler import ModelRuntime, Scheduler

FOR_EVER = 10**6


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    yield scheduler
    scheduler.kill(list(scheduler.tasks))


@pytest.fixture
def runtime(scheduler):
    return ModelRuntime(scheduler, 0)


@pytest.fixture
def elapsed(scheduler):
    began = scheduler.now
    return lambda: round(scheduler.now - began, 3)


def refuse_threads(runtime, monkeypatch):
    def spawn(work, name):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(runtime, "spawn", spawn)


def test_fan_out_keeps_the_order_and_the_bound(scheduler, runtime, elapsed):
    shown = []

    def square(number):
        runtime.sleep(1)
        return number**2, elapsed()

    def work():
        return fan_out(square, range(10), 4, lambda *counts: shown.append(counts), runtime)

    results = runtime.background(work, "test")
    scheduler.run(3)
    assert [square for square, _ in results.result(0).values()] == [n**2 for n in range(10)]
    assert sorted(at for _, at in results.result().values()) == [1] * 4 + [2] * 4 + [3] * 2
    assert shown == [(count, 10) for count in range(1, 11)]


def test_fan_out_stops_at_an_error(scheduler, runtime):
    begun = []
    results = runtime.background(
        lambda: fan_out(lambda n: begun.append(n) or 1 / 0, range(99), 4, None, runtime), "test"
    )
    scheduler.run()
    assert isinstance(results.exception(0), ZeroDivisionError)
    assert len(begun) == 1


def test_fan_out_leaves_a_straggler_behind_once_nothing_else_moves(scheduler, runtime, elapsed):
    def work():
        seconds = [FOR_EVER, 0.9, 0.8, 0.7]
        return fan_out(runtime.sleep, seconds, 2, None, runtime, lambda: 1), elapsed()

    outcome = runtime.background(work, "test")
    scheduler.run(10)
    results, ended_at = outcome.result(0)
    assert list(results) == [0.9, 0.8, 0.7]
    assert 1.9 <= ended_at <= 3.4


def test_fan_out_works_without_threads(runtime, monkeypatch):
    refuse_threads(runtime, monkeypatch)
    assert fan_out(str, [1, 2], 2, None, runtime, lambda: 1) == {1: "1", 2: "2"}


def test_single_flight_shares_an_outcome_only_while_it_is_under_way(scheduler, runtime):
    flights, numbers = SingleFlight(runtime), iter(range(9))

    def ask(key):
        return runtime.background(
            lambda: flights.run(key, lambda: runtime.sleep(1) or next(numbers)), "ask"
        )

    together = [ask("a"), ask("a"), ask("b")]
    scheduler.run(1)
    later = ask("a")
    scheduler.run(1)
    assert [future.result(0) for future in (*together, later)] == [0, 0, 1, 2]


def test_batch_begins_after_its_questions(scheduler, runtime):
    batcher = Batcher(lambda keys: runtime.sleep(0.1) or sorted(keys), runtime)
    first = batcher.ask(1)
    scheduler.run(0.05)
    others = [batcher.ask(key) for key in (1, 2, 3)]
    scheduler.run(1)
    assert [future.result(0) for future in (first, *others)] == [[1], *[[1, 2, 3]] * 3]


@pytest.mark.parametrize("seconds", [0.8, 2, 3])
def test_slow_queries_delay_no_question_by_more_than_the_overlap(scheduler, runtime, seconds):
    batcher, waits = Batcher(lambda keys: runtime.sleep(seconds), runtime, gather=0.1), []
    for key in range(200):
        asked = runtime.now()
        batcher.ask(key).add_done_callback(lambda _, at=asked: waits.append(runtime.now() - at))
        scheduler.run(0.05)
    scheduler.run(10)
    assert len(waits) == 200
    assert max(waits) <= seconds + OVERLAP_SECONDS + 0.001


def test_queries_that_hang_are_bounded(scheduler, runtime):
    batcher = Batcher(lambda keys: runtime.sleep(FOR_EVER), runtime)
    for key in range(100):
        batcher.ask(key)
        scheduler.run(1)
    assert batcher.running == MAX_QUERIES


def test_failing_queries_back_off_however_eagerly_they_are_asked_for(scheduler, runtime):
    times = []
    batcher = Batcher(lambda keys: times.append(runtime.now()) or 1 / 0, runtime)

    def ask(_=None):
        batcher.ask(1).add_done_callback(ask)

    ask()
    scheduler.run(10)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps[0] <= 0.025
    assert all(0.25 <= gap <= 0.5 for gap in gaps[5:])
    assert len(set(gaps[5:])) > 10


def test_failed_queries_do_not_pile_up_in_memory_during_an_outage(scheduler, runtime):
    batcher, answers = Batcher(lambda keys: 1 / 0, runtime), weakref.WeakSet()
    for _ in range(20):
        answers.add(batcher.ask(1))
        scheduler.run(1)
    gc.collect()
    assert len(answers) == 1


def test_deadline_allows_pauses_only_while_they_fit(scheduler, runtime, elapsed):
    def pauses():
        deadline = Deadline(3, runtime, spent=1)
        assert not deadline.pause(retry_after=2)
        return sum(iter(deadline.pause, False)), elapsed()

    outcome = runtime.background(pauses, "test")
    scheduler.run(9)
    count, ended_at = outcome.result(0)
    assert count >= 5
    assert 1.5 <= ended_at < 2


def test_every_user_finds_a_thread_however_much_the_others_have_queued(scheduler, runtime):
    workers, running = Workers("test", 96, runtime), []
    for user in "abcd":
        for _ in range(1000):
            workers.submit(lambda user=user: running.append(user) or runtime.sleep(FOR_EVER), user)
        scheduler.run()
    assert [running.count(user) for user in "abcd"] == [64, 22, 7, 2]
    assert len(scheduler.tasks) == 95


def test_users_and_their_lanes_take_turns(scheduler, runtime):
    workers, order = Workers("test", 1, runtime), []
    for user, lane in ["a1"] * 4 + ["a2"] * 2 + ["b1"] * 2:
        workers.submit(lambda name=user + lane: order.append(name), user, lane)
    scheduler.run()
    assert order == ["a1", "a1", "b1", "a2", "b1", "a1", "a2", "a1"]


def test_lane_that_hangs_holds_only_its_own_threads(scheduler, runtime):
    workers, other = Workers("test", 8, runtime, per_lane=2), Future()
    for _ in range(100):
        workers.submit(lambda: runtime.sleep(FOR_EVER), "a", 1)
    workers.submit(lambda: other.set_result(workers.busy), "a", 2)
    scheduler.run()
    assert other.result(0) == 3


def test_workers_survive_a_bug_and_end_when_idle(scheduler, runtime, caplog):
    workers, ran = Workers("test", 1, runtime), []
    workers.submit(lambda: 1 / 0)
    workers.submit(lambda: ran.append(1))
    scheduler.run(61)
    assert (ran, scheduler.tasks) == ([1], [])
    assert "ZeroDivisionError" in caplog.text


def test_work_goes_on_while_no_thread_can_start(scheduler, runtime, monkeypatch, caplog):
    workers, ran = Workers("test", 4, runtime), []
    with monkeypatch.context() as patch:
        refuse_threads(runtime, patch)
        for number in range(10):
            scheduler.start(0, "caller", lambda n=number: workers.submit(lambda: ran.append(n)))
            scheduler.run(0.001)
    assert ran == list(range(10))
    assert "raise the limit of tasks" in caplog.text
    for _ in range(4):
        workers.submit(lambda: runtime.sleep(FOR_EVER))
    scheduler.run()
    assert len(scheduler.tasks) == 4


@pytest.fixture
def retries(runtime, elapsed):
    """A queue whose items are tuples of the delays that they ask for."""
    tries = []

    async def attempt(delays):
        tries.append((delays, elapsed()))
        return next(iter(delays[sum(item == delays for item, _ in tries) - 1 :]), None)

    queue = WorkQueue(attempt, runtime)
    return queue, tries


def test_item_is_queued_once_and_tried_after_each_delay(scheduler, retries):
    queue, tries = retries
    for _ in range(2):
        queue.add((5, 2))
    scheduler.run(1)
    assert not tries
    queue.start()
    queue.add((1,))
    scheduler.run(20)
    assert sorted(tries) == [((1,), 1), ((1,), 2), ((5, 2), 1), ((5, 2), 6), ((5, 2), 8)]
    assert len(queue) == 0


def test_item_that_is_added_during_its_turn_gets_one_more_at_the_earliest_time(
    scheduler, runtime, elapsed
):
    turns, gate = [], Future()

    async def work(_):
        turns.append(elapsed())
        await done(gate)

    (queue := WorkQueue(work, runtime)).start()
    for delay in 0, 9, 3, 5:
        queue.add("item", delay)
    scheduler.run(4)
    gate.set_result(None)
    scheduler.run(20)
    assert (turns, len(queue)) == ([0, 4], 0)


def test_coroutine_holds_a_thread_only_from_its_turn_until_its_next_wait(scheduler, runtime):
    workers, gate = Workers("test", 1, runtime), Future()

    async def work(number):
        await workers.turn()
        runtime.sleep(1)
        return number / (await done(gate)).result()

    outcomes = [start(work(number)) for number in range(3)]
    scheduler.run(3)
    assert (workers.busy, any(outcome.done() for outcome in outcomes)) == (0, False)
    gate.set_result(2)
    assert [outcome.result(0) for outcome in outcomes] == [0, 0.5, 1]


def test_hurried_item_is_tried_now_and_not_again_at_its_old_time(scheduler, retries):
    queue, tries = retries
    queue.start()
    queue.add((10, 100))
    scheduler.run(1)
    queue.hurry((10, 100))
    queue.hurry("never added")
    scheduler.run(50)
    assert [at for _, at in tries] == [0, 1]


@pytest.mark.parametrize(("delays", "left", "ended_at"), [((100,), 0, 1), ((100, 100), 1, 6)])
def test_stop_tries_everything_once_more_within_its_time(
    scheduler, runtime, retries, elapsed, delays, left, ended_at
):
    queue, tries = retries
    queue.start()
    queue.add(delays)
    scheduler.run(1)
    stopped = runtime.background(lambda: queue.stop(5) or elapsed(), "stop")
    scheduler.run(1000)
    assert (len(tries), len(queue), stopped.result(0), scheduler.tasks) == (2, left, ended_at, [])
