"""Refuse collectives to new jobs until `resume`, for fabric manager maintenance.

Steps are told the reason, and run without collectives or, under require, wait
for up to require_wait. Jobs that have collectives keep them, and licensed jobs
stay in the queue. The pause applies to every daemon and survives restarts. The
command is safe to repeat, and exits 75 if a daemon or Slurm did not confirm.
Run it as root or SlurmUser.

example:
  slingshot-admin pause --reason "fabric manager upgrade until 14:00"
"""

import argparse

from slingshot.admin.pause import pause
from slingshot.cli import options
from slingshot.cli.pause_view import show_outcome
from slingshot.protocol.wire import MAX_PAUSE_REASON
from slingshot.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reason", metavar="TEXT", required=True, type=_reason, help="shown to refused users"
    )
    options.add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    return show_outcome(pause(options.daemons(args), args.reason))


def _reason(text: str) -> str:
    reason = printable(text, len(text) + 1)
    if not reason or len(reason.encode()) > MAX_PAUSE_REASON:
        raise argparse.ArgumentTypeError(f"write a few words, of at most {MAX_PAUSE_REASON} bytes")
    return reason
