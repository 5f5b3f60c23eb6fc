"""Gives a step its job's token: from the lease, or once Slurm and the fabric manager confirm it.

A request takes no thread while it waits for Slurm. Its record is read meanwhile, and nothing is
created or given out until Slurm has confirmed the owner.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from slingshot.concurrency.coroutines import done, start
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import next_moment
from slingshot.concurrency.workers import Workers
from slingshot.config import Config
from slingshot.core.context import Context
from slingshot.core.outage import Outage
from slingshot.core.queue import Queue
from slingshot.core.quota import JobFacts, choose_quota, quota_for_new_record, shortfall
from slingshot.core.registrar import Registrar, left_to_stock
from slingshot.core.run import FRESH_SECONDS, Denial, Identity
from slingshot.core.step import Step
from slingshot.errors import Code, FabricError, Refused, SlurmError, SlurmSetupError
from slingshot.events import RunFacts
from slingshot.fabric import MAX_REGISTRATIONS
from slingshot.fabric.replies import MULTICASTS_PATH
from slingshot.logs import Trouble
from slingshot.model import NEXT_STEP, Cluster, Grant, Job, RecordName, StepRequest, step_number
from slingshot.native.slots import Slot
from slingshot.slurm.source import readable
from slingshot.text import printable

RETRY_SECONDS = 3  # as long as srun waits by default
MAX_REQUESTS = 4096
MAX_REQUESTS_PER_USER = 1024
CONFIRM_SECONDS = 0.25  # after this, a lease serves without a new confirmation
_LOOK_SECONDS = 2  # and after this, without the addresses that dead steps hold
# At worst a step runs without collectives this long after its job's QOS or account was changed.
DENIAL_SECONDS = 10


def check_cluster(ours: Cluster | None, theirs: str) -> None:
    if ours and theirs and theirs.lower() != ours.name:
        reason = f"the daemon serves cluster {ours.name}, not {printable(theirs, 100)}"
        raise Refused(Code.WRONG_CLUSTER, reason)


def make_grant(
    config: Config,
    name: RecordName | str,
    step: str,
    token: str,
    addrs: int,
    why_fewer: str | None = None,
    threshold: int = 0,
) -> Grant:
    url = f"{config.fm_url}{MULTICASTS_PATH}"
    sizes = addrs, threshold or config.hwcoll_num_nodes
    return Grant(str(name), step, token, url, *sizes, config.task_cacert, why_fewer)


def check_asker(request: StepRequest, job: Job) -> None:
    # One answer for both, so that a stranger learns nothing that PrivateData hides.
    if not job or any(part.owner != request.uid for part in job.parts):
        raise Refused(Code.NOT_OWNER, f"uid {request.uid} has no job {request.job}")
    if not job.is_running:
        state = printable(job.leader.state)
        raise Refused(Code.NOT_RUNNING, f"job {request.job} is not running ({state})")


class Grants:
    def __init__(self, core: Context, registrar: Registrar, queue: Queue, outage: Outage) -> None:
        self._core, self._runs, self._runtime = core, core.runs, core.runtime
        self._registrar, self._queue, self._outage = registrar, queue, outage
        # A job is a lane, so a record that hangs holds one thread however many steps ask.
        self._workers = Workers("grant", MAX_REGISTRATIONS, core.runtime, per_lane=1)
        self._trouble = Trouble("asking Slurm about a step's job", core.runtime.now)
        self._per_user: Counter[int] = Counter()
        self._in_flight = 0

    def from_lease(self, request: StepRequest) -> Grant | None:
        """Never waits. None means that only `set_up` can tell."""
        with self._runs.lock:
            if not (slot := self._runs.claim(request)):
                return None
            run, now = self._runs.of(request.job), self._runtime.now()
            # After a quiet spell, an unreleased step may be one whose srun was killed.
            has_suspects = now - run.busy > FRESH_SECONDS and run.suspects(now)
            if (has_suspects and request.step != NEXT_STEP) or now - run.heard > FRESH_SECONDS:
                return None
        return self._leased(request, slot)

    def set_up(
        self,
        request: StepRequest,
        deadline: Deadline,
        give_way: Callable[[bool], None] | None = None,
    ) -> Step:
        """Never waits. Past the deadline nothing is retried, but work goes on for later steps."""
        self._refuse_if_denied(request)
        with self._runs.lock:
            is_known = request.step == NEXT_STEP or step_number(request.step) is not None
            had_lease = is_known and bool(self._runs.lease(request))
            step = Step(request, deadline, self._runs.of(request.job), had_lease, give_way)
            step.run.waiting += 1
        # Not in a `finally`: the garbage collector runs those after it has freed the slot table.
        step.outcome.add_done_callback(lambda _: self._runs.tidy(self._core.inventory, request.job))
        start(self._admit(step), step.outcome)
        return step

    def seconds_left(self, step: Step) -> float:
        """Ask again when they are up, because an outage or a lease may have ended meanwhile."""
        left, spent, outage = step.deadline.remaining, step.deadline.spent, step.outage()
        left = min(left, outage[0] - spent) if outage else left
        if self.fallback(step):
            looking = step.run.last_look + _LOOK_SECONDS - self._runtime.now()
            left = min(left, max(CONFIRM_SECONDS - spent, looking if step.run.is_looking else 0))
        return max(min(left, CONFIRM_SECONDS), 0)

    def answer(self, step: Step) -> Grant | None:
        """What the step gets now. Raises Refused or TryAgain."""
        is_done = step.outcome.done()
        if is_done and not step.outcome.exception():
            return step.outcome.result()
        if grant := self.fallback(step):
            return grant
        raise (is_done and step.outcome.exception()) or self._registrar.why_late(step)

    def fallback(self, step: Step) -> Grant | None:
        """What the step gets without waiting any longer."""
        # A lease that came after the step did may be an earlier run's, until Slurm has spoken.
        slot = self._runs.lease(step.request) if step.had_lease or step.facts else None
        with suppress(Refused):  # the confirmation will say so
            return step.grant or self._leased(step.request, slot, step.last_error)
        return None

    async def _grant(self, step: Step) -> Grant | None:
        request, run = step.request, step.run
        await self._check_trial(request)
        # A confirmation that began long ago is stuck, or has read the record too early.
        is_recent = self._runtime.now() - run.confirming_since < FRESH_SECONDS
        if step.had_lease and is_recent and run.confirmation and not run.confirmation.done():
            await done(run.confirmation)
            if grant := self._leased(request, self._runs.lease(request)):
                return grant
        elif step.had_lease:
            run.confirmation, run.confirming_since = step.outcome, self._runtime.now()

        # Confirm the job.
        self._registrar.spare_from_outage(step)
        since = self._runtime.now()
        job, identity = await self._confirm(step)
        name, config = identity.name, self._core.config
        entry = self._core.ledger.entries.get(name)
        if not (entry and entry.is_for(name, job)):
            if job.nodes < config.hwcoll_num_nodes:
                return None
            if (cluster := self._core.cluster()).leaves_to_stock(job.nodes):
                raise left_to_stock(cluster)
        if self._core.pause:
            self._runs.renew(name.job, since)  # the fabric manager may be away
        quota = choose_quota(config, JobFacts.of(job), request.addrs)
        step.facts, step.last_error = RunFacts(name, quota.addrs, job, quota.rule), None

        # Find or make the record.
        try:
            if not self._core.inventory.may_exist(name):
                quota_for_new_record(config, job, request)  # a refusal need not wait for a GET
            await self._workers.turn(request.uid, request.job)
            record, sent = self._registrar.register(step, identity, job)
        except Refused as refusal:
            if refusal.code == Code.NO_QUOTA and run.identity == identity:
                expiry = since + DENIAL_SECONDS
                run.denial = Denial(expiry, config, request.restart_hint, str(refusal))
            raise
        if not self._core.config.check_every_step:
            self._runs.put_lease(request, identity, record, since, sent)

        # Answer, once the addresses of any dead step are free.
        why_fewer = shortfall(request, record.limit, step.made_with)
        step.grant = self._make(name, request.step, record.token, record.limit, why_fewer)
        if request.step == NEXT_STEP:
            run.ahead = step.facts, step.deadline.spent
            return step.grant  # a step manager shows what is dead only once the new step exists
        others = replace(record, steps={**record.steps, request.step: ()})
        self._runs.note_record(name, others, sent)
        await self._queue.free_dead_steps(name, others)
        return step.grant

    async def _confirm(self, step: Step) -> tuple[Job, Identity]:
        """Asks Slurm until it shows the job, running and the asker's. Raises if it does not."""
        request, number, is_first = step.request, step.request.job, True
        while True:
            asked, answer = next_moment(), self._core.slurm.ask_about(number)
            if is_first:
                is_first = False
                read = partial(self._registrar.read_ahead, step, answer)
                self._workers.submit(read, request.uid, request.job)
            try:
                job = readable(number, (await done(answer)).result()[number])
            except SlurmError as error:
                self._trouble.report(error)
                step.last_error = error
                if not step.deadline.remaining or isinstance(error, SlurmSetupError):
                    raise
                if not answer.exception():  # else the next query waits by itself
                    await self._workers.turn(request.uid, request.job)
                    if not step.deadline.pause():
                        raise
                continue
            self._trouble.clear()
            if job and number == request.job != job.leader.leader:
                number = job.leader.leader
                continue
            cluster = self._core.cluster()
            check_cluster(cluster, request.cluster)
            _check_choice(cluster, request)
            if self._runs.identify(number, identity := Identity.of(cluster.name, job), asked):
                break
        check_asker(request, job)
        assert identity
        return job, identity

    async def _admit(self, step: Step) -> Grant | None:
        uid = step.request.uid
        with self._runs.lock:
            mine, in_flight = self._per_user[uid], self._in_flight
            self._per_user[uid] += 1
            self._in_flight += 1
        try:
            # The share shrinks as the daemon fills, so that a newcomer always finds room.
            if mine >= min(MAX_REQUESTS_PER_USER, MAX_REQUESTS - in_flight):
                reason = f"uid {uid} already has {mine} requests in flight, of {in_flight}"
                raise Refused(Code.BUSY, reason)
            return await self._grant(step)
        finally:
            with self._runs.lock:
                self._per_user[uid] -= 1
                self._in_flight -= 1
                step.run.waiting -= 1
                if not step.run.waiting:
                    step.run.reading = step.run.confirmation = None

    async def _check_trial(self, request: StepRequest) -> None:
        if self._core.is_trial or request.sees_trial:
            # fm_url may have left or entered slurm.conf since the last sweep.
            with suppress(RuntimeError):  # with no thread to ask, the last answer stands
                await done(self._core.slurm.recheck_cluster())
            _check_choice(self._core.slurm.cluster(), request)

    def _refuse_if_denied(self, request: StepRequest) -> None:
        """So that not every step of a job that gets nothing asks Slurm."""
        run, config = self._runs.get(request.job), self._core.config
        if not run or request.require or config.check_every_step:
            return
        denial, identity = run.denial, run.identity
        if (
            (denial and identity)
            and (identity.owner, denial.restart_hint) == (request.uid, request.restart_hint)
            and denial.config is config
            and self._runtime.now() < denial.expiry
            and not self._core.inventory.may_exist(identity.name)
        ):
            raise Refused(Code.NO_QUOTA, denial.reason)

    def _leased(
        self, request: StepRequest, slot: Slot | None, failure: Exception | None = None
    ) -> Grant | None:
        cluster = self._core.slurm.known_cluster
        if not (slot and cluster) or (cluster.stock_plugin_active and not request.is_chosen):
            return None
        # Its tasks must reach the fabric manager themselves, so a token alone is no use.
        is_down = self._outage.error or (isinstance(failure, FabricError) and failure.outage)
        if request.wait and is_down and not self._core.pause:
            return None
        name, addrs = RecordName(cluster.name, slot.job, slot.run), slot.addrs
        return self._make(name, request.step, slot.token, addrs, shortfall(request, addrs))

    def _make(
        self, name: RecordName, step: str, token: str, addrs: int, why_fewer: str | None
    ) -> Grant:
        threshold = self._core.threshold(name.job, name.run)
        return make_grant(self._core.config, name, step, token, addrs, why_fewer, threshold)


def _check_choice(cluster: Cluster, request: StepRequest) -> None:
    if cluster.stock_plugin_active and not request.is_chosen:
        raise Refused(
            Code.STOCK_PLUGIN,
            "Slurm's own plugin is in charge here, and ours serves only jobs that ask for it",
            remedy="give --hwcoll=auto or --hwcoll=require",
        )
