"""Links in the manual, and the pages that code and samples name, lead somewhere."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCES = "ansible", "csrc", "docs", "packaging", "scripts", "slurm-conf", "src/slingshot"


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links_of(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in inline)
    return [target for target in targets if target and "://" not in target]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    titles = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links_of(page) if not resolves(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_pages_named_in_code_and_samples_exist():
    files = [ROOT / "Makefile", *(path for top in SOURCES for path in (ROOT / top).rglob("*"))]
    named = {
        (link.decode(), path)
        for path in files
        if path.is_file() and path.suffix not in (".pyc", ".so")
        for link in re.findall(rb"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_bytes())
    }
    assert named
    assert [pair for pair in named if not resolves(pair[0], ROOT / "README.md")] == []
