"""Remove what install wrote under DIR, but keep the files that have been changed.

While Slurm still uses one of them, as far as this host shows, or a reservation
of ours exists, it removes nothing and says what to do first. It edits none of
Slurm's files, stops no daemon, and deletes no record at the fabric manager.

example:
  slingshot-admin uninstall --prefix /opt/slingshot
"""

import argparse
import os
import sys
from pathlib import Path

from slingshot.admin.install.in_use import steps_before_removing
from slingshot.admin.install.manifest import Action, Installation
from slingshot.cli.output import print_json, print_table
from slingshot.errors import SlingshotError

_WHAT_REMAINS = """
If you have not yet done so:
  - run `systemctl disable --now slurm-slingshot.socket slurm-slingshot`, and delete your copies
    of the units, the cron entry, the epilog and job_submit.lua, and your link to slingshot-admin;
  - run `slingshot-admin cleanup` once the jobs that `slingshot-admin status` lists have ended, as
    records at the fabric manager keep their addresses until they are deleted;
  - and only then delete slingshot.conf and the virtual environment, which is pip's."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefix", metavar="DIR", required=True, help="as given to install")
    parser.add_argument("--json", action="store_true", help="print a JSON document")


def run(args: argparse.Namespace) -> int:
    prefix = Path(os.path.abspath(args.prefix))
    try:
        installation = Installation(prefix)
        if steps := steps_before_removing(installation.removable()):
            raise SlingshotError(
                f"Slurm still depends on this installation, so nothing under {prefix} was removed",
                remedy="first:" + "".join(f"\n  - {step}" for step in steps),
            )
        outcomes = installation.uninstall()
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
