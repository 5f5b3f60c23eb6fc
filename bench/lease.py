"""The round trip of a grant from a lease, compared with a bare MUNGE echo."""

import time

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.tools import NO_SWEEPS, allocate, most_confirmations, requests_to


def round_trip(rig):
    """the round trip of a grant from a lease, against a bare MUNGE echo"""
    cluster, sim = rig.cluster(), rig.simulator()
    env, squeue_calls = rig.counting(cluster.env, "squeue")
    port = rig.daemon(sim, env, cleanup_period=NO_SWEEPS).address.port
    floor_port, _ = rig.floor()
    driver, jobs, count = Driver(rig, cluster.name), [allocate(cluster)], rig.size(100, 5)
    started = time.monotonic()
    reply_bytes = {
        "floor": driver.run("grant", floor_port, jobs, count).reply_bytes,
        "ours": driver.run("grant", port, jobs, count).reply_bytes,  # also takes the lease
    }
    expect("Slurm queries for the job's first grant", squeue_calls(), 1)
    sim.reset_stats()

    arms = {
        "floor": lambda: driver.run("grant", floor_port, jobs, count).round_trips_ms,
        "ours": lambda: driver.run("grant", port, jobs, count).round_trips_ms,
        "c_library": lambda: driver.run("library", port, jobs, count).round_trips_ms,
    }
    times = interleave(arms, rig.size(36, 2), 15)
    # These steps are never released, so the daemon checks for dead ones, at most once a second,
    # and has no word from the FM that would save it from confirming the lease.
    sent, seconds = requests_to(sim), time.monotonic() - started
    confirmations = most_confirmations(seconds * 1000)
    expect("GETs beyond those", max(sent.pop("GET", 0) - int(seconds) - confirmations, 0), 0)
    expect("other FM requests for grants from a lease", sent, {})
    expect("Slurm queries beyond the confirmations", max(squeue_calls() - 1 - confirmations, 0), 0)

    ratios = {arm: ratio(times[arm], times["floor"]) for arm in ("ours", "c_library")}
    figures = summaries(times)
    yield Row(
        "lease_round_trip",
        "a grant from a lease, round trip",
        "at most 2 times the floor, from the same client",
        ratios["ours"].value <= 2,
        [
            f"{ratios['ours']:.2f} times the floor",
            f"{ratios['c_library']:.2f} times through the C library",
            *lines_of(figures),
        ],
        {
            "ms": figures,
            "ratio": {arm: value._asdict() for arm, value in ratios.items()},
            "reply_bytes": reply_bytes,
        },
    )
