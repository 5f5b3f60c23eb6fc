"""Replay past jobs against the settings, to choose a threshold and a quota.

It shows how much of the work would have been served, and what would have
been refused. The jobs come from sacct, or from a file of its output; with a
file it needs neither Slurm nor the fabric manager. To try other settings or
rules, give another file with --config.

examples:
  slingshot-admin plan --since 90d
  slingshot-admin plan --sacct jobs.txt --html plan.html
"""

import argparse
import os
import sys
import time

from slingshot.admin.plan.outlook import make_plan
from slingshot.admin.plan.replay import columns_needed
from slingshot.cli import plan_view
from slingshot.cli.output import print_json, print_warnings
from slingshot.cli.page import page_file, write_page
from slingshot.cli.period import add_period, check_period
from slingshot.cli.progress import Show, progress_bar
from slingshot.cli.sections import print_page
from slingshot.config import Config, config_path, load_config
from slingshot.environment import without_garbage_collection
from slingshot.errors import SlingshotError, on_os_error
from slingshot.slurm import sacct
from slingshot.slurm.past_jobs import PastJobs

_DEFAULT_DAYS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sacct", metavar="FILE", help="sacct's saved output, or - for stdin")
    add_period(parser, f"{_DEFAULT_DAYS}d, or all of a file")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument("--html", type=page_file, metavar="FILE", help="write a web page")


def run(args: argparse.Namespace) -> int:
    config, since, until = _settings(args), args.since, args.until
    if args.sacct is None:
        until = until or int(time.time())
        since = since or until - _DEFAULT_DAYS * 86400
    check_period(since, until)
    with without_garbage_collection(), progress_bar("Planning") as show:
        past = _past_jobs(args.sacct, since, until, columns_needed(config), show)
        show(0, 0, "replaying")
        plan = make_plan(config, past, since, until, lambda n, of: show(n, of, "thresholds"))
    print_warnings(past.doubts)
    if args.html:
        write_page(args.html, plan_view.page(plan))
    if args.json:
        print_json(plan)
    elif args.html:
        print(f"wrote {args.html}")
    else:
        print_page(plan_view.page(plan))
    return 0


def _settings(args: argparse.Namespace) -> Config:
    """A site may plan before it has installed anything."""
    if args.config or os.environ.get("SLINGSHOT_CONF") or config_path(None).exists():
        return load_config(args.config)
    print_warnings([f"there is no {config_path(None)}, so the pool has its usual size"])
    return Config()


def _past_jobs(file: str | None, since: int, until: int, names: set[str], show: Show) -> PastJobs:
    def progress(jobs: int) -> None:
        show(0, 0, f"read {jobs:,} jobs")

    if file is None:
        show(0, 0, "waiting for sacct")
        return sacct.query(since, until, names, progress)
    name, source = ("standard input", sys.stdin.fileno()) if file == "-" else (file, file)
    with (
        on_os_error(SlingshotError, f"cannot read {name}", "give --sacct a file of sacct's output"),
        open(source, encoding="utf-8-sig", errors="surrogateescape") as lines,
    ):
        return sacct.read_saved(lines, name, names, progress)
