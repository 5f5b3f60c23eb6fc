"""Sends ended steps' releases at once, and keeps trying those that fail."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from slingshot.concurrency.backoff import delay_after
from slingshot.concurrency.breaker import CircuitBreaker
from slingshot.concurrency.retry_queue import RetryQueue
from slingshot.concurrency.runtime import Runtime
from slingshot.concurrency.workers import Workers
from slingshot.config.live import LiveConfig
from slingshot.core.leases import Leases
from slingshot.errors import Code, FabricError, Refused
from slingshot.events import Events, StepReleased
from slingshot.fabric import Fabric
from slingshot.logs import Trouble, log
from slingshot.model import RecordName
from slingshot.slurm import Slurm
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
    authorized: bool = field(compare=False)
    failures: int = field(default=0, compare=False)
    urgent: bool = field(default=False, compare=False)


class Releases:
    def __init__(
        self,
        config: LiveConfig,
        fabric: Fabric,
        slurm: Slurm,
        leases: Leases,
        events: Events,
        runtime: Runtime,
    ) -> None:
        self._fabric = fabric
        self._slurm = slurm
        self._leases = leases
        self._events = events
        self._runtime = runtime
        self._config = config
        self._breaker = CircuitBreaker(runtime, self._max_delay)
        self._trouble = Trouble("releasing steps", runtime.now)
        # A record is a lane, so one that hangs leaves most threads to its owner's other jobs.
        threads = config.now.fm_connections
        self.workers = Workers("release", threads, runtime, max(threads // 4, 1))
        self.queue = RetryQueue(self._attempt, self._submit, runtime)
        self._lock = threading.Lock()
        self._per_user: Counter[int] = Counter()
        self._awaiting_retry: dict[str, dict[Release, None]] = {}  # by record, oldest first
        self._abandoned = 0

    @property
    def _max_delay(self) -> float:
        return min(self._config.now.cleanup_period / 2, _MAX_DELAY_SECONDS)

    def start(self) -> None:
        self._abandoned = 0
        self.queue.start()

    def stop(self, timeout: float) -> None:
        """Tries each queued release once more, for at most `timeout` seconds in all."""
        self.queue.stop(timeout)
        if unsent := len(self.queue) + self._abandoned:
            log.warning("%d release(s) not sent; a sweep will free them", unsent)

    def add(self, name: str, step: str, uid: int) -> None:
        """Never waits. Whether `uid` may release the step is checked before anything is sent."""
        release = Release(name, step, uid, self._runtime.now(), self._holds_lease(name, uid))
        with self._lock:
            if self._per_user[uid] >= MAX_QUEUED_PER_USER:
                raise Refused(Code.BUSY, f"uid {uid} has {MAX_QUEUED_PER_USER} releases queued")
            self._per_user[uid] += 1
        if not self.queue.add(release):
            with self._lock:
                self._per_user[uid] -= 1

    def hurry(self, name: str) -> None:
        """Retries a failed release of the record now, because a new step needs its quota.

        If that one gets through, the others follow.
        """
        with self._lock:
            if release := next(iter(self._awaiting_retry.get(name, ())), None):
                release.urgent = True
                self.queue.hurry(release)

    def _submit(self, release: Release, attempt: Callable[[], None]) -> None:
        self.workers.submit(attempt, release.uid, release.name)

    def _holds_lease(self, text: str, uid: int) -> bool:
        cluster = self._slurm.known_cluster
        name = cluster and RecordName.parse(text, cluster.name)
        slot = name and self._leases.get(name.job)
        return bool(name and slot and (slot.run, slot.owner) == (name.run, uid))

    def _attempt(self, release: Release) -> float | None:
        with self._lock:
            self._awaiting_retry.get(release.name, {}).pop(release, None)
        try:
            self._send(release)
        except Exception as error:
            self._trouble.report(error)
            if (
                not self.queue.stopping
                and self._runtime.now() - release.queued_at <= GIVE_UP_SECONDS
            ):
                return self._plan_retry(release, error)
            log.debug("left step %s of %r to the sweep", release.step, release.name)
            self._abandoned += self.queue.stopping
            release.authorized = False
        with self._lock:
            self._per_user[release.uid] -= 1
            if release.authorized or not self._awaiting_retry.get(release.name):
                for waiting in self._awaiting_retry.pop(release.name, ()):
                    self.queue.hurry(waiting)
        return None

    def _send(self, release: Release) -> None:
        cluster = self._slurm.cluster()
        name = RecordName.parse(release.name, cluster.name)
        if name and not release.authorized:
            release.authorized = release.uid in cluster.admin_uids or any(
                part.owner == release.uid
                for part in readable(name.job, self._slurm.job(name.job)).parts
            )
        if not name or not release.authorized:
            log.debug("uid %d may not release a step of %s", release.uid, printable(release.name))
            return
        send = partial(self._fabric.release_step, release.name, release.step)
        found = self._breaker.call(name, send, insist=release.urgent or self.queue.stopping)
        self._trouble.clear()
        self._events.publish(StepReleased(name, release.step, release.uid))
        if not found:
            self._leases.drop(name.job)

    def _plan_retry(self, release: Release, error: Exception) -> float:
        release.failures += 1
        release.urgent = False
        with self._lock:
            self._awaiting_retry.setdefault(release.name, {})[release] = None
        retry_after = error.retry_after if isinstance(error, FabricError) else 0
        return delay_after(release.failures, self._max_delay, retry_after, self._runtime)
