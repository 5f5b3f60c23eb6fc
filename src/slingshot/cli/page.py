"""Writes one self-contained web page. Every text is escaped here, and the page can run nothing."""

import argparse
import time
from collections.abc import Sequence
from html import escape
from pathlib import Path

from slingshot import __version__
from slingshot.cli import charts
from slingshot.cli.sections import Lines, Listing, Page, Part
from slingshot.errors import SlingshotError, on_os_error
from slingshot.text import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_STYLE = """
body { max-width: 60rem; margin: 1rem auto; padding: 0 1rem; color: #1c2733; background: #fff;
  font: 1rem/1.4 system-ui, sans-serif; overflow-wrap: anywhere;
  -webkit-print-color-adjust: exact; print-color-adjust: exact; }
h1 { margin: 0; font-size: 1.5rem; line-height: 1.25; }
h2 { margin: 1.1rem 0 .2rem; font-size: 1.1rem; break-after: avoid; }
p { margin: .35rem 0; }
p:has(+ table) { break-after: avoid; }
header p, footer, dt { color: #52606d; }
aside, pre, dl div { padding: .45rem .8rem; background: #f1f5f9; break-inside: avoid; }
aside { margin: .6rem 0; background: #fff4d6; border-left: .3rem solid #8a5200; }
pre { margin: .5rem 0; font-size: .9rem; white-space: pre-wrap; }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)); gap: .6rem;
  margin: .7rem 0; }
dl div { display: flex; flex-direction: column-reverse; justify-content: flex-end; }
dt { font-size: .85rem; }
dd { margin: 0; font-size: 1.5rem; font-weight: 600; line-height: 1.2; }
table { width: 100%; margin: .3rem 0; border-collapse: collapse; font-size: .9rem; }
tr { border-bottom: 1px solid #dde3ea; break-inside: avoid; }
th, td { padding: .2rem .5rem; text-align: left; }
td:not(.number) { min-width: 5.5rem; }
th { vertical-align: bottom; overflow-wrap: normal; }
.number { text-align: right; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
footer { margin-top: 1.5rem; font-size: .85rem; }
@page { margin: 15mm; }
@media print { html { font-size: 10pt; } body { margin: 0; padding: 0; } }
@media screen and (max-width: 40rem) {
  html { font-size: 14px; }
  th, td { padding: .2rem; }
  .wide thead { display: none; }
  .wide tr { display: grid; grid-template-columns: repeat(3, 1fr); }
  .wide td { text-align: left; }
  .wide td:first-child { grid-column: 1 / -1; font-weight: 600; }
  .wide td::before { content: attr(data-column); display: block; font-size: .8rem; color: #52606d; }
}
"""
_PHONE_CHARACTERS = 48  # in a table that needs more, a phone shows each row as a block


def page_file(text: str) -> Path:
    """The type of --html, which refuses a hopeless name before the work begins."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("name a file in a folder that exists")
    return path


def write_page(path: Path, page: Page) -> None:
    figures = "".join(
        f"<div><dt>{_text(meaning)}</dt><dd>{_text(figure)}</dd></div>"
        for figure, meaning in page.headlines
    )
    lines = [
        f"{_HEAD}<style>{_STYLE}{charts.STYLE}</style><title>{_text(page.title)}</title>",
        f"<header><h1>{_text(page.title)}</h1><p>{_text(page.subtitle)}</p></header>",
        *(f"<aside>{_text(notice)}</aside>" for notice in page.notices),
        f"<dl>{figures}</dl>" if figures else "",
    ]
    for section in page.sections:
        lines += [f"<h2>{_text(section.title)}</h2>", *map(_part, section.parts)]
    made = f"Made by slurm-slingshot {__version__} on {time.strftime('%Y-%m-%d')}."
    lines.append(f"<footer>{made} Times are in {_text(time.strftime('%Z'))}.</footer>\n</html>\n")
    with on_os_error(SlingshotError, f"cannot write {path}", "name another file with --html"):
        path.write_text("\n".join(lines), encoding="utf-8")


def _text(text: str) -> str:
    return escape(printable(text, 2000))


def _part(part: Part) -> str:
    if isinstance(part, str):
        return f"<p>{_text(part)}</p>"
    if isinstance(part, Lines):
        return "<pre>" + "\n".join(map(_text, part.lines)) + "</pre>"
    return _table(part) if isinstance(part, Listing) else charts.draw(part)


def _table(listing: Listing) -> str:
    wide = _least_width(listing) > _PHONE_CHARACTERS
    attributes = [
        (' class="number"' if place >= listing.text_columns else "")
        + (f' data-column="{_text(column)}"' if wide else "")
        for place, column in enumerate(listing.columns)
    ]

    def row(tag: str, cells: Sequence[str]) -> str:
        shown = (f"<{tag}{attributes[n]}>{_text(cell)}</{tag}>" for n, cell in enumerate(cells))
        return f"<tr>{''.join(shown)}</tr>"

    start = '<table class="wide">' if wide else "<table>"
    body = (row("td", cells) for cells in listing.rows)
    return "\n".join([start, f"<thead>{row('th', listing.columns)}</thead>", *body, "</table>"])


def _least_width(listing: Listing) -> int:
    """In characters, if cells wrap between words and within very long ones."""
    columns = zip(listing.columns, *listing.rows, strict=True)
    words = (" ".join(column).replace("-", "- ").split() for column in columns)
    return sum(min(max(map(len, column), default=0), 13) + 1 for column in words)
