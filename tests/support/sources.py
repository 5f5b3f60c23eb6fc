"""Debian's source packages, kept for the next run. Delete one to get a newer version."""

import re
import sys

from tests.support.installed import CHECKOUT, run_online
from tests.support.packages import CACHE


def debian_source(suite, package):
    """Its folder, and its upstream version. Needs root."""
    folder = CACHE / "sources" / f"{package}-{suite}"
    if not folder.exists():
        run_online(sys.executable, CHECKOUT / "scripts/debian_source.py", suite, package, folder)
    return folder, re.search(r"\(([\d.]+)", (folder / "debian/changelog").read_text())[1]
