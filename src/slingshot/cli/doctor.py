"""Check the installation, and say how to mend what is wrong.

It changes nothing and starts no job. Run it on the daemon's host, as the
daemon's user. It exits 1 if something stops grants or sweeps, 78 if
slingshot.conf is at fault, and 0 if there are at most warnings. A check that
could not be made is shown as skipped.

example:
  slingshot-admin doctor
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Sequence

from rich.text import Text

from slingshot.cli import daemons
from slingshot.cli.output import print_json, print_table
from slingshot.cli.progress import progress_bar
from slingshot.doctor.examine import examine
from slingshot.doctor.facts import Options
from slingshot.doctor.findings import Finding, Status
from slingshot.logs import printable

_STYLES = {Status.OK: "green", Status.WARNING: "yellow", Status.FAILURE: "bold red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument(
        "--timeout",
        type=whole_number(1, 3600),
        default=15,
        metavar="SECONDS",
        help="how long to wait for each answer (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs-per-node",
        type=whole_number(1, 10_000),
        default=1,
        metavar="N",
        help="how many jobs with collectives may share a node, for sizing (default: %(default)s)",
    )
    daemons.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    servers = daemons.server_option(args.server) if args.server else None
    options = Options(
        args.config, args.timeout, args.jobs_per_node, servers, args.munge_socket, args.daemon_user
    )
    with progress_bar("Checking") as show:
        findings = examine(options, show)
    report(findings, as_json=args.json)
    failed = {finding.check for finding in findings if finding.status is Status.FAILURE}
    return os.EX_CONFIG if "config" in failed else int(bool(failed))


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"write a whole number from {low} to {high}")
        return int(text)

    return parse


def report(findings: Sequence[Finding], *, as_json: bool, **more: object) -> None:
    """Prints the findings of doctor or verify. `more` goes into the JSON document."""
    counts = Counter(finding.status for finding in findings)
    if as_json:
        checks = [
            {
                "id": finding.check,
                "status": finding.status,
                "detail": finding.detail,
                "remedy": finding.remedy,
                "data": finding.data or {},
            }
            for finding in findings
        ]
        print_json({"ok": not counts[Status.FAILURE], **more, "checks": checks})
        return
    print_table(("Result", "Check", "Detail"), map(_row, findings))
    print(
        f"\n{counts[Status.OK]} passed, {counts[Status.FAILURE]} failed, "
        f"{counts[Status.WARNING]} warned, {counts[Status.SKIPPED]} not checked"
    )


def _row(finding: Finding) -> tuple[Text, str, Text]:
    text = Text(printable(finding.detail, 1000))
    if finding.remedy:
        text.append(f"\nremedy: {printable(finding.remedy, 1000)}", "bold")
    return Text(finding.status.value, _STYLES.get(finding.status, "dim")), finding.check, text
