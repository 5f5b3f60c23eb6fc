"""Checks that the tasks, which run as ordinary users, can read task_cacert."""

import os
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.doctor.facts import Facts, Unavailable
from slingshot.admin.doctor.plugin import how_to_open
from slingshot.admin.findings import Finding, failure, ok

_CHECK = "config.task_cacert"
# OpenSSL looks in a folder only for files named by the hash of a certificate's subject.
_HASHED = "[0-9a-f]" * 8 + ".[0-9]*"


def check_task_ca(facts: Facts) -> Iterator[Finding]:
    setting = facts.config.task_cacert
    if setting in (None, "yes"):
        trust = "trust their node's CAs" if setting else "do not verify the fabric manager"
        yield ok(_CHECK, f"tasks {trust}, and need no file of ours")
        return
    path = Path(str(setting))
    if not (os.path.exists(path) or how_to_open(path)):
        raise Unavailable(f"{path} is not on this host; `verify` looks for it on the nodes")
    files = sorted(filter(os.path.isfile, path.glob(_HASHED))) if os.path.isdir(path) else [path]
    if not files:
        detail = f"{path} is a folder with no certificate under its hashed name, so joins fail"
        yield failure(_CHECK, detail, f"run `openssl rehash {path}`, on every node")
    elif chmod := next(filter(None, map(how_to_open, files)), None):
        yield failure(_CHECK, f"ordinary users cannot read {path}, so their joins fail", chmod)
    else:
        yield ok(_CHECK, f"every user can read {path}")
