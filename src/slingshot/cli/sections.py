"""The parts of a longer answer, which can be shown on a terminal or in a web page."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slingshot.cli.output import print_table
from slingshot.text import printable


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold numbers


class TimeChart(NamedTuple):
    points: Sequence[Sequence[float]]  # the start of each slice of time, and its value
    until: float
    unit: str
    limit: int | None = None  # drawn if the values come near it


class BarChart(NamedTuple):
    """The labels must be our own words or numbers, never a user's."""

    labels: Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_title: str
    unit: str


class Section(NamedTuple):
    title: str
    parts: Sequence[str | Listing | TimeChart | BarChart]  # a string is a paragraph


def percent(share: float) -> str:
    """Never rounds something to nothing, or less than all to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def print_sections(sections: Iterable[Section]) -> None:
    """Charts are left out."""
    for number, section in enumerate(sections):
        print(f"{chr(10) if number else ''}{section.title}")
        for part in section.parts:
            if isinstance(part, Listing):
                print_table(part.columns, part.rows, numbers_from=part.text_columns)
            elif isinstance(part, str):
                print(textwrap.fill(printable(part, 2000), 80, break_on_hyphens=False))
