"""A step whose job has been quiet, so that its lease must be confirmed before it is answered.

Many jobs are quiet at once, and each then gives one sample to every arm. No sweeps run, since a
sweep's GET would confirm the leases.
"""

import time
from collections import Counter
from functools import partial

from bench.launch import Launcher
from bench.measure import Row, estimate, interleave, lines_of, summaries
from bench.replay import Replay
from bench.tools import FRESH_SECONDS, NO_SWEEPS, allocate, expect_soon, wait_for_patches

DELAY_MS = 20


def quiet_seconds(rig):
    return rig.size(60, FRESH_SECONDS + 0.5)


def methods_for(sim, name):
    """Counts the requests for one record, its POST among them."""
    ours = (r for r in sim.requests() if r["path"].endswith(f"/{name}") or r["method"] == "POST")
    return dict(Counter(request["method"] for request in ours))


def later_step(rig):
    """a later step after a minute of quiet, with the FM at 20 ms"""
    launcher = Launcher(rig)
    cluster, seconds = launcher.cluster, quiet_seconds(rig)
    jobs = [allocate(cluster) for _ in range(rig.size(60, 2))]
    sims = {version: rig.simulator(delay_ms=DELAY_MS) for version in rig.versions}
    for version, sim in sims.items():
        launcher.start_daemon(version, sim, cleanup_period=NO_SWEEPS)
        launcher.plug(version)
        for job in jobs:
            launcher.check_variables(job, granted=True)
        wait_for_patches(sim, len(jobs))
    replay_sim = rig.simulator(delay_ms=DELAY_MS)
    round_trip = rig.enter(Replay(replay_sim).kept_connection())
    time.sleep(seconds)

    def granted(version, unused):
        sim, job = sims[version], next(unused)
        launcher.plug(version)
        sim.clear_requests()
        sim.reset_stats()
        ms = launcher.step(job)
        wait_for_patches(sim, 1)
        sent = partial(methods_for, sim, f"{cluster.name}-{job}")
        # Ours confirms the lease, and reads the record's use. The release does neither.
        wanted = {"GET": 2, "PATCH": 1} if version == "ours" else {"PATCH": 1}
        expect_soon(f"FM requests for a quiet job's step, {version}", sent, wanted)
        return [ms]

    def bare(unused):
        launcher.unplug()
        return [launcher.step(next(unused))]

    arms = {version: partial(granted, version, iter(jobs)) for version in sims}
    arms |= {"no_plugin": partial(bare, iter(jobs)), "round_trip": lambda: [round_trip()]}
    yield _row(interleave(arms, len(jobs), 60), seconds)


def _row(times, seconds):
    ours, released, bare = times["ours"], times["released"], times["no_plugin"]
    more = estimate(lambda new, old, trip: (new - old) / trip, ours, released, times["round_trip"])
    added = {arm: estimate(lambda a, b: a - b, times[arm], bare) for arm in ("ours", "released")}
    figures = summaries(times)
    return Row(
        "quiet_step",
        f"srun -N2 true, a later step after {seconds:g} s of quiet, FM at {DELAY_MS} ms",
        "at most one round trip to the FM more than the release (the interval reaches 1)",
        more.low <= 1,
        [
            f"{more:.2f} round trips more than the release",
            f"ours adds {added['ours']:.1f} ms, released {added['released']:.1f} ms",
            *lines_of(figures),
            "one confirming GET for each of our steps",
        ],
        {
            "quiet_seconds": seconds,
            "ms": figures,
            "round_trips_more": more._asdict(),
            "added_ms": {arm: value._asdict() for arm, value in added.items()},
        },
    )
