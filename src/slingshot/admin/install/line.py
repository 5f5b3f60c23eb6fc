"""Makes the arguments of the plugin's line from slingshot.conf and Slurm's files."""

import socket
from collections.abc import Iterator
from pathlib import Path

from slingshot.admin.install.samples import plain
from slingshot.config import Address, Config
from slingshot.errors import AuthError
from slingshot.model import Auth
from slingshot.protocol.auth import try_out
from slingshot.slurm.conf import SlurmConf
from slingshot.slurm.plugstack import PluginLine, first_line, parse_arguments


def line_in_use(slurm: SlurmConf) -> PluginLine | None:
    """A plugstack.conf with no slurm.conf to go with it may be only what a package put there."""
    return first_line(slurm.plugstack) if slurm else None


def plugin_arguments(
    config_file: Path,
    config: Config,
    slurm: SlurmConf,
    servers: tuple[Address, ...] = (),
    sample: PluginLine | None = None,
) -> tuple[dict[str, str], list[str]]:
    """The arguments by name, and warnings. `sample` is the line that an earlier install wrote.

    Those of the line in use are kept, unless `servers` or slingshot.conf says otherwise.
    """
    words = line.words if (line := line_in_use(slurm)) else ()
    arguments = {"server": ""} | {key: text for key, _, text in (w.partition("=") for w in words)}
    if servers or not arguments["server"]:
        arguments["server"] = ",".join(map(str, servers or _default_servers(config, sample)))
    warnings = [
        *_set_authentication(arguments, config_file, config, slurm),
        *_set_threshold(arguments, config_file, config, slurm),
    ]
    parsed = parse_arguments(f"{key}={text}" for key, text in arguments.items())
    ports = {server.port for server in parsed.server}
    if not servers and config_file.exists() and ports and config.listen.port not in ports:
        warnings.append(
            f"the line in use has no server= with port {config.listen.port}, on which this "
            "host's daemon listens; correct it, unless that port is forwarded"
        )
    return arguments, [*warnings, *(f"the line has a {problem}" for problem in parsed.problems)]


def _default_servers(config: Config, sample: PluginLine | None) -> tuple[Address, ...]:
    host, port = config.listen
    is_everywhere = host in ("", "0.0.0.0", "::")
    earlier = sample.settings.server if sample else ()
    # A single one may only have followed a `listen` that has changed since.
    if len(earlier) > 1 or (earlier and is_everywhere and earlier[0].port == port):
        return earlier
    return (Address(socket.gethostname() if is_everywhere else host, port),)


def _set_authentication(
    arguments: dict[str, str], config_file: Path, config: Config, slurm: SlurmConf
) -> Iterator[str]:
    """Goes by Slurm's AuthType, unless that would cut off a daemon that works with the other."""
    auth = slurm.auth if slurm else config.auth[0]
    if auth not in config.auth and config_file.exists():
        (ours,) = config.auth
        clash = f"Slurm has AuthType=auth/{auth}, but {config_file} has auth={ours}"
        try:
            try_out(ours, config.munge_socket)
        except AuthError:
            yield f"{clash}, which does not work here; set auth={auth} in it"
        else:
            remedy = f"to change over, set auth={ours},{auth} in it and run this again"
            yield f"{clash}, so the line keeps to that; {remedy}"
            auth = ours
    if auth is Auth.SLURM or "auth" in arguments:
        arguments["auth"] = auth.value
    if auth is Auth.MUNGE:
        slurms = slurm.unusual_munge_socket
        if path := config.munge_socket or arguments.get("munge_socket") or slurms:
            arguments["munge_socket"] = plain(path, "munge_socket")
        if slurms and not config.munge_socket and config_file.exists():
            yield f"Slurm's AuthInfo names MUNGE's socket; add munge_socket={path} to {config_file}"


def _set_threshold(
    arguments: dict[str, str], config_file: Path, config: Config, slurm: SlurmConf
) -> Iterator[str]:
    if config.hwcoll_num_nodes:
        arguments["min_nodes"] = str(config.hwcoll_num_nodes)
        return
    if "min_nodes" in arguments:
        result = "keeps its min_nodes"
    elif threshold := slurm.stock_threshold:
        arguments["min_nodes"], result = str(threshold), "has the threshold of Slurm's own plugin"
    else:
        result = "lacks min_nodes, and even the smallest step would call the daemon"
    cause = "sets no hwcoll_num_nodes" if config_file.exists() else "does not exist"
    yield f"{config_file} {cause}, so the line {result}; give min_nodes the value you set there"
