"""Splits sacct's output into rows, whether Slurm has just printed it or somebody saved it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from slingshot.slurm.sacct_cells import FREE_TEXT, UNCLEAR, Layout
from slingshot.slurm.sacct_lines import ANY_TIME, BadLine, BrokenRows, is_filler

MAX_TITLE_LINES = 50
_DASHES = re.compile(r"-+( -+)* ?")
_DOCUMENT = re.compile(r'\s*\{\s*("|$)|%YAML|(meta|jobs):\s*$')
# A header has at least two of these.
_LANDMARKS = {"jobid", "jobidraw", "start", "end", "elapsed", "nnodes", "allocnodes", "partition"}

Lines = Iterator[tuple[int, str]]  # each with its number
Rows = Iterator[tuple[int, list[str]]]  # each with its line's number


class Table(NamedTuple):
    line: int  # of the header
    columns: list[str]  # in lower case
    # A cell may be UNCLEAR, or end in that if sacct has cut it short. A later header has no cells.
    rows: Rows


def saved_table(lines: Iterable[str]) -> Table:
    """Takes -P, -p, --delimiter, the default layout, and what a spreadsheet makes of those.

    Bytes that are not UTF-8 must come as surrogates, since the default layout counts them.
    """
    numbered = enumerate(map(str.rstrip, lines, itertools.repeat("\r\n")), 1)
    for number, line in itertools.islice(numbered, MAX_TITLE_LINES):
        if "\0" in line:
            raise BadLine(number, "this is not UTF-8 text: it may be UTF-16, or compressed")
        if _DOCUMENT.match(line):
            raise BadLine(number, "this is JSON or YAML, as from sacct --json, and not a table")
        if re.search(r"\bsacct\s", line) or line.startswith("#"):
            continue  # the command itself, whose --format looks like a header
        if layout := _layout_of(line):
            rows = _rows_with_text if layout.loose else _plain_rows
            return Table(number, layout.columns, rows(numbered, layout))
        if _is_header(line.split()):
            widths = _Widths(*next(numbered, (number + 1, "")), header=line)
            return Table(number, widths.columns, widths.rows(numbered))
    raise BadLine(1, "found no header with sacct's column names, such as Start, End and NNodes")


def marked_table(lines: Iterable[str], columns: Sequence[str], mark: str) -> Table:
    """For `sacct -n -p --delimiter=MARK`. A line break in a user's text does not end its row."""

    def rows() -> Rows:
        row, number = "", 0
        for number, line in enumerate(lines, 1):
            row += line
            if row.count(mark) >= len(columns):
                yield number, row.split(mark)[: len(columns)]
                row = ""
        if row:
            raise BadLine(number, "the last row is incomplete")

    return Table(0, _names(columns), rows())


def _names(fields: Iterable[str]) -> list[str]:
    return [field.strip(' \t"\ufeff').lower() for field in fields]


def _is_header(fields: list[str]) -> bool:
    return len(_LANDMARKS.intersection(_names(fields))) >= 2


def _layout_of(header: str) -> Layout | None:
    # The delimiter may be any punctuation but that of job ids and names.
    marks = re.findall(r'[^\w ".+\ufeff-]+', header)
    for delimiter in *dict(Counter(marks).most_common(1)), *"|\t,;":
        if _is_header(fields := header.split(delimiter)):
            return Layout(_names(fields), delimiter, quoted=delimiter != "|" or '"' in header)
    return None


def _check_header(number: int, columns: list[str], first: list[str]) -> None:
    """Files that were joined have a header each."""
    if columns != first:
        raise BadLine(number, "this header's columns differ from the first one's")


def _next_layout(number: int, line: str, layout: Layout) -> Layout | None:
    if _is_header(line.split(layout.delimiter)) and (following := _layout_of(line)):
        _check_header(number, following.columns, layout.columns)
        return following
    return None


def _plain_rows(lines: Lines, layout: Layout) -> Rows:
    """No column holds a user's text, so a row is a line."""
    for number, line in lines:
        fields = line.split(layout.delimiter)
        if len(fields) == len(layout.columns) and line[:1].isdigit() and '"' not in line:
            yield number, fields  # the usual row, several times faster
        elif following := _next_layout(number, line, layout):
            layout = following
            yield number, []
        elif not is_filler(line, layout.delimiter):
            if not (cells := layout.cells(line) or layout.odd_cells(line)):
                raise BadLine(number, layout.fault(line))
            yield number, cells


def _rows_with_text(lines: Lines, layout: Layout) -> Rows:
    """A user's text may have line breaks, so a row is complete only once the next one is."""
    rows = BrokenRows(layout)
    for number, line in lines:
        if (finished := rows.end_at(number, line)) is not None:
            yield from finished
        elif following := _next_layout(number, line, layout):
            yield from rows.finish()
            rows = BrokenRows(following)
            yield number, []
        else:
            rows.keep(number, line)
    yield from rows.finish()


class _Widths:
    """sacct's default layout, whose widths count bytes."""

    def __init__(self, number: int, dashes: str, header: str) -> None:
        if not _DASHES.fullmatch(dashes):
            raise BadLine(number, "columns set apart by blanks need dashes under their header")
        self._spans = [match.span() for match in re.finditer("-+", dashes)]
        self.columns = _names(header[start:stop] for start, stop in self._spans)
        # If no editor has taken the blanks off the lines' ends, all rows are of one length.
        self._length = len(dashes) if dashes.endswith(" ") else 0
        named = zip(self.columns, self._spans, strict=True)
        self._texts = {at for name, span in named if name in FREE_TEXT for at in range(*span)}

    def rows(self, lines: Lines) -> Rows:
        for number, row in self._whole(lines):
            line = row.decode(errors="replace")
            is_aligned = not any(row[stop : stop + 1].strip() for _, stop in self._spans)
            # A row's name may look like a header or a comment, but only a row has a time.
            if not (is_aligned and ANY_TIME.search(line)):
                if _is_header(line.split()) and not re.search("[0-9]", line):
                    _check_header(number, _names(line.split()), self.columns)
                    yield number, []
                    continue
                if is_filler(line, " "):
                    continue
            if not is_aligned:
                raise BadLine(number, "this line's values are not under the header's dashes")
            cells = (row[a:b].decode(errors="replace").strip() for a, b in self._spans)
            yield number, [cell + UNCLEAR if cell.endswith("+") else cell for cell in cells]

    def _whole(self, lines: Lines) -> Iterator[tuple[int, bytes]]:
        """Joins the lines of a row whose text has line breaks."""
        first, row = 0, None
        for number, line in lines:
            part = line.encode(errors="surrogateescape")
            if row is not None and len(row) in self._texts and len(row + part) < self._length:
                row += b"\n" + part
                continue
            if row is not None:
                yield first, row
            first, row = number, part
        if row is not None:
            yield first, row
