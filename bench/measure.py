"""Interleaving, statistics, and the check that an arm did its work."""

import math
import random
import time
from itertools import chain
from statistics import median
from typing import NamedTuple

from slingshot.errors import SlingshotError

_RESAMPLES = 2000
_FEWEST_ROUNDS = 2


class WorkNotDone(SlingshotError):
    """An arm did not do what it is timed for, so its figures would mean nothing."""


class Row(NamedTuple):
    id: str
    work: str
    target: str
    met: bool | None  # None if the row has no target
    result: list[str]  # lines for people
    figures: dict


class Estimate(NamedTuple):
    """A value, and its 95% bootstrap interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec):
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def expect(what, found, wanted):
    if found != wanted:
        raise WorkNotDone(f"{what}: wanted {wanted!r}, found {found!r}")


def interleave(arms, rounds, seconds):
    """Calls every arm once a round, and returns each arm's results by round.

    The order rotates, and every other cycle is reversed, so that no arm always follows the same
    one. On a slow machine it stops after `seconds`.
    """
    names, results = list(arms), {name: [] for name in arms}
    deadline = time.monotonic() + seconds
    for number in range(rounds):
        if number >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        cycle, shift = divmod(number, len(names))
        order = names[shift:] + names[:shift]
        for name in order[::-1] if cycle % 2 else order:
            results[name].append(arms[name]())
    return results


def summary(rounds):
    """Statistics of all samples together. Each round is a list of samples."""
    ordered = sorted(chain.from_iterable(rounds))
    return {
        "median": median(ordered),
        "p95": _percentile(ordered, 0.95),
        "max": ordered[-1],
        "samples": len(ordered),
        "rounds": len(rounds),
    }


def estimate(statistic, *arms):
    """`statistic` of the arms' medians. Whole rounds are resampled, which keeps the pairing."""

    def of(picked):
        return statistic(*(median(chain.from_iterable(arm[i] for i in picked)) for arm in arms))

    rounds, chance = range(len(arms[0])), random.Random(0)
    values = sorted(of(chance.choices(rounds, k=len(rounds))) for _ in range(_RESAMPLES))
    return Estimate(of(rounds), _percentile(values, 0.025), _percentile(values, 0.975))


def ratio(arm, baseline):
    return estimate(lambda a, b: a / b, arm, baseline)


def overhead(arm, baseline):
    return estimate(lambda a, b: a / b - 1, arm, baseline)


def summaries(arms):
    return {name: summary(rounds) for name, rounds in arms.items()}


def lines_of(figures, unit="ms"):
    """One line for each arm of `summaries`."""

    def shown(value):
        return f"{value:,.{3 if value < 10 else 1 if value < 1000 else 0}f}"

    return [
        f"{name.replace('_', ' ')}: median {shown(arm['median'])} {unit}, "
        f"p95 {shown(arm['p95'])}, n={arm['samples']}"
        for name, arm in figures.items()
    ]


def _percentile(ordered, share):
    return ordered[math.ceil(share * len(ordered)) - 1]
