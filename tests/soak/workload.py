"""Plays Slurm, srun, the tasks and the epilog."""

import itertools
import math
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from slingshot.concurrency.runtime import SYSTEM
from slingshot.errors import TryAgain
from slingshot.model import NEXT_STEP, Grant
from slingshot.probe import ProbeError, create_multicast
from tests.soak.judge import Given, Run
from tests.soak.refusals import DEADLINE, Refusal, Spells
from tests.soak.target import CLUSTER, PARTITIONS, PERIOD
from tests.soak.waits import Launch
from tests.support.fake_slurm import FakeJob
from tests.support.srun import Srun
from tests.support.waiting import wait_for

# Without it most jobs would be refused and end during one outage, leaving few that get a grant.
_PAUSE_AFTER_REFUSAL = 0.3
# The most that a step lasts. Slow ones keep the jobs from all ending before the mishaps have.
_STEP_SECONDS, _SLOW_STEP_SECONDS = 0.05, 2
# For how long a `require` step may wait. The longer outlasts any mishap.
SHORT_WAIT, LONG_WAIT = 2, 120
_MAX_HOLD = 5  # less than srun's, so that holds run out too
_PATIENT_DEADLINE = 60


class _Client:
    """What one srun sends."""

    def __init__(self, ask, run, mode, wait):
        self._ask, self._run, self.mode, self.wait = ask, run, mode, wait
        self._srun = Srun(wait, [0], self._send, SYSTEM, _MAX_HOLD)
        self.began = self.asked_at = time.monotonic()  # the second is of the latest request
        self.cause = ""  # the first that it waited for

    def ask(self, step):
        self._srun.ask(step) if self.wait else self._request(step)
        return self._reply

    def _send(self, _, step, wait, hold, timeout):
        self.cause = self.cause or wait.cause
        times = {"waited_ms": wait.spent, "left_ms": wait.left, "hold_ms": hold}
        fields = {key: int(seconds * 1000) for key, seconds in times.items()}
        timeout = timeout if wait.left else None  # the last try is like any other step's
        self._request(step, timeout=timeout, cause=wait.cause, ready=int(wait.is_ready), **fields)
        return self._reply if self._reply["status"] != "unanswered" else None

    def _request(self, step, **fields):
        run, op = self._run, "ready" if step == NEXT_STEP else "grant"
        fields |= {"job": run.job, "step": step, "nodes": 2, "restart": run.restarts}
        self.asked_at = time.monotonic()
        self._reply = self._ask(op, run.owner, mode=self.mode, **fields)
        self._run.has_waited |= self._reply["status"] not in ("ok", "granted") and bool(self.wait)


class Workload:
    """One thread drives each job. The end of a job or step is recorded for the judge just before
    Slurm's answers show it, so a correct delete never seems early."""

    def __init__(self, target, patient=False):
        """A `patient` one blames the daemon for no delay, which may be the machine's doing."""
        self.target, self.is_patient = target, patient
        self._slurm = target.slurm
        self._lock = threading.Lock()
        self.next_mishap_at = math.inf  # in job lifetimes
        self.runs = []
        self.longest_outage = 3  # in seconds
        self.refusals = []  # of steps that could not wait
        self.launches = []  # of those that could
        self.overdrafts = []
        self.intrusions = []
        self.spells = Spells()
        self.mishaps = Spells()  # these excuse nothing
        self.foreign = []
        self._submit_times = itertools.count(int(time.time()))
        self.tally = Counter()

    def spare_job(self):
        """Gives out Slurm's next id."""
        with self._slurm.batch():
            job = self._slurm.config.next_job_id
            self._slurm.configure(next_job_id=job + 1)
        return job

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

    def start(self, job, restarts=0, *, stepmgr=False, owner=None):
        self.runs.append(run := Run(job, restarts, owner or os.geteuid(), time.monotonic()))
        partition, submitted = PARTITIONS[job % len(PARTITIONS)], next(self._submit_times)
        listed = FakeJob(job, run.owner, restarts=restarts, stepmgr=stepmgr, partition=partition)
        self._slurm.put([listed._replace(submitted=submitted)])
        return run

    def give_id_again(self, run, owner):
        """As after a crash of the controller: the run vanishes, with no release and no hint."""
        run.ended_at = now = time.monotonic()
        run.steps_ended_at = [min(end, now) for end in run.steps_ended_at]
        return self.start(run.job, owner=owner)

    def launch(self, run, *, joins=True, mode="auto", wait=0, is_bare=False):
        """Starts a step. Returns its id, and whether it got all that it wanted."""
        client = _Client(self.ask, run, mode, wait)
        if wait and not is_bare:
            client.ask(NEXT_STEP)
        step = self._new_step(run)
        return step, self._set_up(run, step, joins, client)

    def launch_until_it_joins(self, run):
        """Returns the id of a step that holds an address."""

        def attempt():
            step, joined = self.launch(run)
            return [step] if joined else self.end_step(run, step)

        return wait_for(attempt, f"a step of job {run.job} to get a multicast", 60)[0]

    def launch_together(self, run, count, dice, mode, wait=0):
        """Starts several steps, whose requests overlap and come in any order."""
        steps = [self._new_step(run) for _ in range(count)]
        dice.shuffle(steps)

        def set_up(step):
            self._set_up(run, step, False, _Client(self.ask, run, mode, wait))

        with ThreadPoolExecutor(count) as sruns:
            list(sruns.map(set_up, steps))
        self.count("bursts of concurrent steps")
        for step in steps:
            self.end_step(run, step)

    def _new_step(self, run):
        run.steps_ended_at.append(math.inf)
        self._show_steps(run)
        return len(run.steps_ended_at) - 1

    def _set_up(self, run, step, joins, client):
        reply, refusal = client.ask(str(step)), None
        times = client.asked_at, time.monotonic()
        if reply["status"] != "granted":
            why = reply["reason"], reply.get("code"), client.mode, reply["status"]
            refusal = Refusal(run.name, step, *times, *why)
        if client.wait:
            how = client.began, times[1], client.wait, client.cause
            self.launches.append(Launch(run.name, step, *how, refusal))
        elif refusal:
            self.refusals.append(refusal)
        if refusal:
            self.count("steps that ran without a grant")
            time.sleep(_PAUSE_AFTER_REFUSAL)
            return False
        self.count("steps granted")
        run.granted.append(Given(step, *times, reply["name"], reply["token"], int(reply["addrs"])))
        grant = Grant(reply["name"], str(step), reply["token"], reply["url"], 0, 0)
        return not joins or self._join(run, grant)

    def end_step(self, run, step, *, killed=False):
        run.steps_ended_at[step] = time.monotonic()
        if killed:
            self.count("sruns killed")
        elif run.granted:
            self.ask("release", run.owner, name=run.name, step=step)
        self._show_steps(run)

    def end(self, run, *, requeue=False, hint=True, linger=0):
        """Ends the run. Its remaining steps go on for `linger` seconds after the epilog's hint."""
        restarts = run.restarts + requeue
        self._slurm.change(
            [run.job], state="COMPLETING", restarts=restarts, end_time=int(time.time())
        )
        if not hint or self.ask("end", os.geteuid(), job=run.job, nodes=2)["status"] != "ok":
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
        wait = dice.choice([0, SHORT_WAIT, LONG_WAIT]) if mode == "require" else 0
        for _ in range(dice.randint(1, 3)):
            if dice.random() < 0.05:
                self.launch_together(run, dice.randint(2, 8), dice, mode, wait)
            step, _ = self.launch(run, joins=dice.random() < 0.5, mode=mode, wait=wait)
            is_ahead = self.tally["job lifetimes"] > self.next_mishap_at
            time.sleep(dice.random() * (_SLOW_STEP_SECONDS if is_ahead else _STEP_SECONDS))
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
            if "(HTTP 401" in str(error) or "(HTTP 403" in str(error):
                run.rejected.append((grant.token, time.monotonic()))
            self.count("multicasts that failed")
            return False
        self.count("multicasts")
        return True

    def _show_steps(self, run):
        self._slurm.change([run.job], steps=tuple(map(int, run.live_steps())))

    def ask(self, op, uid, timeout=None, **fields):
        target = self.target
        timeout = timeout or (_PATIENT_DEADLINE if self.is_patient else DEADLINE)
        try:
            return target.clients[uid].ask_server(
                target.daemon.address, op, timeout=timeout, cluster=CLUSTER, **fields
            )
        except TryAgain as error:
            return {"status": "unanswered", "reason": str(error)}
