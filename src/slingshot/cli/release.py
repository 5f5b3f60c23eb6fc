"""Delete a job's records at the fabric manager by hand.

JOB is a job (4711, 44_3 or 51+1), for the records of all its runs, or one
record's name as `status` prints it. A job that holds nodes, is still
completing, or is in an unknown state is refused (exit 1) without --force.
Another cluster's record is never deleted.

--force breaks the collectives of steps that are running. The job's next step
registers afresh.

examples:
  slingshot-admin release 4711
  slingshot-admin release --all --dry-run
"""

import argparse
import sys
from dataclasses import asdict

from slingshot import slurm
from slingshot.cli import daemons
from slingshot.cli.output import print_json
from slingshot.cli.progress import progress_bar
from slingshot.cli.status import find_daemons, local_daemon
from slingshot.config import Config, load_config
from slingshot.errors import Refused, TryAgain
from slingshot.logs import printable
from slingshot.manual_release import Decision, ManualRelease, drop_leases, parse_target
from slingshot.status.daemons import ask_all
from slingshot.status.view import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("job", metavar="JOB", nargs="?", help="a job, or a record's name")
    which.add_argument("--all", action="store_true", help="every record of this cluster")
    parser.add_argument("--force", action="store_true", help="even if the job may be running")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    daemons.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    target = None if args.all else parse_target(args.job)
    config = load_config(args.config, check_files=True)
    release = ManualRelease(config, slurm.connect(config), force=args.force)
    # Found first, so that a mistake in --server stops us before anything is deleted.
    client = find_daemons(args, config) if args.force else None
    cluster, decisions = release.plan(target, lambda: _cluster_of_local_daemon(args, config))
    warnings = []
    if not args.dry_run:
        with progress_bar("Deleting") as show:
            release.apply(decisions, show)
        if client:
            # Also after a failed DELETE, which may have taken effect all the same.
            warnings = drop_leases(client, {one.job for one in decisions if one.forced})

    if args.json:
        records = [asdict(decision) for decision in decisions]
        print_json(
            {"cluster": cluster, "dry_run": args.dry_run, "records": records, "warnings": warnings}
        )
    elif decisions:
        print("\n".join(_line(decision, args.dry_run) for decision in decisions))
    else:
        what = "no records" if args.all else f"no record for {target}"
        print(f"nothing to release: cluster {cluster} has {what}", file=sys.stderr)
    for warning in warnings:
        print(
            f"warning: {warning}; if it runs, it may give out the old token until its next sweep",
            file=sys.stderr,
        )
    _raise_unless_done(decisions)
    return 0


def _cluster_of_local_daemon(args: argparse.Namespace, config: Config) -> str | None:
    # Not that of --server, which could be another cluster's.
    (answer,) = ask_all(local_daemon(args, config), "status")
    return answer.document.get("cluster")


def _line(decision: Decision, dry_run: bool) -> str:
    if decision.error:
        return f"could not delete {decision.name}: {decision.error}"
    if decision.action == "refuse":
        verb = "would keep" if dry_run else "kept"
    else:
        verb = "would delete" if dry_run else "deleted"
    how = " by force" if decision.forced else ""
    return f"{verb} {decision.name}{how}: {printable(decision.reason)}"


def _raise_unless_done(decisions: list[Decision]) -> None:
    if failed := [decision for decision in decisions if decision.error]:
        raise TryAgain(f"could not delete {counted(len(failed), 'record')}; run it again")
    if refused := [decision for decision in decisions if decision.action == "refuse"]:
        raise Refused(
            "in_use",
            f"refused to delete {counted(len(refused), 'record')} that may be in use; wait for "
            "the job to end, or add --force, which breaks its running steps' collectives",
        )
