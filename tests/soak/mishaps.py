"""What goes wrong during a soak. Each is over when its function returns."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.soak.refusals import (
    DAEMON_DOWN,
    DEADLINE,
    FM_DOWN,
    FM_FLAKY,
    SHARE_FULL,
    SLURM_DOWN,
    SLURM_SLOW,
)
from tests.soak.target import FM_TIMEOUT, PARTITIONS

_FAULTS = (
    ("status", {"status": 500}),
    ("status", {"status": 503, "style": "html"}),
    ("status", {"status": 429, "retry_after": 1, "times": 2}),
    ("status", {"status": 401}),
    ("drop", {}),
    ("lost", {}),
    ("lost", {"status": 504}),
    ("raw", {"body": "{}"}),
    ("raw", {"body": '{"documentLinks": [7'}),
    ("no_token", {}),
    ("hang", {}),
    ("hang", {"act_first": True}),
    ("slow", {"delay_ms": FM_TIMEOUT * 800}),
    ("slow", {"delay_ms": FM_TIMEOUT * 1500, "act_first": True}),
)


def _a_while(dice):
    time.sleep(dice.uniform(0.2, 1))


def fm_faults(workload, dice):
    sim = workload.target.sim
    with workload.spells.of(FM_FLAKY):
        for kind, settings in dice.sample(_FAULTS, 3):
            route = dice.choice(["job", "job", "job", "list", "token"])
            sim.add_fault(kind, route=route, probability=dice.uniform(0.05, 0.5), **settings)
        if dice.random() < 0.3:
            sim.expire_tokens()
        _a_while(dice)
        sim.clear_faults()


def one_failure(workload, dice):
    sim = workload.target.sim
    kind, settings = dice.choice([("status", {"status": 503}), ("drop", {}), ("lost", {})])
    sim.add_fault(kind, route="job", method=dice.choice(["GET", "POST"]), times=1, **settings)
    _one_more_job(workload)
    sim.clear_faults()


def hung_records(workload, dice):
    """Their jobs go on starting steps. Some were registered before, and some were not."""
    sim = workload.target.sim
    runs = [workload.start(next(workload.spare_jobs)) for _ in range(dice.randint(1, 5))]
    for run in runs[1::2]:
        workload.launch(run)
    until = time.monotonic() + DEADLINE + FM_TIMEOUT

    def loop(run):
        while time.monotonic() < until:
            workload.end_step(run, workload.launch(run, joins=False)[0])
            time.sleep(0.05)

    with ThreadPoolExecutor(len(runs)) as jobs, workload.spells.of(*(run.name for run in runs)):
        for run in runs:
            sim.add_fault("hang", name=run.name, act_first=dice.random() < 0.5)
        loops = jobs.map(loop, runs)
        time.sleep(2 * FM_TIMEOUT)
        _one_more_job(workload)
        time.sleep(max(until - time.monotonic(), 0))
        sim.clear_faults()
    list(loops)
    for run in runs:
        workload.end(run)


def dead_connections(workload, dice):
    # A step that the last mishap held up has no time left to find out that a connection is dead.
    time.sleep(2 * FM_TIMEOUT)
    workload.target.sim.silence_connections()
    _one_more_job(workload)


def slow_slurm(workload, dice):
    """The second job comes while Slurm is being asked about the first."""
    with workload.spells.of(SLURM_SLOW), ThreadPoolExecutor(1) as beside:
        workload.target.slurm.set_delay(dice.choice([0.8, 1.4, 2]))
        first = beside.submit(_one_more_job, workload)
        time.sleep(0.2)
        _one_more_job(workload)
        first.result()
        workload.target.slurm.set_delay(0)


def fm_outage(workload, dice):
    with workload.spells.of(FM_DOWN):
        workload.target.sim.stop()
        _a_while(dice)
        workload.target.sim.start()


def slurm_outage(workload, dice):
    with workload.spells.of(SLURM_DOWN):
        workload.target.slurm.set_down()
        _a_while(dice)
        workload.target.slurm.set_down(False)


def new_rules(workload, dice):
    workload.target.reload(_quotas(dice))


def tight_share(workload, dice):
    """Sets pool_share a little above what is held, and has more jobs ask than fit."""
    target, crowd = workload.target, 16

    def ours():
        known = {run.name for run in workload.runs[:]}
        return {n: record["mcastLimit"] for n, record in target.sim.jobs().items() if n in known}

    share = sum(ours().values()) + 50
    with workload.spells.of(SHARE_FULL), ThreadPoolExecutor(crowd) as sruns:
        target.reload(_quotas(dice), share)
        # Earlier jobs may be beyond the share. It binds as soon as a later one has been let in.
        earlier = {run.name for run in workload.runs[:]}
        for quotas in dict.fromkeys(PARTITIONS, 20), _quotas(dice):
            target.reload(quotas, share)
            runs = [workload.start(next(workload.spare_jobs)) for _ in range(crowd)]
            list(sruns.map(lambda run: workload.launch(run, joins=False), runs))
            held = ours()
            if held.keys() - earlier and sum(held.values()) > share:
                workload.overdrafts.append(f"{sum(held.values())} of {share}")
            list(sruns.map(workload.end, runs))
        target.reload(_quotas(dice))


def _quotas(dice):
    return {name: dice.choice([1, 2, 5, 12, 20]) for name in dice.sample(PARTITIONS, 2)}


def sigterm(workload, dice):
    daemon = workload.target.daemon
    with workload.spells.of(DAEMON_DOWN):
        if code := daemon.stop():
            raise RuntimeError(f"the daemon exited {code} on SIGTERM:\n{daemon.log()[-2000:]}")
        daemon.start()
    daemon.wait_for_first_sweep()


def sigkill(workload, dice):
    daemon = workload.target.daemon
    with workload.spells.of(DAEMON_DOWN):
        daemon.kill()
        daemon.start()
    daemon.wait_for_first_sweep()


def _one_more_job(workload):
    """So that a mishap always has somebody to hit."""
    run = workload.start(next(workload.spare_jobs))
    workload.launch(run, joins=False)
    workload.end(run)


# Name in the report: (function, how often it happens in 10,000 jobs).
OUTSIDE = {
    "spells of fabric manager faults": (fm_faults, 60),
    "single failures": (one_failure, 30),
    "spells of hung records": (hung_records, 12),
    "times that all connections died": (dead_connections, 20),
    "spells of slow Slurm": (slow_slurm, 12),
    "fabric manager outages": (fm_outage, 12),
    "reloads with other quotas": (new_rules, 40),
    "spells of a tight pool_share": (tight_share, 12),
    "Slurm outages": (slurm_outage, 12),
}
RESTARTS = {"restarts by SIGTERM": (sigterm, 10), "restarts by SIGKILL": (sigkill, 10)}
