"""Writes one self-contained web page. Every text is escaped here, and the page can run nothing."""

import argparse
import time
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from slingshot import __version__
from slingshot.cli.sections import Listing, Section
from slingshot.errors import SlingshotError, on_os_error
from slingshot.text import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #1c2733; background: #fff;
  font: 16px/1.5 system-ui, sans-serif; }
h1 { margin: 0; font-size: 1.7rem; }
h2 { margin: 2.2rem 0 .4rem; font-size: 1.15rem; }
header p, footer, dt { color: #5a6875; }
header p { margin: .2rem 0 0; }
dl { display: flex; flex-wrap: wrap; gap: .8rem; margin: 1.5rem 0; }
dl div { flex: 1 1 9rem; display: flex; flex-direction: column-reverse; justify-content: flex-end;
  padding: .8rem 1rem; background: #f1f5f9; border-radius: .4rem; }
dt { font-size: .9rem; }
dd { margin: 0; font-size: 1.6rem; font-weight: 600; }
section { overflow-x: auto; break-inside: avoid; }
table { width: 100%; margin: .6rem 0; border-collapse: collapse; font-size: .93rem; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e3e8ee; text-align: left; }
td { overflow-wrap: anywhere; }
th { vertical-align: bottom; }
.number { text-align: right; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
svg { width: 100%; height: auto; }
footer { margin-top: 2.5rem; font-size: .85rem; }
</style>
"""


def page_file(text: str) -> Path:
    """The type of --html, which refuses a hopeless name before the work begins."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("name a file in a folder that exists")
    return path


def write_page(
    path: Path,
    title: str,
    subtitle: str,
    headlines: Sequence[tuple[str, str]],
    sections: Iterable[Section],
) -> None:
    """`headlines` are the few figures that matter most, each with its meaning."""
    figures = "".join(
        f"<div><dt>{_text(meaning)}</dt><dd>{_text(figure)}</dd></div>"
        for figure, meaning in headlines
    )
    made = f"Made by slurm-slingshot {__version__} on {time.strftime('%Y-%m-%d')}."
    lines = [
        f"{_HEAD}<title>{_text(title)}</title>",
        f"<header><h1>{_text(title)}</h1><p>{_text(subtitle)}</p></header>",
        f"<dl>{figures}</dl>",
        *map(_section, sections),
        f"<footer>{_text(made)} Times are in {_text(time.strftime('%Z'))}.</footer>\n</html>\n",
    ]
    with on_os_error(SlingshotError, f"cannot write {path}", "name another file with --html"):
        path.write_text("\n".join(lines), encoding="utf-8")


def _text(text: str) -> str:
    return escape(printable(text, 2000))


def _section(section: Section) -> str:
    from slingshot.cli.charts import draw  # slow to import

    parts = [f"<h2>{_text(section.title)}</h2>"]
    for part in section.parts:
        if isinstance(part, str):
            parts.append(f"<p>{_text(part)}</p>")
        else:
            parts.append(_table(part) if isinstance(part, Listing) else draw(part))
    return "\n".join(["<section>", *parts, "</section>"])


def _table(listing: Listing) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = [""] * listing.text_columns + [' class="number"'] * len(cells)
        shown = (f"<{tag}{kinds[n]}>{_text(cell)}</{tag}>" for n, cell in enumerate(cells))
        return f"<tr>{''.join(shown)}</tr>"

    body = (row("td", cells) for cells in listing.rows)
    return "\n".join(["<table>", row("th", listing.columns), *body, "</table>"])
