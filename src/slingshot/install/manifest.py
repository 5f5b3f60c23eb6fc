"""Keeps a list of what was installed, so that only our own unchanged files are ever replaced."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slingshot.errors import SlingshotError
from slingshot.install.files import make_directory, missing_folders, publish
from slingshot.install.samples import LIB, SHARE

MANIFEST = f"{SHARE}/.installed.json"

_OUR_FILE = re.compile(rf"({LIB}|{SHARE})/\w[\w.-]*")


class File(NamedTuple):
    content: bytes
    mode: int


class Outcome(NamedTuple):
    path: Path
    action: str  # written, replaced, unchanged, kept or removed


class Installation:
    """The files under one prefix. Their names are relative to it."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._manifest = prefix / MANIFEST
        self._digests: dict[str, list[str]] = {}
        self._folders_made: list[str] = []
        if self._manifest.exists():
            self._load()

    def install(self, files: Mapping[str, File]) -> list[Outcome]:
        """A file that somebody else wrote or changed is kept, with ours beside it as NAME.new."""
        actions, wanted = {}, {}
        for name, file in files.items():
            while (action := self._action(name, file)) == "kept":
                actions[name] = action
                name += ".new"
            actions[name], wanted[name] = action, file
        obsolete = sorted(self._digests.keys() - actions.keys())

        for folder in self._prefix / LIB, self._prefix / SHARE:
            self._folders_made += [
                os.path.relpath(f, self._prefix) for f in missing_folders(folder)
            ]
            make_directory(folder)
        # Until all is written both versions count as ours, so that an interruption does no harm.
        for name, file in wanted.items():
            self._digests.setdefault(name, []).append(_digest(file.content))
        self._save()
        for name, file in wanted.items():
            if actions[name] == "unchanged":
                (self._prefix / name).chmod(file.mode)
            else:
                publish(file.content, self._prefix / name, file.mode)
            self._digests[name] = [_digest(file.content)]
        outcomes = [Outcome(self._prefix / name, action) for name, action in actions.items()]
        outcomes += self._remove(obsolete)
        self._save()
        return outcomes

    def uninstall(self) -> list[Outcome]:
        outcomes = list(self._remove(sorted(self._digests)))
        self._manifest.unlink(missing_ok=True)
        ours = {self._prefix / LIB, self._prefix / SHARE}
        made = {Path(os.path.normpath(self._prefix / name)) for name in self._folders_made}
        for folder in sorted(made & ours.union(*(path.parents for path in ours)), reverse=True):
            with suppress(OSError):  # it holds somebody else's files
                folder.rmdir()
        return outcomes

    def _action(self, name: str, file: File) -> str:
        if not os.path.lexists(self._prefix / name):
            return "written"
        present = self._present_digest(name)
        if present == _digest(file.content):
            return "unchanged"
        return "replaced" if present in self._digests.get(name, ()) else "kept"

    def _present_digest(self, name: str) -> str | None:
        path = self._prefix / name
        return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None

    def _remove(self, names: list[str]) -> Iterator[Outcome]:
        for name in names:
            path = self._prefix / name
            if self._present_digest(name) in self._digests.pop(name):
                path.unlink()
                yield Outcome(path, "removed")
            elif os.path.lexists(path):
                yield Outcome(path, "kept")

    def _load(self) -> None:
        try:
            document = json.loads(self._manifest.read_bytes())
            self._digests = {name: [*map(str, sums)] for name, sums in document["files"].items()}
            self._folders_made = [*map(str, document["folders"])]
            if not all(map(_OUR_FILE.fullmatch, self._digests)):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SlingshotError(
                f"{self._manifest} is damaged, so nothing was touched; delete it and run install "
                "again, which takes over the files that equal its own"
            ) from None

    def _save(self) -> None:
        document = {"files": self._digests, "folders": sorted(set(self._folders_made))}
        publish(json.dumps(document, indent=2).encode(), self._manifest, 0o644)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
