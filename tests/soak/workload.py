"""Plays Slurm, srun, the tasks and the epilog."""

import math
import threading
import time
from collections import Counter

from slingshot.errors import TryAgain
from slingshot.model import Grant
from slingshot.probe import ProbeError, create_multicast
from tests.soak.judge import Run
from tests.soak.rig import CLUSTER, PERIOD
from tests.support.fake_slurm import FakeJob

# Keeps the jobs from rushing through an outage, which would leave few to test anything.
_PAUSE_AFTER_REFUSAL = 0.3


class Workload:
    """One thread drives a job. An end is noted just before Slurm's answers show it."""

    def __init__(self, rig):
        self._rig = rig
        self._slurm = rig.slurm
        self._lock = threading.Lock()
        self.runs = []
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
        self._slurm.put([FakeJob(job, restarts=restarts, stepmgr=stepmgr)])
        return run

    def launch(self, run, *, joins=True):
        """Starts a step. Returns its id, and whether it got all that it wanted."""
        step = len(run.steps_ended_at)
        run.steps_ended_at.append(math.inf)
        self._show_steps(run)
        reply = self._ask("grant", job=run.job, step=step, nodes=2, restart=run.restarts)
        if reply.get("status") != "granted":
            self.count("steps that ran without a grant")
            time.sleep(_PAUSE_AFTER_REFUSAL)
            return step, False
        self.count("steps granted")
        run.granted.add((reply["name"], reply["token"]))
        grant = Grant(reply["name"], str(step), reply["token"], reply["url"], 0, 0)
        return step, not joins or self._join(run, grant)

    def end_step(self, run, step, *, killed=False):
        run.steps_ended_at[step] = time.monotonic()
        if killed:
            self.count("sruns killed")
        elif run.granted:
            self._ask("release", name=run.name, step=step)
        self._show_steps(run)

    def end(self, run, *, requeue=False, hint=True, linger=0):
        """Steps that are still there outlive the epilog's hint by `linger` seconds."""
        restarts = run.restarts + requeue
        self._slurm.change(
            [run.job], state="COMPLETING", restarts=restarts, end_time=int(time.time())
        )
        if not hint or not self._ask("end", job=run.job, nodes=2):
            self.count("job-end hints lost")
        time.sleep(linger)
        for step in run.live_steps():
            self.end_step(run, int(step))
        run.ended_at = time.monotonic()
        self._slurm.change([run.job], state="PENDING" if requeue else "COMPLETED")
        if requeue:
            self.count("requeues")

    def _run_steps(self, run, dice):
        for _ in range(dice.randint(1, 3)):
            step, _ = self.launch(run, joins=dice.random() < 0.5)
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
            create_multicast(grant.environment(), self._rig.sim.pki.ca)
        except ProbeError as error:
            run.token_was_rejected |= "(HTTP 401" in str(error) or "(HTTP 403" in str(error)
            self.count("multicasts that failed")
            return False
        self.count("multicasts")
        return True

    def _show_steps(self, run):
        self._slurm.change([run.job], steps=tuple(map(int, run.live_steps())))

    def _ask(self, op, **fields):
        rig = self._rig
        try:
            return rig.client.ask_server(rig.daemon.address, op, cluster=CLUSTER, **fields)
        except TryAgain:
            return {}
