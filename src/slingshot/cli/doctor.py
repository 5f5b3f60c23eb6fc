"""Check the installation, and say how to fix what is wrong.

It changes nothing and starts no job, though its test of job_submit.lua may
use up two job ids. Run it on the daemon's host, as the daemon's user.
It exits 1 if something stops grants or sweeps, 78 if slingshot.conf is at
fault, and 0 if there are at most warnings. A check that could not be made is
shown as skipped.

example:
  slingshot-admin doctor
"""

import argparse
import os

from slingshot.admin.doctor.examine import examine
from slingshot.admin.doctor.facts import Options
from slingshot.admin.findings import failed
from slingshot.cli.findings import report
from slingshot.cli.options import add_daemon_options, add_number, overrides
from slingshot.cli.progress import progress_bar
from slingshot.protocol.discovery import server_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    add_number(parser, "--timeout SECONDS", (1, 3600), 15, "how long to wait for each answer")
    sharing = "how many jobs with collectives may share a node, for sizing"
    add_number(parser, "--jobs-per-node N", (1, 10_000), 1, sharing)
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.server:
        server_option(args.server)  # a mistake in it is a usage error, not a finding
    chosen = Options(args.config, args.timeout, args.jobs_per_node, overrides(args))
    with progress_bar("Checking") as show:
        findings = examine(chosen, show)
    report(findings, as_json=args.json)
    return os.EX_CONFIG if "config" in failed(findings) else int(bool(failed(findings)))
