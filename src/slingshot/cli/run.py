"""Run a command with the job's collectives, for launchers other than srun.

Use it inside an allocation. It sets the FI_CXI_* variables, passes signals on,
and frees the command's multicast addresses when the command ends. A job below
the site's node threshold runs without them, silently.

With --hwcoll=require it waits for whatever waiting can mend, and says what that
is. Time spent suspended is not counted. An srun that the command starts follows
the --hwcoll, --hwcoll-addrs and --wait given here.

It exits with the command's status: 128+N if signal N ended it, 127 if it was
not found, 126 if it could not be run. With --hwcoll=require and no collectives
the command is not run, and the status is 75 if trying later may help,
otherwise 1.

example:
  slingshot-admin run --hwcoll=require --wait 900 -- mpiexec -n 256 ./solver
"""

import argparse
import math
import sys
from contextlib import suppress

from slingshot.admin.run.launch import CannotStart
from slingshot.admin.run.step import Step, parse_addrs
from slingshot.cli import options
from slingshot.errors import UsageError
from slingshot.model import Mode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--hwcoll=MODE] [OPTION...] -- COMMAND..."
    parser.add_argument(
        "--hwcoll",
        choices=[mode.value for mode in Mode],
        help="use collectives if available, never, or do not run without them "
        "(default: as the job was submitted, else the site's default)",
    )
    parser.add_argument(
        "--hwcoll-addrs",
        metavar="N",
        type=_addrs,
        help="the job's quota of multicast addresses, if this is its first grant "
        "(default: as the job was submitted, else the site's)",
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=_seconds,
        help="wait this long while the pool is full, or a service is paused or down (default: "
        "with require, the job's --hwcoll-wait, else the site's require_wait; otherwise 0)",
    )
    options.add_daemon_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("name a command, as in: slingshot-admin run -- mpiexec ./solver")
    mode = Mode(args.hwcoll) if args.hwcoll else None
    try:
        return Step(mode, args.wait, options.overrides(args), _say, args.hwcoll_addrs).run(command)
    except CannotStart as error:
        _say(str(error))
        return error.status


def _addrs(text: str) -> int:
    if addrs := parse_addrs(text):
        return addrs
    raise argparse.ArgumentTypeError("write a whole number above 0; for none, use --hwcoll=off")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("write a number of seconds, 0 or more, with no unit")


def _say(message: str) -> None:
    # A closed stderr must not stop the command, change its status, or send this to stdout.
    with suppress(OSError):
        if sys.stderr:
            print(f"slingshot-admin: {message}", file=sys.stderr, flush=True)
