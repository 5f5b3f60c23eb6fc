"""What a daemon keeps of jobs that have come and gone. The soak measures that under faults."""

import itertools
from contextlib import suppress
from functools import partial

from bench.driver import Driver
from bench.measure import Row, WorkNotDone, expect, interleave
from bench.tools import COMMAND_SECONDS
from tests.support.fake_slurm import FakeJob
from tests.support.waiting import wait_for

_TARGET_MIB = 60


def after_many_jobs(rig):
    """the daemon's memory after 10,000 jobs"""
    waves, width = rig.size(50, 2), rig.size(200, 10)

    def wave(slurm, sim, daemon, driver, firsts):
        first = next(firsts)
        jobs = range(first, first + width)
        slurm.put(map(FakeJob, jobs))

        def all_granted():
            """Nothing here is timed, so on a slow machine the jobs may ask again."""
            with suppress(WorkNotDone):
                return not driver.run("burst", daemon.address.port, [first], width - 1, 5).refusals

        wait_for(all_granted, "every job to get a grant", COMMAND_SECONDS)
        expect("records", sim.stats()["records"], width)
        slurm.remove(jobs)
        wait_for(lambda: not sim.stats()["records"], "the records to go", COMMAND_SECONDS)
        return daemon.resident_mib()

    arms = {}
    for name, version in rig.versions.items():
        slurm, sim = rig.fake_slurm(), rig.simulator()
        daemon = version.daemon(sim, slurm.env, cleanup_period=0.25)
        driver, firsts = Driver(rig, slurm.cluster), itertools.count(1, width)
        arms[name] = partial(wave, slurm, sim, daemon, driver, firsts)
    mib = interleave(arms, waves, 200)
    done, ours, released = len(mib["ours"]), mib["ours"][-1], mib["released"][-1]
    half = (done - 1) // 2
    yield Row(
        "memory",
        f"the daemon after {done * width:,} jobs, {width} at once, Slurm's answers generated",
        f"at most {_TARGET_MIB} MiB resident",
        ours <= _TARGET_MIB,
        [
            f"{ours:.1f} MiB, {ours / released:.2f} of the release's {released:.1f}",
            *(
                f"{name}: {at[-1] - at[half]:+.1f} MiB in the second half"
                for name, at in mib.items()
            ),
        ],
        {"jobs": done * width, "resident_mib": mib, "ratio": ours / released},
    )
