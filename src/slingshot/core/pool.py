"""Keeps the share of the address pool that Slurm's `hwcoll` licences promise."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from slingshot.config import Config
from slingshot.core.reconcile import Reconciler, Report
from slingshot.errors import Refused, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import LICENCE, RecordName
from slingshot.sharing import Batcher
from slingshot.slurm import Slurm


class Pool:
    """Counts afresh for each new job, so it needs no ledger. Without licences it costs nothing."""

    def __init__(
        self, config: Config, fabric: Fabric, slurm: Slurm, reconciler: Reconciler
    ) -> None:
        self._size = config.pool_size
        self._quota = config.hwcoll_addrs_per_job
        self._fabric = fabric
        self._slurm = slurm
        self._reclaims: Batcher[None, Report] = Batcher(lambda _: reconciler.reclaim())
        self._foreign_limits: dict[str, int] = {}
        self._lock = threading.Lock()
        self._creating: set[RecordName] = set()
        # For each count under way, the records that its listing may have missed.
        self._counts: dict[object, set[RecordName]] = {}

    def reclaim(self) -> bool:
        """Deletes ended jobs' records now. Says whether there were any."""
        with suppress(TryAgain):
            return bool(self._reclaims.ask(None).done)
        return False

    @contextmanager
    def room_for(self, name: RecordName, licensed: bool) -> Iterator[None]:
        """Create the record inside this block. Raises Refused if its share is used up."""
        held_back = self._slurm.licences() * self._quota
        if held_back and licensed:
            # Slurm passes a licence on the moment its job stops completing, before our DELETE.
            self.reclaim()
        if licensed or not held_back:
            yield
            return
        self._take_unlicensed_room(name, held_back)
        try:
            yield
        finally:
            with self._lock:
                self._creating.discard(name)

    def _take_unlicensed_room(self, name: RecordName, held_back: int) -> None:
        share = self._size - held_back
        advice = f"submit the job with --hwcoll=require to wait for a {LICENCE} licence"
        if share < self._quota:
            raise Refused("licensed_only", f"the pool is kept for licensed jobs; {advice}")
        key = object()
        with self._lock:
            self._counts[key] = set(self._creating)
        try:
            report = self._reclaims.ask(None)
            foreign = self._foreign_addresses(report.survey.foreign)
            jobs = report.survey.jobs
            listed = {kept for kept in report.kept if not any(p.licensed for p in jobs[kept.job])}
            with self._lock:
                if foreign + len(listed | self._counts[key] | {name}) * self._quota > share:
                    reason = f"the {share} addresses open to unlicensed jobs are taken; {advice}"
                    raise Refused("pool_full", reason)
                self._creating.add(name)
                for missed in self._counts.values():
                    missed.add(name)
        finally:
            with self._lock:
                del self._counts[key]

    def _foreign_addresses(self, names: list[str]) -> int:
        """What others have reserved. A record's quota does not change, so each is read once."""
        known = self._foreign_limits
        for name in names:
            if name not in known:
                record = self._fabric.get(name)
                known[name] = record.limit if record else 0
        self._foreign_limits = {name: known[name] for name in names}
        return sum(known[name] for name in names)
