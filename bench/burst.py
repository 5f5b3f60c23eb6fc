"""Many jobs ask for their first grant at once, while a job that has a lease keeps asking."""

from collections import Counter
from functools import partial

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.sweep import names_of
from bench.tools import NO_SWEEPS, most_confirmations
from tests.support.fake_slurm import FakeJob

_DELAY_MS = 50
_WAIT_MS = 3000  # the plugin's default, which the driver asks for
_LEASED_JOB = 1
# Between the leased job's requests, which would otherwise be much of the load themselves.
# Requests to the echo server get the same pause.
_PAUSE_MS = 5


def many_jobs(rig):
    """750 jobs asking at once, and a leased job meanwhile"""
    count, slurm, sim = rig.size(750, 30), rig.fake_slurm(), rig.simulator(delay_ms=_DELAY_MS)
    jobs = range(_LEASED_JOB + 1, _LEASED_JOB + 1 + count)
    slurm.put(FakeJob(job) for job in (_LEASED_JOB, *jobs))
    driver, (floor_port, _) = Driver(rig, slurm.cluster), rig.floor()
    bursts = {version: [] for version in rig.versions}

    def burst(version):
        """A new daemon each time, so that it has to open its connections to the FM."""
        sim.forget()
        daemon = rig.versions[version].daemon(sim, slurm.env, cleanup_period=NO_SWEEPS)
        driver.run("grant", daemon.address.port, [_LEASED_JOB], 10)
        sim.clear_requests()
        sim.reset_stats()
        slurm.reset_queries()
        load = driver.run("burst", daemon.address.port, [_LEASED_JOB], count, _PAUSE_MS)
        daemon.stop()
        posts = Counter(r["body"]["jobID"] for r in sim.requests() if r["method"] == "POST")
        registered = len(sim.jobs().keys() & set(names_of(slurm.cluster, jobs)))
        granted = count - len(load.refusals)
        expect("grants without a record", max(granted - registered, 0), 0)
        leased = f"/{slurm.cluster}-{_LEASED_JOB}"
        lookups = sum(r["path"].endswith(leased) for r in sim.requests())
        surplus = max(lookups - most_confirmations(load.elapsed_ms), 0)
        expect("FM requests for the leased job, beyond its confirmations", surplus, 0)
        bursts[version].append(
            {
                "ms": load.elapsed_ms,
                "granted": granted,
                "registered": registered,
                "posted_twice": sum(times > 1 for times in posts.values()),
                "slurm_queries": slurm.queries().total(),
                "fm_connections": sim.stats()["peak_connections"],
                "confirmations": lookups,
                "first_refusal": load.refusals[0] if load.refusals else None,
            }
        )
        return load.round_trips_ms

    def floor():
        probes = rig.size(100, 5)
        return driver.run("grant", floor_port, [_LEASED_JOB], probes, _PAUSE_MS).round_trips_ms

    arms = {"idle_floor": floor} | {version: partial(burst, version) for version in bursts}
    times = interleave(arms, rig.size(8, 1, 6), 50)
    yield _burst_row(count, bursts)
    yield _leased_job_row(times, bursts)


def _burst_row(count, by_version):
    bursts = by_version["ours"]
    worst = {key: min(burst[key] for burst in bursts) for key in ("granted", "registered")}
    for key in "ms", "posted_twice", "slurm_queries", "fm_connections":
        worst[key] = max(burst[key] for burst in bursts)
    figures = summaries({arm: [[one["ms"]] for one in each] for arm, each in by_version.items()})
    # The daemon counts its wait from reading a request; srun counts from sending it.
    late = worst["ms"] > _WAIT_MS
    return Row(
        "burst",
        f"{count} jobs asking at once, FM at {_DELAY_MS} ms, Slurm's answers generated",
        "all granted within 3 s, one POST each, at most one Slurm query for 5 jobs",
        worst["granted"] == worst["registered"] == count
        and not late
        and not worst["posted_twice"]
        and worst["slurm_queries"] <= count / 5,
        [
            f"at worst {worst['granted']} granted, {worst['registered']} registered, "
            f"{worst['posted_twice']} twice",
            *(["the last answers came after srun would have given up"] if late else []),
            f"at most {worst['slurm_queries']} Slurm queries, "
            f"{worst['fm_connections']} FM connections",
            "until the last answer:",
            *lines_of(figures),
        ],
        {"jobs": count, "ms": figures, "worst": worst, "bursts": bursts},
    )


def _leased_job_row(times, bursts):
    figures = summaries(times)
    floor = figures["idle_floor"]["median"]
    slower = {arm: ratio(times[arm], times["idle_floor"]) for arm in bursts}
    p95 = {arm: figures[arm]["p95"] / floor for arm in bursts}

    def share_stalled(arm):
        """A long stall is a single sample, so percentiles alone would hide it."""
        stalled_ms = sum(ms for burst in times[arm] for ms in burst if ms >= 10 * floor)
        return min(stalled_ms / sum(burst["ms"] for burst in bursts[arm]), 1)

    stalled = {arm: share_stalled(arm) for arm in bursts}
    return Row(
        "burst_leased_job",
        f"a leased job, asking every {_PAUSE_MS} ms throughout that burst",
        "p95 within 10 times the idle floor, and within that for most of the time",
        p95["ours"] <= 10 and stalled["ours"] < 0.5,
        [
            *(
                f"{arm}: p95 {p95[arm]:.1f} times the floor, median {slower[arm]:.1f}"
                for arm in p95
            ),
            *lines_of(figures),
            *(
                f"{arm}: longest {figures[arm]['max']:.0f} ms; answers over the target fill "
                f"{share:.0%} of the burst"
                for arm, share in stalled.items()
            ),
        ],
        {
            "ms": figures,
            "ratio": {arm: value._asdict() for arm, value in slower.items()},
            "p95_ratio": p95,
            "share_of_time_stalled": stalled,
        },
    )
