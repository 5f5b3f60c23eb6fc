"""Splits sacct's output into rows, whether Slurm has just printed it or somebody saved it."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from slingshot.errors import SlingshotError

MAX_TITLE_LINES = 50
_DELIMITERS = "|\t,;"
_DASHES = re.compile(r"-+( -+)* ?")
# Users can put anything in these columns, and sacct does not escape its delimiter.
_FREE_TEXT = {"jobname", "comment", "admincomment", "workdir", "submitline", "constraints", "extra"}
# A header has at least two of these.
_LANDMARKS = {"jobid", "jobidraw", "start", "end", "elapsed", "nnodes", "allocnodes", "partition"}

Split = Callable[[str], list[str]]


class BadLine(SlingshotError):
    """`line` counts from 1. The caller adds the file's name and the remedy."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Table(NamedTuple):
    line: int  # of the header
    columns: list[str]  # in lower case
    rows: Iterator[tuple[int, list[str]]]  # each with its line's number
    cuts_values: bool = False  # sacct's default layout ends a value that it has cut with "+"


def saved_table(lines: Iterable[str]) -> Table:
    """Takes -P, -p, --delimiter, the default layout, and what a spreadsheet makes of those."""
    numbered = enumerate((line.rstrip("\r\n") for line in lines), 1)
    for number, line in itertools.islice(numbered, MAX_TITLE_LINES):
        if "\0" in line:
            raise BadLine(number, "this is not UTF-8 text: it may be UTF-16, or compressed")
        if re.search(r"\bsacct\s", line) or line.startswith("#"):
            continue  # the command itself, whose --format looks like a header
        if delimiter := next((d for d in _DELIMITERS if _is_header(line.split(d))), None):
            split = _splitter(delimiter, quoted=delimiter != "|" or '"' in line)
            columns = _names(split(line))
            return Table(number, columns, _rows(numbered, split, columns, delimiter))
        if _is_header(line.split()):
            split = _fixed_widths(*next(numbered, (number + 1, "")))
            columns = _names(split(line))
            return Table(number, columns, _rows(numbered, split, columns, " "), cuts_values=True)
    raise BadLine(1, "found no header with sacct's column names, such as Start, End and NNodes")


def marked_table(lines: Iterable[str], columns: Sequence[str], mark: str) -> Table:
    """For `sacct -n -p --delimiter=MARK`. A line break in a user's text does not end its row."""

    def rows() -> Iterator[tuple[int, list[str]]]:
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


def _splitter(delimiter: str, *, quoted: bool) -> Split:
    def split(line: str) -> list[str]:
        if quoted and '"' in line:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return line.split(delimiter)

    return split


def _fixed_widths(number: int, dashes: str) -> Split:
    if not _DASHES.fullmatch(dashes):
        raise BadLine(number, "columns set apart by blanks need dashes under their header")
    spans = [slice(*match.span()) for match in re.finditer("-+", dashes)]
    return lambda line: [line[span] for span in spans]


def _rows(
    numbered: Iterator[tuple[int, str]], split: Split, columns: list[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    while not columns[-1]:
        columns.pop()  # -p ends each line with the delimiter
    width, filler = len(columns), f'{delimiter} \t"-`'
    free_text = [place for place, name in enumerate(columns) if name in _FREE_TEXT]
    for number, line in numbered:
        if not line.strip(filler) or line.startswith("#"):
            continue
        try:
            fields = split(line)
        except csv.Error as error:
            raise BadLine(number, str(error)) from None
        # Files that were joined have a header each. The first test only saves time.
        if not line[:1].isdigit() and _is_header(fields):
            if _names(fields)[:width] != columns:
                raise BadLine(number, "this header's columns differ from the first one's")
            continue
        while len(fields) > width and not fields[-1].strip():
            fields.pop()
        if len(fields) > width and len(free_text) == 1:
            del fields[free_text[0] : free_text[0] + len(fields) - width]
        if len(fields) != width:
            raise BadLine(number, f"the header has {width} columns, but this line {len(fields)}")
        yield number, fields
