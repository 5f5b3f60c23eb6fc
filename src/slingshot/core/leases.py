"""Remembers, for about one sweep period, that a run was live and what its token is.

A lease only saves a step from waiting for Slurm and the fabric manager. Losing one is harmless.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slingshot.model import RecordName
from slingshot.native.slots import Slot, SlotTable


class Look:
    """A look at Slurm and the fabric manager, and the jobs whose leases were dropped during it."""

    def __init__(self, expiry: float) -> None:
        self.expiry = expiry
        self.dropped: set[int] = set()


class Leases:
    def __init__(self, lifetime: float, clock: Callable[[], float]) -> None:
        self._lifetime = lifetime
        self._clock = clock
        self._lock = threading.Lock()
        self._table = SlotTable()
        self._looks: set[Look] = set()

    @contextmanager
    def look(self) -> Iterator[Look]:
        """Enter before asking Slurm: what it says is only known to be true as of then."""
        look = Look(self._clock() + self._lifetime)
        with self._lock:
            self._looks.add(look)
        try:
            yield look
        finally:
            with self._lock:
                self._looks.remove(look)

    def claim(self, job: int, step: int, uid: int, restart_hint: int) -> Slot | None:
        """The job's lease, unless anything suggests that this step is from another run."""
        with self._lock:
            slot = self._table.get(job)
            if not slot or slot.owner != uid:
                return None
            if step <= slot.highest_step or restart_hint != slot.restart_hint:
                # The doubt must outlast this step's look, which may fail or take a while.
                self._drop(job)
                return None
            if slot.expiry <= self._clock():
                return None
            slot.highest_step = step
            self._table.put(slot)
            return slot

    def put(self, look: Look, slot: Slot) -> None:
        with self._lock:
            if slot.job in look.dropped:
                return
            old = self._table.get(slot.job)
            if old and old.run > slot.run:
                return
            if old and old.run == slot.run:
                slot.highest_step = max(slot.highest_step, old.highest_step)
            self._table.put(slot)

    def renew(self, look: Look, name: RecordName, token: str) -> None:
        with self._lock:
            slot = self._table.get(name.job)
            if (
                slot
                and (slot.run, slot.token) == (name.run, token)
                and name.job not in look.dropped
            ):
                slot.expiry = max(slot.expiry, look.expiry)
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

    def drop_expired(self) -> None:
        now = self._clock()
        with self._lock:
            for job in self._table.jobs():
                if (slot := self._table.get(job)) and slot.expiry <= now:
                    self._table.drop(job)

    def _drop(self, job: int) -> None:
        self._table.drop(job)
        for look in self._looks:
            look.dropped.add(job)
