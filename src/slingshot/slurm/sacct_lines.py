"""Tells which lines of sacct's output make up a row, when users' text has line breaks."""

import re

from slingshot.errors import SlingshotError
from slingshot.slurm.sacct_cells import Layout, agreed

ANY_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.[0-9]{2}:|[0-9]{10}")
_MAX_LINES_OF_ROW = 100  # of those that hold the delimiter

Finished = list[tuple[int, list[str]]]  # at most one row, with the number of its last line


class BadLine(SlingshotError):
    """`line` counts from 1. The caller adds the file's name and the remedy."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def is_filler(line: str, delimiter: str) -> bool:
    return not line.strip(f'{delimiter} \t"-`') or line.startswith("#")


class BrokenRows:
    """A stray line, which is no row, goes on from the last row or begins the next. We try both."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._last: dict[str, list[str]] = {}  # each text that the row may have, with its cells
        self._number = 0  # of its line
        self._strays: list[str] = []
        self._first_stray = 0

    def end_at(self, number: int, line: str) -> Finished | None:
        """If a row can end with this line, it becomes the last, and the one before is returned."""
        if not self._strays and (cells := self._layout.cells(line)):  # the usual row, faster
            finished = self._agreed([*self._last.values()])
            self._last, self._number = {line: cells}, number
            return finished
        if self._says_nothing(line):
            return []
        rows = {}  # by how many strays they leave to the row before
        for count in range(len(self._strays) + 1):
            text = "\n".join([*self._strays[count:], line])
            if cells := self._layout.cells(text):
                rows[count] = text, cells
        # Odd values may be the pieces of a broken row, so they count only if none is under way.
        is_between_rows = self._are_comments(count) or self._close_last(count)
        if not rows and is_between_rows and (cells := self._layout.odd_cells(line)):
            rows[count] = line, cells
        if not rows:
            return None
        before = {count: self._readings(count) for count in rows}
        last = dict(rows[count] for count in rows if before[count] or self._are_comments(count))
        if not last:
            raise self._fault()
        finished = self._agreed([cells for found in before.values() for cells in found])
        self._last, self._number, self._strays = last, number, []
        return finished

    def keep(self, number: int, line: str) -> None:
        is_comment = line.startswith("#") and self._are_comments(len(self._strays))
        if is_comment and self._cells(line.lstrip("# ")):
            return  # a row that was commented out
        if not self._strays:
            # A spreadsheet's empty row has every delimiter. With only some, it is part of a row.
            delimiters = line.count(self._layout.delimiter)
            is_empty = delimiters >= len(self._layout.columns) - 1 and not line.startswith("#")
            if is_filler(line, self._layout.delimiter) and (is_empty or not delimiters):
                return
            self._first_stray = number
        self._strays.append(line)
        if len(self._strays) > _MAX_LINES_OF_ROW:
            raise self._fault()

    def finish(self) -> Finished:
        readings = self._readings(len(self._strays))
        if not readings and not self._are_comments(len(self._strays)):
            raise self._fault()
        return self._agreed(readings)

    def _says_nothing(self, line: str) -> bool:
        """Whether the line can only be the middle of some text, and moves no cell."""
        return self._layout.delimiter not in line and '"' not in line and not ANY_TIME.search(line)

    def _readings(self, count: int) -> list[list[str]]:
        """Of the last row, with so many strays."""
        if not count:
            return [*self._last.values()]
        tail = "\n".join(self._strays[:count])
        texts = [f"{text}\n{tail}" for text in self._last]
        if self._close_last(count):
            return [*filter(None, map(self._cells, texts))]
        readings = [*filter(None, map(self._layout.cells, texts))]
        if self._are_comments(count):
            return [*readings, *self._last.values()]
        if readings and not any(map(self._layout.cells, self._last)):
            return readings  # what seemed an odd row was only the start of one
        # A row that was damaged must not pass for a part of its neighbour's text.
        begins_with_digit = rf'(?m)(^|{re.escape(self._layout.delimiter)})[ "]*[0-9]'
        if ANY_TIME.search(tail) or re.search(begins_with_digit, tail):
            raise self._fault()
        return readings

    def _cells(self, text: str) -> list[str] | None:
        return self._layout.cells(text) or self._layout.odd_cells(text)

    def _are_comments(self, count: int) -> bool:
        return all(line.startswith("#") for line in self._strays[:count])

    def _close_last(self, count: int) -> bool:
        return any(self._layout.closes(row, "\n".join(self._strays[:count])) for row in self._last)

    def _agreed(self, readings: list[list[str]]) -> Finished:
        return [(self._number, agreed(readings))] if readings else []

    def _fault(self) -> BadLine:
        return BadLine(self._first_stray, self._layout.fault(self._strays[0]))
