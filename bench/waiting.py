"""What steps cost while they wait in the daemon's line, and how it serves them afterwards."""

import os
import time
from pathlib import Path
from statistics import median

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.tools import NO_SWEEPS, requests_to
from tests.support.fake_slurm import FakeJob

_DELAY_MS = 20
_LEASED_JOB = 1
_ARRIVAL_MS = 20  # between two steps. The group `burst` has jobs that come at once
_PAUSE_MS = 5  # between the leased job's requests
_HOLD_SECONDS = 30  # every client asks anew once in this time, which is part of the cost
_FEW = 0.1  # of the number of steps: what is below this is no cost for each of them


def many_steps(rig):
    """1,000 steps that wait for the FM, or for room in the pool"""
    count, slurm = rig.size(1000, 10), rig.fake_slurm()
    jobs = range(_LEASED_JOB + 1, _LEASED_JOB + 1 + count)
    slurm.put(FakeJob(job) for job in (_LEASED_JOB, *jobs))
    driver = Driver(rig, slurm.cluster)

    def start(**options):
        sim = rig.simulator(delay_ms=_DELAY_MS, **options)
        daemon = rig.daemon(sim, slurm.env, cleanup_period=NO_SWEEPS)
        driver.run("grant", daemon.address.port, [_LEASED_JOB], 1)
        return sim, daemon

    sim, daemon = start()
    costs = {"none": _cost(daemon, sim, slurm, rig.size(10, 0.5))}
    sim.add_fault("status", status=503)
    with driver.waiting(daemon, jobs, _ARRIVAL_MS) as served:
        costs["waiting"] = _cost(daemon, sim, slurm, rig.size(_HOLD_SECONDS, 1.5))
        sim.reset_stats()
        slurm.reset_queries()
        recovered_ms = time.monotonic() * 1000
        sim.clear_faults()
        times = served()
    expect("records", sim.stats()["records"], count + 1)
    yield _cost_row(count, costs)
    yield _recovery_row(times, recovered_ms, sim.stats(), slurm.queries().total())
    daemon.stop()

    _, daemon = start(pool=4)  # which the leased job fills
    yield _leased_job_row(rig, driver, daemon, jobs)


def _cost(daemon, sim, slurm, seconds):
    def cpu_seconds():
        """With its children's, such as squeue."""
        fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    sim.reset_stats()
    slurm.reset_queries()
    began, cpu = time.monotonic(), cpu_seconds()
    time.sleep(seconds)
    seconds = time.monotonic() - began
    return {
        "share_of_a_core": (cpu_seconds() - cpu) / seconds,
        "fm_requests_per_second": sum(requests_to(sim).values()) / seconds,
        "slurm_queries_per_second": slurm.queries().total() / seconds,
        "threads": len(os.listdir(f"/proc/{daemon.process.pid}/task")),
        "resident_mib": daemon.resident_mib(),
    }


def _cost_row(count, costs):
    none, waiting = costs["none"], costs["waiting"]
    kib_each = (waiting["resident_mib"] - none["resident_mib"]) * 1024 / count
    rates = waiting["fm_requests_per_second"], waiting["slurm_queries_per_second"]
    return Row(
        "waiting_cost",
        f"steps of {count:,} jobs wait while the FM answers 503, Slurm's answers generated",
        "no thread for each, and at most 5 requests a second to the FM and to Slurm",
        waiting["threads"] - none["threads"] < _FEW * count and max(rates) <= 5,
        [
            f"{waiting['resident_mib'] / none['resident_mib']:.2f} times the memory of none "
            f"waiting, {kib_each:.1f} KiB a step",
            *(
                f"{arm}: {cost['threads']} threads, {cost['resident_mib']:.1f} MiB, "
                f"{cost['share_of_a_core']:.1%} of a core, {cost['fm_requests_per_second']:.1f} FM "
                f"requests and {cost['slurm_queries_per_second']:.1f} Slurm queries a second"
                for arm, cost in costs.items()
            ),
        ],
        {"steps": count, "kib_each": kib_each, **costs},
    )


def _recovery_row(times, recovered_ms, stats, queries):
    count, served = len(times), [ended for _, ended in sorted(times)]
    order = sorted(range(count), key=served.__getitem__)
    moved = [abs(place - began) for place, began in enumerate(order)]
    first, last = min(served) - recovered_ms, max(served) - recovered_ms
    in_turn = count * 2 * _DELAY_MS  # a GET and a POST for each, one after the other
    peak, requests = stats["peak_in_flight"], sum(stats["requests"].values())
    return Row(
        "waiting_recovery",
        f"the FM comes back to those steps, at {_DELAY_MS} ms",
        f"all granted, under {_FEW:.0%} of them at the FM at once, none that far from its place",
        max(peak, *moved) < _FEW * count,
        [
            f"at most {peak} requests in flight at the FM",
            f"the first served after {first / 1000:.1f} s and all after {last / 1000:.1f} s, "
            f"{last / in_turn:.2f} of two round trips each in turn",
            f"places from the order of waiting: median {median(moved):g}, at most {max(moved)}",
            f"{requests / count:.2f} FM requests and {queries / count:.2f} Slurm queries a step",
        ],
        {
            "peak_in_flight": peak,
            "ms": {"first": first, "all": last},
            "ratio": last / in_turn,
            "places_moved": {"median": median(moved), "max": max(moved)},
            "fm_requests": requests,
            "slurm_queries": queries,
        },
    )


def _leased_job_row(rig, driver, daemon, jobs):
    def alone():
        load = driver.run("grant", daemon.address.port, [_LEASED_JOB], rig.size(500, 5), _PAUSE_MS)
        return load.round_trips_ms

    def beside_them():
        with driver.waiting(daemon, jobs, _ARRIVAL_MS):
            return alone()

    times = interleave({"none": alone, "waiting": beside_them}, rig.size(8, 1), 150)
    slower, figures = ratio(times["waiting"], times["none"]), summaries(times)
    p95 = figures["waiting"]["p95"] / figures["none"]["p95"]
    return Row(
        "waiting_leased_job",
        f"a leased job, asking every {_PAUSE_MS} ms while {len(jobs):,} steps wait for room",
        "no slower than with none waiting (the interval reaches 1.1)",
        slower.low <= 1.1,
        [f"median {slower:.2f} times that with none waiting, p95 {p95:.2f}", *lines_of(figures)],
        {"ms": figures, "ratio": slower._asdict(), "p95_ratio": p95},
    )
