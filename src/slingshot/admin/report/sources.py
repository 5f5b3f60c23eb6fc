"""Finds each daemon's history: in this host's file, or else by asking the daemon."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slingshot.concurrency.fan_out import fan_out
from slingshot.config import Address
from slingshot.errors import SlingshotError, TryAgain
from slingshot.history.pages import Page
from slingshot.history.reader import Reader, read_history
from slingshot.history.rows import PoolSample, Run
from slingshot.history.schema import HistoryError
from slingshot.protocol.client import Client
from slingshot.slurm.plugstack import MAX_SERVERS

_PAGE_SECONDS = 30


class RemoteReader:
    """Reads as a Reader does, through a daemon. Raises TryAgain."""

    def __init__(self, client: Client, server: Address) -> None:
        self._client = client
        self._server = server
        # This also has the daemon write what it has just heard.
        self.created = self._page("pool", 0, 0, 0, timeout=None).created

    def runs(self, since: int, until: int) -> Iterator[Run]:
        # A later release may have more columns.
        return (Run._make(row[: len(Run._fields)]) for row in self._rows("runs", since, until))

    def pool(self, since: int, until: int) -> Iterator[PoolSample]:
        width = len(PoolSample._fields)
        return (PoolSample._make(row[:width]) for row in self._rows("pool", since, until))

    def _rows(self, table: str, since: int, until: int) -> Iterator[list[Any]]:
        after = 0
        while rows := self._page(table, since, until, after, _PAGE_SECONDS).rows:
            yield from rows
            after = rows[-1][0]

    def _page(self, table: str, since: int, until: int, after: int, timeout: float | None) -> Page:
        fields = {"table": table, "since": since, "until": until, "after": after}
        reply = self._client.ask_server(self._server, "history", timeout=timeout, **fields)
        if "page" not in reply:
            raise TryAgain(f"the daemon at {self._server} refused: {reply.get('reason')}")
        return Page.unpack(reply["page"])


@dataclass
class Sources:
    readers: dict[float, Reader | RemoteReader] = field(default_factory=dict)  # by `created`
    names: dict[float, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # why a history may be missing

    def add(self, name: object, reader: Reader | RemoteReader) -> None:
        """A history that is reached in two ways is read once, in the way that was added last."""
        self.readers[reader.created], self.names[reader.created] = reader, str(name)


def open_files(paths: Sequence[Path], stack: ExitStack) -> Sources:
    sources = Sources()
    for path in paths:
        sources.add(path, reader := stack.enter_context(read_history(path)))
        if not reader.count():
            advice = "copy a running daemon's file with sqlite3's .backup"
            sources.problems.append(f"{path} holds no job; {advice}")
    return sources


def open_all(client: Client, local_file: Path, stack: ExitStack) -> Sources:
    def connect(server: Address) -> RemoteReader | str:
        try:
            return RemoteReader(client, server)
        except SlingshotError as error:
            return str(error)

    sources = Sources()
    for server, found in fan_out(connect, dict.fromkeys(client.servers), MAX_SERVERS).items():
        if isinstance(found, str):
            sources.problems.append(found)
        else:
            sources.add(f"the daemon at {server}", found)
    try:
        sources.add(local_file, stack.enter_context(read_history(local_file)))
    except HistoryError as error:
        if not sources.readers:
            problem = "; ".join([error.problem, *sources.problems])
            raise HistoryError(problem, remedy=error.remedy) from None
    return sources
