"""Keeps the part of the pool that Slurm's `hwcoll` licences promise, and keeps to `pool_share`."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from slingshot.concurrency.backoff import short_delay_after
from slingshot.concurrency.coalescing import Batcher, SingleFlight
from slingshot.concurrency.deadline import Deadline
from slingshot.config import Config
from slingshot.core.context import Context
from slingshot.core.inventory import Name
from slingshot.core.quota import JobFacts, Quota, choose_quota
from slingshot.core.reconcile import Reconciler
from slingshot.core.shares import Reservation, Shares
from slingshot.errors import Code, FabricError, Limit, Refused, TooSlow
from slingshot.model import FINISHED_STATES, LICENCE, PENDING_STATES, Job, RecordName

_RECLAIM_SECONDS = 1.5
_COUNT_LIFETIME_SECONDS = 120
# A POST that got no answer may still be carried out, so its room is kept this long.
_UNANSWERED_POST_SECONDS = 30
_ADVICE = f"a job submitted with --hwcoll=require waits for a {LICENCE} licence instead"
_READS = 4
# Slurm lists the licences of an ended or requeued job too, though it has passed them on.
_WITHOUT_LICENCES = FINISHED_STATES | PENDING_STATES


class Count(NamedTuple):
    """What the pool holds once ended jobs' records have been deleted."""

    began: float
    ours: dict[RecordName, Reservation]
    foreign_addresses: int
    complete: bool  # False if a record was kept that might be deleted next time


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

    def __init__(self, core: Context, reconciler: Reconciler) -> None:
        self._core, self._inventory, self._runtime = core, core.inventory, core.runtime
        self._reconciler = reconciler
        self._counts = Batcher(self._reclaim_and_count, core.runtime, workers=core.workers)
        self._listings: SingleFlight[None, set[Name]] = SingleFlight(core.runtime)
        self._lock = threading.Lock()
        # Kept even while nothing is counted, since a reload may change that.
        self._admitted: list[tuple[RecordName, Room]] = []
        self._next_tidying = 0.0

    def is_tight(self) -> bool:
        """Whether a new record may need room made for it. Asks Slurm nothing new."""
        config = self._core.config
        if Shares(config, self._core.slurm.licences()).is_counted:
            return True
        relist = partial(self._inventory.relist, self._core.cluster().name)
        usage = self._inventory.usage(self._listings.run(None, relist))
        return usage.reserved + usage.unread * config.hwcoll_addrs_per_job >= config.pool_size / 2

    def reclaim(self) -> Future[Count]:
        """Never waits. Ended jobs' records are deleted and the rest counted, after this call."""
        return self._counts.ask(None)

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
            shares = Shares(config, self._core.slurm.licences())
        if not shares.is_counted:
            room = self._admit(need, need.quota.addrs)
        elif need.least == need.quota.covered and not shares.is_overpromised:
            room = self._promised_room(need, shares, deadline, begun or self.reclaim())
        else:
            room = self._counted_room(need, shares, deadline, begun)
        try:
            yield room
        except Refused:
            if not room.unanswered:
                room.addrs = 0  # no record was made, so even an older count need not allow for one
            raise
        finally:
            room.until = self._runtime.now() + room.unanswered * _UNANSWERED_POST_SECONDS

    def _reclaim_and_count(self, _: set[None]) -> Count:
        began, inventory = self._runtime.now(), self._inventory
        report = self._reconciler.reclaim(survey := self._reconciler.survey(), hurried=True)
        shares = Shares(self._core.config, self._core.slurm.licences())
        # Without licences nothing is promised, and the fabric manager guards the whole pool.
        others = inventory.others() if shares.licences else []
        if shares.is_counted:
            # What was closed to us before is left to the sweep.
            self._read_quotas([*report.kept, *(n for n in others if not inventory.was_tried(n))])
        kept = (name for name in report.kept if name in inventory)
        ours = {name: self._reservation(name, survey.jobs[name.job]) for name in kept}
        # A record that turned out not to be the ledger's may be judged otherwise next time.
        replaced = (ours.keys() & survey.entries.keys()) - self._core.ledger.entries.keys()
        is_complete = not (replaced or any(error.transient for _, error in report.failed))
        return Count(began, ours, self._foreign_addresses(others), is_complete)

    def _foreign_addresses(self, others: list[Name]) -> int:
        # Another scheduler's record may be closed to us, or odd. That must not stop our jobs, so
        # it counts as one of our quotas until it can be read.
        usage = self._inventory.usage(others)
        return usage.reserved + usage.unread * self._core.config.hwcoll_addrs_per_job

    def _read_quotas(self, names: list[Name]) -> None:
        for reads in range(_READS):
            if not (names := [name for name in names if not self._inventory.limit(name)]):
                return
            if reads:
                self._runtime.sleep(short_delay_after(reads, self._runtime))
            names = [
                name
                for name, error in self._inventory.read(names).items()
                if isinstance(error, FabricError) and error.transient and not error.timed_out
            ]

    def _reservation(self, name: RecordName, job: Job) -> Reservation:
        addrs = self._inventory.limit(name)
        if not addrs:  # so take the most that it could have been given
            config = self._core.config
            if job:
                caps = [choose_quota(config, JobFacts.of(job)).cap]
            else:
                caps = [config.hwcoll_max_addrs_per_job or 0, *(r.max_addrs for r in config.rules)]
            addrs = max(*caps, config.hwcoll_addrs_per_job, 1)
        holding = (part for part in job.parts if part.state not in _WITHOUT_LICENCES)
        return Reservation(addrs, sum(part.licences for part in holding))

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
        count = self._runtime.result(begun or self.reclaim())
        while not (room := self._take_room(need, shares, count)):
            if count.foreign_addresses:  # which may be a guess, and a refusal needs more than that
                others = self._inventory.others()
                self._read_quotas(list(filter(self._inventory.is_worth_retrying, others)))
                count = count._replace(foreign_addresses=self._foreign_addresses(others))
                if room := self._take_room(need, shares, count):
                    break
            if count.complete or not deadline.pause():
                with self._lock:
                    held = self._held(count)
                held.pop(need.name, None)
                raise _no_room(need, shares, held, count.foreign_addresses)
            count = self._runtime.result(self.reclaim())
        return room

    def _take_room(self, need: Need, shares: Shares, count: Count) -> Room | None:
        if count.began < self._runtime.now() - _COUNT_LIFETIME_SECONDS:
            raise TooSlow("counting the pool took too long")
        foreign = count.foreign_addresses
        with self._lock:
            held = self._held(count)
            for addrs in need.quota.addrs, need.least:
                held[need.name] = Reservation(addrs, need.licences)
                if addrs == need.quota.covered:
                    fits = sum(one.addrs for one in held.values()) <= shares.ceiling()
                else:
                    fits = shares.uncovered(held) <= shares.open_share(foreign)
                if fits:
                    return self._admit_locked(need, addrs)
        return None

    def _held(self, count: Count) -> dict[RecordName, Reservation]:
        """With what has been admitted since the count. Hold the lock."""
        held = dict(count.ours)
        for name, room in self._admitted:
            if room.until >= count.began and room.addrs > held.get(name, (0, 0))[0]:
                held[name] = Reservation(room.addrs, room.licences)
        return held

    def _admit(self, need: Need, addrs: int) -> Room:
        with self._lock:
            return self._admit_locked(need, addrs)

    def _admit_locked(self, need: Need, addrs: int) -> Room:
        if (now := self._runtime.now()) > self._next_tidying:
            oldest, self._next_tidying = now - _COUNT_LIFETIME_SECONDS, now + 10
            self._admitted = [entry for entry in self._admitted if entry[1].until >= oldest]
        self._admitted.append((need.name, room := Room(addrs, need.licences)))
        return room


def _no_room(
    need: Need, shares: Shares, held: dict[RecordName, Reservation], foreign: int
) -> Refused:
    if not shares.licences or shares.is_overpromised:
        share = f"this cluster's {shares.ceiling()} addresses (pool_share)"
        reserved = sum(one.addrs for one in held.values())
        reason = f"{share} have no room for {need.least} more: {reserved} are reserved"
        return Refused(Code.POOL_FULL, reason, limit=Limit.SHARE)
    others = f", and other clusters hold {foreign}" if foreign else ""
    reason = (
        f"the {max(shares.open_share(), 0)} addresses open to unlicensed jobs have no room for "
        f"{need.least - need.quota.covered} more: {shares.uncovered(held)} are reserved{others}"
    )
    remedy = _ADVICE
    if need.licences:
        reason = f"the job's licences cover only {need.quota.covered} addresses, and {reason}"
        remedy = (
            "give --hwcoll-addrs to sbatch or salloc, so that the job waits for enough licences"
        )
    wanted = shares.uncovered(held | {need.name: Reservation(need.least, need.licences)})
    limit = Limit.POOL if wanted <= shares.open_share() else Limit.UNLICENSED  # but for `foreign`
    return Refused(Code.POOL_FULL, reason, remedy=remedy, limit=limit)
