"""The whole `slingshot-admin cleanup` process, against the replay's sweep."""

from functools import partial

from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.replay import Replay

_DELAY_MS = 5
_FEWER_CONNECTIONS = 4


def names_of(cluster_name, jobs):
    return [f"{cluster_name}-{job}" for job in jobs]


def checked_cleanup(rig, sim, config, env, orphans, live=()):
    """Plants these records, and times the process that must delete exactly the orphans."""
    sim.forget()
    sim.plant_many([*orphans, *live])
    sim.reset_stats()
    timed = rig.cleanup(config, env)
    expect("records wrongly kept or deleted", len(sim.jobs().keys() ^ set(live)), 0)
    expect("DELETEs", sim.stats()["requests"].get("DELETE"), len(orphans))
    expect("lines that cleanup printed", len(timed.stdout.splitlines()), len(orphans))
    return timed


def against_replay(rig):
    """the cleanup command on 1,000 orphans, against the replay"""
    count = rig.size(1000, 30)
    cluster, sim = rig.cluster().issue_ids(count), rig.simulator(delay_ms=_DELAY_MS)
    orphans = names_of(cluster.name, range(1, count + 1))
    config, replay, peaks = rig.config(sim), Replay(sim), []

    def cleanup(version, config):
        ms = checked_cleanup(rig.versions[version], sim, config, cluster.env, orphans).ms
        if version == "ours":
            peaks.append(sim.stats()["peak_connections"])
        return ms

    def series(version):
        return [cleanup(version, config) for _ in range(rig.size(4, 1))]

    def replayed():
        sim.plant_many(orphans)
        return [replay.sweep(len(orphans))]

    for version in rig.versions:  # also warms up
        cleanup(version, rig.config(sim, fm_connections=_FEWER_CONNECTIONS))
    configured_peak = peaks.pop()
    arms = {version: partial(series, version) for version in rig.versions} | {"replay": replayed}
    times = interleave(arms, rig.size(3, 1), 60)
    speedup, figures = ratio(times["replay"], times["ours"]), summaries(times)
    released = ratio(times["replay"], times["released"])
    yield Row(
        "sweep",
        f"the whole cleanup process, {len(orphans):,} orphans, FM at {_DELAY_MS} ms",
        "at least 20 times faster than the replay, on at most 16 connections, or as configured",
        speedup.value >= 20 and max(peaks) <= 16 and configured_peak <= _FEWER_CONNECTIONS,
        [
            f"{speedup:.1f} times faster, released {released:.1f} times",
            *lines_of(figures),
            f"{max(peaks)} connections at once; "
            f"{configured_peak} with fm_connections={_FEWER_CONNECTIONS}",
        ],
        {
            "orphans": len(orphans),
            "fm_delay_ms": _DELAY_MS,
            "ms": figures,
            "speedup": speedup._asdict(),
            "released_speedup": released._asdict(),
            "peak_connections": {"default": max(peaks), _FEWER_CONNECTIONS: configured_peak},
        },
    )
