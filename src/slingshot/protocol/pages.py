"""A history in pieces that each fit one reply of the daemon, for `report` on another host."""

from itertools import islice
from typing import Any, NamedTuple

from slingshot.history.reader import Reader
from slingshot.protocol import wire

# Small enough that making one holds up no grant for long.
_ROWS = 500


class Page(NamedTuple):
    created: float  # tells one history from another
    rows: list[list[Any]]  # in order of their first column; none after the last page

    @classmethod
    def unpack(cls, text: str) -> "Page":
        return cls(*wire.unpack(text))


def read_page(reader: Reader, table: str, since: int, until: int, after: int) -> str:
    """Packed. `after` is the first column of the last page's last row: a job id, time or count."""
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
        page = wire.pack(Page(reader.created, whole or [list(row) for row in rows[:count]]))
        if count == 1 or len(page) <= wire.PAGE_CHARACTERS:
            return page
        count //= 2
