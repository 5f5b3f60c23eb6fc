"""Every record on the fabric, with its quota.

All that the fabric manager says of a record comes through here, and so reaches its lease and its
entry in the ledger. A quota never changes, but a name can be used again: the later question wins.
"""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from slingshot.concurrency.runtime import Runtime, next_moment
from slingshot.core.bulk import Bulk
from slingshot.core.ledger import Ledger
from slingshot.core.run import Runs
from slingshot.errors import FabricError, FmFault
from slingshot.events import Events, InUse
from slingshot.fabric import Fabric
from slingshot.model import Record, RecordName

Name = RecordName | str  # plain text unless it has our cluster's form
N = TypeVar("N", bound=Name)


class _Item(NamedTuple):
    asked: int
    limit: int = 0  # 0 if it is not known
    was_tried: bool = False
    may_pass: bool = False  # the failure of the last try
    is_gone: bool = False  # kept until the next listing, so that an older one cannot bring it back
    steps: Mapping[str, Sequence[object]] | None = None  # as last read


class Usage(NamedTuple):
    records: int = 0
    reserved: int = 0
    unread: int = 0  # records that `reserved` leaves out


class Inventory:
    def __init__(
        self,
        fabric: Fabric,
        bulk: Bulk,
        ledger: Ledger,
        runs: Runs,
        events: Events,
        runtime: Runtime,
    ) -> None:
        self._events = events
        self._fabric = fabric
        self._bulk = bulk
        self._ledger = ledger
        self._runs = runs
        self._now = runtime.now
        self._lock = threading.Lock()
        self._items: dict[Name, _Item] = {}
        self._listed = 0  # the moment at which the latest listing was asked for
        self._doubted = next_moment()

    def __contains__(self, name: object) -> bool:
        return bool((item := self._items.get(cast(Name, name))) and not item.is_gone)

    def others(self) -> list[Name]:
        """Other clusters' records, a namesake's and those of Slurm's own plugin too.

        Those read longest ago come first.
        """
        items = sorted(self._items.copy().items(), key=lambda pair: pair[1].asked)
        names = (name for name, item in items if not item.is_gone)
        strangers, may_be_stocks = self._ledger.strangers, self._ledger.may_be_stocks
        return [n for n in names if isinstance(n, str) or n in strangers or may_be_stocks(n)]

    def limit(self, name: Name) -> int:
        """0 if it is not known."""
        return self._items.get(name, _Item(0)).limit

    def readings(self) -> dict[str, Record | None]:
        """Every record as it was last read, without its token. None if it never was."""
        return {
            str(name): None if it.steps is None else Record(str(name), it.limit, "", it.steps)
            for name, it in self._items.copy().items()
            if not it.is_gone
        }

    def was_tried(self, name: Name) -> bool:
        return self._items.get(name, _Item(0)).was_tried

    def is_worth_retrying(self, name: Name) -> bool:
        return self._items.get(name, _Item(0)).may_pass

    def usage(self, names: Collection[Name]) -> Usage:
        limits = [self.limit(name) for name in names if name in self]
        return Usage(len(limits), sum(limits), limits.count(0))

    def may_exist(self, name: RecordName) -> bool:
        """False if the last listing lacked the record, and we have not met it since."""
        return name in self or self._listed < self._doubted

    def doubt_absence(self) -> None:
        """Until the next listing, any record may exist."""
        self._doubted = next_moment()

    def relist(self, cluster: str | None) -> set[Name]:
        asked = next_moment()
        texts = self._bulk.breaker.call("the listing", self._fabric.names)
        listed = {(cluster and RecordName.parse(text, cluster)) or text for text in texts}
        known = self._items.copy() | self._ledger.entries.copy() | self._ledger.strangers.copy()
        for name in known.keys() - listed:
            self.note(name, None, asked)
        with self._lock:
            if asked > self._listed:
                self._listed, items = asked, self._items.items()
                self._items = {name: i for name, i in items if not i.is_gone or i.asked > asked}
                self._items = dict.fromkeys(listed, _Item(asked)) | self._items
        return listed

    def get(self, name: Name) -> Record | None:
        asked, sent = next_moment(), self._now()
        read = self._fabric.get if isinstance(name, RecordName) else self._fabric.peek
        record = read(str(name))
        self.note(name, record.token if record else None, asked, sent, record)
        if record and isinstance(name, RecordName):
            self._note_use(name, record)
        return record

    def _note_use(self, name: RecordName, record: Record) -> None:
        run, in_use = self._runs.named(name), record.addresses_in_use
        if in_use > (run.peak_in_use if run else 0) and self._ledger.has(name, record.token):
            if run:
                run.peak_in_use = in_use
            self._events.publish(InUse(name, in_use))

    def read(self, names: Collection[N]) -> dict[N, Record | FabricError | None]:
        outcomes = self._bulk.each("GET", self.get, names)
        with self._lock:
            for name in outcomes.keys() & self._items.keys():
                it = outcomes[name]
                may_pass = isinstance(it, FabricError) and it.transient
                self._items[name] = self._items[name]._replace(was_tried=True, may_pass=may_pass)
        return outcomes

    def release_step(self, name: RecordName, step: str) -> None:
        asked, sent = next_moment(), self._now()
        if (token := self._fabric.release_step(str(name), step)) is None:
            self.get(name)  # the 404 may be about the step, so only a GET can tell
        else:
            self.note(name, token, asked, sent)
        with self._lock:
            if (item := self._items.get(name)) and item.steps and step in item.steps:
                rest = {key: held for key, held in item.steps.items() if key != step}
                self._items[name] = item._replace(steps=rest)

    def delete(self, name: RecordName) -> None:
        asked = next_moment()
        self._fabric.delete(str(name))
        self.note(name, None, asked)

    def note(
        self, name: Name, token: str | None, asked: int, sent: float = 0, read: Record | None = None
    ) -> None:
        """`token` is None if there is no such record, and empty if the reply did not show it."""
        with self._lock:
            old = self._items.get(name, _Item(0, is_gone=True))
            if asked < old.asked:
                return
            if token is not None:
                limit, steps = (read.limit, read.steps) if read else (0, old.steps)
                self._items[name] = _Item(asked, limit or old.limit, old.was_tried, steps=steps)
            elif not old.is_gone:
                self._items[name] = _Item(next_moment(), is_gone=True)
        if isinstance(name, RecordName):
            self._ledger.note(name, token, asked)
            self._runs.hear(name, token, sent)


def token_of(record: Record) -> str:
    """A reply without one says nothing of whose the record is, so it counts as a failure."""
    if not record.token:
        raise FabricError("the fabric manager sent no usable sessionToken", FmFault.BAD_REPLY)
    return record.token
