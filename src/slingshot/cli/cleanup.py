"""Sweep once: delete the records of ended jobs, and free ended steps' addresses.

This is the daemon's own sweep, and needs no daemon. It also frees the licences
that a dead daemon held in an outage. Unless it is a dry run, it prints nothing
when there is nothing to do. It exits 75 if another cleanup holds the lock, or
if Slurm or the fabric manager gave no usable answer.

example:
  slingshot-admin cleanup --dry-run
"""

import argparse
import json
import logging
import os
import sys
from collections import Counter

from slingshot.admin.cleanup import lift_leftover_hold, sweep_once
from slingshot.cli.progress import progress_bar
from slingshot.config import load_config
from slingshot.config.pause_file import is_paused
from slingshot.core.reconcile import Action, Report
from slingshot.errors import FabricError, Namesake, SlingshotError, TryAgain
from slingshot.logs import log, log_to_stderr
from slingshot.slurm.reservation import OUTAGE
from slingshot.text import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument("--debug", action="store_true", help="log every request to the FM")


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, check_files=True)
    log_to_stderr(logging.DEBUG if args.debug else logging.WARNING)
    if not config.fm_url and args.dry_run:
        log.warning("there is nothing to sweep: %s", config.why_disabled)
    report, lifted, failures = None, False, list[Exception]()
    try:
        if config.fm_url:
            with progress_bar("Sweeping") as show:
                report = sweep_once(config, args.dry_run, show)
    except TryAgain as error:
        failures.append(error)
    cluster = report.survey.cluster if report else ""
    if report:
        failures += report.errors
        try:
            lifted = lift_leftover_hold(config, cluster, args.dry_run)
        except SlingshotError as error:
            failures.append(TryAgain(f"the reservation {OUTAGE} may be left: {error}"))
    if report and (strangers := report.survey.strangers):
        log.warning("%s", Namesake(cluster, len(strangers)))
    errors = Counter(map(str, failures))
    if lifted:
        verb = "would delete" if args.dry_run else "deleted"
        line = f"{verb} the reservation {OUTAGE}: the fabric manager answers again"
        print(line, file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print(json.dumps(_document(report, list(errors), args.dry_run), indent=2))
    elif report and report.done:
        print("\n".join(_line(action, args.dry_run) for action in _in_order(report.done)))
    elif report and args.dry_run and not (errors or lifted):
        records = counted(len(report.kept), "record")
        print(
            "nothing to do: Slurm and the fabric manager answered, and "
            f"cluster {cluster} has {records} to keep"
        )
    if errors:
        expected = all(isinstance(failure, FabricError) for failure in failures)
        if expected and is_paused(config, cluster) and not sys.stderr.isatty():
            return os.EX_TEMPFAIL  # cron would mail every word, all through the maintenance
        first = next(iter(errors))
        more = errors.total() - 1
        raise TryAgain(first + (f" (and {more} more failed; run it again)" if more else ""))
    return 0


def _in_order(actions: list[Action]) -> list[Action]:
    return sorted(actions, key=lambda action: (action.name, int(action.step or -1)))


def _line(action: Action, dry_run: bool) -> str:
    if action.step is None:
        return f"{'would delete' if dry_run else 'deleted'} {action.name}: {action.reason}"
    verb = "would release" if dry_run else "released"
    return f"{verb} step {action.step} of {action.name}: {action.reason}"


def _document(report: Report | None, errors: list[str], dry_run: bool) -> dict[str, object]:
    failures = {action: str(error) for action, error in report.failed} if report else {}
    return {
        "cluster": report.survey.cluster if report else None,
        "dry_run": dry_run,
        "actions": [
            {
                "action": "delete" if action.step is None else "release_step",
                "name": str(action.name),
                "job": action.name.job,
                "step": action.step,
                "code": action.code,
                "reason": action.reason,
                "error": failures.get(action),
            }
            for action in _in_order([*(report.done if report else ()), *failures])
        ],
        "kept": [str(name) for name in sorted(report.kept)] if report else [],
        "strangers": [str(name) for name in sorted(report.survey.strangers)] if report else [],
        "errors": errors,
    }
