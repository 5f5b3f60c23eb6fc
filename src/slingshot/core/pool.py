"""Keeps the part of the pool that Slurm's `hwcoll` licences promise, and keeps to `pool_share`."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from slingshot.concurrency.coalescing import Batcher
from slingshot.concurrency.deadline import Deadline
from slingshot.concurrency.runtime import Runtime
from slingshot.config import Config
from slingshot.config.live import LiveConfig
from slingshot.core.census import Census, Count
from slingshot.core.limits import Limits
from slingshot.core.quota import Quota
from slingshot.core.reconcile import Reconciler
from slingshot.core.shares import Reservation, Shares
from slingshot.errors import Code, Refused, TooSlow
from slingshot.fabric import Fabric
from slingshot.model import LICENCE, RecordName
from slingshot.slurm import Slurm

_RECLAIM_SECONDS = 1.5
_COUNT_LIFETIME_SECONDS = 120
# A POST that got no answer may still be carried out, so its room is kept this long.
_UNANSWERED_POST_SECONDS = 30
_ADVICE = f"a job submitted with --hwcoll=require waits for a {LICENCE} licence instead"


class Need(NamedTuple):
    """A record that is about to be created."""

    name: RecordName
    quota: Quota
    least: int  # it takes `quota.addrs` if there is room, else this many, else nothing
    licences: int


@dataclass
class Room:
    """What has been set aside for one record."""

    addrs: int
    licences: int
    # A count that began after this shows the record, if it was made.
    until: float = math.inf
    unanswered: bool = False  # set it if a POST may yet take effect


class Pool:
    """Counts afresh for each new job. Without licences and `pool_share` it seldom has to."""

    def __init__(
        self,
        config: LiveConfig,
        fabric: Fabric,
        slurm: Slurm,
        reconciler: Reconciler,
        limits: Limits,
        runtime: Runtime,
    ) -> None:
        self._config = config
        self._slurm = slurm
        self._reconciler = reconciler
        self._runtime = runtime
        census = Census(config, fabric, slurm, reconciler, limits, runtime)
        self._counts: Batcher[None, Count] = Batcher(lambda _: census.count(), runtime)
        self._lock = threading.Lock()
        # Kept even while nothing is counted, since a reload may change that.
        self._admitted: list[tuple[RecordName, Room]] = []
        self._next_tidying = 0.0

    @property
    def waits_for_slurm(self) -> bool:
        return bool(self._reconciler.asking_slurm)

    def count(self) -> Future[Count]:
        """Never waits. The count begins after this call."""
        return self._counts.ask(None)

    def reclaim(self, deadline: Deadline, begun: Future[Count] | None) -> bool:
        """Deletes ended jobs' records. Says whether all of them went before the deadline."""
        count = begun or self.count()
        done = self._runtime.wait(count, deadline.remaining)
        return done and not count.exception() and count.result().complete

    @contextmanager
    def room_for(
        self, need: Need, config: Config, deadline: Deadline, begun: Future[Count] | None
    ) -> Iterator[Room]:
        """Create the record inside this block. Raises Refused if its share is used up.

        `begun` is a count that was asked for after the step's request had arrived.
        """
        if need.quota.covered == need.quota.addrs and not config.pool_share:
            shares = Shares(config, need.licences)  # the cluster's total changes nothing here
        else:
            shares = Shares(config, self._slurm.licences())
        if not shares.is_counted:
            room = self._admit(need, need.quota.addrs)
        elif need.least == need.quota.covered and not shares.is_overpromised:
            room = self._promised_room(need, shares, deadline, begun or self.count())
        else:
            room = self._counted_room(need, shares, deadline, begun)
        try:
            yield room
        finally:
            room.until = self._runtime.now() + room.unanswered * _UNANSWERED_POST_SECONDS

    def _promised_room(
        self, need: Need, shares: Shares, deadline: Deadline, count: Future[Count]
    ) -> Room:
        # Slurm passes a licence on the moment its job stops completing, before our DELETE.
        # Another job's slow DELETE must not cost this one its step, so the wait is short.
        done = self._runtime.wait(count, min(_RECLAIM_SECONDS, deadline.remaining / 2))
        is_counted = done and not count.exception()
        room = self._take_room(need, shares, count.result()) if is_counted else None
        return room or self._admit(need, need.least)

    def _counted_room(
        self, need: Need, shares: Shares, deadline: Deadline, begun: Future[Count] | None
    ) -> Room:
        if not need.licences and shares.open_share() < need.least:
            spare = (
                f", except for {shares.open_share()} addresses" if shares.open_share() > 0 else ""
            )
            reason = f"the pool is kept for licensed jobs{spare}"
            raise Refused(Code.LICENSED_ONLY, reason, remedy=_ADVICE)
        count = self._runtime.result(begun or self.count())
        while not (room := self._take_room(need, shares, count)):
            if count.complete or not deadline.pause():
                raise _share_taken(need, shares, count.foreign_addresses)
            count = self._runtime.result(self.count())
        return room

    def _take_room(self, need: Need, shares: Shares, count: Count) -> Room | None:
        if count.began < self._runtime.now() - _COUNT_LIFETIME_SECONDS:
            raise TooSlow("counting the pool took too long")
        foreign = count.foreign_addresses
        with self._lock:
            held = dict(count.ours)
            for name, room in self._admitted:
                if room.until >= count.began and room.addrs > held.get(name, (0, 0))[0]:
                    held[name] = Reservation(room.addrs, room.licences)
            for addrs in need.quota.addrs, need.least:
                held[need.name] = Reservation(addrs, need.licences)
                if addrs == need.quota.covered:
                    fits = sum(one.addrs for one in held.values()) <= shares.ceiling()
                else:
                    fits = shares.uncovered(held) <= shares.open_share(foreign)
                if fits:
                    return self._admit_locked(need, addrs)
        return None

    def _admit(self, need: Need, addrs: int) -> Room:
        with self._lock:
            return self._admit_locked(need, addrs)

    def _admit_locked(self, need: Need, addrs: int) -> Room:
        if (now := self._runtime.now()) > self._next_tidying:
            oldest, self._next_tidying = now - _COUNT_LIFETIME_SECONDS, now + 10
            self._admitted = [entry for entry in self._admitted if entry[1].until >= oldest]
        self._admitted.append((need.name, room := Room(addrs, need.licences)))
        return room


def _share_taken(need: Need, shares: Shares, foreign: int) -> Refused:
    if not shares.licences or shares.is_overpromised:
        share = f"this cluster's {shares.ceiling()} addresses (pool_share)"
        return Refused(Code.POOL_FULL, f"{share} have no room for {need.least} more")
    others = f" (other clusters hold {foreign})" if foreign else ""
    share = f"the {max(shares.open_share(), 0)} addresses open to unlicensed jobs"
    if not need.licences:
        return Refused(Code.POOL_FULL, f"{share} are taken{others}", remedy=_ADVICE)
    covered = f"the job's licences cover only {need.quota.covered} addresses"
    return Refused(
        Code.POOL_FULL,
        f"{covered}, and {share} are taken{others}",
        remedy="give --hwcoll-addrs to sbatch or salloc, so that the job waits for enough licences",
    )
