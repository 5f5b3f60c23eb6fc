"""Many jobs ask for their first grant at once, while a job that has a lease keeps asking."""

from collections import Counter

from bench.driver import Driver
from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.sweep import names_of
from bench.tools import NO_SWEEPS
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
    bursts = []

    def burst():
        """A new daemon each time, so that it has to open its connections to the FM."""
        sim.forget()
        daemon = rig.daemon(sim, slurm.env, cleanup_period=NO_SWEEPS)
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
        expect("FM requests for the leased job", lookups, 0)
        bursts.append(
            {
                "ms": load.elapsed_ms,
                "granted": granted,
                "registered": registered,
                "posted_twice": sum(times > 1 for times in posts.values()),
                "slurm_queries": slurm.queries().total(),
                "fm_connections": sim.stats()["peak_connections"],
                "first_refusal": load.refusals[0] if load.refusals else None,
            }
        )
        return load.round_trips_ms

    def floor():
        probes = rig.size(100, 5)
        return driver.run("grant", floor_port, [_LEASED_JOB], probes, _PAUSE_MS).round_trips_ms

    times = interleave({"idle_floor": floor, "leased_job": burst}, rig.size(5, 1), 25)
    yield _burst_row(count, bursts)
    yield _leased_job_row(times, bursts)


def _burst_row(count, bursts):
    worst = {key: min(burst[key] for burst in bursts) for key in ("granted", "registered")}
    for key in "ms", "posted_twice", "slurm_queries", "fm_connections":
        worst[key] = max(burst[key] for burst in bursts)
    figures = summaries({"until_the_last_answer": [[burst["ms"]] for burst in bursts]})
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
            *lines_of(figures),
        ],
        {"jobs": count, "ms": figures, "worst": worst, "bursts": bursts},
    )


def _leased_job_row(times, bursts):
    figures, slower = summaries(times), ratio(times["leased_job"], times["idle_floor"])
    floor, leased = figures["idle_floor"]["median"], figures["leased_job"]
    # A long stall is a single sample, so percentiles alone would hide it.
    stalled_ms = sum(ms for burst in times["leased_job"] for ms in burst if ms >= 10 * floor)
    stalled = min(stalled_ms / sum(burst["ms"] for burst in bursts), 1)
    return Row(
        "burst_leased_job",
        f"a leased job, asking every {_PAUSE_MS} ms throughout that burst",
        "p95 within 10 times the idle floor, and within that for most of the time",
        leased["p95"] <= 10 * floor and stalled < 0.5,
        [
            f"median {slower:.1f} times the floor, p95 {leased['p95'] / floor:.1f} times",
            *lines_of(figures),
            f"longest {leased['max']:.0f} ms; answers over the target fill {stalled:.0%} "
            "of the burst",
        ],
        {
            "ms": figures,
            "ratio": slower._asdict(),
            "p95_ratio": leased["p95"] / floor,
            "share_of_time_stalled": stalled,
        },
    )
