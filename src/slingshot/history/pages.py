"""A history in pieces that each fit one reply of the daemon, for `report` on another host."""

import base64
import json
import zlib
from itertools import islice
from typing import Any, NamedTuple

from slingshot.history.reader import Reader

# Small enough that making one holds up no grant for long.
_ROWS = 500
# Twice in base64, and with a signature, this still fits a reply.
_MAX_BYTES = 24_000


class Page(NamedTuple):
    created: float  # tells one history from another
    rows: list[list[Any]]  # in order of their first column; none after the last page

    def pack(self) -> str:
        return base64.b64encode(self.compressed()).decode()

    def compressed(self) -> bytes:
        return zlib.compress(json.dumps(self, separators=(",", ":")).encode(), 1)

    @classmethod
    def unpack(cls, text: str) -> "Page":
        return cls(*json.loads(zlib.decompress(base64.b64decode(text))))


def read_page(reader: Reader, table: str, since: int, until: int, after: int) -> Page:
    """`after` is the first column of the previous page's last row: a job id, a time or a count."""
    rows: list[tuple[Any, ...]]
    if table == "pool":
        samples = (row for row in reader.pool(max(since, after), until) if row.time > after)
        rows = list(islice(samples, _ROWS + 1))
    elif table == "marks":
        numbered = enumerate(reader.marks(since, until), 1)
        rows = [(number, *mark) for number, mark in islice(numbered, after, after + _ROWS + 1)]
    else:
        rows = list(islice(reader.runs(since, until, after), _ROWS + 1))
    count = _ROWS
    while True:
        # The next page starts after a whole job, so its runs must not be split.
        following = rows[count][0] if count < len(rows) else None
        whole = [list(row) for row in rows[:count] if row[0] != following]
        page = Page(reader.created, whole or [list(row) for row in rows[:count]])
        if count == 1 or len(page.compressed()) <= _MAX_BYTES:
            return page
        count //= 2
