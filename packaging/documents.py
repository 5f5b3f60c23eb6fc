"""Copies the manual into a package, with links that work where it is installed."""

import os
import re
from pathlib import Path

_SECURITY = "SECURITY.md"
_KINDS = ".md", ".svg", ".png"
_RELATIVE_LINK = re.compile(r"!?\[([^\]]*)\]\((?!#|\w+:)([^)#]+)(#[^)]*)?\)")


def add_manual(checkout: Path, folder: Path, shipped: dict[Path, Path]) -> None:
    """`shipped` says where the package already has other files of the checkout."""
    docs = checkout / "docs"
    sources = [path for path in docs.rglob("*") if path.is_file() and path not in shipped]
    copies = {path: folder / path.relative_to(docs) for path in sources if path.suffix in _KINDS}
    copies |= {checkout / name: folder / name for name in ("README.md", "CHANGELOG.md", _SECURITY)}
    _add(checkout, copies, shipped)


def add_security_page(checkout: Path, folder: Path) -> None:
    """For a package without the manual."""
    _add(checkout, {checkout / _SECURITY: folder / _SECURITY}, {})


def _add(checkout: Path, copies: dict[Path, Path], shipped: dict[Path, Path]) -> None:
    for source, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".md":
            copy.write_text(_relinked(source, checkout, shipped | copies), encoding="utf-8")
        else:
            copy.write_bytes(source.read_bytes())


def _relinked(page: Path, checkout: Path, places: dict[Path, Path]) -> str:
    def relink(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve()
        if target not in places:
            return f"{link[1]} (`{target.relative_to(checkout)}` in the source)"
        path = os.path.relpath(places[target], places[page].parent)
        return link[0].replace(f"]({link[2]}", f"]({path}")

    return _RELATIVE_LINK.sub(relink, page.read_text(encoding="utf-8"))
