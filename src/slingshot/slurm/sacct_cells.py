"""Finds the cells of one row of sacct's, which escapes neither its delimiter nor a line break.

Columns that can hold the delimiter cut the others into blocks. A row with too many fields has each
block moved to the right by some of the surplus, and the form of its values shows by how much.
"""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise

from slingshot.text import printable

UNCLEAR = "\0"  # in place of a cell that could be one of several

# Users can put anything in these columns.
FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "extra", "constraints", "licenses"),
    *("workdir", "submitline", "stdin", "stdout", "stderr", "container", "wckey", "mcslabel"),
}
# The columns in which Slurm itself prints these characters.
_OWN_USE = {
    ",": r".*tres.*|nodelist|flags|qosreq|reqreservation",
    ":": r".*tres.*|.*exitcode|.*time|timelimit|.*cpu|elapsed|planned|reserved|suspended",
    "=": r".*tres.*",
    "/": r".*tres.*",
}
_TIME = r"[0-9]{9,10}(?:\.0+)?|[0-9]+[-/.][0-9]+[-/.][0-9].*"
_COUNT = r"[0-9]{1,8}(?:[.,][0-9]+)?[KM]?"  # too short for a time
_FORMS = {
    **dict.fromkeys(("jobid", "jobidraw"), r"[0-9]+(?:[_+.].*)?"),
    **dict.fromkeys(("start", "end", "eligible"), f"{_TIME}|(?i:unknown|none|nan|nat|)"),
    **dict.fromkeys(("nnodes", "allocnodes", "reqnodes", "ncpus", "alloccpus", "reqcpus"), _COUNT),
    **dict.fromkeys(("uid", "priority", "qosraw"), "[0-9.]*"),
    **dict.fromkeys(("elapsed", "elapsedraw", "cputime", "totalcpu", "usercpu"), "[0-9].*|INVALID"),
    "submit": _TIME,
    "state": "[A-Za-z_]+(?: by .*)?|",
}
# What anonymisers and spreadsheets leave. These say too little to show how far a block has moved.
_ODD_FORMS = {
    **{
        name: rf"{form}|(?i:unknown|none|nan|[0-9][.,][0-9]+e\+[0-9]+|)"
        for name, form in _FORMS.items()
    },
    **dict.fromkeys(("jobid", "jobidraw"), r"\w.*"),
    "state": rf"{_FORMS['state']}|[A-Z_ ]+\+",
}

Block = tuple[int, int, re.Pattern[str]]  # the first column, the one after the last, their form


class Layout:
    """What a header says about the rows below it."""

    def __init__(self, header: list[str], delimiter: str, quoted: bool) -> None:
        """`header` is in lower case. If `quoted`, a spreadsheet may have written the rows."""
        self.delimiter, self.quoted = delimiter, quoted and len(delimiter) == 1
        width = max(place for place, name in enumerate(header, 1) if name)
        self.columns, self._ending = header[:width], len(header) - width  # -p adds an empty one
        self._padding = f' "{delimiter}'
        own_use = re.compile(_OWN_USE.get(delimiter, "(?!)"))  # the default matches nothing
        self.loose = {name for name in header if name in FREE_TEXT or own_use.fullmatch(name)}
        self._blocks = self._cut(self.loose, _FORMS)
        self._odd = self._cut(self.loose, _ODD_FORMS)
        # A job that has not started can have a list of partitions, or of tasks: 7_[1,3].
        lists = self.loose | {"partition", "jobid"}
        self._pending = self._cut(lists, _FORMS | {"start": "Unknown|None"})

    def cells(self, row: str) -> list[str] | None:
        """None if the text cannot be one whole row."""
        if self.quoted and '"' in row:
            with suppress(csv.Error):
                fields = self._unquoted(row)
                is_whole = len(self._trim(fields)) == len(self.columns)
                if is_whole and self._fits(fields, self._blocks):
                    return fields
        fields = self._trim(row.split(self.delimiter))
        if len(fields) != len(self.columns):
            return self._align(fields, self._blocks) or self._align(fields, self._pending)
        if '"' in row or len(self.delimiter) > 1:
            fields = [field.strip(self._padding) for field in fields]
        return fields if self._fits(fields, self._blocks) else None

    def odd_cells(self, row: str) -> list[str] | None:
        """For a row that `cells` refuses, with a field for each column, and perhaps -p's ending."""
        fields = row.split(self.delimiter)
        if self.quoted and '"' in row:
            with suppress(csv.Error):
                fields = self._unquoted(row)
        fields = [field.strip(self._padding) for field in self._trim(fields)]
        if fields[len(self.columns) :] == [""]:
            fields.pop()
        return (
            fields if len(fields) == len(self.columns) and self._fits(fields, self._odd) else None
        )

    def closes(self, row: str, tail: str) -> bool:
        """Whether `tail` has the closing quote, or -p's last delimiter, that `row` lacks."""
        if self.quoted and row.count('"') % 2 and tail.count('"') % 2:
            return True
        has_ending = [text.endswith(self.delimiter) for text in (row, tail)]
        return bool(self._ending) and has_ending == [False, True]

    def fault(self, line: str) -> str:
        """Why `line` is no row."""
        fields = self._trim(line.split(self.delimiter))
        problem = f"the header has {len(self.columns)} columns, but this line {len(fields)}"
        if len(fields) == len(self.columns):
            for name, field in zip(self.columns, fields, strict=True):
                if not re.fullmatch(_ODD_FORMS.get(name, ".*"), field.strip(self._padding)):
                    problem = f'"{printable(field, 40)}" is not how sacct prints the column {name}'
                    break
        cause = "the line is damaged, or a value holds the delimiter or a line break"
        return f"{problem}: {cause}"

    def _unquoted(self, row: str) -> list[str]:
        return next(csv.reader([row], delimiter=self.delimiter, skipinitialspace=True, strict=True))

    def _trim(self, fields: list[str]) -> list[str]:
        for _ in range(self._ending):
            if len(fields) > 1 and not fields[-1].strip():
                fields.pop()
        return fields

    def _fits(self, fields: list[str], blocks: Sequence[Block]) -> bool:
        """Without loose columns nothing can have moved, and whoever reads a value judges it."""
        return not self.loose or all(
            form.fullmatch("\n".join(fields[first:stop])) for first, stop, form in blocks
        )

    def _cut(self, loose: Collection[str], forms: dict[str, str]) -> list[Block]:
        """A block's form matches its cells, one on each line."""
        pad = f"[{re.escape(self._padding)}]*"
        cells = [f"(?>{pad}(?:{forms.get(name, '.*')}){pad}$)" for name in self.columns]
        cuts = [-1, *(n for n, name in enumerate(self.columns) if name in loose), len(cells)]
        return [
            (cut + 1, stop, re.compile("\n".join(cells[cut + 1 : stop]), re.MULTILINE))
            for cut, stop in pairwise(cuts)
        ]

    def _align(self, fields: list[str], blocks: Sequence[Block]) -> list[str] | None:
        surplus, least = len(fields) - len(self.columns), 0
        choices = []  # for each block, by how much it may have moved
        for number, (first, stop, form) in enumerate(blocks):
            lowest = surplus if number == len(blocks) - 1 else least
            moves = [
                move
                for move in range(lowest, (surplus if number else 0) + 1)
                if form.fullmatch("\n".join(fields[first + move : stop + move]))
            ]
            if not moves or surplus < 0:
                return None
            choices.append(moves)
            least = moves[0]
        cells, most = [UNCLEAR] * len(self.columns), surplus
        fields = [field.strip(self._padding) for field in fields]
        for (first, stop, _), moves in zip(blocks[::-1], choices[::-1], strict=True):
            possible = [move for move in moves if move <= most]
            cells[first:stop] = agreed([fields[first + move : stop + move] for move in possible])
            most = possible[-1]
        return cells


def agreed(readings: Sequence[list[str]]) -> list[str]:
    """The cells on which all readings agree."""
    if len(readings) == 1:
        return readings[0]
    by_column = zip(*readings, strict=True)
    return [values[0] if len(set(values)) == 1 else UNCLEAR for values in by_column]
