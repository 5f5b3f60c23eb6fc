"""Keeps the share of the address pool that Slurm's `hwcoll` licences promise."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from slingshot.config import Config
from slingshot.core.reconcile import Reconciler, Report
from slingshot.errors import FabricError, Refused, TryAgain
from slingshot.fabric import Fabric
from slingshot.model import LICENCE, RecordName
from slingshot.sharing import Batcher
from slingshot.slurm import Slurm

_RECLAIM_SECONDS = 1.5
_ADVICE = f"a job submitted with --hwcoll=require waits for a {LICENCE} licence instead"


class _Usage(NamedTuple):
    records: set[RecordName]
    licensed_jobs: int  # those of them that have a record
    foreign_addresses: int


class Pool:
    """Counts afresh for each new job, so it needs no ledger. Without licences it costs nothing."""

    def __init__(
        self, config: Config, fabric: Fabric, slurm: Slurm, reconciler: Reconciler
    ) -> None:
        self._size = config.pool_size
        self._quota = config.hwcoll_addrs_per_job
        self._connections = config.fm_connections
        self._fabric = fabric
        self._slurm = slurm
        self._reclaims: Batcher[None, Report] = Batcher(lambda _: reconciler.reclaim())
        self._usages: Batcher[None, _Usage] = Batcher(lambda _: self._read_usage())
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
        if licensed:
            # Slurm passes a licence on the moment its job stops completing, before our DELETE.
            # Another job's slow DELETE must not cost this one its step, so the wait is short.
            reclaiming = threading.Thread(target=self.reclaim, name="reclaim", daemon=True)
            reclaiming.start()
            reclaiming.join(_RECLAIM_SECONDS)
        elif licences := self._slurm.licences():
            self._take_open_room(name, licences)
        try:
            yield
        finally:
            with self._lock:
                self._creating.discard(name)

    def _take_open_room(self, name: RecordName, licences: int) -> None:
        share = self._size - licences * self._quota
        if share < self._quota:
            raise Refused("licensed_only", f"the pool is kept for licensed jobs; {_ADVICE}")
        key = object()
        with self._lock:
            self._counts[key] = set(self._creating)
        try:
            usage = self._usages.ask(None)
            with self._lock:
                records = len(usage.records | self._counts[key] | {name})
                # A licence covers one record. Any more, such as an earlier run's, use this share.
                uncovered = records - min(usage.licensed_jobs, licences)
                if usage.foreign_addresses + uncovered * self._quota > share:
                    raise _share_taken(share, usage.foreign_addresses)
                self._creating.add(name)
                for missed in self._counts.values():
                    missed.add(name)
        finally:
            with self._lock:
                del self._counts[key]

    def _read_usage(self) -> _Usage:
        report = self._reclaims.ask(None)
        records, jobs = report.kept, report.survey.jobs
        licensed = {name.job for name in records if any(part.licensed for part in jobs[name.job])}
        return _Usage(records, len(licensed), self._foreign_addresses(report.survey.foreign))

    def _foreign_addresses(self, names: list[str]) -> int:
        """What others have reserved. A record's quota does not change, so each is read once."""
        limits = {name: self._foreign_limits.get(name, 0) for name in names}
        if unread := [name for name, limit in limits.items() if not limit]:
            with ThreadPoolExecutor(self._connections, "count") as threads:
                limits.update(zip(unread, threads.map(self._limit_of, unread), strict=True))
        self._foreign_limits = limits
        return sum(limits.values())

    def _limit_of(self, name: str) -> int:
        try:
            record = self._fabric.get(name)
        except FabricError:
            # Another scheduler's record may be closed to us, or odd. That must not stop our jobs.
            return self._quota
        return record.limit if record else 0


def _share_taken(share: int, foreign: int) -> Refused:
    others = f" (other clusters hold {foreign})" if foreign else ""
    reason = f"the {share} addresses open to unlicensed jobs are taken{others}; {_ADVICE}"
    return Refused("pool_full", reason)
