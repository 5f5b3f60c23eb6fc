"""How the benchmark orders its measurements and sums them up."""

from collections import Counter
from functools import partial

import pytest

from bench.measure import interleave, overhead, summary


def test_every_arm_takes_every_place_in_a_round_equally_often():
    calls = []
    interleave({name: partial(calls.append, name) for name in "abc"}, 6, float("inf"))
    places = Counter((index % 3, name) for index, name in enumerate(calls))
    assert places == {(place, name): 2 for place in range(3) for name in "abc"}


def test_the_interval_keeps_rounds_paired_and_shows_noise():
    drifting = [[10.0 * number] for number in range(1, 21)]
    assert overhead([[ms * 1.1] for (ms,) in drifting], drifting) == pytest.approx([0.1] * 3)
    unrelated = overhead(drifting[::-1], drifting)
    assert unrelated.low < unrelated.value == 0 < unrelated.high


def test_a_summary_pools_its_rounds():
    figures = summary([range(1, 51), range(51, 101)])
    assert figures == {"median": 50.5, "p95": 95, "max": 100, "samples": 100, "rounds": 2}
