"""Remembers the quota of each of our records, so that counting the pool need not read them all.

A record's quota never changes, but its name can be used again, so the later reading wins.
"""

import itertools
import threading
from collections.abc import Collection, Mapping

from slingshot.events import Event, Reclaimed
from slingshot.model import Record, RecordName


class Limits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By record, the moment at which it was read, and its quota or 0 if that is unknown.
        self._known: dict[RecordName, tuple[int, int]] = {}
        self._last_listing = 0
        self.moment = itertools.count(1).__next__
        self._doubted = self.moment()

    def of(self, name: RecordName) -> int:
        """0 if it is not known."""
        return self._known.get(name, (0, 0))[1]

    def may_exist(self, name: RecordName) -> bool:
        """False if the last listing lacked the record, and we have not met it since."""
        return name in self._known or self._last_listing < self._doubted

    def doubt_absence(self) -> None:
        """Until the next listing, any record may exist."""
        self._doubted = self.moment()

    def learn(self, name: RecordName, limit: int) -> None:
        with self._lock:
            self._known[name] = self.moment(), limit

    def learn_listing(
        self, began: int, listed: Collection[RecordName], read: Mapping[RecordName, Record]
    ) -> None:
        """`began` is a `moment` from before the listing and the readings."""
        with self._lock:
            newer = {name: entry for name, entry in self._known.items() if entry[0] > began}
            known = {}
            for name in listed:
                fresh = read[name].limit if name in read else 0
                known[name] = (began, fresh) if fresh else self._known.get(name, (began, 0))
            if began > self._last_listing:
                self._known, self._last_listing = known | newer, began
            else:
                self._known = self._known | known | newer

    def on_event(self, event: Event) -> None:
        if isinstance(event, Reclaimed) and event.step is None:
            with self._lock:
                self._known.pop(event.name, None)
