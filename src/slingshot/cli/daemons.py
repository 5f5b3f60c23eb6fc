"""Finds the daemons as srun does, for commands that must work without slingshot.conf."""

import argparse
from pathlib import Path
from typing import NamedTuple

from slingshot.client import Client
from slingshot.config import Address
from slingshot.errors import ConfigError, SlingshotError, UsageError
from slingshot.logs import printable
from slingshot.slurm.plugstack import PluginLine, parse_servers, plugin_lines, plugstack_path


class Found(NamedTuple):
    client: Client
    line: PluginLine | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("finding the daemon (default: as in plugstack.conf)")
    group.add_argument("--server", metavar="HOST:PORT[,...]")
    group.add_argument("--munge-socket", metavar="PATH")
    group.add_argument("--daemon-user", metavar="NAME", help="whose replies count, besides root's")


def server_option(text: str) -> list[Address]:
    """The value of --server."""
    try:
        return parse_servers(text)
    except ValueError:
        raise UsageError(f"--server: {_bad_servers(text)}") from None


def _bad_servers(text: str) -> str:
    return f'bad value "{printable(text)}"; write HOST:PORT[,HOST:PORT], such as ctl1:6825'


def find(args: argparse.Namespace, cluster: str = "") -> Found:
    try:
        path = plugstack_path()
        line = next(iter(plugin_lines(path)), None)
    except SlingshotError:
        if not args.server:
            raise
        line = None
    arguments = line.arguments if line else {}
    if args.server:
        servers = server_option(args.server)
    elif line:
        text = arguments.get("server", "")
        try:
            servers = parse_servers(text)
        except ValueError:
            raise ConfigError(f"{line.place}: server: {_bad_servers(text)}") from None
    else:
        raise ConfigError(f"{path} does not list the plugin; name the daemon with --server")
    socket = args.munge_socket or arguments.get("munge_socket")
    timeout_ms = arguments.get("timeout_ms", "")
    client = Client(
        servers,
        munge_socket=Path(socket) if socket else None,
        timeout=int(timeout_ms) / 1000 if timeout_ms.isdecimal() else 3,
        daemon_user=args.daemon_user or arguments.get("daemon_user", "slurm"),
        cluster=cluster,
    )
    return Found(client, line)
