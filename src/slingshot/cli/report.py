"""Say how many jobs asked for collectives, got them and used them.

It leads with the share of node-hours served, the jobs that failed and why, and
whether a setting should change. It reads this host's history, and asks the
other daemons for theirs; each job counts once. It is for root, SlurmUser and
operators= of slingshot.conf.

examples:
  slingshot-admin report --since 30d --by account
  slingshot-admin report --since 2026-11-01 --until 2026-12-01 --html nov.html
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path

from slingshot.admin.report.sources import Sources, open_all, open_files
from slingshot.admin.report.summary import make_report
from slingshot.admin.report.tally import GROUPINGS
from slingshot.cli import report_view as view
from slingshot.cli.operators import as_operator
from slingshot.cli.options import add_daemon_options, daemons_or_local
from slingshot.cli.output import print_json, print_warnings
from slingshot.cli.page import page_file, write_page
from slingshot.cli.period import add_period, check_period
from slingshot.cli.progress import progress_bar
from slingshot.cli.sections import print_page
from slingshot.config import load_config
from slingshot.config.state import state_path
from slingshot.environment import without_garbage_collection
from slingshot.errors import ConfigError
from slingshot.history import FILE_NAME
from slingshot.history.schema import HistoryError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_period(parser, "all of the history")
    parser.add_argument("--by", type=str.lower, choices=GROUPINGS, help="break the figures down")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print a JSON document")
    forms.add_argument("--csv", action="store_true", help="print the rows for a spreadsheet")
    parser.add_argument("--html", type=page_file, metavar="FILE", help="write a web page")
    meaning = "read only this copy of a history.db; may be repeated"
    parser.add_argument("--history", type=Path, action="append", metavar="FILE", help=meaning)
    meaning = "if a history has several (default: the daemon's)"
    parser.add_argument("--cluster", type=str.lower, metavar="NAME", help=meaning)
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    with ExitStack() as stack:
        sources, now = _sources(args, stack), int(time.time()) + 1
        until = min(args.until or now, now)
        check_period(args.since, until)
        with without_garbage_collection(), progress_bar("Reporting") as show:
            report = make_report(
                sources, args.since, until, args.by, lambda n: show(0, 0, f"read {n:,} jobs")
            )
    if args.html:
        write_page(args.html, view.page(report))
    if not (args.json or args.csv or args.html):
        print_page(view.page(report))
        return 0
    print_warnings(view.warnings(report))
    if args.json:
        print_json(report)
    elif args.csv:
        view.print_csv(report)
    else:
        print(f"wrote {args.html}")
    return 0


def _sources(args: argparse.Namespace, stack: ExitStack) -> Sources:
    if args.history:
        return open_files(args.history, args.cluster, stack)
    with as_operator(args, ConfigError, HistoryError) as daemons:
        if daemons:
            return open_all(daemons.client, None, args.cluster, stack)
        config = load_config(args.config)
        file = state_path(config) / FILE_NAME
        return open_all(daemons_or_local(args, config), file, args.cluster, stack)
