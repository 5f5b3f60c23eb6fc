"""Slurm's configuration: as slurmctld shows it, or as slurm.conf and its includes have it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from slingshot.config.lines import logical_lines, read_text
from slingshot.errors import ConfigError, on_os_error
from slingshot.model import Auth
from slingshot.slurm.run import output_lines, run_slurm
from slingshot.slurm.versions import find_srun, installed_slurm_release
from slingshot.text import printable

USUAL_CONF = Path("/etc/slurm/slurm.conf")
CACHED_CONF = Path("/run/slurm/conf/slurm.conf")  # kept by a configless slurmd or sackd
USUAL_SOCKETS = "/var/run/munge/munge.socket.2", "/run/munge/munge.socket.2"
SWITCH_TYPE = "switch/slingshot_hwcoll"
# Those of SwitchParameters with which Slurm's own plugin does our job.
STOCK_KEYS = (
    *("fm_url", "fm_auth", "fm_authdir", "fm_authdir_ctld", "fm_mtls_ca", "fm_mtls_cert"),
    *("fm_mtls_key", "fm_mtls_url", "hwcoll_addrs_per_job", "hwcoll_num_nodes"),
)
_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S*))(?=\s|$)')
_INCLUDE = re.compile(r"\s*include\s+([^\s=]\S*)\s*", re.IGNORECASE)


class SlurmConf(dict[str, str]):
    """Values by their keys in lower case. One that is not set reads as ""."""

    def __missing__(self, key: str) -> str:
        return ""

    @cached_property
    def file(self) -> Path:
        """The slurm.conf that srun reads here. slurmctld's shows where Slurm was built to look."""
        return _find_file(Path(self["slurm_conf"] or USUAL_CONF)) or CACHED_CONF

    @cached_property
    def places(self) -> dict[str, str]:
        """Each key's FILE:LINE, if it was read from a file."""
        return {}

    @property
    def plugstack(self) -> Path:
        return self.file.parent / (self["plugstackconfig"] or "plugstack.conf")

    @property
    def auth(self) -> Auth:
        """Which of our methods suits AuthType."""
        is_slurms = self["authtype"].lower().removeprefix("auth/") == "slurm"
        return Auth.SLURM if is_slurms else Auth.MUNGE

    @property
    def munge_socket(self) -> str | None:
        """The one that AuthInfo names. An old form is the bare path."""
        found = re.search(r"(?i)(?:^|,)socket=([^,]+)|^(/[^=]*)$", self["authinfo"])
        return found and (found[1] or found[2])

    @property
    def unusual_munge_socket(self) -> str | None:
        return None if self.munge_socket in USUAL_SOCKETS else self.munge_socket

    @property
    def epilogs(self) -> list[str]:
        # From Slurm 24.05 there may be several, shown as EpilogSlurmctld[0] and so on.
        return [path for key, path in self.items() if key.startswith("epilogslurmctld") and path]

    @property
    def is_trial(self) -> bool:
        return "fm_url" in self.split_switch_parameters()[0]

    @property
    def stock_threshold(self) -> int:
        return leading_number(self.split_switch_parameters()[0].get("hwcoll_num_nodes", ""))

    def split_switch_parameters(self) -> tuple[dict[str, str], list[str]]:
        """The values of STOCK_KEYS, and the other tokens."""
        stock, others = {}, []
        for token in filter(None, map(str.strip, self["switchparameters"].split(","))):
            # Slurm matches only a token's prefix, so fm_urlx=... sets fm_url.
            if matches := [key for key in STOCK_KEYS if token.lower().startswith(key)]:
                stock[max(matches, key=len)] = token.partition("=")[2].strip()
            else:
                others.append(token)
        return stock, others

    def in_plugin_dir(self, name: Path | str) -> list[Path]:
        """Where Slurm looks for a plugin, in order."""
        return [*dict.fromkeys(Path(folder, name) for folder in self["plugindir"].split(":"))]


def leading_number(value: str) -> int:
    """0 if there is none. A unit may follow, as in "30 sec"."""
    number = re.match(r"\+?[0-9]+", value)
    return int(number[0]) if number else 0


def show_config() -> SlurmConf:
    """Asks slurmctld. Raises SlurmError."""
    slurm = SlurmConf()
    for line in output_lines(run_slurm("scontrol", "show", "config")):
        key, equals, value = map(str.strip, line.partition("="))
        if equals:
            slurm.setdefault(key.lower(), "" if value == "(null)" else value)
    return slurm


def read_or_ask() -> SlurmConf:
    """Asks slurmctld only if no file will do. Raises SlurmError."""
    with suppress(ConfigError):
        if file := _find_file():
            return read_slurm_conf(file)
    return show_config()


def local_slurm_conf(slurm_prefix: Path | None = None) -> SlurmConf:
    """For when slurmctld may not be running. Empty if no file can be read."""
    srun, default = find_srun(slurm_prefix), default_slurm_conf(slurm_prefix)
    beside_srun = [srun.parent.parent / "etc/slurm.conf"] if srun else []
    unread = SlurmConf()
    unread.file = (_find_file(default, *beside_srun) or default).absolute()
    with suppress(ConfigError):
        return read_slurm_conf(unread.file)
    return unread


def default_slurm_conf(slurm_prefix: Path | None) -> Path:
    """Where Slurm was built to look. No header or command tells, but its library holds the path."""
    srun = find_srun(slurm_prefix)
    prefix = slurm_prefix or (srun.parent.parent if srun else Path("/usr"))
    for library in *prefix.glob("lib*/libslurm.so*"), *prefix.glob("lib/*/libslurm.so*"):
        with suppress(OSError):
            for found in re.findall(rb"\0(/[\w/.+@-]+/slurm\.conf)(?=\0)", library.read_bytes()):
                if (path := Path(found.decode())) != CACHED_CONF:
                    return path
    return USUAL_CONF


def _find_file(*likely: Path) -> Path | None:
    if named := os.environ.get("SLURM_CONF"):
        return Path(named)
    return next(filter(os.path.exists, (*likely, USUAL_CONF, CACHED_CONF)), None)


def read_slurm_conf(path: Path) -> SlurmConf:
    """The last value of each key. Raises ConfigError.

    Keys of node and partition lines are not told apart from the cluster's.
    """
    slurm = SlurmConf(slurm_conf=str(path))
    slurm.file = path
    _read([path], "", slurm)
    return slurm


def _read(chain: list[Path], included_at: str, slurm: SlurmConf) -> None:
    """`chain` runs from slurm.conf to the file to read."""
    shown = printable(str(chain[-1]))
    remedy = "correct the path, or name no file, so that slurmctld is asked"
    with on_os_error(ConfigError, f"{included_at}cannot read {shown}", remedy):
        text = read_text(chain[-1])
    for number, escaped in logical_lines(text, shown):
        place, line = f"{shown}:{number}", re.sub(r"\\(.)", r"\1", escaped)
        if include := _INCLUDE.fullmatch(line):
            _read([*chain, _included(include[1], chain, place, slurm)], f"{place}: ", slurm)
        else:
            for key, value in _pairs(line, place):
                slurm[key], slurm.places[key] = value, place


def _included(name: str, chain: list[Path], place: str, slurm: SlurmConf) -> Path:
    if "*" in name:
        remedy = "name each file on its own line"
        raise ConfigError(f"{place}: Include takes no wildcard", remedy=remedy)
    if "%c" in name and "clustername" not in slurm:
        raise ConfigError(f"{place}: %c stands for ClusterName", remedy="set that above this line")
    name = name.replace("%c", slurm["clustername"].lower())
    # Slurm 22.05 starts from the including file's folder, and later ones from slurm.conf's.
    path, old = chain[0].parent / name, chain[-1].parent / name
    may_be_old = old != path and os.path.exists(old)
    if may_be_old and (not os.path.exists(path) or installed_slurm_release() == "22.05"):
        path = old
    if os.path.realpath(path) in map(os.path.realpath, chain):
        problem = f"{place}: {printable(str(path))} includes itself"
        raise ConfigError(problem, remedy="remove the loop")
    return path


def _pairs(line: str, place: str) -> Iterator[tuple[str, str]]:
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
        yield key, pair[2] or pair[3] or ""
