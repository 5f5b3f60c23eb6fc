"""Picks the command, and turns its errors into one line and an exit code.

A command is a module of this package with `add_arguments(parser)` and `run(args) -> int`.
Its docstring is its --help text. Only the module that runs is imported.
"""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from slingshot import __version__
from slingshot.errors import ConfigError, SlingshotError, TryAgain, UsageError

PROGRAM = "slingshot-admin"

COMMANDS = {
    "serve": "answer srun's requests and sweep up ended jobs",
    "cleanup": "sweep once, as from cron",
    "status": "show the pool, our records and the daemons",
    "explain": "say what a job's steps were given or refused, and why",
    "release": "delete a job's record by hand",
    "run": "give a command other than srun the job's collectives",
    "doctor": "check the installation, and say how to mend it",
    "verify": "run a real step as a smoke test",
    "config": "import the settings of Slurm's own plugin",
    "install": "build the plugin and write the sample files",
    "uninstall": "remove what install wrote",
    "build-plugin": "compile the SPANK plugin and slingshot-notify",
    "sim": "run a simulated fabric manager",
    "demo": "show a job's life on a private Slurm cluster",
}

_EXIT_CODES = {UsageError: 2, TryAgain: os.EX_TEMPFAIL, ConfigError: os.EX_CONFIG}
_CONFIG_HELP = "default: $SLINGSHOT_CONF, else /etc/slurm/slingshot.conf"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (SlingshotError, OSError) as error:
        print(f"{PROGRAM}: {error}", file=sys.stderr)
        return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


def _dispatch(argv: Sequence[str]) -> int:
    parser = _top_parser()
    top = parser.parse_args(argv)
    if not top.command:
        parser.error(f"name a command: {', '.join(COMMANDS)}")
    name, *rest = top.command
    if name not in COMMANDS:
        parser.error(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    command = _import_command(name)
    parser = argparse.ArgumentParser(
        prog=f"{PROGRAM} {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", default=top.config, help=_CONFIG_HELP)
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(rest))
    return status


def _import_command(name: str) -> ModuleType:
    # Collecting among what imports make, then and again at exit, is a seventh of our start-up.
    gc.disable()
    try:
        return importlib.import_module(f"slingshot.cli.{name.replace('-', '_')}")
    finally:
        gc.freeze()
        gc.enable()


def _top_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s [--config FILE] COMMAND ...",
        description="HPE Slingshot hardware collectives for Slurm jobs.",
        epilog=f"commands:\n{listing}\n\nexample:\n  {PROGRAM} cleanup --dry-run",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser
