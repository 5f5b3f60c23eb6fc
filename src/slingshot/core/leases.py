"""Remembers, for about one sweep period, that a run was live and its record's token and quota.

A lease only saves a step from waiting for Slurm and the fabric manager. Losing one is harmless.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from weakref import WeakSet

from slingshot.events import Event, Reclaimed
from slingshot.model import Job, RecordName
from slingshot.native.slots import Slot, SlotTable

# Steps that start together reach us in any order. After a requeue, step ids start again from 0,
# and Slurm holds a requeued job back for much longer than this.
OUT_OF_ORDER_SECONDS = 5
_MAX_RECENT_STEPS = 4096


class Check:
    """A round of queries to Slurm and the fabric manager, and the leases dropped meanwhile."""

    def __init__(self, expiry: float) -> None:
        self.expiry = expiry
        self.dropped: set[int] = set()


class Leases:
    def __init__(self, lifetime: Callable[[], float], clock: Callable[[], float]) -> None:
        self._lifetime = lifetime
        self._clock = clock
        self._lock = threading.Lock()
        self._table = SlotTable()
        self._checks: WeakSet[Check] = WeakSet()
        # By job, the steps of the last few seconds, and when each came. All earlier ones are
        # summed up in the slot's `highest_step`.
        self._recent: dict[int, OrderedDict[int, float]] = {}

    def check(self) -> Check:
        """Call it before asking Slurm: what that says is only known to be true as of then."""
        check = Check(self._clock() + self._lifetime())
        with self._lock:
            self._checks.add(check)
        return check

    def claim(self, job: int, step: int, uid: int, restart_hint: int) -> Slot | None:
        """The job's lease, unless anything suggests that this step is from another run."""
        with self._lock:
            slot = self._table.get(job)
            if not slot or slot.owner != uid:
                return None
            recent = self._recent_steps(slot)
            if step <= slot.highest_step or step in recent or restart_hint != slot.restart_hint:
                # The job may have been requeued. Drop the lease now, so that later steps ask
                # Slurm even if this step's query fails.
                self._drop(job)
                return None
            recent[step] = self._clock()
            return slot if self._clock() < slot.expiry else None

    def put(self, check: Check, slot: Slot) -> None:
        """`slot.highest_step` is the step that Slurm was asked about."""
        with self._lock:
            old, step = self._table.get(slot.job), slot.highest_step
            if slot.job in check.dropped or (old and old.run > slot.run):
                return
            if old and (old.run, old.owner) == (slot.run, slot.owner):
                # A job's first steps may come in any order too, and the lowest is the start.
                is_young = old.highest_step in self._recent_steps(old)
                slot.highest_step = min(step, old.highest_step) if is_young else old.highest_step
            else:
                self._recent[slot.job] = OrderedDict()
            self._recent[slot.job].setdefault(step, self._clock())
            self._table.put(slot)

    def renew(self, check: Check, name: RecordName, token: str) -> None:
        with self._lock:
            slot = self._table.get(name.job)
            if (
                slot
                and (slot.run, slot.token) == (name.run, token)
                and name.job not in check.dropped
            ):
                slot.expiry = max(slot.expiry, check.expiry)
                self._table.put(slot)

    def get(self, job: int) -> Slot | None:
        with self._lock:
            return self._table.get(job)

    def jobs(self) -> list[int]:
        with self._lock:
            return self._table.jobs()

    def drop(self, job: int) -> None:
        with self._lock:
            self._drop(job)

    def drop_if_reassigned(self, job: int, listed: Job) -> None:
        """slurmctld gives out an id again if it restarts without having saved the job."""
        if (slot := self.get(job)) and listed and listed.leader.owner != slot.owner:
            self.drop(job)

    def on_event(self, event: Event) -> None:
        """A deleted record ends the job's lease, unless that is for a later run."""
        if isinstance(event, Reclaimed) and event.step is None:
            slot = self.get(event.name.job)
            if not slot or slot.run <= event.name.run:
                self.drop(event.name.job)

    def drop_expired(self) -> None:
        now = self._clock()
        with self._lock:
            for job in self._table.jobs():
                if (slot := self._table.get(job)) and slot.expiry <= now:
                    self._table.drop(job)
                    del self._recent[job]

    def _recent_steps(self, slot: Slot) -> OrderedDict[int, float]:
        recent, cutoff = self._recent[slot.job], self._clock() - OUT_OF_ORDER_SECONDS
        before = slot.highest_step
        while recent and (len(recent) > _MAX_RECENT_STEPS or next(iter(recent.values())) < cutoff):
            slot.highest_step = max(slot.highest_step, recent.popitem(last=False)[0])
        if slot.highest_step != before:
            self._table.put(slot)
        return recent

    def _drop(self, job: int) -> None:
        self._table.drop(job)
        self._recent.pop(job, None)
        for check in self._checks:
            check.dropped.add(job)
