"""Check slingshot.conf, or write one from the settings of Slurm's own plugin.

examples:
  slingshot-admin config check
  slingshot-admin config import
"""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from slingshot.admin.check_config import check_config
from slingshot.admin.install import stock
from slingshot.admin.install.line import line_in_use, plugin_arguments
from slingshot.admin.install.samples import LIB, words_of
from slingshot.cli.output import print_json, print_warnings
from slingshot.config import Config, config_path
from slingshot.config.operators import unknown_names
from slingshot.config.reader import config_text
from slingshot.errors import UsageError
from slingshot.slurm.conf import local_slurm_conf
from slingshot.slurm.plugstack import PLUGIN
from slingshot.text import printable

_CHECK = """Say whether the daemon would accept slingshot.conf: exit 0 if so, else 78.

It reads the file, those that it includes, and the certificates and secrets
that they name. It asks no daemon or FM. Run it as root or as the daemon's user.
Without FILE it also prints the line for plugstack.conf that goes with it, if
this is the packages' command or a line is in use.

examples:
  slingshot-admin config check
  slingshot-admin config check /tmp/draft --as /etc/slurm/slingshot.conf
"""
_IMPORT = """Write a slingshot.conf from the SwitchParameters of Slurm's own plugin.

It asks the running slurmctld, or reads the slurm.conf that you name. It prints
the next steps, with what is to become of SwitchParameters. It does not edit
slurm.conf, and never overwrites a file.

examples:
  slingshot-admin config import
  slingshot-admin config import /etc/slurm/slurm.conf --output -
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s check [FILE] [--as PATH]\n"
        "       %(prog)s import [SLURM_CONF] [--output FILE] [--json]"
    )
    actions = parser.add_subparsers(metavar="ACTION", required=True, prog=parser.prog)
    action = actions.add_parser("check", help="find mistakes in it", description=_CHECK)
    action.set_defaults(action=_check)
    action.add_argument(
        "file", metavar="FILE", nargs="?", type=Path, help="default: where slingshot.conf is read"
    )
    action.add_argument(
        "--as",
        dest="meant_as",
        metavar="PATH",
        type=Path,
        help="where FILE will be installed: slingshot.conf, or a file that --config includes",
    )
    action.add_argument("--config", default=argparse.SUPPRESS, help=argparse.SUPPRESS)

    action = actions.add_parser("import", help="write slingshot.conf", description=_IMPORT)
    action.set_defaults(action=_import)
    action.add_argument(
        "slurm_conf", metavar="SLURM_CONF", nargs="?", type=Path, help="default: ask slurmctld"
    )
    action.add_argument(
        "--output", metavar="FILE", help="- for stdout (default: where slingshot.conf is read)"
    )
    action.add_argument("--json", action="store_true", help="print a JSON document")
    action.add_argument("--config", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    return int(args.action(args))


def _check(args: argparse.Namespace) -> int:
    if args.meant_as and not args.file:
        raise UsageError("--as says where FILE will be installed", remedy="name FILE too")
    file = args.file or config_path(args.config)
    main = Path(args.config) if args.config and args.meant_as else None
    config = check_config(file, args.meant_as, main)
    print(f"{printable(str(file), 1000)} is valid.")
    if config.why_disabled:
        print_warnings([f"nothing is granted: {config.why_disabled}"])
    if unknown := unknown_names(config.operators):
        print_warnings([f"operators: this host has no user or group {', '.join(unknown)}"])
    if not args.file:
        with suppress(UsageError):  # the file is valid even if no line can hold its values
            _print_line(file, config)
    return 0


def _print_line(file: Path, config: Config) -> None:
    slurm, packaged = local_slurm_conf(), Path("/usr", LIB)
    if (in_use := line_in_use(slurm)) or Path(__file__).is_relative_to(packaged):
        arguments, warnings = plugin_arguments(file, config, slurm)
        line = f"optional {in_use.path if in_use else packaged / PLUGIN} {words_of(arguments)}"
        print(f"The line for plugstack.conf:\n  {printable(line, 4096)}")
        print_warnings(warnings)


def _import(args: argparse.Namespace) -> int:
    imported = stock.translate(args.slurm_conf)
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
    print_warnings(imported.warnings)
    return 0


def _advice(imported: stock.Imported) -> str:
    line = printable(config_text({"SwitchParameters": imported.remaining}).strip(), 10_000)
    threshold = imported.settings.get("hwcoll_num_nodes", "").lstrip("0")
    trial = "set hwcoll_num_nodes and hwcoll_addrs_per_job in slingshot.conf"
    if threshold:
        trial = f"lower hwcoll_num_nodes in slingshot.conf below {threshold}"
    return f"""\
Leave slurm.conf as it is until step 3 of docs/install.md:
1. Test the fabric manager: run `slingshot-admin verify --fabric`.
2. Try a few jobs: {trial},
   start the daemon, and add the plugin's line to plugstack.conf.
3. Switch: {f"put {threshold} back, " if threshold else ""}replace SwitchParameters \
({imported.place}) with
     {line}
   and restart every slurmd, then slurmctld. `config import --output -` shows this again."""
