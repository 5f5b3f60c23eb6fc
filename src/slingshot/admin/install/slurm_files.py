"""What Slurm's files on this host say. slurmctld may not be running yet, or any more."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slingshot.errors import ConfigError
from slingshot.slurm.conf import CACHED_CONF, USUAL_CONF, read_slurm_conf
from slingshot.slurm.plugstack import PluginLine, plugin_lines, plugstack_of
from slingshot.slurm.versions import default_slurm_conf, find_srun

_USUAL_SOCKETS = "/run/munge/munge.socket.2", "/var/run/munge/munge.socket.2"


class SlurmFiles(NamedTuple):
    conf: Path | None  # None if no slurm.conf can be read
    settings: Mapping[str, str]  # by key, in lower case
    line: PluginLine | None


def read_slurm_files(slurm_prefix: Path | None) -> SlurmFiles:
    for conf in slurm_conf_places(slurm_prefix):
        with suppress(ConfigError):
            settings = {key: setting.value for key, setting in read_slurm_conf(conf).items()}
            return SlurmFiles(conf, settings, first_line(plugstack_of(conf)))
    return SlurmFiles(None, {}, None)


def slurm_conf_places(slurm_prefix: Path | None) -> list[Path]:
    if named := os.environ.get("SLURM_CONF"):
        return [Path(named).absolute()]
    srun = find_srun(slurm_prefix)
    beside_srun = [srun.parent.parent / "etc/slurm.conf"] if srun else []
    return [default_slurm_conf(slurm_prefix), *beside_srun, USUAL_CONF, CACHED_CONF]


def first_line(plugstack: Path) -> PluginLine | None:
    try:
        return next(iter(plugin_lines(plugstack)), None)
    except ConfigError:
        return None


def munge_socket_in(slurm_settings: Mapping[str, str]) -> str | None:
    """The one that AuthInfo names, unless it is the usual one. An old form is the bare path."""
    found = re.search(r"(?i)(?:^|,)socket=([^,]+)|^(/[^=]*)$", slurm_settings.get("authinfo", ""))
    path = found and (found[1] or found[2])
    return None if path in _USUAL_SOCKETS else path
