"""Options that several commands take."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from slingshot.config import Config
from slingshot.model import Auth
from slingshot.protocol import discovery
from slingshot.protocol.client import Client


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"write a whole number from {low} to {high}")
        return int(text)

    return parse


def add_number(
    parser: argparse.ArgumentParser, usage: str, span: tuple[int, int], default: int, meaning: str
) -> None:
    """`usage` is the flag and its placeholder, as in "--wait SECONDS"."""
    flag, metavar = usage.split()
    text = f"{meaning} (default: {default})"
    parser.add_argument(flag, type=whole_number(*span), default=default, metavar=metavar, help=text)


def add_slurm_prefix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slurm-prefix",
        metavar="PREFIX",
        type=Path,
        help="the folder with Slurm's bin and include (default: that of the srun on PATH)",
    )


def add_daemon_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("finding the daemon (default: as in plugstack.conf)")
    group.add_argument("--server", metavar="HOST:PORT[,...]", help="the daemons to ask")
    group.add_argument("--auth", choices=[auth.value for auth in Auth], help="how to sign requests")
    group.add_argument("--munge-socket", metavar="PATH", help="if not in its usual place")
    group.add_argument("--daemon-user", metavar="NAME", help="the daemon's user, if not root")


def overrides(args: argparse.Namespace) -> discovery.Overrides:
    return discovery.Overrides(args.server, args.munge_socket, args.daemon_user, args.auth)


def daemons(args: argparse.Namespace) -> Client:
    return Client(discovery.find(overrides(args)))


def daemons_or_local(args: argparse.Namespace, config: Config) -> Client:
    return Client(discovery.find_or_local(overrides(args), config, partial(print, file=sys.stderr)))
