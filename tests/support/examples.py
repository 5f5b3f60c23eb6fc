"""Settings under which Hypothesis gives the same result on any machine."""

from hypothesis import HealthCheck, settings

REPEATABLE = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
