"""Run a real step as a smoke test, and see that all it was given comes back.

It waits for idle nodes, and launches a step on them from this host and another
from one of them, as a batch script does. It checks that each node reaches the
daemons and the fabric manager, then every task's variables and the record, and
then that the step and the job are released. It cancels its job on any exit. It
needs Slurm's commands and the fabric manager's credentials. It exits 1 if a
check fails, and 75 if no nodes came free.

With --nodelist or --all-nodes it first runs a task on each of those nodes that
is idle. It names the ones whose plugin is missing, stale or set up unlike this
host's, the ones that reach no daemon or not the fabric manager, and the ones
that it could not check. That reserves no addresses.

With --fabric it runs no job, and needs only the fabric manager's address and
credentials. It tests what we assume of the fabric manager, on one scratch
record at a time. It exits 1 if something that we rely on fails, and 75 if the
fabric manager is away or has no room.

examples:
  slingshot-admin verify --fabric
  slingshot-admin verify --partition debug --wait 600
  slingshot-admin verify --nodelist 'nid[001-064]'
"""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from slingshot.admin.findings import Finding, Status, failed
from slingshot.admin.verify.signals import Interrupted
from slingshot.admin.verify.stages import Request, Verification
from slingshot.admin.verify.survey import Survey
from slingshot.cli.findings import report
from slingshot.cli.options import add_daemon_options, add_number, overrides, whole_number
from slingshot.cli.progress import progress_bar
from slingshot.cli.verify_fabric import verify_fabric
from slingshot.config import load_config
from slingshot.errors import ConfigError, UsageError

_PLACEMENT = ("partition", "constraint", "account", "qos", "reservation")
_WAIT, _TIMEOUT = 120, 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument(
        "--fabric", action="store_true", help="test only the fabric manager, with no job"
    )
    add_number(parser, "--wait SECONDS", (0, 7 * 86400), _WAIT, "how long to wait for nodes")
    patience = "how long a release may take, or a launch if this is over 60"
    add_number(parser, "--timeout SECONDS", (1, 3600), _TIMEOUT, patience)
    parser.set_defaults(wait=None, timeout=None)  # so that --fabric can tell if they were given
    fleet = parser.add_argument_group("checking each node").add_mutually_exclusive_group()
    fleet.add_argument(
        "--nodelist", metavar="LIST", help="these nodes; exit 75 if one is unchecked"
    )
    fleet.add_argument(
        "--all-nodes", action="store_true", help="all, or those of --partition or --reservation"
    )
    job = parser.add_argument_group("the job, as for sbatch")
    job.add_argument(
        "--nodes",
        type=whole_number(1, 10**6),
        metavar="N",
        help="default: the fewest that get collectives",
    )
    for name in _PLACEMENT:
        job.add_argument(f"--{name}")
    probe = parser.add_argument_group("the multicast probe")
    probe.add_argument(
        "--multicast",
        action="store_true",
        help="also create a multicast as libfabric would. Without --members its members are "
        "made up, which a real fabric manager may refuse",
    )
    probe.add_argument(
        "--members", type=_members, metavar="X:XX:XX,...", help="the addresses of real NICs"
    )
    probe.add_argument("--vni", type=whole_number(0, 65535), metavar="N", help="default: 1")
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.fabric:
        for name, value in vars(args).items():
            if name not in ("config", "json", "fabric") and not (value is None or value is False):
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"--fabric runs no job, so it takes no {flag}", remedy="drop one")
        return verify_fabric(args.config, args.json)
    if not args.multicast and (args.members or args.vni is not None):
        raise UsageError("--members and --vni describe the multicast", remedy="add --multicast")
    config = load_config(args.config, check_files=True)
    if config.why_disabled:
        raise ConfigError(
            f"there is nothing to verify: {config.why_disabled}", remedy="set it first"
        )
    placement = {name: getattr(args, name) for name in _PLACEMENT if getattr(args, name)}
    vni = 1 if args.vni is None else args.vni
    wait, timeout = _WAIT if args.wait is None else args.wait, args.timeout or _TIMEOUT
    has_fleet = args.all_nodes or args.nodelist is not None
    survey = Survey(args.nodelist, placement) if has_fleet else None
    probe = args.multicast, args.members, vni
    request = Request(args.nodes, placement, wait, timeout, *probe, survey)
    test = Verification(config, request, overrides(args))
    try:
        with progress_bar("Verifying") as show:
            test.run(show)
    except Interrupted as interrupted:
        stranded = [finding.detail for finding in test.findings if finding.check == "cancel"]
        with suppress(OSError):  # after SIGHUP there may be no terminal
            print(f"interrupted; {''.join(stranded) or 'no job is left'}", file=sys.stderr)
        return 128 + interrupted.number
    nodes = sorted(task.node for task in test.tasks)
    job = test.job and test.job.id
    lists = test.fleet.host_lists() if test.fleet else None
    more = {"job": job, "record": test.name, "nodes": nodes, "fleet": lists}
    report(test.findings, as_json=args.json, rows=_skipped_as_one, **more)
    if lists and not args.json:
        # The table wraps and cuts long lists, and these are for pasting into a command.
        print("".join(f"\n{kind}: {names}" for kind, names in lists.items() if names))
    failures = failed(test.findings)
    return 1 if failures - test.try_again else os.EX_TEMPFAIL if failures else 0


def _skipped_as_one(findings: Iterable[Finding]) -> Iterator[Finding]:
    for (status, detail), group in groupby(findings, lambda one: (one.status, one.detail)):
        first, *others = group
        if status is Status.SKIPPED and others:
            yield first._replace(
                detail=f"{detail}; also skipped: {', '.join(f.check for f in others)}"
            )
        else:
            yield from (first, *others)


def _members(text: str) -> list[str]:
    members = text.upper().split(",")
    if not all(re.fullmatch(r"[0-9A-F](:[0-9A-F]{2}){2}", member) for member in members):
        raise argparse.ArgumentTypeError("write hexadecimal addresses, such as 0:01:A2,0:01:A3")
    return members
