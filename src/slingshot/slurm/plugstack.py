"""Our line in plugstack.conf: finds it as Slurm does, and reads it as the plugin does.

The plugin's own parser, in C, is the reference. One table of test cases holds the two together.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from slingshot.config import Address
from slingshot.errors import ConfigError, SlurmSetupError, on_os_error
from slingshot.model import MAX_ID, MAX_WAIT_SECONDS, Auth, Mode
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.run import run_slurm
from slingshot.text import printable

# sbatch and salloc leave their --hwcoll here, and srun takes it from here.
INHERITED_MODE = "SLURM_SPANK__SLURM_SPANK_OPTION_slingshot_hwcoll"
INHERITED_ADDRS = f"{INHERITED_MODE}_addrs"
INHERITED_WAIT = f"{INHERITED_MODE}_wait"
PLUGIN = "spank_slingshot.so"
NOTIFY = "slingshot-notify"  # for EpilogSlurmctld; takes the same arguments, or reads the line
SWITCH_PLUGIN = "switch_slingshot_hwcoll.so"  # reads them from the same line
MAX_SERVERS = 8
_BOM = "\ufeff"
_MAX_INCLUDE_DEPTH = 16
_MAX_SERVER_LENGTH = 264
_SERVER = re.compile(r"(?:([\w.-]{1,255})|\[([\w.:%-]{1,255})\]):([0-9]+)", re.ASCII)
_CONTROL_OR_NOT_UTF8 = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class PluginSettings(NamedTuple):
    """The plugin's arguments, by their names. One that is absent or bad has its default."""

    server: tuple[Address, ...] = ()
    min_nodes: int = 1
    munge_socket: Path | None = None
    timeout_ms: int = 3000
    default: Mode = Mode.AUTO
    daemon_user: str = "slurm"
    auth: Auth = Auth.MUNGE
    require_wait: int = 300
    problems: tuple[ConfigError, ...] = ()  # with any of these, srun asks for no collectives


class PluginLine(NamedTuple):
    file: Path
    number: int
    optional: bool
    path: Path  # Slurm searches PluginDir for a relative one
    words: tuple[str, ...]

    @property
    def place(self) -> str:
        return f"{printable(str(self.file))}:{self.number}"

    @property
    def settings(self) -> PluginSettings:
        return parse_arguments(self.words)

    def plugin(self, slurm: SlurmConf) -> Path:
        """The file that Slurm loads."""
        candidates = slurm.in_plugin_dir(self.path)
        return next(filter(os.path.exists, candidates), candidates[0])


def parse_servers(text: str) -> tuple[Address, ...] | None:
    """The value of server= or --server. None if the plugin would reject it."""
    servers = []
    for part in text.split(","):
        match = _SERVER.fullmatch(part) if len(part) <= _MAX_SERVER_LENGTH else None
        if not match or not (port := _number(match[3], 65535)):
            return None
        servers.append(Address(match[1] or match[2], port))
    return tuple(servers) if len(servers) <= MAX_SERVERS else None


def parse_wait(text: str) -> int | None:
    """The value of require_wait= or --hwcoll-wait. None if the plugin would reject it."""
    return _number(text, MAX_WAIT_SECONDS, least=0)


def _number(text: str, most: int, least: int = 1) -> int | None:
    match = re.fullmatch(r"0*([0-9]{1,10})", text)
    return int(match[1]) if match and least <= int(match[1]) <= most else None


def _socket(text: str) -> Path | None:
    return Path(text) if text.startswith("/") and len(os.fsencode(text)) <= 107 else None


def _user(text: str) -> str | None:
    is_bad = _CONTROL_OR_NOT_UTF8.search(text) or not 0 < len(text.encode()) <= 255
    return None if is_bad else text


# Each argument's parser, which gives None for a bad value, and what a good one is.
_ARGUMENTS: dict[str, tuple[Callable[[str], object], str]] = {
    "server": (parse_servers, f"up to {MAX_SERVERS} of HOST:PORT, separated by commas"),
    "min_nodes": (lambda text: _number(text, MAX_ID), "a number of nodes, 1 or more"),
    "munge_socket": (_socket, "an absolute path of at most 107 bytes"),
    "timeout_ms": (lambda text: _number(text, 600_000), "milliseconds, from 1 to 600000"),
    "default": ({"auto": Mode.AUTO, "off": Mode.OFF}.get, "auto or off"),
    "daemon_user": (_user, "a user's name or uid"),
    "auth": ({auth.value: auth for auth in Auth}.get, "munge or slurm"),
    "require_wait": (parse_wait, f"seconds, from 0 to {MAX_WAIT_SECONDS}"),
}


def parse_arguments(words: Iterable[str]) -> PluginSettings:
    values: dict[str, Any] = {}
    problems = []
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or key not in _ARGUMENTS:
            remedy = f"use only {', '.join(f'{key}=' for key in _ARGUMENTS)}"
        elif key in values:
            remedy = f"give {key}= only once"
        else:
            parse, expected = _ARGUMENTS[key]
            if values.setdefault(key, parse(text)) is not None:
                continue
            remedy = f"give {key}= {expected}"
        problems.append(ConfigError(f'bad argument "{printable(word, 100)}"', remedy=remedy))
    if "server" not in values:
        remedy = "add server=HOST:PORT, naming the daemon"
        problems.append(ConfigError("missing argument server=", remedy=remedy))
    good = {key: value for key, value in values.items() if value is not None}
    return PluginSettings(**good, problems=tuple(problems))


def arguments_from_srun() -> tuple[str, ...]:
    """Those that the plugin gets in srun, which may fetch plugstack.conf and keep it in memory."""
    if os.environ.get("SLURM_CONF"):
        return ()  # srun then reads the same files as we do
    try:
        output = run_slurm("srun", "--version", extra={"SLINGSHOT_SHOW_ARGUMENTS": "1"})
    except SlurmSetupError:
        return ()  # this host has no srun
    return tuple(re.findall(r"(?m)^slingshot-argument (.+)$", output))


def first_line(path: Path) -> PluginLine | None:
    """For those who leave it to srun and `doctor` to complain of a bad plugstack.conf."""
    with suppress(ConfigError):
        return next(iter(plugin_lines(path)), None)
    return None


def plugin_lines(path: Path) -> list[PluginLine]:
    """Every line that loads our plugin, includes followed. A missing file has none.

    Raises ConfigError if all that were meant to load it are ones that Slurm ignores.
    """
    ours = [(line, flaw) for line, flaw in _lines(path, 0) if line.path.name == PLUGIN]
    flaws = [flaw for _, flaw in ours if flaw]
    if flaws and len(flaws) == len(ours):
        raise flaws[0]
    return [line for line, flaw in ours if not flaw]


def _lines(path: Path, depth: int) -> Iterator[tuple[PluginLine, ConfigError | None]]:
    """Each line, and why Slurm does not act on it if it does not."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise ConfigError(f"{path} includes itself", remedy="remove the loop")
    text, remedy = "", "let every user read it"
    with on_os_error(ConfigError, f"cannot read {path}", remedy), suppress(FileNotFoundError):
        text = path.read_bytes().decode(errors="replace")
    for number, line in enumerate(text.split("\n"), 1):
        written = line.partition("#")[0]
        words = re.findall(r"[^ \t]+", written.removeprefix(_BOM).removesuffix("\r"))
        if len(words) < 2:
            continue
        found = PluginLine(path, number, words[0] == "optional", Path(words[1]), tuple(words[2:]))
        flaw = _flaw(found, written, words)
        if words[0] == "include":
            for included in sorted(glob.glob(str(path.parent / words[1]))):
                for inner, own_flaw in _lines(Path(included), depth + 1):
                    yield inner, flaw or own_flaw
        else:
            yield found, flaw


def _flaw(line: PluginLine, written: str, words: list[str]) -> ConfigError | None:
    if written.startswith(_BOM):
        cause, remedy = "begins with a byte order mark", "save the file without one"
    elif len(words) == 2 and written.endswith(f"{words[1]}\r"):
        cause, remedy = "has a carriage return after its path", "save the file with Unix line ends"
    elif words[0] not in ("optional", "required", "include"):
        cause, remedy = f'begins with "{printable(words[0], 40)}"', "write `optional` or `include`"
    else:
        return None
    return ConfigError(f"Slurm ignores {line.place}, which {cause}", remedy=remedy)
