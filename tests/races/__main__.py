import argparse

from tests.races.machine import search

parser = argparse.ArgumentParser(
    prog="python -m tests.races", description="Search for a schedule that breaks an invariant."
)
parser.add_argument("--schedules", type=int, default=5000)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
for what, count in sorted(search(args.schedules, seed_number=args.seed).items()):
    print(f"{count:>10,}  {what}")
print("No invariant was broken.")
