"""Turns slingshot.conf and the files that it includes into one run of lines. Internal.

slurm-conf/job_submit.lua reads them in the same way.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from slingshot.errors import ConfigError, on_os_error
from slingshot.text import printable

MAX_INCLUDE_DEPTH = 16
MAX_INCLUDES = 2000
PLAIN_QUOTES = 'use plain double quotes ("), or none'

_INCLUDE = re.compile(r"\s*include(?:\s*=|\s|$)(.*)", re.IGNORECASE)
_FILE_NAME = re.compile(r'"([^"]+)"|([^\s"]+)')


class UnreadableRelativePath(ConfigError):
    """The file may be fine, and only be in another folder than it is meant for."""


def read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def logical_lines(text: str, file: Path | str) -> Iterator[tuple[int, str]]:
    """Yields numbered lines as Slurm sees them: comments cut off and continuations joined."""
    if "\0" in text:
        raise ConfigError(f"{file}:1: this is not UTF-8 text", remedy="save the file as UTF-8")
    joined, first = "", 0
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = re.split(r"(?<!\\)#", line, maxsplit=1)[0].replace("\\#", "#").rstrip()
        first = first or number
        if line.endswith("\\"):
            joined += line[:-1]
            continue
        if (joined + line).strip():
            yield first, joined + line
        joined, first = "", 0


@contextmanager
def checking(place: str, value: str) -> Iterator[None]:
    """Refuses a value that was pasted from a document, or of which the block raises ValueError.

    That error's text is the remedy.
    """
    try:
        if value.startswith(("'", "\u2018", "\u201c")):
            raise ValueError(PLAIN_QUOTES)
        if not value.isprintable() or "\ufffd" in value:
            raise ValueError("remove the invisible characters, and save the file as UTF-8")
        yield
    except ValueError as remedy:
        shown = printable(re.sub(r"//[^/]*@", "//***@", value), 80)  # a URL may hold a password
        raise ConfigError(f'{place}: bad value "{shown}"', remedy=str(remedy)) from None


class Source:
    """One reading of the main file. `drafts` maps a file to another that is read in its place.

    A full disk, or a copy that is still under way, leaves an empty file: hence `may_be_empty`.
    """

    def __init__(
        self, file: Path, drafts: Mapping[Path, Path] | None = None, *, may_be_empty: bool = True
    ) -> None:
        self.file = file
        self._may_be_empty = may_be_empty
        self.included: list[Path] = []
        self._drafts = {os.path.realpath(path): draft for path, draft in (drafts or {}).items()}

    def stand_in(self, file: Path) -> Path:
        return self._drafts.get(os.path.realpath(file), file)

    def lines(self, text: str) -> Iterator[tuple[str, str]]:
        """Each line of the main file's `text` and of what it includes, after its FILE:LINE."""
        if not (self._may_be_empty or text.strip()):
            remedy = "restore it; to grant nothing, write hwcoll_num_nodes=0"
            raise ConfigError(f"{self.stand_in(self.file)} is empty", remedy=remedy)
        return self._lines(text, [self.file])

    def _lines(self, text: str, chain: list[Path]) -> Iterator[tuple[str, str]]:
        shown = self.stand_in(chain[-1])
        for number, line in logical_lines(text, shown):
            place = f"{shown}:{number}"
            if include := _INCLUDE.fullmatch(line):
                place += ": Include"
                name = _file_name(include[1].strip(), place)
                # As in slurm.conf, even a nested Include starts from the main file's folder.
                file = self.file.parent / name
                self._admit(file, chain, place)
                kind = ConfigError if name.is_absolute() else UnreadableRelativePath
                included = _read(self.stand_in(file), place, kind)
                if not (self._may_be_empty or included.strip()):
                    problem = f"{place}: {printable(str(self.stand_in(file)))} is empty"
                    remedy = "restore it; if it is empty on purpose, write a comment (#) in it"
                    raise ConfigError(problem, remedy=remedy)
                yield from self._lines(included, [*chain, file])
            else:
                yield place, line

    def _admit(self, file: Path, chain: list[Path], place: str) -> None:
        if os.path.realpath(file) in map(os.path.realpath, chain):
            loop = " > ".join(map(str, [*chain, file]))
            raise ConfigError(f"{place}: this makes a loop ({loop})", remedy="remove the line")
        if len(chain) > MAX_INCLUDE_DEPTH:
            problem = f"{place}: files are nested more than {MAX_INCLUDE_DEPTH} deep"
            raise ConfigError(problem, remedy=f"include this one from {self.file}")
        if len(self.included) == MAX_INCLUDES:
            problem = f"{place}: more than {MAX_INCLUDES} files are included"
            raise ConfigError(problem, remedy="join some of them")
        self.included.append(file)


def _file_name(text: str, place: str) -> Path:
    match = _FILE_NAME.fullmatch(text)
    name = (match[1] or match[2]).strip() if match else ""
    with checking(place, name or " ".join(text.split())):
        if not name:
            raise ValueError(
                "name one file, with a pair of double quotes round a name that has blanks"
            )
        if "*" in name:
            raise ValueError("there are no wildcards: name each file on its own line")
        if "%c" in name:
            raise ValueError(
                "write the cluster's name for %c, as this file is read without asking Slurm"
            )
    return Path(name)


def _read(file: Path, place: str, kind: type[ConfigError]) -> str:
    problem = f"{place}: cannot read {printable(str(file))}"
    with on_os_error(kind, problem, "correct the path, or let this user read the file"):
        # Opening a pipe would wait for ever.
        if file.exists() and not file.is_file():
            raise ConfigError(f"{problem}: it is not a file", remedy="name each file by itself")
        return read_text(file)
