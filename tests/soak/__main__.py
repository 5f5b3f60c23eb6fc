"""Runs job lifetimes through the real daemon under random faults. Exits 1 if any harm was done."""

import argparse
import os
import signal
import sys
import time

from slingshot.cli.progress import progress_bar
from slingshot.errors import SlingshotError
from slingshot.sandbox.network import enter_private_network
from tests.soak.run import soak

_EVIDENCE_LINES = 300


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--at-once", type=int, default=40, help="jobs; default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="picks jobs and faults, not timing")
    parser.add_argument("--released", action="store_true", help="soak the last release instead")
    parser.add_argument("--patient", action="store_true", help="hold the daemon to no time limit")
    args = parser.parse_args()
    if min(args.jobs, args.at_once) < 1:
        parser.error("--jobs and --at-once must be at least 1")
    if os.geteuid():
        parser.error("it needs root, to run jobs as two users")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Soak of {args.jobs:,} jobs, {args.at_once} at once, seed {args.seed}.")
    print("Real: the daemon, cron's cleanup, MUNGE and TLS.")
    print("Not real: the fabric manager is simulated, and Slurm's answers are generated.\n")
    started = time.monotonic()
    try:
        enter_private_network()
        with progress_bar("Jobs") as show:
            load = args.jobs, args.at_once, args.seed
            outcome = soak(*load, lambda done: show(done, args.jobs), args.released, args.patient)
    except SlingshotError as error:
        sys.exit(f"soak: {error}")
    except KeyboardInterrupt:
        return 130
    print(f"In {time.monotonic() - started:.0f} s:")
    return report(outcome)


def report(outcome):
    for what, count in sorted(outcome.tally.items(), key=lambda item: item[0].lower()):
        print(f"{count:>10,}  {what}")
    print("\nThe daemon's resident memory, after its last restart:")
    for jobs, mib in outcome.memory:
        print(f"{mib:>10.1f}  MiB after {jobs:,} jobs")
    (first, before), (last, after) = outcome.memory[0], outcome.memory[-1]
    print(f"{after - before:>+10.1f}  MiB of growth over {last - first:,} jobs\n")
    for what, cases in outcome.faults.items():
        print(f"{len(cases):>10,}  {what}" + (f": {', '.join(cases[:5])}" if cases else ""))
    for line in outcome.evidence[:_EVIDENCE_LINES]:
        print(line)
    return int(any(outcome.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
