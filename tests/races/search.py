"""Runs many schedules."""

from collections import Counter
from inspect import getmembers

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import RULE_MARKER, run_state_machine_as_test

from tests.races.mix_ups import SiteWithMixUps

_ALWAYS = "launch_step", "sweep", "pass_time", "go_on"


def search(schedules, *, seed_number=0, only=None, mixed=False, moves=None, tally=None):
    """Raises Violation, or returns counts of what happened, which it adds to any `tally`.

    With `only`, just that invariant is checked, and no time goes into shortening the schedule.
    With `mixed`, jobs' quotas differ, rules are reloaded, and `pool_share` is tight.
    With `moves`, it makes only those and a few basic ones, and so finds what they lead to sooner.
    """
    tally = Counter() if tally is None else tally
    options = settings(
        max_examples=schedules,
        stateful_step_count=50,
        database=None,
        deadline=None,
        phases=[Phase.generate, *([] if only else [Phase.shrink])],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    kind = _limited_to({*moves, *_ALWAYS}) if moves else SiteWithMixUps
    site = seed(seed_number)(lambda: kind(tally, only, mixed))
    run_state_machine_as_test(site, settings=options)
    return tally


def _limited_to(moves):
    """The other rules become plain methods, which the chosen ones may still call."""
    rules = dict(getmembers(SiteWithMixUps, lambda member: hasattr(member, RULE_MARKER)))
    assert moves <= rules.keys()
    plain = {name: getattr(rules[name], RULE_MARKER).function for name in rules.keys() - moves}
    return type("Site", (SiteWithMixUps,), plain)
