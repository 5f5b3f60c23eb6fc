"""The list of commands, and the options that all of them share."""

import argparse
import importlib
from types import ModuleType
from typing import Any

from slingshot import __version__
from slingshot.environment import without_garbage_collection

PROGRAM = "slingshot-admin"

COMMANDS = {
    "serve": "run the daemon, which answers srun and cleans up",
    "cleanup": "free the addresses of ended jobs once, as from cron",
    "status": "show the pool, our records and the daemons",
    "explain": "say what a job's steps were given or refused, and why",
    "report": "sum up who asked for collectives, and who used them",
    "plan": "replay past jobs, to choose a threshold and a quota",
    "release": "delete a job's record by hand",
    "pause": "refuse new jobs while the fabric manager is serviced",
    "resume": "end a pause",
    "run": "give a command other than srun the job's collectives",
    "doctor": "check the installation, and say how to fix it",
    "verify": "run a real step as a smoke test",
    "config": "check slingshot.conf, or import the settings of Slurm's plugin",
    "install": "build the plugin and write the sample files",
    "uninstall": "remove what install wrote",
    "build-plugin": "compile the SPANK plugin and slingshot-notify",
    "completion": "print a shell's completion script",
    "sim": "run a simulated fabric manager",
    "demo": "show a job's life on a private Slurm cluster",
}

_CONFIG_HELP = "default: $SLINGSHOT_CONF, else /etc/slurm/slingshot.conf"


class Parser(argparse.ArgumentParser):
    """Keeps the layout of help texts, and takes no abbreviated flags. Subparsers inherit this."""

    def __init__(self, prog: str, **options: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, formatter_class=layout, allow_abbrev=False, **options)


def import_command(name: str) -> ModuleType:
    # The garbage collector would take a seventh of a command's start-up time.
    with without_garbage_collection():
        return importlib.import_module(f"slingshot.cli.{name.replace('-', '_')}")


def add_config_option(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    parser.add_argument("--config", metavar="FILE", default=default, help=_CONFIG_HELP)


def add_global_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    add_config_option(parser)
