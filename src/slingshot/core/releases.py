"""Sends ended steps' releases at once, and keeps trying those that fail."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.concurrency.workers import Workers
from slingshot.core.context import Context
from slingshot.core.inventory import token_of
from slingshot.core.ledger import Entry
from slingshot.core.reconcile import NO_JOB, Reconciler
from slingshot.core.run import FRESH_SECONDS
from slingshot.core.use import UseReader
from slingshot.errors import Code, FabricError, Refused
from slingshot.events import StepReleased
from slingshot.logs import Trouble, log
from slingshot.model import RecordName
from slingshot.slurm.source import readable
from slingshot.text import printable

MAX_QUEUED_PER_USER = 10_000
# By then the sweep, or the job's end, has had every chance to free the step.
GIVE_UP_SECONDS = 3600
_MAX_DELAY_SECONDS = 15


@dataclass(unsafe_hash=True, slots=True)
class Release:
    name: str
    step: str
    uid: int
    queued_at: float = field(compare=False)
    entry: Entry | None = field(compare=False)  # the ledger's, when the release came
    failures: int = field(default=0, compare=False)


class Releases:
    def __init__(self, core: Context, reconciler: Reconciler) -> None:
        self._core, self._reconciler = core, reconciler
        self._trouble = Trouble("releasing steps", core.runtime.now)
        # A record is a lane, so one that hangs leaves most threads to its owner's other jobs.
        threads = core.config.fm_connections
        self.workers = Workers("release", threads, core.runtime, max(threads // 4, 1))
        self.measures_use = False  # set by whoever keeps a history
        self._use = UseReader(core)
        self.queue = WorkQueue(self._attempt, core.runtime)
        self._lock = threading.Lock()
        self._unsent: defaultdict[int, set[Release]] = defaultdict(set)  # by uid
        # By uid and record, those that wait for an outage to end. Only the first keeps trying.
        self._lines: dict[tuple[int, str], list[Release]] = {}

    def __len__(self) -> int:
        return sum(map(len, list(self._unsent.values())))

    def stop(self, timeout: float) -> None:
        """Tries each record's releases once more, for at most `timeout` seconds in all."""
        self.queue.stop(timeout)
        if unsent := len(self):
            log.warning("%d release(s) not sent; a sweep will free them", unsent)
        with self._lock:
            self._unsent.clear()
            self._lines.clear()

    def add(self, name: str, step: str, uid: int, entry: Entry | None) -> None:
        """Never waits. Whether `uid` may release the step is checked before anything is sent."""
        release = Release(name, step, uid, self._core.runtime.now(), entry)
        with self._lock:
            if release in self._unsent[uid]:
                return
            if len(self._unsent[uid]) >= MAX_QUEUED_PER_USER:
                raise Refused(Code.BUSY, f"uid {uid} has {MAX_QUEUED_PER_USER} releases queued")
            self._unsent[uid].add(release)
        self.queue.add(release)

    def hurry(self, name: str, uid: int) -> None:
        """Retries the record's failed releases now, because a new step needs its quota."""
        if line := self._lines.get((uid, name)):
            self.queue.hurry(line[0])

    async def _attempt(self, release: Release) -> float | None:
        core, key, delay = self._core, (release.uid, release.name), None
        await self.workers.turn(*key)
        if self._waits_in_line(release, begins_one=False):
            return None
        try:
            if core.runtime.now() - release.queued_at <= GIVE_UP_SECONDS:
                self._send(release)
            self._unsent[release.uid].discard(release)
        except Exception as error:
            self._trouble.report(error)
            release.failures += 1
            fault = error if isinstance(error, FabricError) else None
            cap = min(core.config.cleanup_period / 2, _MAX_DELAY_SECONDS)
            wait = delay_after(
                release.failures, cap, fault.retry_after if fault else 0, core.runtime
            )
            delay = None if self.queue.stopping else wait
            # A failure that may be this step's alone must not hold up the others.
            if not fault or fault.outage:
                return None if self._waits_in_line(release, begins_one=True) else delay
        with self._lock:
            is_first = self._lines.get(key, [None])[0] is release
            behind = self._lines.pop(key)[1:] if is_first else []
        for each in behind:
            self.queue.add(each)
        return delay

    def _waits_in_line(self, release: Release, begins_one: bool) -> bool:
        key = release.uid, release.name
        with self._lock:
            line = self._lines.setdefault(key, [release]) if begins_one else self._lines.get(key)
            if not line or line[0] is release:
                return False
            line.append(release)
            return True

    def _send(self, release: Release) -> None:
        core, cluster, uid = self._core, self._core.cluster(), release.uid
        name = RecordName.parse(release.name, cluster.name)
        if not (name and self._may_release(release, name, uid in cluster.admin_uids)):
            log.debug("uid %d may not release a step of %s", uid, printable(release.name))
            return
        if self._is_its_record(release, name):
            core.bulk.breaker.call(name, partial(core.inventory.release_step, name, release.step))
            core.events.publish(StepReleased(name, release.step, uid))
        self._trouble.clear()

    def _is_its_record(self, release: Release, name: RecordName) -> bool:
        """False for a namesake's, one of Slurm's own plugin, and a new job's with that id."""
        core, ledger, entry = self._core, self._core.ledger, release.entry
        # While a release waits, another daemon may replace the record without our knowing.
        heard = run.heard if (run := core.runs.named(name)) else release.queued_at
        is_fresh = core.runtime.now() - max(heard, release.queued_at) <= FRESH_SECONDS
        if entry and is_fresh and ledger.entries.get(name) == entry and not ledger.strangers:
            if self.measures_use and run and not release.failures:
                self._use.read(name, run)
            return True
        record = core.bulk.breaker.call(name, partial(core.inventory.get, name))
        if not record or (entry and not entry.has_token(token_of(record))):
            return False
        if ledger.has(name, record.token):
            return True
        if ledger.strangers or ledger.may_be_stocks(name):
            return False
        return not core.runtime.result(self._reconciler.surveys.ask(NO_JOB)).has_strangers()

    def _may_release(self, release: Release, name: RecordName, is_admin: bool) -> bool:
        core, uid = self._core, release.uid
        if release.entry and (is_admin or release.entry.owner == uid):
            return True
        job = readable(name.job, core.slurm.job(name.job))
        # A job that is younger than the release has been given the id since. If the clocks
        # mislead us, a sweep frees the step.
        came_at = core.runtime.wall_time() - (core.runtime.now() - release.queued_at)
        owners = {part.owner for part in job.parts if part.submitted <= came_at + 1}
        return bool(owners or not job) if is_admin else uid in owners
