"""Remove what install wrote under DIR, but keep the files that have been changed.

First take the plugin's line out of plugstack.conf, and the epilog out of
slurm.conf. It edits neither, stops no daemon, and deletes no record at the
fabric manager.

example:
  slingshot-admin uninstall --prefix /opt/slingshot
"""

import argparse
import os
import sys
from pathlib import Path

from slingshot.admin.install.manifest import Action, Installation
from slingshot.cli.output import print_json, print_table
from slingshot.errors import SlingshotError

_WHAT_REMAINS = """
If you have not yet done so:
  - take spank_slingshot.so out of plugstack.conf, and slingshot-epilog out of slurm.conf,
    then run `scontrol reconfigure`;
  - run `systemctl disable --now slurm-slingshot.socket slurm-slingshot`, and delete your copies
    of the units and of the cron entry.
Records at the fabric manager keep their addresses until they are deleted. Keep slingshot.conf,
and run `slingshot-admin cleanup` once the jobs that `slingshot-admin status` lists have ended.
`slingshot-admin release --all --force` takes them from running jobs too."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefix", metavar="DIR", required=True, help="as given to install")
    parser.add_argument("--json", action="store_true", help="print a JSON document")


def run(args: argparse.Namespace) -> int:
    prefix = Path(os.path.abspath(args.prefix))
    try:
        outcomes = Installation(prefix).uninstall()
    except OSError as error:
        raise SlingshotError(
            f"cannot remove {error.filename}: {error.strerror}",
            remedy="run this as the user who installed",
        ) from None
    if args.json:
        print_json({"files": [{"path": str(path), "action": action} for path, action in outcomes]})
    elif not outcomes:
        print(f"Nothing that install wrote is under {prefix}.", file=sys.stderr)
    else:
        rows = [
            ("kept (changed)" if done is Action.KEPT else done, path) for path, done in outcomes
        ]
        print_table(["Result", "File"], rows)
        print(_WHAT_REMAINS)
    return 0
