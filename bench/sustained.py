"""Grants and releases as fast as several clients can send them.

The verdict is on requests a second, the floor's own unit: one connection and one credential.
That is the kinder reading, since a release gets no reply and so needs two MUNGE operations, not
four; but it also costs a PATCH, whose server shares our cores. Pairs a second are given too. A
pair needs one and a half times an echo's MUNGE work before any PATCH is sent.
"""

import os
import time
from pathlib import Path
from statistics import median

from bench.driver import Driver
from bench.measure import Row, expect, interleave, ratio, summaries
from bench.tools import COMMAND_SECONDS, NO_SWEEPS, allocate, peak_mb, requests_to

_CLIENTS = 4
_POLL_SECONDS = 0.01


def rate(rig):
    """the sustained rate of grants and releases, and the daemon's memory"""
    cluster, sim = rig.cluster(), rig.simulator()
    daemon = rig.daemon(sim, cluster.env, cleanup_period=NO_SWEEPS)
    (floor_port, floor_pid), driver = rig.floor(), Driver(rig, cluster.name)
    jobs = [allocate(cluster) for _ in range(_CLIENTS)]
    driver.run("pair", daemon.address.port, jobs, 1)  # takes the leases
    _drain(daemon, sim, len(jobs))
    # A round stays below the limit on a user's queued releases, past which they are dropped.
    steps = rig.size(1000, 10)
    pairs = steps * _CLIENTS
    cpu = {"floor": [], "ours": []}

    def measured(arm, pids, work):
        before = {name: _cpu_ms(pid) for name, pid in pids.items()}
        load, ms = work()
        used = {name: _cpu_ms(pid) - before[name] for name, pid in pids.items()}
        cpu[arm].append(used | {"driver": load.cpu_ms})
        return [2 * pairs / ms * 1000]

    def echoes():
        load = driver.run("grant", floor_port, jobs, 2 * steps)
        return load, load.elapsed_ms

    def grants_and_releases():
        sim.reset_stats()
        load = driver.run("pair", daemon.address.port, jobs, steps)
        ms = load.elapsed_ms + _drain(daemon, sim, pairs)
        expect("FM requests", requests_to(sim), {"PATCH": pairs})
        drains.append(ms - load.elapsed_ms)
        return load, ms

    drains = []
    ours = {"daemon": daemon.process.pid, "munged": rig.munged.pid, "simulator": sim.pid}
    floor = {"server": floor_pid, "munged": rig.munged.pid}
    arms = {
        "floor": lambda: measured("floor", floor, echoes),
        "ours": lambda: measured("ours", ours, grants_and_releases),
    }
    rates = interleave(arms, rig.size(6, 2), 35)
    yield _row(rates, cpu, pairs, median(drains), peak_mb(daemon.process.pid))


def _row(rates, cpu, pairs, drain_ms, resident_mb):
    share, figures = ratio(rates["ours"], rates["floor"]), summaries(rates)
    ours, floor = figures["ours"]["median"], figures["floor"]["median"]
    cpu_us = {
        label: {name: median(run[name] for run in runs) * 1000 / count for name in runs[0]}
        for label, runs, count in (("pair", cpu["ours"], pairs), ("echo", cpu["floor"], 2 * pairs))
    }
    return Row(
        "sustained",
        f"sustained grant and release, {_CLIENTS} clients, until the FM has every PATCH",
        "requests/s at least half the floor's, under 100 MB resident",
        share.value >= 0.5 and resident_mb < 100,
        [
            f"{ours:,.0f} requests/s, {share:.2f} of the floor's {floor:,.0f}",
            f"{ours / 2:,.0f} pairs/s, {share.value / 2:.2f} of the floor's requests/s",
            f"peak {resident_mb:.0f} MB resident",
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
