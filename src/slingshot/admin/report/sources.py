"""Finds each daemon's history: in this host's file, or else by asking the daemon."""

import time
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slingshot.concurrency.fan_out import fan_out
from slingshot.config import Address
from slingshot.errors import SlingshotError, TryAgain, UsageError
from slingshot.history.marks import Mark, recording_shown_by
from slingshot.history.reader import Reader, identity_of, read_history
from slingshot.history.rows import POOL_SAMPLE_SECONDS, PoolSample, Run
from slingshot.history.schema import HistoryError
from slingshot.protocol.client import Client
from slingshot.protocol.pages import Page
from slingshot.protocol.wire import Message
from slingshot.slurm.plugstack import MAX_SERVERS
from slingshot.text import printable

_PAGE_SECONDS = 30


class RemoteReader:
    """Reads as a Reader does, through a daemon. Raises TryAgain."""

    def __init__(self, client: Client, server: Address) -> None:
        self._client = client
        self._server = server
        self._samples: list[PoolSample] | None = None
        # This also has the daemon write what it has just heard.
        reply = self._ask("pool", 0, 0, 0, timeout=None)
        self.created = Page.unpack(reply["page"]).created
        self.file = reply.get("file")  # a 0.2.0 daemon does not say, and has no marks
        self.problem = reply.get("problem")  # why it is not recording
        self.cluster: str | None = client.document(server, "status")["cluster"]

    def runs(self, since: int, until: int, unneeded: Set[str] = frozenset()) -> Iterator[Run]:
        # Another release may have more columns or fewer, and may send other clusters' rows.
        runs = (Run(*row[: len(Run._fields)]) for row in self._rows("runs", since, until))
        return (run for run in runs if run.cluster in (self.cluster or run.cluster, ""))

    def pool(self, since: int, until: int) -> Iterator[PoolSample]:
        if self._samples is not None:  # `marks` has fetched them, from a little earlier
            return (one for one in self._samples if one.time > since - POOL_SAMPLE_SECONDS)
        width = len(PoolSample._fields)
        return (PoolSample._make(row[:width]) for row in self._rows("pool", since, until))

    def marks(self, since: int, until: int) -> list[Mark]:
        if self.file:
            width = len(Mark._fields)
            return [Mark._make(row[1 : width + 1]) for row in self._rows("marks", since, until)]
        self._samples = list(self.pool(since, until))
        slots = (sample.time for sample in self._samples)
        return list(recording_shown_by(slots, self.created, time.time()))

    def _rows(self, table: str, since: int, until: int) -> Iterator[list[Any]]:
        after = 0
        while rows := Page.unpack(self._ask(table, since, until, after)["page"]).rows:
            yield from rows
            after = rows[-1][0]

    def _ask(
        self, table: str, since: int, until: int, after: int, timeout: float | None = _PAGE_SECONDS
    ) -> Message:
        fields = {"table": table, "since": since, "until": until, "after": after}
        return self._client.demand(self._server, "history", timeout=timeout, **fields)


@dataclass
class Sources:
    """Copies of one history may be among them: merging counts each run once all the same."""

    readers: dict[str, Reader | RemoteReader] = field(default_factory=dict)  # by name
    problems: list[str] = field(default_factory=list)  # why jobs may be missing
    cluster: str | None = None  # None if nothing has named it

    def keep_to(self, cluster: str | None) -> None:
        """Daemons of several clusters may have written one file. None means its only cluster."""
        files = [reader for reader in self.readers.values() if isinstance(reader, Reader)]
        found = set() if cluster else {name for file in files for name in file.clusters()}
        if len(found) > 1:
            raise UsageError(
                f"the history has jobs of the clusters {printable(', '.join(sorted(found)))}",
                remedy="choose one with --cluster",
            )
        self.cluster = cluster or next(iter(found), None)
        for file in files:
            file.cluster = cluster


def open_files(paths: Sequence[Path], cluster: str | None, stack: ExitStack) -> Sources:
    sources = Sources()
    for path in dict.fromkeys(paths):
        sources.readers[str(path)] = reader = stack.enter_context(read_history(path))
        if not reader.count():
            advice = "copy a running daemon's file with sqlite3's .backup"
            sources.problems.append(f"{path} holds no job; {advice}")
    sources.keep_to(cluster)
    return sources


def open_all(
    client: Client, local_file: Path | None, cluster: str | None, stack: ExitStack
) -> Sources:
    """Without `cluster`, it is that of the first daemon that answers. Operators have no file."""

    def connect(server: Address) -> RemoteReader | str:
        try:
            return RemoteReader(client, server)
        except SlingshotError as error:
            return str(error)

    sources, remote = Sources(), {}
    for server, found in fan_out(connect, dict.fromkeys(client.servers), MAX_SERVERS).items():
        if isinstance(found, str):
            sources.problems.append(found)
        elif found.cluster in (cluster := cluster or found.cluster, None):
            remote[f"the daemon at {server}"] = found
            if found.problem:
                sources.problems.append(f"the daemon at {server} is not recording: {found.problem}")
    try:
        if local_file:
            sources.readers[str(local_file)] = local = stack.enter_context(read_history(local_file))
            # The file is much quicker to read than its daemon.
            here = identity_of(local_file), local.created
            remote = {name: r for name, r in remote.items() if (r.file or r.created) not in here}
        elif not remote:
            raise TryAgain("; ".join(sources.problems) or f"no daemon serves cluster {cluster}")
    except HistoryError as error:
        if not remote:
            problem = "; ".join([error.problem, *sources.problems])
            raise HistoryError(problem, remedy=error.remedy) from None
    sources.readers = remote | sources.readers
    sources.keep_to(cluster)
    return sources
