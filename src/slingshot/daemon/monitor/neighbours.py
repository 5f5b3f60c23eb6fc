"""Sums up what other clusters and schedulers have reserved on the fabric.

The sweep lists their records anyway. A record's quota never changes, so each is read once.
"""

from itertools import islice
from typing import NamedTuple

from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import Config
from slingshot.core.service import Service
from slingshot.errors import FabricError
from slingshot.fabric import Fabric

READS_PER_SWEEP = 256
# A name can be used again between two listings, with another quota.
REREADS_PER_SWEEP = 4
_FAILURES_PER_SWEEP = 4


class Usage(NamedTuple):
    records: int = 0
    reserved: int = 0
    unread: int = 0  # records that `reserved` leaves out


class Neighbours:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._listing: list[str] | None = None
        # Least recently read first. None is a record that is closed to us, or odd.
        self._limits: dict[str, int | None] = {}
        self._client: tuple[Config, Fabric] | None = None
        self._not_before = 0.0
        self.usage = Usage()

    def count(self) -> None:
        """Reads one record at a time, and only if a sweep has listed the fabric since last time."""
        names = self._service.sweeper.foreign
        if names is self._listing:
            return
        self._listing, listed = names, set(names)
        limits = self._limits = {name: n for name, n in self._limits.items() if name in listed}
        new = [name for name in names if name not in limits]
        # Shuffled, so that a few records that always fail cannot keep the others unread.
        SYSTEM.random.shuffle(new)
        if SYSTEM.now() >= self._not_before:
            self._read([*new, *islice(limits, REREADS_PER_SWEEP)][:READS_PER_SWEEP])
        known = [limit for limit in limits.values() if limit is not None]
        self.usage = Usage(len(names), sum(known), len(names) - len(known))

    def _read(self, names: list[str]) -> None:
        failures = 0
        for name in names:
            try:
                record = self._fabric().get(name)
            except FabricError as error:
                if name in self._limits or not error.transient:
                    self._limits[name] = self._limits.pop(name, None)
                failures += error.outage or error.transient
                if error.retry_after or failures == _FAILURES_PER_SWEEP:
                    self._not_before = SYSTEM.now() + error.retry_after
                    return
            else:
                self._limits.pop(name, None)
                self._limits[name] = record.limit if record else 0

    def _fabric(self) -> Fabric:
        """Not the service's: these reads must take no grant's connection, and raise no alert."""
        config = self._service.config
        if not self._client or self._client[0] is not config:
            self._client = config, Fabric(config)
        return self._client[1]
