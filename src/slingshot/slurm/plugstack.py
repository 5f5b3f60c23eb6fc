"""Finds our line in plugstack.conf, reading the file as Slurm does."""

import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from slingshot.config import Address
from slingshot.config.settings import parse_address
from slingshot.errors import ConfigError, SlurmError
from slingshot.logs import printable
from slingshot.slurm.run import show_config

PLUGIN_FILE = "spank_slingshot.so"
_MAX_INCLUDE_DEPTH = 16


class PluginLine(NamedTuple):
    place: str  # FILE:LINE
    optional: bool
    path: Path  # Slurm looks for a relative one in PluginDir
    words: tuple[str, ...]

    @property
    def arguments(self) -> dict[str, str]:
        return {key: value for key, _, value in (word.partition("=") for word in self.words)}


def parse_servers(text: str) -> list[Address]:
    """Raises ValueError with the remedy."""
    servers = [parse_address(part) for part in text.split(",")]
    if not all(server.host for server in servers):
        raise ValueError("write HOST:PORT[,HOST:PORT]")
    return servers


def plugstack_path(settings: Mapping[str, str] | None = None) -> Path:
    """`settings` are those of `show_config`, which is called if they are not given."""
    if settings is None:
        try:
            settings = show_config()
        except SlurmError:
            # With slurmctld down, the usual place is still worth a try.
            usual = plugstack_path({"slurm_conf": "/etc/slurm/slurm.conf"})
            if not usual.exists():
                raise
            return usual
    named = settings.get("plugstackconfig", "(null)")
    name = "plugstack.conf" if named == "(null)" else named
    # slurmctld names its own slurm.conf, and a configless node keeps its copy under /run.
    confs = os.environ.get("SLURM_CONF"), settings.get("slurm_conf"), "/run/slurm/conf/slurm.conf"
    candidates = [Path(conf).parent / name for conf in confs if conf]
    return next((path for path in candidates if path.exists()), candidates[0])


def plugin_lines(path: Path) -> list[PluginLine]:
    """Every line that loads our plugin, includes followed. A missing file has none."""
    return [line for line in _lines(path, 0) if line.path.name == PLUGIN_FILE]


def _lines(path: Path, depth: int) -> Iterator[PluginLine]:
    if depth > _MAX_INCLUDE_DEPTH:
        raise ConfigError(f"{path} includes itself; remove the loop")
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return
    except OSError as error:
        raise ConfigError(
            f"cannot read {path}: {error.strerror}; every user must be able to"
        ) from None
    for number, line in enumerate(text.split("\n"), 1):
        words = line.partition("#")[0].split()
        if len(words) < 2:
            continue
        if words[0] == "include":
            for included in sorted(glob.glob(str(path.parent / words[1]))):
                yield from _lines(Path(included), depth + 1)
        else:
            place = f"{printable(str(path))}:{number}"
            yield PluginLine(place, words[0] == "optional", Path(words[1]), tuple(words[2:]))
