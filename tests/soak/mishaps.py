"""What goes wrong during a soak. Each is over when its function returns."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from tests.soak.judge import FRESH_SECONDS, Foreign, Run
from tests.soak.refusals import (
    DAEMON_DOWN,
    DEADLINE,
    FM_DOWN,
    FM_FLAKY,
    NEWCOMER,
    PAUSED,
    SHARE_FULL,
    SLURM_DOWN,
    SLURM_SLOW,
    taken,
)
from tests.soak.target import FM_TIMEOUT, PARTITIONS, PERIOD
from tests.soak.workload import LONG_WAIT, SHORT_WAIT
from tests.support.users import OTHER_USER, uid_of
from tests.support.waiting import wait_for

_PATIENCE = 1  # the seconds after which the daemon takes a silent connection for dead
_LEDGER_SECONDS = 0.5  # within which a grant is on the disk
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
    ("slow", {"delay_ms": _PATIENCE * 800}),
    ("slow", {"delay_ms": _PATIENCE * 1500, "act_first": True}),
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
    runs = [workload.start(workload.spare_job()) for _ in range(dice.randint(1, 5))]
    for run in runs[1::2]:
        workload.launch(run)
    until = time.monotonic() + max(DEADLINE, FM_TIMEOUT) + _PATIENCE

    def loop(run):
        while time.monotonic() < until:
            workload.end_step(run, workload.launch(run, joins=False)[0])
            time.sleep(0.05)

    with ThreadPoolExecutor(len(runs)) as jobs, workload.spells.of(*(run.name for run in runs)):
        for run in runs:
            sim.add_fault("hang", name=run.name, act_first=dice.random() < 0.5)
        loops = jobs.map(loop, runs)
        time.sleep(2 * _PATIENCE)
        _one_more_job(workload)
        time.sleep(max(until - time.monotonic(), 0))
        sim.clear_faults()
    list(loops)
    for run in runs:
        workload.end(run)


def dead_connections(workload, dice):
    # A step that the last mishap held up has no time left to find out that a connection is dead.
    time.sleep(2 * _PATIENCE)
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


@contextmanager
def fm_stopped(workload):
    with workload.spells.of(FM_DOWN):
        workload.target.sim.stop()
        yield
        workload.target.sim.start()


@contextmanager
def slurm_stopped(workload):
    with workload.spells.of(SLURM_DOWN):
        workload.target.slurm.set_down()
        yield
        workload.target.slurm.set_down(False)


@contextmanager
def paused(workload):
    def order(op, **fields):
        wait_for(lambda: workload.ask(op, os.geteuid(), **fields)["status"] == "ok", op)

    with workload.spells.of(PAUSED):
        order("pause", reason="new firmware")
        yield
        order("resume")


def outage(workload, dice, down):
    """Most are short. Every step that can wait for long enough must get through."""
    with _waiting_steps(workload) as launch, down(workload):
        launch()
        time.sleep(0.2 * (workload.longest_outage / 0.2) ** dice.random())


def pause(workload, dice, down=nullcontext):
    """A restart meanwhile loses the line, but not the pause."""
    with _waiting_steps(workload) as launch, paused(workload):
        new = launch()
        wait_for(lambda: all(run.has_waited for run in new), "new jobs to be turned away")
        with down(workload):
            time.sleep(dice.uniform(0, workload.longest_outage / 3))


@contextmanager
def _waiting_steps(workload):
    """Gives a function that launches them: one of a leased job, and the rest of new jobs.

    It returns the new jobs. No other mishap begins until all the waits are over.
    """
    leased, *new = runs = [workload.start(workload.spare_job()) for _ in range(4)]
    workload.launch(leased, joins=False)
    waits = (LONG_WAIT, False), (LONG_WAIT, False), (LONG_WAIT, True), (SHORT_WAIT, False)
    launches = []

    def launch():
        for run, (wait, is_bare) in zip(runs, waits, strict=True):
            how = {"mode": "require", "wait": wait, "is_bare": is_bare}
            launches.append(sruns.submit(workload.launch, run, **how))
        return new

    with ThreadPoolExecutor(len(runs)) as sruns:
        yield launch
    for run, launched in zip(runs, launches, strict=True):
        launched.result()
        workload.end(run)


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
            runs = [workload.start(workload.spare_job()) for _ in range(crowd)]
            list(sruns.map(lambda run: workload.launch(run, joins=False), runs))
            held = ours()
            if held.keys() - earlier and sum(held.values()) > share:
                workload.overdrafts.append(f"{sum(held.values())} of {share}")
            list(sruns.map(workload.end, runs))
        target.reload(_quotas(dice))


def _quotas(dice):
    return {name: dice.choice([1, 2, 5, 12, 20]) for name in dice.sample(PARTITIONS, 2)}


@contextmanager
def stopped_by_sigterm(workload):
    daemon = workload.target.daemon
    with workload.spells.of(DAEMON_DOWN):
        if code := daemon.stop():
            raise RuntimeError(f"the daemon exited {code} on SIGTERM:\n{daemon.log()[-2000:]}")
        yield
        daemon.start()


@contextmanager
def stopped_by_sigkill(workload):
    daemon = workload.target.daemon
    with workload.spells.of(DAEMON_DOWN):
        daemon.kill()
        yield
        daemon.start()


def restart(workload, dice, down):
    outage(workload, dice, down)
    workload.target.daemon.wait_for_first_sweep()


def reused_ids(workload, dice, down=nullcontext):
    """One id goes to another user, and one to the same. Their old records hold addresses."""
    earlier = [workload.start(workload.spare_job()) for _ in range(2)]
    for run in earlier:
        workload.launch_until_it_joins(run)
        # If both a sweep and a grant set out to delete it, the slower could hit its successor.
        workload.target.sim.add_fault("slow", method="DELETE", name=run.name, times=1, delay_ms=500)
    if down is stopped_by_sigkill:
        _let_ledger_be_saved(workload, earlier)
    with down(workload):
        owners = dice.sample([earlier[0].owner, uid_of(OTHER_USER)], 2)
        later = list(map(workload.give_id_again, earlier, owners))
    time.sleep(dice.uniform(0, 2 * PERIOD))  # a sweep may be the first to notice, or a step
    for run in later:
        workload.launch(run)
    # The new records must outlast whatever was set going against the old ones.
    workload.target.daemon.wait_for_sweeps()
    for run in later:
        workload.launch(run)
        workload.end(run)


def _let_ledger_be_saved(workload, runs):
    def is_saved():
        with suppress(FileNotFoundError):
            saved = workload.target.ledger.read_bytes()
            return all(f'"{run.name}"'.encode() in saved for run in runs)

    if workload.is_patient:
        wait_for(is_saved, "the ledger to be saved")
    else:
        workload.spells.let_pass(_LEDGER_SECONDS)


def lost_ledger(workload, dice, down=nullcontext):
    """A job from before must keep its token, and one that ends meanwhile must lose its record."""
    staying, leaving = runs = [workload.start(workload.spare_job()) for _ in range(2)]
    for run in runs:
        workload.launch_until_it_joins(run)
    with down(workload):
        _damage_ledger(workload, dice)
        workload.end(leaving, hint=False)
    workload.launch(staying)
    _one_more_job(workload)
    workload.end(staying)
    workload.target.daemon.wait_for_first_sweep()


def _damage_ledger(workload, dice):
    ledger = workload.target.ledger
    with suppress(FileNotFoundError):
        whole = ledger.read_bytes()
        remains = dice.choice([None, b"", whole[: len(whole) // 2], dice.randbytes(200), b"[]"])
        if remains is None:
            ledger.unlink()
        else:
            ledger.write_bytes(remains)
        workload.count("ledgers lost or damaged")


def forgotten_records(workload, dice):
    """One job goes on at once, one stays quiet for a while, and a few others are hit at random."""
    target = workload.target
    # At the usual period a lease would run out before it needed to be confirmed.
    target.reload(target.quotas, period=60)
    busy, quiet = runs = [workload.start(workload.spare_job()) for _ in range(2)]
    for run in runs:
        workload.launch_until_it_joins(run)
    others = [run for run in workload.runs[-40:] if run.granted and run.ended_at == math.inf]
    for run in {*runs, *dice.sample(others, min(len(others), 3))}:
        token, began = run.granted[-1].token, time.monotonic()
        if token not in run.forgotten:
            target.sim.forget(run.name)
            run.forgotten[token] = began, time.monotonic()
    until = time.monotonic() + FRESH_SECONDS
    while time.monotonic() < until:
        workload.end_step(busy, workload.launch(busy)[0])
        time.sleep(0.3)
    for run in quiet, busy:
        workload.launch_together(run, 4, dice, "require")
        workload.launch(run)
        workload.end(run)
    target.reload(target.quotas)


def namesake(workload, dice, down=nullcontext):
    """Our ids reach some of its records. Of those jobs, one ends and one outlasts the namesake."""
    daemon = workload.target.daemon
    daemon.wait_for_sweeps()  # so that the records from before a restart have been adopted
    with _namesakes_records(workload, dice) as plant:
        plant()
        # A daemon can tell whose a record is only if it sees it before our ids get there.
        daemon.wait_for_sweeps()
        leaving, staying = runs = [workload.start(workload.spare_job()) for _ in range(2)]
        with down(workload):
            pass
        for run in runs:
            workload.launch(run, mode=dice.choice(["auto", "require"]))
        _one_more_job(workload)
        workload.end(leaving)
        workload.target.slurm.remove([leaving.job])
        daemon.wait_for_sweeps()
        workload.launch(staying)
    workload.launch(staying)
    workload.end(staying)


def newcomer(workload, dice):
    """The daemon starts as a clone's would: with no ledger, and with a namesake already there."""
    with workload.spells.of(NEWCOMER), _namesakes_records(workload, dice) as plant:
        with stopped_by_sigterm(workload):
            _damage_ledger(workload, dice)
            plant()
        runs = [_one_more_job(workload) for _ in range(3)]  # the last has a name that is free
        workload.intrusions += [run.name for run in runs if run.granted]
        workload.target.daemon.wait_for_sweeps()
    _one_more_job(workload)


@contextmanager
def _namesakes_records(workload, dice):
    """Gives a function that plants them. Two have our next ids, and the rest are far ahead.

    At the end they leave, and the daemon has seen that.
    """
    sim, first = workload.target.sim, workload.target.slurm.config.next_job_id
    far = first + dice.randint(1_000_000, 2_000_000)
    names = [run.name for run in (Run(far), Run(far + 1, restarts=1), Run(first), Run(first + 1))]
    theirs = []

    def plant():
        theirs.extend(map(Foreign, sim.plant_many(names, steps={"0": [4001]})))
        workload.foreign += theirs

    with workload.spells.of(*map(taken, names)):
        yield plant
        records = sim.jobs()
        # Those that our ids have reached go first: alone, they would look like our leftovers.
        for other in reversed(theirs):
            other.left_as = records.get(other.name)
            sim.forget(other.name)
            other.left_at = time.monotonic()
        workload.target.daemon.wait_for_sweeps()


def _one_more_job(workload):
    """So that a mishap always has somebody to hit."""
    run = workload.start(workload.spare_job())
    workload.launch(run, joins=False)
    workload.end(run)
    return run


# Name in the report: (function, how often it happens in 10,000 jobs).
OUTSIDE = {
    "spells of fabric manager faults": (fm_faults, 60),
    "single failures": (one_failure, 30),
    "spells of hung records": (hung_records, 12),
    "times that all connections died": (dead_connections, 20),
    "spells of slow Slurm": (slow_slurm, 12),
    "fabric manager outages": (partial(outage, down=fm_stopped), 12),
    "reloads with other quotas": (new_rules, 40),
    "spells of a tight pool_share": (tight_share, 12),
    "Slurm outages": (partial(outage, down=slurm_stopped), 12),
    "pauses": (pause, 12),
    "times that ids were given out again": (reused_ids, 12),
    "spells without the ledger's file": (lost_ledger, 12),
    "times that the fabric manager forgot records": (forgotten_records, 12),
    "spells of a namesake": (namesake, 12),
}
_SIGTERM, _SIGKILL = {"down": stopped_by_sigterm}, {"down": stopped_by_sigkill}
RESTARTS = {
    "restarts by SIGTERM": (partial(restart, **_SIGTERM), 5),
    "restarts by SIGKILL": (partial(restart, **_SIGKILL), 5),
    "restarts by SIGKILL, during a pause": (partial(pause, **_SIGKILL), 3),
    "restarts by SIGTERM, with ids given out again": (partial(reused_ids, **_SIGTERM), 4),
    "restarts by SIGKILL, with ids given out again": (partial(reused_ids, **_SIGKILL), 4),
    "restarts by SIGKILL, without the ledger": (partial(lost_ledger, **_SIGKILL), 4),
    "restarts by SIGTERM, beside a namesake": (partial(namesake, **_SIGTERM), 3),
    "restarts by SIGTERM, as the newcomer": (newcomer, 2),
}
