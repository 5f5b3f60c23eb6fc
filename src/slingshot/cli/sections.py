"""The parts of a longer answer, which can be shown on a terminal or in a web page."""

import textwrap
from collections.abc import Sequence
from typing import Literal, NamedTuple

from slingshot.cli.output import print_table
from slingshot.text import printable


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold numbers


class Lines(NamedTuple):
    """To be pasted, so never wrapped."""

    lines: Sequence[str]


class Band(NamedTuple):
    kind: Literal["outage", "pause", "gap"]
    since: float
    until: float


class TimeChart(NamedTuple):
    points: Sequence[Sequence[float]]  # the start of each slice of time, and its value
    until: float
    unit: str
    limit: int | None = None  # drawn if the values come near it
    bands: Sequence[Band] = ()


Part = str | Listing | Lines | TimeChart  # a string is a paragraph


class Section(NamedTuple):
    title: str
    parts: Sequence[Part]


class Page(NamedTuple):
    title: str
    subtitle: str
    sections: Sequence[Section]
    headlines: Sequence[tuple[str, str]] = ()  # the figures that matter most, and their meanings
    notices: Sequence[str] = ()  # what the reader must know before trusting the rest


def percent(share: float) -> str:
    """Never rounds something to nothing, or less than all to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def print_page(page: Page) -> None:
    """The title, headlines and charts are left out."""
    print(printable(page.subtitle, 2000))
    for notice in page.notices:
        _print_paragraph(f"Warning: {notice}")
    for section in page.sections:
        print(f"\n{printable(section.title)}")
        for part in section.parts:
            if isinstance(part, Listing):
                print_table(part.columns, part.rows, numbers_from=part.text_columns)
            elif isinstance(part, Lines):
                print("".join(f"\n    {printable(line, 2000)}" for line in part.lines), end="\n\n")
            elif isinstance(part, str):
                _print_paragraph(part)


def _print_paragraph(text: str) -> None:
    print(textwrap.fill(printable(text, 2000), 80, break_on_hyphens=False))
