"""Grants and releases as fast as several clients can send them.

The verdict is on requests a second, the floor's own unit: one connection and one credential.
That is the kinder reading, since a release gets no reply and so needs two MUNGE operations, not
four; but it also costs a PATCH, whose server shares our cores. Pairs a second are given too. A
pair needs one and a half times an echo's MUNGE work before any PATCH is sent.
"""

import os
import time
from functools import partial
from pathlib import Path
from statistics import median

from bench.driver import Driver
from bench.measure import Row, expect, interleave, ratio, summaries
from bench.tools import (
    COMMAND_SECONDS,
    NO_SWEEPS,
    allocate,
    most_confirmations,
    most_readings,
    peak_mb,
    requests_to,
)

_CLIENTS = 4
_POLL_SECONDS = 0.01


def rate(rig):
    """the sustained rate of grants and releases, and the daemon's memory"""
    cluster, (floor_port, floor_pid) = rig.cluster(), rig.floor()
    driver, jobs = Driver(rig, cluster.name), [allocate(cluster) for _ in range(_CLIENTS)]
    sims = {version: rig.simulator() for version in rig.versions}
    daemons = {
        version: rig.versions[version].daemon(sim, cluster.env, cleanup_period=NO_SWEEPS)
        for version, sim in sims.items()
    }
    for version, daemon in daemons.items():
        driver.run("pair", daemon.address.port, jobs, 1)  # takes the leases
        _drain(daemon, sims[version], len(jobs))
    # A round stays below the limit on a user's queued releases, past which they are dropped.
    steps = rig.size(1000, 10)
    pairs = steps * _CLIENTS
    cpu = {arm: [] for arm in ("floor", *sims)}

    def measured(arm, pids, work):
        before = {name: _cpu_ms(pid) for name, pid in pids.items()}
        load, ms = work()
        used = {name: _cpu_ms(pid) - before[name] for name, pid in pids.items()}
        cpu[arm].append(used | {"driver": load.cpu_ms})
        return [2 * pairs / ms * 1000]

    def echoes():
        load = driver.run("grant", floor_port, jobs, 2 * steps)
        return load, load.elapsed_ms

    def grants_and_releases(version):
        sim, daemon = sims[version], daemons[version]
        sim.reset_stats()
        load = driver.run("pair", daemon.address.port, jobs, steps)
        ms = load.elapsed_ms + _drain(daemon, sim, pairs)
        sent = requests_to(sim)
        allowed = _CLIENTS * (most_confirmations(ms) + most_readings(ms))
        expect("GETs beyond confirmations and readings", max(sent.pop("GET", 0) - allowed, 0), 0)
        expect("other FM requests", sent, {"PATCH": pairs})
        drains[version].append(ms - load.elapsed_ms)
        return load, ms

    drains = {version: [] for version in sims}
    floor = {"server": floor_pid, "munged": rig.munged.pid}
    arms = {"floor": partial(measured, "floor", floor, echoes)}
    for version, sim in sims.items():
        pids = {"daemon": daemons[version].process.pid, "munged": rig.munged.pid, "FM": sim.pid}
        arms[version] = partial(measured, version, pids, partial(grants_and_releases, version))
    rates = interleave(arms, rig.size(6, 2), rig.size(60, 60, 40))
    peaks = {version: peak_mb(daemon.process.pid) for version, daemon in daemons.items()}
    yield _row(rates, cpu, pairs, {arm: median(ms) for arm, ms in drains.items()}, peaks)


def _row(rates, cpu, pairs, drain_ms, resident_mb):
    share, figures = ratio(rates["ours"], rates["floor"]), summaries(rates)
    released = ratio(rates["released"], rates["floor"])
    ours, floor = figures["ours"]["median"], figures["floor"]["median"]
    cpu_us = {
        label: {name: median(run[name] for run in runs) * 1000 / count for name in runs[0]}
        for label, runs, count in (
            ("pair", cpu["ours"], pairs),
            ("released pair", cpu["released"], pairs),
            ("echo", cpu["floor"], 2 * pairs),
        )
    }
    return Row(
        "sustained",
        f"sustained grant and release, {_CLIENTS} clients, until the FM has every PATCH",
        "requests/s at least 0.7 of the floor's, under 100 MB resident",
        share.value >= 0.7 and resident_mb["ours"] < 100,
        [
            f"{ours:,.0f} requests/s, {share:.2f} of the floor's {floor:,.0f}",
            f"released: {released:.2f} of the floor's",
            f"{ours / 2:,.0f} pairs/s, {share.value / 2:.2f} of the floor's requests/s",
            "peak {ours:.0f} MB resident, released {released:.0f} MB".format(**resident_mb),
            *(
                f"CPU us per {label}: " + ", ".join(f"{name} {us:.0f}" for name, us in used.items())
                for label, used in cpu_us.items()
            ),
        ],
        {
            "clients": _CLIENTS,
            "pairs_per_round": pairs,
            "requests_per_second": figures,
            "pairs_per_second": ours / 2,
            "ratio": {"requests": share._asdict(), "pairs": share.value / 2},
            "released_ratio": released._asdict(),
            "drain_ms": drain_ms,
            "cpu_us_per": cpu_us,
            "peak_mb": resident_mb,
        },
    )


def _drain(daemon, sim, patches):
    """Milliseconds until the work is done. `wait_for` backs off, which is too coarse for this."""
    started = time.monotonic()
    while requests_to(sim).get("PATCH", 0) < patches or daemon.status()["queued_releases"]:
        if time.monotonic() - started > COMMAND_SECONDS:
            expect("PATCHes", requests_to(sim).get("PATCH", 0), patches)
            expect("queued releases", daemon.status()["queued_releases"], 0)
        time.sleep(_POLL_SECONDS)
    return (time.monotonic() - started) * 1000


def _cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")
