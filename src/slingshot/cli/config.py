"""Write a slingshot.conf from the SwitchParameters of Slurm's own plugin.

It asks the running slurmctld, or reads the slurm.conf that you name. It says
which keys to take out of slurm.conf, but does not edit it, and never
overwrites a file.

examples:
  slingshot-admin config import
  slingshot-admin config import /etc/slurm/slurm.conf --output -
"""

import argparse
import sys
from pathlib import Path

from slingshot.cli.output import print_json
from slingshot.config import config_path
from slingshot.install import stock
from slingshot.logs import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s import [SLURM_CONF] [--output FILE] [--json]"
    actions = parser.add_subparsers(metavar="ACTION", required=True, prog=parser.prog)
    action = actions.add_parser(
        "import",
        help="write slingshot.conf",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    action.add_argument(
        "slurm_conf", metavar="SLURM_CONF", nargs="?", type=Path, help="default: ask slurmctld"
    )
    action.add_argument(
        "--output", metavar="FILE", help="- for stdout (default: where slingshot.conf is read)"
    )
    action.add_argument("--json", action="store_true", help="print a JSON document")
    action.add_argument("--config", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    imported = stock.translate(stock.find_switch_parameters(args.slurm_conf))
    path = None if args.output == "-" else config_path(args.output or args.config)
    written = path is not None and stock.write_config(imported, path)
    if args.json:
        print_json(
            {
                "source": imported.place,
                "file": str(path) if path else None,
                "written": written,
                "settings": imported.settings,
                "remove": imported.remove,
                "switch_parameters": imported.remaining,
                "warnings": imported.warnings,
            }
        )
        return 0
    if path:
        print(f"Wrote {path}." if written else f"{path} already has these settings.")
    else:
        print(imported.text, end="")
    print(_advice(imported), file=sys.stdout if path else sys.stderr)
    for warning in imported.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _advice(imported: stock.Imported) -> str:
    line = printable(stock.switch_parameters_line(imported.remaining), 10_000)
    rest = f"That leaves:\n  {line}" if imported.remaining else "That leaves none: delete the line."
    return (
        f"Once the daemon runs, take these keys out of SwitchParameters ({imported.place}):\n"
        f"  {', '.join(imported.remove)}\n{rest}\n"
        "Then restart slurmctld and slurmd, and only then add the plugin to plugstack.conf."
    )
