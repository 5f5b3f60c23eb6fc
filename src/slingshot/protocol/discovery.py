"""Finds the daemons as srun does: by the plugin's line, unless the user names them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slingshot.config import Address, Config
from slingshot.errors import ConfigError, SlingshotError, SlurmError, UsageError
from slingshot.model import Auth
from slingshot.slurm import plugstack
from slingshot.slurm.conf import read_or_ask
from slingshot.slurm.plugstack import MAX_SERVERS, PluginSettings, parse_servers
from slingshot.text import printable

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Overrides(NamedTuple):
    """The options --server, --munge-socket, --daemon-user and --auth, as they were typed."""

    server: str | None = None
    munge_socket: str | None = None
    daemon_user: str | None = None
    auth: str | None = None

    def apply(self, settings: PluginSettings) -> PluginSettings:
        return settings._replace(
            server=server_option(self.server) if self.server else settings.server,
            munge_socket=Path(self.munge_socket) if self.munge_socket else settings.munge_socket,
            daemon_user=self.daemon_user or settings.daemon_user,
            auth=Auth(self.auth or settings.auth),
        )


def server_option(text: str) -> tuple[Address, ...]:
    if servers := parse_servers(text):
        return servers
    raise _bad_servers(UsageError, "--server", text)


def find(overrides: Overrides, without_line: PluginSettings | None = None) -> PluginSettings:
    """The plugin's settings, with at least one server. Raises ConfigError or SlurmError.

    --server needs no plugstack.conf. The other settings then come from `without_line`.
    """
    try:
        place, words = _plugin_arguments()
    except SlingshotError:
        if not overrides.server:
            raise
        return overrides.apply(without_line or PluginSettings())
    settings = overrides.apply(plugstack.parse_arguments(words))
    if not settings.server:
        given = (w.removeprefix("server=") for w in words if w.startswith("server="))
        raise _bad_servers(ConfigError, f"{place}: server", next(given, ""))
    return settings


def find_or_local(
    overrides: Overrides, config: Config, say: Callable[[str], object] = lambda notice: None
) -> PluginSettings:
    """The daemons of --server or the plugin's line, or else, with a notice, this host's."""
    local = local_daemon(config)
    try:
        return find(overrides, local)
    except (ConfigError, SlurmError) as error:
        why = error if isinstance(error, ConfigError) else "scontrol did not locate plugstack.conf"
        say(f"asking only the daemon at {local.server[0]}: {why}")
        return overrides.apply(local)


def _plugin_arguments() -> tuple[str, tuple[str, ...]]:
    """Where they are written, and the words."""
    path = read_or_ask().plugstack
    if lines := plugstack.plugin_lines(path):
        return lines[0].place, lines[0].words
    if words := plugstack.arguments_from_srun():
        return "srun's plugstack.conf", words
    raise ConfigError(f"{path} does not list the plugin", remedy="name the daemon with --server")


def local_daemon(config: Config, default_host: str = "127.0.0.1") -> PluginSettings:
    """Settings that reach the daemon which runs on this host with `config`."""
    host, port = config.listen
    address = Address(_LOOPBACK_OF.get(host, host) or default_host, port)
    return PluginSettings((address,), munge_socket=config.munge_socket, auth=config.auth[0])


def _bad_servers(kind: type[SlingshotError], place: str, text: str) -> SlingshotError:
    remedy = "write HOST:PORT[,HOST:PORT], such as ctl1:6825"
    if text.count(",") >= MAX_SERVERS:
        remedy = f"list at most {MAX_SERVERS} servers"
    return kind(f'{place}: bad value "{printable(text)}"', remedy=remedy)
