"""Delete a job's records at the fabric manager by hand.

JOB is a job (4711, 44_3 or 51+1), for the records of all its runs, or one
record's name as `status` prints it. A job that holds nodes, is still
completing, or is in an unknown state is refused (exit 1) without --force.
So is a record that may be of another cluster with the same ClusterName.
A record under another cluster's name is never deleted.

--record also accepts a name without a cluster in it, such as the bare job id
that the plugin of Slurm 23.11 and 24.05 used. Any cluster on the fabric may
have made such a record, so deleting it always needs --force.

--force breaks the collectives of steps that are running. The job's next step
registers afresh.

examples:
  slingshot-admin release 4711
  slingshot-admin release --all --dry-run
  slingshot-admin release --record 4711 --force
"""

import argparse
import sys

from slingshot import slurm
from slingshot.admin.release import (
    Action,
    Decision,
    ManualRelease,
    Target,
    drop_leases,
    odd_record,
    parse_record,
    parse_target,
)
from slingshot.cli import options
from slingshot.cli.output import print_json, print_warnings
from slingshot.cli.progress import progress_bar
from slingshot.config import Config, load_config
from slingshot.core.deletion import Why
from slingshot.errors import Code, Refused, TryAgain
from slingshot.model import Cluster
from slingshot.protocol import discovery
from slingshot.protocol.client import Client
from slingshot.protocol.health import ask_all
from slingshot.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("job", metavar="JOB", nargs="?", help="a job, or a record's name")
    which.add_argument("--record", metavar="NAME", help="the record with exactly this name")
    which.add_argument("--all", action="store_true", help="every record of this cluster")
    parser.add_argument("--force", action="store_true", help="even if the job may be running")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    options.add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    target = _target(args)
    config = load_config(args.config, check_files=True)
    release = ManualRelease(config, slurm.connect(config), force=args.force)
    if args.server:
        discovery.server_option(args.server)  # a mistake in it must come before any deletion
    client = options.daemons_or_local(args, config) if args.force else None
    cluster, decisions = release.plan(target, lambda: _cluster_of_local_daemon(args, config))
    warnings, unrecorded = [], []
    if not args.dry_run:
        with progress_bar("Deleting") as show:
            release.apply(decisions, show)
        if client:
            # Also after a failed DELETE, which may have taken effect all the same.
            warnings = drop_leases(client, {one.job for one in decisions if one.forced and one.job})
        if done := [one for one in decisions if one.action is Action.DELETE and not one.error]:
            client = client or Client(discovery.find_or_local(options.overrides(args), config))
            unrecorded = release.record(done, cluster, client)

    if args.json:
        print_json(
            {
                "cluster": cluster,
                "dry_run": args.dry_run,
                "records": decisions,
                "warnings": warnings,
            }
        )
    elif decisions:
        print("\n".join(_line(decision, args.dry_run) for decision in decisions))
    else:
        print(f"nothing to release: {_absence(target, cluster)}", file=sys.stderr)
    risk = "if it runs, it may give out the old token for another 2 s"
    print_warnings(f"{warning}; {risk}" for warning in warnings)
    print_warnings(unrecorded)
    _raise_unless_done(decisions)
    return 0


def _target(args: argparse.Namespace) -> Target:
    if args.record is not None:
        return parse_record(args.record)
    return None if args.all else parse_target(args.job)


def _absence(target: Target, cluster: str) -> str:
    if odd := odd_record(target):
        return f"the fabric manager has no record named {printable(odd)}"
    return f"cluster {cluster} has " + (
        f"no record for {target}" if target else "no records of ours"
    )


def _cluster_of_local_daemon(args: argparse.Namespace, config: Config) -> Cluster | None:
    # --server could name another cluster's daemon.
    local = options.overrides(args)._replace(server=None).apply(discovery.local_daemon(config))
    (answer,) = ask_all(Client(local), "status")
    name = answer.document.get("cluster")
    return Cluster(name, frozenset(), answer.document["stock_plugin_active"]) if name else None


def _line(decision: Decision, dry_run: bool) -> str:
    name = printable(decision.name)
    if decision.error:
        return f"could not delete {name}: {decision.error}"
    if decision.action is Action.REFUSE:
        verb = "would keep" if dry_run else "kept"
    else:
        verb = "would delete" if dry_run else "deleted"
    how = " by force" if decision.forced else ""
    return f"{verb} {name}{how}: {printable(decision.reason)}"


def _raise_unless_done(decisions: list[Decision]) -> None:
    if failed := [decision for decision in decisions if decision.error]:
        raise TryAgain(f"could not delete {counted(len(failed), 'record')}", remedy="run it again")
    refused = [decision for decision in decisions if decision.action is Action.REFUSE]
    if unproven := sum(decision.code is Why.NAMESAKE for decision in refused):
        raise Refused(
            Code.NAMESAKE,
            f"refused to delete {counted(unproven, 'record')} that another cluster may be using",
            remedy="change ClusterName on the copy; add --force only if no other cluster has this "
            "name, as after a wipe of Slurm's state",
        )
    if any(decision.code is Why.STOCK_PLUGIN for decision in refused):
        raise Refused(
            Code.STOCK_PLUGIN,
            "in a trial, not even --force deletes a record that Slurm's own plugin may have made",
            remedy="that plugin deletes it when the job ends",
        )
    if refused:
        raise Refused(
            "in_use",
            f"refused to delete {counted(len(refused), 'record')} that may be in use",
            remedy="wait for the job to end, or add --force, which breaks its running steps' "
            "collectives",
        )
