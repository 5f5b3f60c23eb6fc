"""Reads a slurm.conf and the files that it includes, as Slurm does."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slingshot.config.lines import logical_lines, read_text
from slingshot.errors import ConfigError, on_os_error
from slingshot.text import printable

USUAL_CONF = Path("/etc/slurm/slurm.conf")
CACHED_CONF = Path("/run/slurm/conf/slurm.conf")  # kept by a configless slurmd or sackd
_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S*))(?=\s|$)')
_INCLUDE = re.compile(r"\s*include\s+([^\s=]\S*)\s*", re.IGNORECASE)


class Setting(NamedTuple):
    place: str  # FILE:LINE
    value: str


def read_slurm_conf(path: Path) -> dict[str, Setting]:
    """The last value of each key, by its name in lower case. Raises ConfigError.

    Keys of node and partition lines are not told apart from the cluster's.
    """
    settings: dict[str, Setting] = {}
    _read([path], "", settings)
    return settings


def _read(chain: list[Path], included_at: str, settings: dict[str, Setting]) -> None:
    """`chain` runs from slurm.conf to the file to read."""
    for place, line in _lines(chain[-1], included_at):
        if include := _INCLUDE.fullmatch(line):
            # Even a nested Include starts from slurm.conf's folder.
            path = chain[0].parent / _included_name(include[1], place, settings)
            if path in chain:
                raise ConfigError(
                    f"{place}: {_shown(path)} includes itself", remedy="remove the loop"
                )
            _read([*chain, path], f"{place}: ", settings)
        else:
            settings.update(_pairs(line, place))


def _lines(path: Path, included_at: str) -> Iterator[tuple[str, str]]:
    remedy = "correct the path, or name no file, so that slurmctld is asked"
    with on_os_error(ConfigError, f"{included_at}cannot read {_shown(path)}", remedy):
        text = read_text(path)
    for number, line in logical_lines(text, _shown(path)):
        yield f"{_shown(path)}:{number}", re.sub(r"\\(.)", r"\1", line)


def _included_name(name: str, place: str, settings: dict[str, Setting]) -> str:
    if "*" in name:
        raise ConfigError(
            f"{place}: Include takes no wildcard", remedy="name each file on its own line"
        )
    if "%c" not in name:
        return name
    if "clustername" not in settings:
        raise ConfigError(f"{place}: %c stands for ClusterName", remedy="set that above this line")
    return name.replace("%c", settings["clustername"].value.lower())


def _pairs(line: str, place: str) -> Iterator[tuple[str, Setting]]:
    position = 0
    while line[position:].strip():
        pair = _PAIR.match(line, position)
        if not pair:
            word = printable(re.split(r"[=:]", line[position:].split()[0])[0], 40)
            raise ConfigError(
                f'{place}: Slurm could not read this line either, from "{word}" on',
                remedy="write Key=Value, with no blanks in a list",
            )
        position = pair.end()
        key = pair[1].lower()
        # There may be several of these, which `scontrol show config` tells apart in this way too.
        key += f"[{place}]" if key == "epilogslurmctld" else ""
        yield key, Setting(place, pair[2] or pair[3] or "")


def _shown(path: Path) -> str:
    return printable(str(path))
