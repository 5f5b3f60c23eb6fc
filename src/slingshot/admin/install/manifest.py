"""Keeps a list of what was installed, so that only our own unchanged files are ever replaced."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from slingshot.admin.install.samples import COMMAND, COMPLETIONS, LIB, SHARE
from slingshot.errors import SlingshotError
from slingshot.files import make_directory, missing_folders, publish

MANIFEST = f"{SHARE}/.installed.json"

_SHARED = (COMMAND, *COMPLETIONS.values())  # in folders that hold others' files too
_OUR_FILE = re.compile(rf"({LIB}|{SHARE})/\w[\w.-]*|({'|'.join(_SHARED)})(\.new)*")
_PIPS_SCRIPT = re.compile(rb"(?ms)#!.*^from slingshot\.cli(\.main)? import main$")


class File(NamedTuple):
    content: bytes
    mode: int


class Action(StrEnum):
    WRITTEN = auto()
    REPLACED = auto()
    UNCHANGED = auto()
    KEPT = auto()  # somebody else wrote or changed it
    REMOVED = auto()


class Outcome(NamedTuple):
    path: Path
    action: Action


class Installation:
    """The files under one prefix. Their names are relative to it."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._manifest = prefix / MANIFEST
        self._digests: dict[str, list[str]] = {}
        self._folders_made: list[str] = []
        self._pips_script = ""  # where the prefix is also pip's, what our command has replaced
        if self._manifest.exists():
            self._load()

    def install(self, files: Mapping[str, File]) -> list[Outcome]:
        """A file that somebody else wrote or changed is kept, with ours beside it as NAME.new."""
        actions, wanted = dict[str, Action](), dict[str, File]()
        if COMMAND in files:
            self._take_over_from_pip()
        for name, file in files.items():
            while (action := self._action(name, file)) is Action.KEPT:
                actions[name] = action
                name += ".new"
            actions[name], wanted[name] = action, file
        obsolete = sorted(self._digests.keys() - actions.keys())

        for folder in self._folders():
            self._folders_made += [
                os.path.relpath(f, self._prefix) for f in missing_folders(folder)
            ]
            make_directory(folder)
        # Until all is written both versions count as ours, so that an interruption does no harm.
        for name, file in wanted.items():
            self._digests.setdefault(name, []).append(_digest(file.content))
        self._save()
        for name, file in wanted.items():
            if actions[name] is Action.UNCHANGED:
                (self._prefix / name).chmod(file.mode)
            else:
                publish(file.content, self._prefix / name, file.mode)
            self._digests[name] = [_digest(file.content)]
        outcomes = [Outcome(self._prefix / name, action) for name, action in actions.items()]
        outcomes += self._remove(obsolete)
        self._save()
        return outcomes

    def removable(self) -> list[Path]:
        """What `uninstall` would delete."""
        listed = self._digests.items()
        return [self._prefix / name for name, sums in listed if self._present_digest(name) in sums]

    def uninstall(self) -> list[Outcome]:
        outcomes = list(self._remove(sorted(self._digests)))
        if self._pips_script and Outcome(self._prefix / COMMAND, Action.REMOVED) in outcomes:
            publish(os.fsencode(self._pips_script), self._prefix / COMMAND, 0o755)
        self._manifest.unlink(missing_ok=True)
        ours = set(self._folders())
        made = {Path(os.path.normpath(self._prefix / name)) for name in self._folders_made}
        made |= {self._prefix / LIB, self._prefix / SHARE}
        for folder in sorted(made & ours.union(*(path.parents for path in ours)), reverse=True):
            with suppress(OSError):  # it holds somebody else's files
                folder.rmdir()
        return outcomes

    def _folders(self) -> list[Path]:
        return [
            *((self._prefix / name).parent for name in _SHARED),
            self._prefix / LIB,
            self._prefix / SHARE,
        ]

    def _take_over_from_pip(self) -> None:
        digest = self._present_digest(COMMAND)
        if digest and _PIPS_SCRIPT.match(content := (self._prefix / COMMAND).read_bytes()):
            self._pips_script = os.fsdecode(content)
            self._digests.setdefault(COMMAND, []).append(digest)

    def _action(self, name: str, file: File) -> Action:
        if not os.path.lexists(self._prefix / name):
            return Action.WRITTEN
        present = self._present_digest(name)
        if present == _digest(file.content):
            return Action.UNCHANGED
        return Action.REPLACED if present in self._digests.get(name, ()) else Action.KEPT

    def _present_digest(self, name: str) -> str | None:
        path = self._prefix / name
        return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None

    def _remove(self, names: list[str]) -> Iterator[Outcome]:
        for name in names:
            path = self._prefix / name
            if self._present_digest(name) in self._digests.pop(name):
                path.unlink()
                yield Outcome(path, Action.REMOVED)
            elif os.path.lexists(path):
                yield Outcome(path, Action.KEPT)

    def _load(self) -> None:
        try:
            document = json.loads(self._manifest.read_bytes())
            self._digests = {name: [*map(str, sums)] for name, sums in document["files"].items()}
            self._folders_made = [*map(str, document["folders"])]
            self._pips_script = str(document.get("pip", ""))
            if not all(map(_OUR_FILE.fullmatch, self._digests)):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SlingshotError(
                f"{self._manifest} is damaged, so nothing was touched",
                remedy="delete it and run install again, which takes over the files that equal "
                "its own",
            ) from None

    def _save(self) -> None:
        folders = sorted(set(self._folders_made))
        document = {"files": self._digests, "folders": folders, "pip": self._pips_script}
        publish(json.dumps(document, indent=2).encode(), self._manifest, 0o644)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
