"""Gives a step its job's token: from the lease, or after asking Slurm and the fabric manager.

A request takes no thread while it waits for Slurm. Its record is read meanwhile, and nothing is
created or given out until Slurm has confirmed the owner.
"""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from slingshot.concurrency.backoff import short_delay_after
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Workers
from slingshot.config import Config
from slingshot.config.live import LiveConfig
from slingshot.core.leases import Check, Leases
from slingshot.core.limits import Limits
from slingshot.core.pool import Pool
from slingshot.core.quota import JobFacts, choose_quota
from slingshot.core.registrar import Registrar
from slingshot.core.setup import Setup, Siblings
from slingshot.core.wishes import quota_for_new_record, shortfall
from slingshot.errors import Code, Refused, SlurmError, SlurmSetupError
from slingshot.events import RunFacts
from slingshot.fabric import MAX_REGISTRATIONS
from slingshot.logs import Trouble
from slingshot.model import (
    Cluster,
    Grant,
    Job,
    Record,
    RecordName,
    StepRequest,
    step_number,
)
from slingshot.native.slots import Slot
from slingshot.slurm import Slurm
from slingshot.slurm.source import readable
from slingshot.text import printable

MAX_REQUESTS = 4096
MAX_REQUESTS_PER_USER = 1024
# If Slurm takes longer than this, the pool is counted meanwhile, since that asks Slurm too.
_SLOW_SLURM_SECONDS = 0.25

Answer = Future[dict[int, Job]]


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
) -> Grant:
    url = f"{config.fm_url}/fabric/collectives/multicasts"
    sizes = addrs, config.hwcoll_num_nodes
    return Grant(str(name), step, token, url, *sizes, config.task_cacert, why_fewer)


class Grants:
    def __init__(
        self,
        config: LiveConfig,
        slurm: Slurm,
        leases: Leases,
        pool: Pool,
        limits: Limits,
        registrar: Registrar,
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._slurm = slurm
        self._leases = leases
        self._pool = pool
        self._limits = limits
        self._registrar = registrar
        self._runtime = runtime
        # A job is a lane, so a record that hangs holds one thread however many steps ask.
        self._workers = Workers("grant", MAX_REGISTRATIONS, runtime, per_lane=1)
        self._timer = Workers("slow Slurm", 1, runtime)
        self._trouble = Trouble("asking Slurm about a step's job", runtime.now)
        self._lock = threading.Lock()
        self._siblings: dict[tuple[int, int], Siblings] = {}  # by uid and job
        self._per_user: Counter[int] = Counter()
        self._in_flight = 0

    def from_lease(self, request: StepRequest) -> Grant | None:
        """Never waits. None means that only `set_up` can tell."""
        cluster, number = self._slurm.known_cluster, step_number(request.step)
        # Without a step number, nothing would show that the job has been requeued.
        if number is None or not cluster or cluster.stock_plugin_active:
            return None
        slot = self._leases.claim(request.job, number, request.uid, request.restart_hint)
        if not slot:
            return None
        name, why_fewer = (
            RecordName(cluster.name, slot.job, slot.run),
            shortfall(request, slot.addrs),
        )
        return make_grant(self._config.now, name, request.step, slot.token, slot.addrs, why_fewer)

    def set_up(self, request: StepRequest, deadline: Deadline) -> Setup:
        """Never waits. Past the deadline nothing is retried, but work goes on for later steps."""
        setup, is_first = self._enter(request, deadline)
        if (cluster := self._slurm.known_cluster) and cluster.stock_plugin_active:
            # fm_url may have left slurm.conf since the last sweep.
            with suppress(RuntimeError):  # with no thread to ask, the last answer stands
                recheck = self._slurm.recheck_cluster()
                recheck.add_done_callback(lambda _: self._begin(setup, is_first))
                return setup
        self._begin(setup, is_first)
        return setup

    def _begin(self, setup: Setup, is_first: bool) -> None:
        try:
            self._check_settings(self._slurm.known_cluster)
        except Refused as refusal:
            self._finish(setup, refusal)
            return
        self._registrar.spare_from_outage(setup)
        answer = self._ask_slurm(setup, self._leases.check(), setup.request.job)
        if is_first:
            self._submit(setup, lambda: self._read_ahead(setup, answer))
        self._timer.submit(lambda: self._count_ahead(setup, answer))

    def _enter(self, request: StepRequest, deadline: Deadline) -> tuple[Setup, bool]:
        uid = request.uid
        with self._lock:
            # The share shrinks as the daemon fills, so that a newcomer always finds room.
            if (mine := self._per_user[uid]) >= min(
                MAX_REQUESTS_PER_USER, MAX_REQUESTS - self._in_flight
            ):
                reason = f"uid {uid} already has {mine} requests in flight, of {self._in_flight}"
                raise Refused(Code.BUSY, reason)
            self._per_user[uid] += 1
            self._in_flight += 1
            siblings = self._siblings.setdefault((uid, request.job), Siblings())
            siblings.waiting += 1
            return Setup(request, deadline, siblings), siblings.waiting == 1

    def _finish(self, setup: Setup, outcome: Grant | Exception | None) -> None:
        with self._lock:
            self._per_user[setup.request.uid] -= 1
            self._in_flight -= 1
            setup.siblings.waiting -= 1
            if not setup.siblings.waiting:
                del self._siblings[setup.request.uid, setup.request.job]
        if isinstance(outcome, Exception):
            setup.outcome.set_exception(outcome)
        else:
            setup.outcome.set_result(outcome)

    def _submit(self, setup: Setup, work: Callable[[], None]) -> None:
        self._workers.submit(work, setup.request.uid, setup.request.job)

    def _read_ahead(self, setup: Setup, answer: Answer) -> None:
        if answer.done() or not (cluster := self._slurm.known_cluster):
            return
        request = setup.request
        slot = self._leases.get(request.job)
        name = RecordName(cluster.name, request.job, slot.run if slot else request.restart_hint)
        self._registrar.read_ahead(setup, name)

    def _count_ahead(self, setup: Setup, answer: Answer) -> None:
        """A new record may need room, and there is no time to ask a slow Slurm twice in a row."""
        if not self._runtime.wait(answer, max(_SLOW_SLURM_SECONDS - setup.deadline.spent, 0)):
            found, run = setup.siblings.finding, setup.request.restart_hint
            if not (found and found.name.run == run and isinstance(found.outcome, Record)):
                setup.count = self._pool.count()

    def _ask_slurm(self, setup: Setup, check: Check, job: int) -> Answer:
        answer = self._slurm.ask_about(job)
        answer.add_done_callback(lambda _: self._on_answer(setup, check, job, answer))
        return answer

    def _on_answer(self, setup: Setup, check: Check, number: int, answer: Answer) -> None:
        try:
            job = readable(number, answer.result()[number])
            self._trouble.clear()
            if job and number == setup.request.job != job.leader.leader:
                self._ask_slurm(setup, check, job.leader.leader)
            elif name := self._record_name(setup.request, number, job):
                quota = choose_quota(self._config.now, JobFacts.of(job), setup.request.addrs)
                setup.facts = RunFacts(name, quota.addrs, job, quota.rule)
                if not self._limits.may_exist(name):
                    # A job that may have no record need not wait for the fabric manager to hear so.
                    quota_for_new_record(self._config.now, job, setup.request)
                setup.last_error, setup.is_confirmed = None, True
                self._submit(setup, lambda: self._register(setup, check, name, job))
            else:
                self._finish(setup, None)
        except SlurmError as error:
            self._trouble.report(error)
            setup.last_error = error
            if not setup.deadline.remaining or isinstance(error, SlurmSetupError):
                self._finish(setup, error)
            elif answer.exception():
                self._ask_slurm(setup, check, number)  # the next query waits by itself
            else:
                self._ask_again_later(setup, check, number)
        except Exception as error:
            self._finish(setup, error)

    def _ask_again_later(self, setup: Setup, check: Check, job: int) -> None:
        """Only this job's row was bad, so only its own steps pause."""
        setup.bad_rows += 1
        delay = min(short_delay_after(setup.bad_rows, self._runtime), setup.deadline.remaining)
        due = self._runtime.now() + delay

        def ask() -> None:
            self._runtime.sleep(max(due - self._runtime.now(), 0))
            self._ask_slurm(setup, check, job)

        self._submit(setup, ask)

    def _record_name(self, request: StepRequest, number: int, job: Job) -> RecordName | None:
        """None means that the job is too small. Raises Refused."""
        cluster = self._slurm.cluster()
        check_cluster(cluster, request.cluster)
        self._check_settings(cluster)
        self._leases.drop_if_reassigned(number, job)
        # One answer for both, so that a stranger learns nothing that PrivateData hides.
        if not job or any(part.owner != request.uid for part in job.parts):
            raise Refused(Code.NOT_OWNER, f"uid {request.uid} has no job {request.job}")
        if not job.is_running:
            self._leases.drop(number)
            state = printable(job.leader.state)
            raise Refused(Code.NOT_RUNNING, f"job {request.job} is not running ({state})")
        if job.nodes < self._config.now.hwcoll_num_nodes:
            return None
        return RecordName(cluster.name, job.leader.leader, job.leader.restarts)

    def _register(self, setup: Setup, check: Check, name: RecordName, job: Job) -> None:
        request, number = setup.request, step_number(setup.request.step)
        try:
            record = self._registrar.register(setup, name, job)
            if number is not None and not self._config.now.check_every_step:
                holder = name.job, name.run, request.uid, request.restart_hint, record.limit
                self._leases.put(check, Slot(*holder, number, check.expiry, record.token))
            why_fewer = shortfall(request, record.limit, setup.made_with)
        except Exception as error:
            self._finish(setup, error)
        else:
            given = record.token, record.limit, why_fewer
            self._finish(setup, make_grant(self._config.now, name, request.step, *given))

    def _check_settings(self, cluster: Cluster | None) -> None:
        if cluster and cluster.stock_plugin_active:
            raise Refused(
                Code.STOCK_PLUGIN,
                "Slurm's own plugin also manages collectives here",
                remedy="take fm_url out of SwitchParameters in slurm.conf",
            )
