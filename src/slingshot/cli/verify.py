"""Run a real step as a smoke test, and see that all it was given comes back.

It waits for idle nodes, runs one task on each, checks every task's variables
and the fabric manager's record, and then that the step and the job are
released. It cancels its job on any exit. It needs Slurm's commands and the
fabric manager's credentials. It exits 1 if a check fails, and 75 if no nodes
came free.

example:
  slingshot-admin verify --partition debug --wait 600
"""

import argparse
import os
import re
import sys
from contextlib import suppress

from slingshot.cli import daemons
from slingshot.cli.doctor import report, whole_number
from slingshot.cli.progress import progress_bar
from slingshot.config import load_config
from slingshot.doctor.findings import Status
from slingshot.errors import ConfigError, UsageError
from slingshot.verify.signals import Interrupted
from slingshot.verify.stages import Request, Verification

_PLACEMENT = ("partition", "constraint", "account", "qos", "reservation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument(
        "--wait",
        type=whole_number(0, 7 * 86400),
        default=120,
        metavar="SECONDS",
        help="how long to wait for nodes (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout",
        type=whole_number(1, 3600),
        default=60,
        metavar="SECONDS",
        help="how long a release may take; a launch gets this or a minute (default: %(default)s)",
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
    daemons.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not args.multicast and (args.members or args.vni is not None):
        raise UsageError("--members and --vni describe the multicast; add --multicast")
    config = load_config(args.config, check_files=True)
    if config.why_disabled:
        raise ConfigError(f"there is nothing to verify: {config.why_disabled}; set it first")
    placement = {name: getattr(args, name) for name in _PLACEMENT if getattr(args, name)}
    vni = 1 if args.vni is None else args.vni
    request = Request(
        args.nodes, placement, args.wait, args.timeout, args.multicast, args.members, vni
    )
    test = Verification(config, request, lambda: daemons.find(args))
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
    report(test.findings, as_json=args.json, job=job, record=test.name, nodes=nodes)
    if test.try_again:
        return os.EX_TEMPFAIL
    return int(any(finding.status is Status.FAILURE for finding in test.findings))


def _members(text: str) -> list[str]:
    members = text.upper().split(",")
    if not all(re.fullmatch(r"[0-9A-F](:[0-9A-F]{2}){2}", member) for member in members):
        raise argparse.ArgumentTypeError("write hexadecimal addresses, such as 0:01:A2,0:01:A3")
    return members
