"""Which records are provably ours, and which are a namesake's: a cluster with our ClusterName.

The fabric manager has no field for an owner, and Slurm gives job ids out again, so a record's name
proves nothing. No grant waits for the file, and without it the records are adopted again.
"""

import hashlib
import json
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from slingshot.concurrency.runtime import SYSTEM, Runtime, next_moment
from slingshot.concurrency.work_queue import WorkQueue
from slingshot.config.state import replace_file
from slingshot.logs import Trouble, log
from slingshot.model import Cluster, Job, RecordName

FILE_NAME = "ledger-{}.json"  # with the cluster's name, since two may share a folder
VERSION = 1
_SAVE_SECONDS = 0.2  # changes that come together share one write
_RETRY_SECONDS = 5


class Entry(NamedTuple):
    """The run that a record was made for or adopted by. Its name has the id and restart count."""

    owner: int
    submitted: int
    token_hash: str
    threshold: int  # hwcoll_num_nodes at that time, which holds for the rest of the run
    since: int = 0  # the moment at which this process learnt it

    def has_token(self, token: str) -> bool:
        return self.token_hash == _hash(token)

    def is_for(self, name: RecordName, job: Job) -> bool:
        """False if Slurm has given the id to another job."""
        now = job.leader
        is_comparable = (now.id, now.restarts) == (name.job, name.run)
        return now.owner == self.owner and (now.submitted == self.submitted or not is_comparable)


class _Stored(NamedTuple):
    home: Cluster
    entries: dict[RecordName, Entry]
    strangers: dict[RecordName, int]
    is_established: bool = False
    highest_id: int = 0


class Ledger:
    def __init__(self, folder: Path | None, runtime: Runtime = SYSTEM) -> None:
        """Until `serve`, it has every stored cluster's entries. Without a folder it has no file."""
        self._folder = folder
        self._file: Path | None = None
        self._lock = threading.RLock()
        self._trouble = Trouble("writing the ledger", runtime.now)
        self.saves = WorkQueue[None](self._save_when_due, runtime)
        self._home = Cluster("", frozenset())
        self.entries: dict[RecordName, Entry] = {}
        self.strangers: dict[RecordName, int] = {}  # with the moment at which each was found
        self.is_established = False  # True once a listing has been free of strangers
        self.highest_id = 0  # that Slurm has listed, where it does not show its next id
        self._stored: dict[str, _Stored] = {}  # by cluster
        self._files = _ledgers_in(folder)
        for file in self._files:
            with suppress(Exception):  # whatever is wrong with it, it must refuse no job
                self._load(file, json.loads(file.read_bytes()))

    def turn_to(self, name: str) -> None:
        """Takes up what was stored for the cluster of this name, unchecked."""
        with self._lock:
            if name == self._home.name:
                return
            self._file = file = self._folder and self._folder / FILE_NAME.format(name)
            if name not in self._stored and file in self._files:
                log.warning("cannot read %s; going on without it", file)
            stored = self._stored.get(name) or _Stored(Cluster(name, frozenset()), {}, {})
            self._home, self.entries, self.strangers, self.is_established, self.highest_id = stored
            self._stored, self._files = {}, []

    def serve(self, cluster: Cluster) -> None:
        """Checks that the ledger was kept for this cluster's controllers."""
        with self._lock:
            self.turn_to(cluster.name)
            old, self._home = self._home, cluster
            if _place(old) == _place(cluster):
                return
            if old.source != cluster.source:
                self.strangers = {}
            elif not set(old.controllers.values()).isdisjoint(cluster.controllers.values()):
                return self._changed()
            # The same host name at a new address may be a copy or a move, so it proves nothing.
            elif old.controllers and old.controllers.keys().isdisjoint(cluster.controllers):
                problem = f"{self._file} was kept for the controller at {min(old.controllers)}"
                log.error("%s; if that has really moved, stop the daemon and delete it", problem)
                self.strangers |= dict.fromkeys(self.entries, 0)
            self.entries, self.is_established, self.highest_id = {}, False, 0
            self._changed()

    def has(self, name: RecordName, token: str) -> bool:
        return bool((entry := self.entries.get(name)) and entry.has_token(token))

    def may_be_stocks(self, name: RecordName, is_trial: bool = False) -> bool:
        """Slurm's own plugin uses only plain names. `is_trial` stands in for a silent Slurm."""
        is_trial = is_trial or self._home.stock_plugin_active
        return is_trial and not name.run and name not in self.entries

    def entry_of(self, job: int, run: int) -> Entry | None:
        """Before `serve`, it may be another cluster's."""
        for cluster in self._stored or [self._home.name]:
            if entry := self.entries.get(RecordName(cluster, job, run)):
                return entry
        return None

    def add(self, name: RecordName, job: Job, token: str, threshold: int) -> Entry:
        """Ties the record to the job, unless it is tied already. Returns the entry in force."""
        with self._lock:
            if not self.has(name, token):
                run = job.leader.owner, job.leader.submitted
                # A job that has a record was large enough, whatever the threshold has become.
                threshold = min(threshold or job.nodes, job.nodes)
                self.entries[name] = Entry(*run, _hash(token), threshold, next_moment())
                self.strangers.pop(name, None)
                self._changed()
            return self.entries[name]

    def note(self, name: RecordName, token: str | None, asked: int) -> None:
        """The fabric manager, asked at that moment, showed this token, or None for no record."""
        with self._lock:
            entry = self.entries.get(name)
            is_other = token is None or (token and not self.has(name, token))
            if entry and entry.since < asked and is_other:
                del self.entries[name]
                self._changed()
            if token is None and self.strangers.get(name, asked) < asked:
                del self.strangers[name]
                self._changed()

    def note_strangers(self, found: Collection[RecordName], is_certain: bool) -> set[RecordName]:
        """Adds those of a listing, and returns all. `is_certain` says that none can be missing."""
        with self._lock:
            if new := set(found) - self.entries.keys() - self.strangers.keys():
                self.strangers |= dict.fromkeys(new, next_moment())
                self._changed()
            if is_certain and not (self.strangers or self.is_established):
                self.is_established = True
                self._changed()
            return set(self.strangers)

    def save(self) -> bool:
        """Returns whether it worked, and logs it if not."""
        with self._lock:
            document = {
                "version": VERSION,
                **_place(self._home),
                "established": self.is_established,
                "highest_id": self.highest_id,
                "records": {str(name): entry[:4] for name, entry in self.entries.items()},
                "strangers": [str(name) for name in self.strangers],
            }
        try:
            if self._file:
                replace_file(self._file, json.dumps(document))
        except OSError as error:
            self._trouble.report(OSError(f"cannot write {self._file}: {error.strerror}"))
            return False
        self._trouble.clear()
        return True

    async def _save_when_due(self, _: None) -> float | None:
        return None if self.save() or self.saves.stopping else _RETRY_SECONDS

    def _changed(self) -> None:
        self.saves.add(None, _SAVE_SECONDS)  # with a delay, so on the queue's own thread

    def _load(self, file: Path, document: Any) -> None:
        cluster, entries = document["cluster"], {}
        if document["version"] != VERSION or file.name != FILE_NAME.format(cluster):
            return
        controllers = {host: str(address) for host, address in document["controllers"].items()}
        home = Cluster(cluster, frozenset(), False, document["source"], controllers)
        for text, (owner, submitted, token_hash, threshold) in document["records"].items():
            if name := RecordName.parse(text, cluster):
                entries[name] = Entry(int(owner), int(submitted), token_hash, int(threshold))
        names = (RecordName.parse(text, cluster) for text in document["strangers"])
        strangers = dict.fromkeys(filter(None, names), 0)
        state = document["established"] is True, int(document["highest_id"])
        self._stored[cluster] = _Stored(home, entries, strangers, *state)
        self.entries |= entries


def _ledgers_in(folder: Path | None) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.glob(FILE_NAME.format("*"))) if folder else []
    return []


def _place(cluster: Cluster) -> dict[str, object]:
    return {"cluster": cluster.name, "source": cluster.source, "controllers": cluster.controllers}


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()[:32]
