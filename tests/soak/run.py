"""One soak, from the first job to the verdict."""

import itertools
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.soak import mishaps
from tests.soak.judge import Foreign, excuses_for_forgotten_tokens, find_faults, wrong_quotas
from tests.soak.refusals import circumstances, judge_refusals
from tests.soak.target import CLUSTER, Target
from tests.soak.waits import judge_waits
from tests.soak.workload import Workload
from tests.support.waiting import wait_for

# The daemon is restarted only in this first part, so that the rest can show its memory growing.
RESTART_SHARE = 0.3
_CRON_SECONDS = 3
_LONGEST_OUTAGE = 15  # seconds; less in a short soak
# The longest wait for the hundred or so jobs between two mishaps. Generous, for slow machines.
_STALL_SECONDS = 600
_FOREIGN = (
    *("other-1", "other-999999999", f"{CLUSTER}-x-1", f"{CLUSTER}2-1", f"{CLUSTER.upper()}-1"),
    *(f"{CLUSTER}-{tail}" for tail in ("0", "01", "1-r0", "1-r01", "1.0", "4294967297")),
)


class Outcome(NamedTuple):
    tally: dict[str, int]
    memory: list[tuple[int, float]]  # job lifetimes so far and resident MiB, with no restart
    faults: dict[str, list[str]]
    evidence: tuple[str, ...] = ()


def soak(jobs, at_once, seed, progress=lambda done: None, released=False, patient=False):
    log_size = 100_000 + 100 * jobs
    with Target(seed=seed, log_size=log_size, released=released) as target:
        workload = Workload(target, patient)
        workload.longest_outage = min(jobs / 50 + 0.5, _LONGEST_OUTAGE)
        workload.foreign += map(Foreign, target.sim.plant_many(_FOREIGN, steps={"0": [4000]}))
        with workload.spells.watching_for_stalls(target.sim):
            lasting = [_start_lasting_job(workload, jobs + n, stepmgr=n == 2) for n in (1, 2)]
            memory, crashes = _churn(target, workload, jobs, at_once, seed, progress)
            for run in lasting:
                step = workload.launch_until_it_joins(run)
                workload.end_step(run, step, killed=True)
        target.daemon.wait_for_sweeps(2)

        requests = target.sim.requests()
        if len(requests) == log_size:
            raise RuntimeError("the simulator's log overflowed, so the run cannot be judged")
        faults = find_faults(workload.runs, workload.foreign, requests, target.sim.jobs())
        faults["wrong quotas"] = wrong_quotas(workload.runs, requests)
        faults["overdrafts of pool_share"] = workload.overdrafts
        faults["grants by a newcomer"] = workload.intrusions
        faults["crashes"] = crashes + target.daemon.log().split("Traceback")[1:]
        excuses, unjust = judge_refusals(workload.refusals, workload.spells, requests)
        faults["unjust refusals"] = unjust
        waits, faults_of_waits = judge_waits(workload.launches, workload.spells, requests)
        faults |= faults_of_waits
        tally = workload.tally + waits
        tally.update({f"refusals because {excuse}": count for excuse, count in excuses.items()})
        for excuse, count in excuses_for_forgotten_tokens(workload.runs).items():
            tally[f"grants of a forgotten token because {excuse}"] = count
        tally["runs that were granted a token"] = sum(bool(run.granted) for run in workload.runs)
        tally["requests that met a fault"] = target.sim.stats()["faults"]
        for method in "DELETE", "PATCH":
            tally[f"{method} requests judged"] = sum(
                request["method"] == method for request in requests
            )
        failures = filter(None, (launch.refusal for launch in workload.launches))
        evidence = circumstances(
            [*workload.refusals, *failures], workload.spells, workload.mishaps, requests
        )
        return Outcome(tally, memory, faults, tuple(evidence))


def _start_lasting_job(workload, job, stepmgr):
    """A job with a step that holds an address through every sweep, fault and restart."""
    run = workload.start(job, stepmgr=stepmgr)
    workload.launch_until_it_joins(run)
    return run


def _churn(target, workload, jobs, at_once, seed, progress):
    dice, ids, over = random.Random(seed), itertools.count(1), threading.Event()
    memory, crashes = [], []

    def done():
        return workload.tally["job lifetimes"]

    def live_jobs():
        while not over.is_set() and (job := next(ids)) <= jobs:
            workload.live_one_job(job, random.Random(f"{seed} {job}"))

    def cron():
        while not over.is_set():
            result = target.cleanup()
            workload.count("cron cleanups")
            if result.returncode not in (0, 75) or "Traceback" in result.stderr:
                crashes.append(f"cleanup exited {result.returncode}: {result.stderr}")
            over.wait(_CRON_SECONDS)

    def has_reached(count):
        for thread in threads:
            if thread.done():
                thread.result()
        if target.daemon.process.poll() is not None:
            raise RuntimeError(f"the daemon ended by itself:\n{target.daemon.log()[-2000:]}")
        progress(done())
        return done() >= count

    def happen(name, mishap):
        with workload.mishaps.of(name):
            mishap(workload, dice)
        workload.count(name)

    def measure():
        memory.append((done(), target.daemon.resident_mib()))

    last_restart = int(jobs * RESTART_SHARE)
    plan = [
        (dice.randint(0, until), partial(happen, name, mishap))
        for kinds, until in ((mishaps.OUTSIDE, jobs - 1), (mishaps.RESTARTS, last_restart))
        for name, (mishap, count) in kinds.items()
        for _ in range(math.ceil(count * jobs / 10_000))
    ]
    plan += [(jobs * tenth // 10, measure) for tenth in range(1, 11) if tenth > 10 * RESTART_SHARE]
    with ThreadPoolExecutor(at_once + 1) as pool:
        try:
            threads = [pool.submit(work) for work in (cron, *[live_jobs] * at_once)]
            # On this thread, because a daemon dies with the thread that started it.
            plan.sort(key=lambda entry: entry[0])
            for (count, event), (following, _) in itertools.pairwise([*plan, plan[-1]]):
                workload.next_mishap_at = following
                wait_for(partial(has_reached, count), f"{count} jobs to end", _STALL_SECONDS)
                event()
        finally:
            over.set()
    for thread in threads:
        thread.result()
    return memory, crashes
