"""How long to wait before trying again."""

from slingshot.concurrency.runtime import SYSTEM, Runtime


def delay_after(
    failures: int,
    cap: float,
    retry_after: float = 0,
    runtime: Runtime = SYSTEM,
    first: float = 0.25,
) -> float:
    """Seconds until the next try: doubling, capped and jittered, or as the server asked."""
    ceiling, jitter = min(cap, first * 2 ** min(failures - 1, 20)), runtime.random.uniform
    return max(ceiling * jitter(0.5, 1), retry_after * jitter(1, 1.1))


def short_delay_after(failures: int, runtime: Runtime, retry_after: float = 0) -> float:
    """For when a step is waiting: about ten tries fit into srun's three seconds."""
    return delay_after(failures, 0.5, retry_after, runtime, first=0.025)
