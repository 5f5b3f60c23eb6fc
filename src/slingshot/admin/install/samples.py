"""Fits the files of slurm-conf/, which are written for the packages, to one installation."""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from slingshot.config import Config
from slingshot.config.listening import listen_stream
from slingshot.config.reader import DEFAULT_PATH
from slingshot.errors import UsageError
from slingshot.model import Auth
from slingshot.text import printable

DATA = Path(__file__).parents[2] / "_data"
COMMAND = "bin/slingshot-admin"
COMPLETIONS = {
    "bash": "share/bash-completion/completions/slingshot-admin.bash",
    "zsh": "share/zsh/site-functions/_slingshot-admin",
}
LIB = "lib/slurm-slingshot"
SHARE = "share/slurm-slingshot"
EPILOG = "slingshot-epilog"
PLUGSTACK = "plugstack.conf"
UNIT = "slurm-slingshot.service"
SOCKET = "slurm-slingshot.socket"
CRON = "slurm-slingshot.cron"

_ADMIN = "slingshot-admin"
_SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin"


def plain(path: Path | str, what: str) -> str:
    """plugstack.conf has no quoting, and sh, systemd and cron each have their own."""
    if not re.fullmatch(r"[\w/.,+@=-]+", str(path)):
        raise UsageError(
            f'{what} "{printable(str(path))}" cannot be named in plugstack.conf, a unit or a '
            "crontab",
            remedy="use a path of letters, digits and / . , + @ = _ -",
        )
    return str(path)


def render(
    prefix: Path,
    config_file: Path,
    config: Config,
    arguments: Mapping[str, str],
    slurm_prefix: Path | None,
    slurm_conf: Path | None = None,
) -> dict[str, str]:
    """Each sample's text, by its name. `slurm_conf` is one that the epilog must be told of."""
    changes = {
        f"/usr/{LIB}": plain(prefix / LIB, "the folder"),
        f"/usr/bin/{_ADMIN}": _own_command(),
        str(DEFAULT_PATH): plain(config_file.absolute(), "the configuration file"),
        f"PATH={_SEARCH_PATH}": f"PATH={_search_path(slurm_prefix)}",
        "server=DAEMON-HOST:6825 min_nodes=64": words_of(arguments),
        "ListenStream=6825": f"ListenStream={_listen_stream(config)}",
    }
    if slurm_conf:
        changes["SLURM_CONF= "] = f"SLURM_CONF={shlex.quote(str(slurm_conf))} "
    if arguments.get("auth") == Auth.SLURM:
        changes["#auth=munge"] = "auth=slurm"
    elif path := arguments.get("munge_socket"):
        changes["#munge_socket=/run/munge/munge.socket.2"] = f"munge_socket={path}"
    shipped = re.compile("|".join(map(re.escape, changes)))
    texts = {p.name: p.read_text(encoding="utf-8") for p in sorted(DATA.glob("slurm-conf/*"))}
    return {
        name: text if name.endswith(".lua") else shipped.sub(lambda match: changes[match[0]], text)
        for name, text in texts.items()
    }


def words_of(arguments: Mapping[str, str]) -> str:
    return " ".join(f"{key}={text}" for key, text in arguments.items())


def _own_command() -> str:
    script = Path(sys.argv[0])
    if script.name == _ADMIN:
        return plain(script.absolute(), "this command")
    return f"{plain(sys.executable, 'this Python')} -m slingshot"


def _listen_stream(config: Config) -> str:
    try:
        return listen_stream(config.listen)
    except OSError:
        # Only the daemon's host need know the name. The daemon warns if the socket is wrong.
        return str(config.listen.port)


def _search_path(slurm_prefix: Path | None) -> str:
    squeue = shutil.which("squeue", path=slurm_prefix / "bin" if slurm_prefix else None)
    folder = Path(squeue).parent.absolute() if squeue else None
    if folder is None or str(folder) in _SEARCH_PATH.split(":"):
        return _SEARCH_PATH
    return f"{plain(folder, 'the folder of squeue')}:{_SEARCH_PATH}"
