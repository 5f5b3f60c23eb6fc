"""How the cleanup process grows. The FM answers at once, because a delay would hide our share."""

import math
from functools import partial

from bench.measure import Row, expect, interleave, lines_of, ratio, summaries
from bench.sweep import checked_cleanup, names_of
from tests.support.fake_slurm import FakeJob

# A full pool's records: too many to name to squeue, so the whole queue is read.
_LIVE_RECORDS, _ORPHANS = 900, 100


def growth(rig):
    """cleanup's time and memory with 10,000 orphans, and with 100,000 jobs queued"""
    orphans, jobs = rig.size(10_000, 100), rig.size(100_000, 10_000)
    cluster, sim = rig.cluster().issue_ids(orphans), rig.simulator()
    cleanup = partial(checked_cleanup, rig, sim, rig.config(sim))

    def with_orphans(count):
        return partial(cleanup, cluster.env, names_of(cluster.name, range(1, count + 1)))

    def with_queue(length):
        slurm = rig.fake_slurm()
        slurm.put(
            FakeJob(job, state="RUNNING" if job <= _LIVE_RECORDS else "PENDING")
            for job in range(1, length + 1)
        )
        live = names_of(slurm.cluster, range(1, _LIVE_RECORDS + 1))
        orphans = names_of(slurm.cluster, range(length + 1, length + 1 + _ORPHANS))

        def arm():
            slurm.reset_queries()
            timed = cleanup(slurm.env, orphans, live)
            expect("queries of the queue", slurm.queries()["jobs"], 1)
            return timed

        return arm

    with_orphans(10)()  # warms up
    work = f"the whole cleanup process, {orphans:,} orphans"
    yield compare_with_a_tenth(rig, "scaling_orphans", work, with_orphans, orphans)
    records = _LIVE_RECORDS + _ORPHANS
    work = f"the whole cleanup process, {records:,} records and a generated queue of {jobs:,} jobs"
    yield compare_with_a_tenth(rig, "scaling_queue", work, with_queue, jobs)


def compare_with_a_tenth(rig, row_id, work, make_arm, size, max_mb=math.inf):
    runs = interleave({"tenth": make_arm(size // 10), "full": make_arm(size)}, rig.size(4, 1), 20)
    times = {arm: [[run.ms] for run in runs[arm]] for arm in runs}
    memory = {arm: [[run.peak_mb] for run in runs[arm]] for arm in runs}
    slower, larger = (ratio(each["full"], each["tenth"]) for each in (times, memory))
    return Row(
        row_id,
        work,
        "time and memory at most 12 times those for a tenth of the size"
        + (f"; under {max_mb} MB" if max_mb < math.inf else ""),
        max(slower.value, larger.value) <= 12 and max(map(max, memory["full"])) < max_mb,
        [
            f"time {slower:.1f} times, peak memory {larger.value:.1f} times",
            *lines_of(summaries(times)),
            *lines_of(summaries(memory), "MB"),
        ],
        {
            "size": size,
            "ms": summaries(times),
            "peak_mb": summaries(memory),
            "ratio": {"time": slower._asdict(), "memory": larger._asdict()},
        },
    )
