"""Measure what a launch, a grant and a sweep cost, on real Slurm, MUNGE and TLS.

The fabric manager (FM) is the simulator. The "replay" sends the requests that Slurm's own
plugin would, in the same way; it is not Slurm. "released" is the last release, built from git's
history. Run this on an idle machine: all groups take about 25 minutes. A missed target is a
result, so the exit status is 1 only if an arm could not run or did not do its work.

examples:
  python -m bench --brief
  python -m bench later sweep --json bench.json --plot bench.svg
"""

import argparse
import json
import signal
import sys
import time
from pathlib import Path

from bench import (
    breakdown,
    burst,
    history,
    launch,
    lease,
    memory,
    nodes,
    planning,
    quiet,
    report,
    rules,
    scaling,
    stock,
    sustained,
    sweep,
    switch,
    waiting,
)
from bench.tools import BenchRig
from slingshot.errors import SlingshotError
from slingshot.sandbox.network import enter_private_network
from slingshot.sim.options import SimulatorError
from tests.support.stock import is_built

GROUPS = {
    "later": launch.later_steps,
    "require": launch.required_step,
    "quiet": quiet.later_step,
    "parts": breakdown.later_step,
    "lease": lease.round_trip,
    "first": launch.first_step,
    "rules": rules.first_grant,
    "concurrent": launch.concurrent_steps,
    "small": launch.small_steps,
    "nodes": nodes.request_counts,
    "sweep": sweep.against_replay,
    "scaling": scaling.growth,
    "burst": burst.many_jobs,
    "waiting": waiting.many_steps,
    "sustained": sustained.rate,
    "memory": memory.after_many_jobs,
    "history": history.cost,
    "plan": planning.plan,
    "report": planning.report,
    "stock": stock.against_plugin,
    "switch": switch.killed_steps,
}
NEED_STOCK_BUILD = "stock", "switch"
BRIEF = "later", "quiet", "first", "sweep", "burst", "sustained", "memory", "stock"
GROUP_LIMIT_SECONDS = 600


def main():
    args = _parse_arguments()
    try:
        enter_private_network()
        document = run(args.names or _usual_groups(args.brief), args.quick, args.brief)
    except SlingshotError as error:
        sys.exit(f"bench: {error}")
    report.show(document)
    if args.json:
        args.json.write_text(json.dumps(document, indent=2) + "\n")
    if args.plot and not {"later", "sweep"} & document["errors"].keys():
        from bench import plot  # slow to import

        plot.draw(document, args.plot)
    return 1 if document["errors"] else 0


def run(names, quick, brief):
    document = report.describe_run(quick)
    signal.signal(signal.SIGALRM, _give_up)
    for name in dict.fromkeys(names):
        print(f"bench: {name}", file=sys.stderr, flush=True)
        started = time.monotonic()
        signal.alarm(GROUP_LIMIT_SECONDS)
        try:
            with BenchRig(quick, brief) as rig:
                rows = list(GROUPS[name](rig))
        except (SlingshotError, SimulatorError) as error:
            print(f"bench: {name} FAILED: {error}", file=sys.stderr)
            document["errors"][name] = str(error)
            continue
        finally:
            signal.alarm(0)
            document["seconds"][name] = round(time.monotonic() - started, 1)
        for row in rows:
            # A quick run is too small for a verdict.
            document["rows"].append(row._asdict() | {"met": None if quick else row.met})
    return document


def _usual_groups(brief):
    names = BRIEF if brief else GROUPS
    left_out = [] if is_built() else [name for name in names if name in NEED_STOCK_BUILD]
    if left_out:
        print(f"bench: without `make test-stock`, no {' or '.join(left_out)}", file=sys.stderr)
    return [name for name in names if name not in left_out]


def _give_up(*_):
    raise SlingshotError(f"it took over {GROUP_LIMIT_SECONDS} s; is the machine busy?")


def _parse_arguments():
    listing = "\n".join(f"  {name:<11}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"groups:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="groups to run; default: all")
    parser.add_argument("--quick", action="store_true", help="small sizes, and no verdicts")
    parser.add_argument(
        "--brief",
        action="store_true",
        help="only the rows with an arm of the last release, and the stock plugin's quiet step, "
        "in fewer rounds: about 8 minutes",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="plot later and sweep")
    args = parser.parse_args()
    for name in args.names:
        if name not in GROUPS:
            parser.error(f"unknown group {name!r}; choose from {', '.join(GROUPS)}")
    if args.plot and args.names and not {"later", "sweep"} <= set(args.names):
        parser.error("--plot needs the groups later and sweep")
    for path in filter(None, (args.json, args.plot)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"cannot write {path}; name a file in a folder that exists")
    return args


if __name__ == "__main__":
    sys.exit(main())
