"""A `require` launch that may wait, and the two invariants that only such a launch has."""

from slingshot.daemon.exchange import refusal_for
from slingshot.model import NEXT_STEP
from tests.races.scheduler import Killed, ModelRuntime
from tests.races.slurm import HOLDING, Step
from tests.support.srun import MIN_REQUEST_SECONDS, Srun

# Time for the client's longest pause, the line's, a probe, and the turns of a few others.
CALM_SECONDS = 8
SRUN = "srun"  # the process and role of its tasks


class Launch:
    """Its srun dies with its run or its step. A daemon's restart only breaks its connection."""

    def __init__(self, world, job, servers, seconds, *, gap=0, has_restart_count=True):
        """Slurm takes `gap` seconds to create the step. With None, it has before srun waits."""
        self._world, self._servers, self._gap = world, servers, gap
        self._has_restart_count = has_restart_count
        self._runtime = ModelRuntime(world.scheduler, SRUN)
        self._srun = Srun(seconds, servers, self._send, self._runtime)
        self._ends = world.now + seconds - MIN_REQUEST_SECONDS
        self._latest = {}  # by daemon: the Asked of the last round, or None if it was away
        self._round, self._causes = None, set()
        self.lacks_room = False
        self.step = job.new_step(0) if gap is None else Step(job, job.run, None, job.id, 0)
        self.task = world.scheduler.start(SRUN, SRUN, self._main)
        world.scheduler.start(SRUN, "watch", self._watch)

    @property
    def is_alive(self):
        step, job = self.step, self.step.job
        is_over = job.run != step.run or job.state not in (*HOLDING, "COMPLETING")
        return step.alive and not is_over

    def cancel(self):
        self.step.alive = False

    def _main(self):
        world, job = self._world, self.step.job
        if self.step.number is None:
            self._srun.ask(NEXT_STEP)
            self._runtime.sleep(self._gap)
            if not self.is_alive or job.state not in HOLDING:
                return
            self.step = job.new_step(0)
        self._srun.ask(str(self.step.number))
        if self.step.grant:
            world.tally.update(f"waits that outlasted {cause}" for cause in self._causes if cause)
        elif self.is_alive:
            self._judge_failure()

    def _send(self, daemon, step, wait, hold, timeout):
        world = self._world
        if not self.is_alive:
            raise Killed
        if (step, wait.spent, wait.cause, hold) != self._round:
            self._round = step, wait.spent, wait.cause, hold
            self._round_began, self._latest, self._were_away = world.now, {}, set()
        self._latest[daemon] = None
        self._causes.add(wait.cause)
        if world.now < world.away_until[daemon]:
            self._were_away.add(daemon)
            return None
        asked = world.send(
            self.step,
            daemon,
            has_restart_count=self._has_restart_count,
            mode="require",
            seconds=hold or timeout,
            is_held=bool(hold),
            wait=wait,
            has_other_daemon=not hold and daemon != self._servers[-1],
        )
        world.tally["steps that came ready"] += wait.is_ready
        self._runtime.block(lambda: asked.task.done or not self.is_alive, None)
        asked.has_hung_up = True
        if not self.is_alive:
            raise Killed
        if asked.task.killed:
            self._were_away.add(daemon)
            world.tally["holds that a restart broke"] += bool(hold)
            return None
        self._latest[daemon] = asked
        if asked.refusal:
            return refusal_for(asked.refusal)
        return {"status": "ok" if self.step.number is None else "granted"}

    def _judge_failure(self):
        """Before the wait's end only what waiting cannot mend is a reason. At its end, each daemon
        needs the excuse that it would need for any step, so trouble that has ended is none."""
        world, answers = self._world, self._latest.values()
        if self._round_began < self._ends:
            excuses = [asked.incurable for asked in answers if asked]
            excuse = next(filter(None, excuses), None)
        else:
            excuses = [
                asked.excuse if asked and daemon not in self._were_away else "its daemon was away"
                for daemon, asked in self._latest.items()
            ]
            excuse = all(excuses) and excuses[0]
        world.tally[f"waits in vain: {excuse}"] += 1
        if not excuse:
            told = [asked and str(asked.refusal) for asked in answers]
            detail = f"{self.step}, after {self._srun.waited:.1f} s, was told {told}"
            world.judge.broke("failed though it could wait", detail)

    def _watch(self):
        """The last try would hide a line that serves nobody, unless the trouble came back."""
        world, calm = self._world, 0
        while calm <= CALM_SECONDS:
            requests = [
                world.refusals.arrive(self.step, daemon, world.witnesses[daemon], True, 0, 0)
                for daemon in self._servers
            ]
            was_away = any(world.now < world.away_until[daemon] for daemon in self._servers)
            is_over = self._runtime.block(lambda: self.task.done, 1)
            is_calm = all(map(world.refusals.was_calm, requests)) and not was_away
            for request in requests:
                world.refusals.open.remove(request)
            if is_over:
                return
            self.lacks_room = any(request.lacked_room for request in requests)
            earlier = world.launches[: world.launches.index(self)]
            is_behind = any(it.lacks_room and not it.task.done for it in earlier)
            calm = calm + 1 if is_calm and not is_behind else 0
        world.judge.broke("kept waiting", f"{self.step}, for {self._srun.cause}")
