"""Sweep once: delete the records of ended jobs, and free what dead steps hold.

This is the daemon's own sweep, and needs no daemon. It prints nothing when
there is nothing to do. It exits 75 if another cleanup holds the lock, or if
Slurm or the fabric manager gave no usable answer.

example:
  slingshot-admin cleanup --dry-run
"""

import argparse
import json
import logging
from collections import Counter
from contextlib import nullcontext

from slingshot import lock, slurm
from slingshot.cli.progress import progress_bar
from slingshot.config import Config, load_config
from slingshot.core.reconcile import Action, Reconciler, Report
from slingshot.errors import TryAgain
from slingshot.fabric import Fabric
from slingshot.logs import log, log_to_stderr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--json", action="store_true", help="print a JSON document")
    parser.add_argument("--debug", action="store_true", help="log every request to the FM")


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config, check_files=True)
    log_to_stderr(logging.DEBUG if args.debug else logging.WARNING)
    if not config.fm_url and args.dry_run:
        log.warning("there is nothing to sweep: %s", config.why_disabled)
    report = None
    try:
        report = _sweep(config, args.dry_run) if config.fm_url else None
        errors = Counter(map(str, report.errors if report else ()))
    except TryAgain as error:
        errors = Counter([str(error)])
    if args.json:
        print(json.dumps(_document(report, list(errors), args.dry_run), indent=2))
    elif report and report.done:
        print("\n".join(_line(action, args.dry_run) for action in _in_order(report.done)))
    if errors:
        first = next(iter(errors))
        more = errors.total() - 1
        raise TryAgain(first + (f" (and {more} more failed; run it again)" if more else ""))
    return 0


def _sweep(config: Config, dry_run: bool) -> Report:
    with (
        nullcontext() if dry_run else lock.exclusive(config.lock_file),
        progress_bar("Sweeping") as show,
    ):
        sides = Fabric(config), slurm.connect(config)
        return Reconciler(config, *sides, dry_run=dry_run, progress=show).sweep()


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
        "errors": errors,
    }
