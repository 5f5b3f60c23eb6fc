"""Sends ended steps' releases at once, and keeps trying those that fail."""

import heapq
import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from slingshot.backoff import Gate, delay_after
from slingshot.config import Config
from slingshot.core.leases import Leases
from slingshot.errors import FabricError, Refused
from slingshot.fabric import Fabric
from slingshot.logs import Trouble, log, printable
from slingshot.model import RecordName, is_step_key
from slingshot.slurm import Slurm

MAX_QUEUED_PER_USER = 10_000
# By then the sweep, or the job's end, has had every chance to free the step.
GIVE_UP_SECONDS = 3600
_MAX_DELAY_SECONDS = 15


@dataclass(eq=False, slots=True)
class Release:
    name: str
    step: str
    uid: int
    queued_at: float
    authorized: bool
    failures: int = 0
    urgent: bool = False
    ticket: int = -1  # its entry in the schedule; other entries are outdated


class Releases:
    def __init__(
        self,
        config: Config,
        fabric: Fabric,
        slurm: Slurm,
        leases: Leases,
        clock: Callable[[], float],
    ) -> None:
        self._fabric = fabric
        self._slurm = slurm
        self._leases = leases
        self._clock = clock
        self._max_workers = config.fm_connections
        self._max_delay = min(config.cleanup_period / 2, _MAX_DELAY_SECONDS)
        self._gate = Gate(clock, self._max_delay)
        self._trouble = Trouble("releasing steps", clock)
        self._lock = threading.Lock()
        self._work_arrived = threading.Condition(self._lock)
        self._emptied = threading.Condition(self._lock)
        self._queued: set[tuple[str, str, int]] = set()
        self._per_user: Counter[int] = Counter()
        self._schedule: list[tuple[float, int, Release]] = []
        self._tickets = itertools.count()
        self._awaiting_retry: dict[str, set[Release]] = {}
        self._running = self._stopping = False
        self._workers = self._idle_workers = self._abandoned = 0
        self.on_sent: Callable[[RecordName, str, int], None] = lambda name, step, uid: None

    def __len__(self) -> int:
        return len(self._queued)

    def start(self) -> None:
        with self._lock:
            self._running, self._stopping, self._abandoned = True, False, 0
            self._wake_worker()

    def stop(self, timeout: float) -> None:
        """Tries each queued release once more, for at most `timeout` seconds in all."""
        with self._lock:
            self._stopping = True
            self._gate.succeeded()  # it is now or never
            for name in list(self._awaiting_retry):
                self._hurry(name)
            self._emptied.wait_for(lambda: not self._queued, timeout if self._running else 0)
            self._running = False
            self._work_arrived.notify_all()
            if unsent := len(self._queued) + self._abandoned:
                log.warning("%d release(s) not sent; a sweep will free them", unsent)

    def add(self, name: str, step: str, uid: int) -> None:
        """Never waits. Whether `uid` may release the step is checked before anything is sent."""
        if not is_step_key(step):
            raise Refused("bad_request", f'"{printable(step, 40)}" is not a step id')
        release = Release(name, step, uid, self._clock(), self._holds_lease(name, uid))
        with self._lock:
            if (name, step, uid) in self._queued:
                return
            if self._per_user[uid] >= MAX_QUEUED_PER_USER:
                raise Refused("busy", f"uid {uid} has {MAX_QUEUED_PER_USER} releases queued")
            self._queued.add((name, step, uid))
            self._per_user[uid] += 1
            self._plan(release, release.queued_at)

    def hurry(self, name: str) -> None:
        """Retries a failed release of the record now, because a new step needs its quota.

        If that one gets through, the others follow.
        """
        if name in self._awaiting_retry:
            with self._lock:
                if release := next(iter(self._awaiting_retry.get(name, ())), None):
                    release.urgent = True
                    self._plan(release, self._clock())

    def send_next(self) -> bool:
        """Sends one release on this thread. Returns False if none is due."""
        with self._lock:
            release = self._take_due()
        if release:
            self._attempt(release)
        return release is not None

    def _holds_lease(self, text: str, uid: int) -> bool:
        cluster = self._slurm.known_cluster
        name = cluster and RecordName.parse(text, cluster.name)
        slot = name and self._leases.get(name.job)
        return bool(name and slot and (slot.run, slot.owner) == (name.run, uid))

    def _attempt(self, release: Release) -> None:
        try:
            self._send(release)
        except Exception as error:
            self._trouble.report(error)
            self._retry(release, error)
        else:
            with self._lock:
                self._finish(release)
                if release.authorized:
                    self._hurry(release.name)

    def _send(self, release: Release) -> None:
        cluster = self._slurm.cluster()
        name = RecordName.parse(release.name, cluster.name)
        if name and not release.authorized:
            release.authorized = release.uid in cluster.admin_uids or any(
                part.owner == release.uid for part in self._slurm.job(name.job)
            )
        if not name or not release.authorized:
            log.debug("uid %d may not release a step of %s", release.uid, printable(release.name))
            return
        found = self._gate.call(
            lambda: self._fabric.release_step(release.name, release.step), insist=release.urgent
        )
        self._trouble.clear()
        self.on_sent(name, release.step, release.uid)
        if not found:
            self._leases.drop(name.job)

    def _retry(self, release: Release, error: Exception) -> None:
        now = self._clock()
        with self._lock:
            if self._stopping or now - release.queued_at > GIVE_UP_SECONDS:
                log.debug("left step %s of %r to the sweep", release.step, release.name)
                self._abandoned += self._stopping
                self._finish(release)
                return
            release.failures += 1
            release.urgent = False
            retry_after = error.retry_after if isinstance(error, FabricError) else 0
            delay = delay_after(release.failures, self._max_delay, retry_after)
            self._awaiting_retry.setdefault(release.name, set()).add(release)
            self._plan(release, now + delay)

    # The rest runs under the lock.

    def _hurry(self, name: str) -> None:
        for release in self._awaiting_retry.pop(name, ()):
            self._plan(release, self._clock())

    def _plan(self, release: Release, due: float) -> None:
        release.ticket = next(self._tickets)
        heapq.heappush(self._schedule, (due, release.ticket, release))
        self._wake_worker()

    def _take_due(self) -> Release | None:
        while self._schedule and self._schedule[0][0] <= self._clock():
            _, ticket, release = heapq.heappop(self._schedule)
            if ticket == release.ticket:
                siblings = self._awaiting_retry.get(release.name, set())
                siblings.discard(release)
                if not siblings:
                    self._awaiting_retry.pop(release.name, None)
                return release
        return None

    def _finish(self, release: Release) -> None:
        self._queued.remove((release.name, release.step, release.uid))
        self._per_user[release.uid] -= 1
        if not self._queued:
            self._emptied.notify_all()

    def _wake_worker(self) -> None:
        if self._idle_workers:
            self._work_arrived.notify()
        elif self._running and self._schedule and self._workers < self._max_workers:
            self._workers += 1
            threading.Thread(target=self._work, name="release", daemon=True).start()

    def _work(self) -> None:
        while release := self._wait_for_work():
            self._attempt(release)

    def _wait_for_work(self) -> Release | None:
        with self._lock:
            while self._running:
                if release := self._take_due():
                    if self._schedule:
                        self._wake_worker()  # this one may be gone for a while
                    return release
                self._idle_workers += 1
                pause = self._schedule[0][0] - self._clock() if self._schedule else None
                self._work_arrived.wait(pause)
                self._idle_workers -= 1
            self._workers -= 1
            return None
