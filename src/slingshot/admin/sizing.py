"""The one piece of advice on a job's quota, which docs/policy.md puts into words."""

from collections.abc import Callable

# HPE says that systems of 32 or more nodes typically use fewer than 16 addresses a job.
TYPICAL_MAX_ADDRS = 15
SPARE_SHARE = 0.2


def advised_quota(nodes: int, pool: int, largest_within: Callable[[int], int | None]) -> int | None:
    """For jobs of `nodes` or more, which must outnumber their addresses: each needs a root.

    `largest_within` gives the largest quota with which they all fit in so many addresses. If that
    is 0 or None, so is the advice.
    """
    fits = largest_within(pool - int(pool * SPARE_SHARE))
    return fits and min(fits, TYPICAL_MAX_ADDRS, nodes - 1)
