"""End a pause: register jobs again, and let licensed jobs start.

It tells every daemon, and is safe to repeat. The daemons first check the fabric
manager, and stay paused if none of them reaches it. It exits 75 then, or if a
daemon or Slurm did not confirm; licensed jobs stay in the queue. Run it as root
or SlurmUser.

example:
  slingshot-admin resume
"""

import argparse

from slingshot.admin.pause import resume
from slingshot.cli import options
from slingshot.cli.pause_view import show_outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="resume although the fabric manager does not answer"
    )
    options.add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    return show_outcome(resume(options.daemons(args), args.force))
