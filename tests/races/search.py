"""Runs many schedules."""

from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.races.mix_ups import SiteWithMixUps


def search(schedules, *, seed_number=0, only=None, mixed=False, tally=None):
    """Raises Violation, or returns counts of what happened, which it adds to any `tally`.

    With `only`, just that invariant is checked, and no time goes into shortening the schedule.
    With `mixed`, jobs' quotas differ, rules are reloaded, and `pool_share` is tight.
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
    site = seed(seed_number)(lambda: SiteWithMixUps(tally, only, mixed))
    run_state_machine_as_test(site, settings=options)
    return tally
