"""Plays Slurm, srun, the tasks and the epilog."""

import itertools
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from slingshot.errors import TryAgain
from slingshot.model import Grant
from slingshot.probe import ProbeError, create_multicast
from tests.soak.judge import Run
from tests.soak.refusals import DEADLINE, Refusal, Spells
from tests.soak.target import CLUSTER, PARTITIONS, PERIOD
from tests.support.fake_slurm import FakeJob

# Without it most jobs would be refused and end during one outage, leaving few that get a grant.
_PAUSE_AFTER_REFUSAL = 0.3
_FIRST_SPARE_JOB = 10_000_000


class Workload:
    """One thread drives each job. The end of a job or step is recorded for the judge just before
    Slurm's answers show it, so a correct delete never seems early."""

    def __init__(self, target):
        self.target = target
        self._slurm = target.slurm
        self._lock = threading.Lock()
        self.runs = []
        self.refusals = []
        self.overdrafts = []
        self.spells = Spells()
        self.spare_jobs = itertools.count(_FIRST_SPARE_JOB)
        self.tally = Counter()

    def count(self, what):
        with self._lock:
            self.tally[what] += 1

    def live_one_job(self, job, dice):
        stepmgr, restarts = dice.random() < 0.3, 0
        while True:
            run = self.start(job, restarts, stepmgr=stepmgr)
            self._run_steps(run, dice)
            requeue = restarts < 3 and dice.random() < 0.1
            self.end(run, requeue=requeue, hint=dice.random() < 0.8, linger=dice.random() * 0.2)
            time.sleep(dice.random() * 0.1)
            if not requeue:
                break
            restarts += 1
        self._slurm.remove([job])
        self.count("job lifetimes")

    def start(self, job, restarts=0, *, stepmgr=False):
        self.runs.append(run := Run(job, restarts))
        partition = PARTITIONS[job % len(PARTITIONS)]
        self._slurm.put([FakeJob(job, restarts=restarts, stepmgr=stepmgr, partition=partition)])
        return run

    def launch(self, run, *, joins=True, mode="auto"):
        """Starts a step. Returns its id, and whether it got all that it wanted."""
        step = self._new_step(run)
        return step, self._set_up(run, step, joins, mode)

    def _launch_together(self, run, count, dice, mode):
        """Starts several steps, whose requests overlap and come in any order."""
        steps = [self._new_step(run) for _ in range(count)]
        dice.shuffle(steps)
        with ThreadPoolExecutor(count) as sruns:
            list(sruns.map(lambda step: self._set_up(run, step, False, mode), steps))
        self.count("bursts of concurrent steps")
        for step in steps:
            self.end_step(run, step)

    def _new_step(self, run):
        run.steps_ended_at.append(math.inf)
        self._show_steps(run)
        return len(run.steps_ended_at) - 1

    def _set_up(self, run, step, joins, mode):
        asked_at = time.monotonic()
        reply = self._ask("grant", job=run.job, step=step, nodes=2, restart=run.restarts, mode=mode)
        if reply["status"] != "granted":
            why = reply["reason"], reply.get("code"), mode
            self.refusals.append(Refusal(run.name, step, asked_at, time.monotonic(), *why))
            self.count("steps that ran without a grant")
            time.sleep(_PAUSE_AFTER_REFUSAL)
            return False
        self.count("steps granted")
        run.granted.add((reply["name"], reply["token"]))
        run.quotas.add(int(reply["addrs"]))
        grant = Grant(reply["name"], str(step), reply["token"], reply["url"], 0, 0)
        return not joins or self._join(run, grant)

    def end_step(self, run, step, *, killed=False):
        run.steps_ended_at[step] = time.monotonic()
        if killed:
            self.count("sruns killed")
        elif run.granted:
            self._ask("release", name=run.name, step=step)
        self._show_steps(run)

    def end(self, run, *, requeue=False, hint=True, linger=0):
        """Ends the run. Its remaining steps go on for `linger` seconds after the epilog's hint."""
        restarts = run.restarts + requeue
        self._slurm.change(
            [run.job], state="COMPLETING", restarts=restarts, end_time=int(time.time())
        )
        if not hint or self._ask("end", job=run.job, nodes=2)["status"] != "ok":
            self.count("job-end hints lost")
        time.sleep(linger)
        for step in run.live_steps():
            self.end_step(run, int(step))
        run.ended_at = time.monotonic()
        self._slurm.change([run.job], state="PENDING" if requeue else "COMPLETED")
        if requeue:
            self.count("requeues")

    def _run_steps(self, run, dice):
        mode = dice.choice(["auto", "require"])
        for _ in range(dice.randint(1, 3)):
            if dice.random() < 0.05:
                self._launch_together(run, dice.randint(2, 8), dice, mode)
            step, _ = self.launch(run, joins=dice.random() < 0.5, mode=mode)
            time.sleep(dice.random() * 0.05)
            fate = dice.random()
            if fate < 0.85:  # the others overlap with what follows
                self.end_step(run, step, killed=fate < 0.1)
        if dice.random() < 0.1:  # long enough for a whole sweep to see it
            suspended = dice.random() < 0.3
            self._slurm.change([run.job], state="SUSPENDED" if suspended else "RUNNING")
            time.sleep(2 * PERIOD)

    def _join(self, run, grant):
        try:
            create_multicast(grant.environment(), self.target.sim.pki.ca)
        except ProbeError as error:
            run.token_was_rejected |= "(HTTP 401" in str(error) or "(HTTP 403" in str(error)
            self.count("multicasts that failed")
            return False
        self.count("multicasts")
        return True

    def _show_steps(self, run):
        self._slurm.change([run.job], steps=tuple(map(int, run.live_steps())))

    def _ask(self, op, **fields):
        target = self.target
        try:
            return target.daemon.client.ask_server(
                target.daemon.address, op, timeout=DEADLINE, cluster=CLUSTER, **fields
            )
        except TryAgain as error:
            return {"status": "unanswered", "reason": str(error)}
