"""Tables for people, and JSON for programs."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slingshot.text import printable

# Wide enough that a pipe never gets a row wrapped or cut.
_PIPE_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # for main, which is quiet about it


def console() -> Console:
    """Plain when piped or under NO_COLOR. Text is never read as markup."""
    terminal = sys.stdout.isatty()
    return _Console(
        width=None if terminal else _PIPE_WIDTH,
        force_terminal=terminal,
        color_system="auto" if terminal and not os.environ.get("NO_COLOR") else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numbers_from: int | None = None
) -> None:
    """A cell may be a `Text`, for colour. Anything else is made safe for a terminal.

    The column at `numbers_from` and those after it are aligned to the right.
    """
    out = console()
    table = Table(box=box.SIMPLE_HEAD if out.is_terminal else None, show_edge=False, pad_edge=False)
    for place, column in enumerate(columns):
        is_number = numbers_from is not None and place >= numbers_from
        table.add_column(column, overflow="fold", justify="right" if is_number else "left")
    for row in rows:
        table.add_row(*(c if isinstance(c, Text) else printable(str(c), 2000) for c in row))
    with out.capture() as capture:
        out.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_json(document: object) -> None:
    """A dataclass anywhere in it becomes an object."""
    print(json.dumps(document, indent=2, default=asdict))


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stderr.writelines(f"warning: {warning}\n" for warning in warnings)
